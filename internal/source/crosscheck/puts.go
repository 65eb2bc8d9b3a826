package crosscheck

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// lastPuts is what the whole log says of each key's current value. The log is read only once a row needs that.
type lastPuts struct {
	image *mvcc.Image
	log   *wal.Log
	read  bool
	err   error

	byKey []lastPut
	// ranges holds the log's deletes of ranges.
	ranges wal.Ranges
	// applied counts the entries, up to the consistent index, that can make a revision.
	applied int32
}

type lastPut struct {
	sum uint32
	// ordinal is the entry's place among those that applied counts, or 0 if there is no put.
	ordinal int32
	// unsure is set if the log deletes the key, or writes it past the consistent index.
	unsure bool
}

func (p *lastPuts) readLog(ctx context.Context) error {
	runs, index := p.log.Runs(), p.image.Index()
	at := slices.IndexFunc(runs, func(run etcd.Span) bool { return run.First <= index && index <= run.Last })
	if at < 0 || len(p.image.Alarms()) > 0 { // under an alarm, the log is full of puts that were refused
		return nil
	}
	p.byKey = memory.Table[lastPut](p.image.Pool.Len())
	reader := p.log.Reader()
	for _, e := range p.log.Between(runs[at].First-1, p.log.Last().Index) {
		r, err := requestOf(reader, e)
		if err != nil {
			return err
		}
		if e.Op.Writes() && e.Index <= index {
			p.applied++
		}
		for _, w := range r.Writes {
			if len(w.End) > 0 {
				p.ranges.Add(w)
				continue
			}
			key := p.image.Pool.Intern(w.Key)
			for int(key) >= len(p.byKey) {
				p.byKey = memory.Append(p.byKey, lastPut{})
			}
			if put := &p.byKey[key]; w.Delete || w.Lease != 0 || w.Inherits || e.Index > index {
				put.unsure = true
			} else {
				put.sum, put.ordinal = mvcc.Sum(w.Value), p.applied
			}
		}
	}
	return ctx.Err()
}

// live reports whether the row is the work of its key's last put. That the row exists shows that the put succeeded.
func (p *lastPuts) live(ctx context.Context, row mvcc.Row) bool {
	if !p.read {
		p.read, p.err = true, p.readLog(ctx)
	}
	if p.err != nil || int(row.Key) >= len(p.byKey) {
		return false
	}
	put := p.byKey[row.Key]
	if put.ordinal == 0 || put.sum != row.ValueSum || put.unsure || row.Lease != 0 {
		return false
	}
	// An entry makes one revision at most, so a row older than this is from an earlier put of the same value.
	if row.Main < p.image.Revision()-etcd.Revision(p.applied-put.ordinal) {
		return false
	}
	return !p.ranges.Covers(p.image.Pool.Key(row.Key))
}

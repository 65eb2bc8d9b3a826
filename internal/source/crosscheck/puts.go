package crosscheck

import (
	"bytes"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// lastPuts is what the whole log says of each key's current value.
type lastPuts struct {
	image *mvcc.Image
	byKey map[mvcc.KeyID]lastPut
	// unsure holds the keys that the log deletes, or writes past the consistent index, and ranges its deletes of ranges.
	unsure map[mvcc.KeyID]bool
	ranges []wal.Write
	// applied counts the entries, up to the consistent index, that can make a revision.
	applied int
}

type lastPut struct {
	sum uint32
	// ordinal is the entry's place among those that applied counts.
	ordinal int
}

func readLastPuts(ctx context.Context, im *mvcc.Image, log *wal.Log) (*lastPuts, error) {
	p := &lastPuts{image: im, byKey: map[mvcc.KeyID]lastPut{}, unsure: map[mvcc.KeyID]bool{}}
	runs, index := log.Runs(), im.Index()
	at := slices.IndexFunc(runs, func(run etcd.Span) bool { return run.First <= index && index <= run.Last })
	if at < 0 || len(im.Alarms()) > 0 { // under an alarm, the log is full of puts that were refused
		return p, nil
	}
	reader := log.Reader()
	for _, e := range log.Between(runs[at].First-1, log.Last().Index) {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return nil, err
		}
		if e.Index <= index {
			p.applied++
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			switch key := im.Pool.Intern(w.Key); {
			case len(w.End) > 0:
				p.ranges = append(p.ranges, wal.Write{Key: bytes.Clone(w.Key), End: bytes.Clone(w.End)})
			case w.Delete || w.Lease != 0 || w.Inherits || e.Index > index:
				p.unsure[key] = true
			default:
				p.byKey[key] = lastPut{mvcc.Sum(w.Value), p.applied}
			}
		}
	}
	return p, ctx.Err()
}

// live reports whether the row is the work of its key's last put. That the row exists shows that the put succeeded.
func (p *lastPuts) live(row mvcc.Row) bool {
	put, found := p.byKey[row.Key]
	if !found || put.sum != row.ValueSum || p.unsure[row.Key] || row.Lease != 0 {
		return false
	}
	// An entry makes one revision at most, so a row older than this is from an earlier put of the same value.
	if row.Main < p.image.Revision()-etcd.Revision(p.applied-put.ordinal) {
		return false
	}
	key := p.image.Pool.Key(row.Key)
	return !slices.ContainsFunc(p.ranges, func(w wal.Write) bool { return w.Covers(key) })
}

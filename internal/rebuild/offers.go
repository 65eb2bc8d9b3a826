package rebuild

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// offer is a put or delete that some entry asks for. Whether it happened may depend on the state that it met.
type offer struct {
	index etcd.Index
	lease int64
	// end is set for the delete of a range.
	end []byte
	// authRevision is the one that root sent the request under, or 0 for any other user.
	authRevision uint64
	key          mvcc.KeyID
	sum          uint32
	// nth is its place among the entry's writes.
	nth                             int32
	remove, conditional, inheriting bool
}

// event is an entry that changes what later writes are allowed to do.
type event struct {
	index etcd.Index
	op    wal.Op
	lease int64
	// on is set for raising an alarm, and for turning auth on or off.
	on bool
}

// offers is the log's writes, indexed so that a db's rows can be looked up in it.
type offers struct {
	all       []offer
	byValue   []int32 // the puts, by key, checksum and index
	inherited map[mvcc.KeyID]bool
	events    []event
	historic  int
}

func readOffers(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*offers, error) {
	o := &offers{inherited: map[mvcc.KeyID]bool{}}
	reader := log.Reader()
	for _, e := range log.Entries {
		if e.Op.Inert() {
			continue
		}
		payload, err := reader.Payload(e)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		switch e.Op {
		case wal.OpPut, wal.OpDelete, wal.OpTxn:
			o.add(pool, e.Index, wal.DecodeRequest(payload))
		case wal.OpGrant, wal.OpRevoke, wal.OpAlarm, wal.OpAuth:
			r := wal.DecodeRequest(payload)
			o.events = append(o.events, event{e.Index, e.Op, r.Number(), e.Op == wal.OpAlarm && r.Raises() || r.SwitchesAuth()})
		default:
		}
	}
	slices.SortFunc(o.byValue, func(a, b int32) int {
		return cmp.Or(cmp.Compare(o.all[a].identity(), o.all[b].identity()), cmp.Compare(a, b))
	})
	return o, nil
}

func (o *offers) add(pool *mvcc.Pool, index etcd.Index, r wal.Request) {
	// One refusal stops a whole transaction, so a write is unconditional only if all of them are.
	refusable := r.ReadsHistory || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	if r.ReadsHistory {
		o.historic++
	}
	for nth, w := range r.Writes {
		f := offer{
			index: index, key: pool.Intern(w.Key), sum: mvcc.Sum(w.Value), lease: w.Lease, end: slices.Clone(w.End), nth: int32(nth),
			remove: w.Delete, conditional: w.Conditional || refusable, inheriting: w.Inherits,
		}
		if r.User == "root" {
			f.authRevision = r.AuthRevision
		}
		if !w.Delete {
			o.byValue = append(o.byValue, int32(len(o.all)))
		}
		if w.Inherits {
			o.inherited[f.key] = true
		}
		o.all = append(o.all, f)
	}
}

func (f *offer) identity() uint64 { return uint64(f.key)<<32 | uint64(f.sum) }

// matching returns the puts of a row's key and value, in index order.
func (o *offers) matching(row mvcc.Row) []int32 {
	want := (&offer{key: row.Key, sum: row.ValueSum}).identity()
	from := sort.Search(len(o.byValue), func(i int) bool { return o.all[o.byValue[i]].identity() >= want })
	rest := o.byValue[from:]
	return rest[:sort.Search(len(rest), func(i int) bool { return o.all[rest[i]].identity() > want })]
}

// explains reports whether some entry could have written the row.
func (o *offers) explains(row mvcc.Row) bool {
	return row.Tombstone || row.Bump() || o.inherited[row.Key] || len(o.matching(row)) > 0
}

// between returns the offers of the entries in (after, through].
func (o *offers) between(after, through etcd.Index) []offer {
	rest := o.all[sort.Search(len(o.all), func(i int) bool { return o.all[i].index > after }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].index > through })]
}

// calm tells, from a db at a later index, where in the log neither an alarm nor auth can have refused a write.
type calm struct {
	// authFrom is the last change to auth that matters: from there on, auth is as in the db.
	authFrom     etcd.Index
	authRevision uint64 // 0 when auth is off
	// No alarm is up before the first one is raised, nor after the last is cleared.
	alarmsRaised, alarmsCleared etcd.Index
}

func (o *offers) calm(im *mvcc.Image, run etcd.Span) calm {
	c := calm{authFrom: run.First - 1}
	if im.AuthEnabled() {
		c.authRevision = im.AuthRevision()
	}
	first := true
	for _, ev := range o.events {
		switch {
		case ev.index < run.First || ev.index > run.Last:
		case ev.op == wal.OpAuth && (ev.on || im.AuthEnabled()):
			c.authFrom = ev.index
		case ev.op == wal.OpAlarm:
			if first && ev.on {
				c.alarmsRaised = ev.index
			}
			first, c.alarmsCleared = false, ev.index
		}
	}
	if len(im.Alarms()) > 0 {
		c.alarmsCleared = maxIndex
	}
	return c
}

func (c calm) at(index etcd.Index) bool {
	return index > c.authFrom && (index < c.alarmsRaised || index > c.alarmsCleared)
}

// certain reports whether the offer was carried out, whatever the keys were.
func (c calm) certain(f *offer) bool {
	return !f.conditional && c.at(f.index) && f.authRevision >= c.authRevision
}

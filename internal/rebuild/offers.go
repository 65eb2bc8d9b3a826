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
	byKey     []int32 // where in byValue each key's puts start, and the end
	inherited map[mvcc.KeyID]bool
	events    []event
	historic  int
}

// asked is what one entry asks for.
type asked struct {
	writes   []offer
	event    event
	historic bool
}

func readOffers(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*offers, error) {
	o := &offers{all: make([]offer, 0, len(log.Entries)), inherited: map[mvcc.KeyID]bool{}}
	err := wal.Decode(ctx, log, log.Entries, func(e wal.Entry, payload []byte) asked {
		switch e.Op {
		case wal.OpPut, wal.OpDelete, wal.OpTxn:
			r := wal.DecodeRequest(payload)
			return asked{writes: writesOf(pool, e.Index, r), historic: r.ReadsHistory}
		case wal.OpGrant, wal.OpRevoke, wal.OpAlarm, wal.OpAuth:
			r := wal.DecodeRequest(payload)
			return asked{event: event{e.Index, e.Op, r.Number(), e.Op == wal.OpAlarm && r.Raises() || r.SwitchesAuth()}}
		default:
			return asked{}
		}
	}, o.add)
	o.index(pool.Len())
	return o, err
}

func writesOf(pool *mvcc.Pool, index etcd.Index, r wal.Request) []offer {
	// One refusal stops a whole transaction, so a write is unconditional only if all of them are.
	refusable := r.ReadsHistory || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	writes := make([]offer, len(r.Writes))
	for nth, w := range r.Writes {
		writes[nth] = offer{
			index: index, key: pool.Intern(w.Key), sum: mvcc.Sum(w.Value), lease: w.Lease, end: slices.Clone(w.End), nth: int32(nth),
			remove: w.Delete, conditional: w.Conditional || refusable, inheriting: w.Inherits,
		}
		if r.User == "root" {
			writes[nth].authRevision = r.AuthRevision
		}
	}
	return writes
}

func (o *offers) add(a asked) {
	if o.all = append(o.all, a.writes...); a.historic {
		o.historic++
	}
	if a.event != (event{}) {
		o.events = append(o.events, a.event)
	}
}

func (o *offers) index(keys int) {
	o.byKey = make([]int32, keys+1)
	for _, f := range o.all {
		if f.inheriting {
			o.inherited[f.key] = true
		}
		if !f.remove {
			o.byKey[f.key]++
		}
	}
	for key := range keys {
		o.byKey[key+1] += o.byKey[key]
	}
	// Each key's stretch is filled from its end, which leaves byKey at its start.
	o.byValue = make([]int32, o.byKey[keys])
	for at, f := range slices.Backward(o.all) {
		if !f.remove {
			o.byKey[f.key]--
			o.byValue[o.byKey[f.key]] = int32(at)
		}
	}
	for key := range mvcc.KeyID(keys) {
		slices.SortFunc(o.puts(key), func(a, b int32) int { return cmp.Or(cmp.Compare(o.all[a].sum, o.all[b].sum), cmp.Compare(a, b)) })
	}
}

func (o *offers) puts(key mvcc.KeyID) []int32 {
	if int(key)+1 >= len(o.byKey) {
		return nil
	}
	return o.byValue[o.byKey[key]:o.byKey[key+1]]
}

// matching returns the puts of a row's key and value, in index order.
func (o *offers) matching(row mvcc.Row) []int32 {
	puts := o.puts(row.Key)
	rest := puts[sort.Search(len(puts), func(i int) bool { return o.all[puts[i]].sum >= row.ValueSum }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return o.all[rest[i]].sum > row.ValueSum })]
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

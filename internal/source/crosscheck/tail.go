package crosscheck

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A lost write hits the last commits, so a short stretch of the log shows it. These bound the stretch, and with it the cost.
const (
	tailEntries = 2048
	tailBytes   = 4 << 20
)

// tail is the requests on both sides of a db's consistent index, and the db's rows for the keys that they name.
type tail struct {
	image    *mvcc.Image
	revision etcd.Revision
	// applied is newest first.
	applied, pending []request
	// rows has positions among the image's.
	rows lists.Lists[int32]
}

func readTail(im *mvcc.Image, log *wal.Log) (*tail, error) {
	t := &tail{image: im, revision: im.Revision()}
	index := im.Index()
	before := log.Between(0, index)
	from := len(before)
	for size := 0; from > 0 && len(before)-from < tailEntries && size < tailBytes; from-- {
		if before[from-1].Index != index-etcd.Index(len(before)-from) {
			break // entries in a gap may have done anything
		}
		size += int(before[from-1].Size)
	}
	after := log.Between(index, index+tailEntries)
	for to, size := 0, 0; to < len(after); to++ {
		size += int(after[to].Size)
		if size > tailBytes {
			after = after[:to+1]
			break
		}
	}
	var err error
	if t.applied, err = readRequests(im.Pool, log, before[from:]); err != nil {
		return nil, err
	}
	if t.pending, err = readRequests(im.Pool, log, after); err != nil {
		return nil, err
	}
	slices.Reverse(t.applied)
	t.excuseAlarms()
	t.gatherRows()
	return t, nil
}

// excuseAlarms marks the requests that an alarm may have refused.
func (t *tail) excuseAlarms() {
	alarmed := len(t.image.Alarms()) > 0
	for i := range t.applied {
		r := &t.applied[i]
		alarmed = alarmed || r.op == wal.OpAlarm
		r.mayFail = r.mayFail || alarmed || slices.ContainsFunc(r.writes(), func(w write) bool {
			return w.lease != 0 && !t.image.HasLease(w.lease)
		})
	}
}

func (t *tail) gatherRows() {
	if len(t.applied) == 0 {
		return
	}
	named := memory.Table[bool](t.image.Pool.Len())
	defer memory.Free(named)
	for _, r := range t.applied {
		for _, w := range r.writes() {
			named[w.key] = true
		}
		if r.guard != nil {
			named[r.guard.key] = true
		}
	}
	// One pass over the rows finds them, since the lists take two.
	var found []int32
	for i := range t.image.Rows {
		if named[t.image.Rows[i].Key] {
			found = memory.Append(found, int32(i))
		}
	}
	defer memory.Free(found)
	t.rows = lists.Of(len(named), func(yield func(int, int32) bool) {
		for _, at := range found {
			if !yield(int(t.image.Rows[at].Key), at) {
				return
			}
		}
	})
}

// around returns a key's last row through a revision, and its first after that. Either may be the zero Row.
func (t *tail) around(key mvcc.KeyID, rev etcd.Revision) (last, next mvcc.Row) {
	rows := t.rows.At(int(key))
	n := sort.Search(len(rows), func(i int) bool { return t.image.Rows[rows[i]].Main > rev })
	if n > 0 {
		last = t.image.Rows[rows[n-1]]
	}
	if n < len(rows) {
		next = t.image.Rows[rows[n]]
	}
	return last, next
}

// keyAt returns the row of a key at a revision, or the zero Row if the key does not exist then.
func (t *tail) keyAt(key mvcc.KeyID, rev etcd.Revision) mvcc.Row {
	if last, _ := t.around(key, rev); !last.Tombstone {
		return last
	}
	return mvcc.Row{}
}

// outcome returns the writes that a request may make on the db's state at a revision, and whether it makes them all.
func (t *tail) outcome(r request, rev etcd.Revision) (writes []write, sure bool) {
	switch {
	case r.opaque:
		return r.writes(), false
	case r.guard == nil || r.guard.holds(t.keyAt(r.guard.key, rev)):
		return r.success, !r.mayFail
	}
	return r.failure, !r.mayFail
}

// makes reports whether a request can have made a revision that has not been compacted.
func (t *tail) makes(r request, rev etcd.Revision) bool {
	writes, _ := t.outcome(r, rev-1)
	return t.accountsFor(r, writes, rev)
}

func (t *tail) accountsFor(r request, writes []write, rev etcd.Revision) bool {
	rows := mvcc.Through(t.image.Rows, rev)
	rows = rows[mvcc.Search(rows, mvcc.RevKey{Main: rev}):]
	last := 0 // the rows come in the order of their writes, so the search goes on from the last
	for _, row := range rows {
		gives := func(w write) bool { return w.gives(t.image.Pool, row) }
		if at := slices.IndexFunc(writes[last:], gives); at >= 0 {
			last += at
		} else if at = slices.IndexFunc(writes[:last], gives); at >= 0 {
			last = at
		} else if r.op != wal.OpRevoke || !row.Tombstone {
			return false
		}
	}
	return len(rows) > 0
}

// explainsDB reports whether the db is a state that these requests can have left.
func (t *tail) explainsDB() bool {
	explainsRows := t.explainsRevisions() && t.explainsKeys() && t.explainsValues()
	return explainsRows && t.explainsLeases() && t.explainsRecreated()
}

// explainsRevisions goes back through the requests and the revisions together, as far as the compact revision. Each
// revision must meet the request that made it, and the requests in between must be ones that can have changed nothing.
func (t *tail) explainsRevisions() bool {
	newest, oldest := t.revision, max(t.image.Compacted(), 1)
	rev := newest
	for _, r := range t.applied {
		switch {
		case rev > oldest && t.makes(r, rev):
			rev--
		case r.guard != nil && r.guard.names(newest+1):
			return false
		case rev == oldest && rev > 1: // the history ends here, and this may be the request that made it
		case t.mustWrite(r, rev), t.madeEarlier(r, rev):
			return false
		}
	}
	if rev < newest || newest == oldest {
		return true
	}
	// No applied request made the last revision. One past the consistent index may have, and etcd would apply it again.
	return !slices.ContainsFunc(t.pending, func(r request) bool {
		return r.op != wal.OpRevoke && t.accountsFor(r, r.writes(), newest)
	})
}

// mustWrite reports whether a request would make a new revision on top of this one.
func (t *tail) mustWrite(r request, rev etcd.Revision) bool {
	writes, sure := t.outcome(r, rev)
	return sure && slices.ContainsFunc(writes, func(w write) bool { return !w.delete || t.keyAt(w.key, rev).Main != 0 })
}

// madeEarlier reports whether a request's put is in the db below rev, so that no request is left to have made rev.
func (t *tail) madeEarlier(r request, rev etcd.Revision) bool {
	if r.guard == nil || r.mayFail || !r.guard.names(1) {
		return false // without a guard on a revision, an equal value may be another request's
	}
	_, next := t.around(r.guard.key, r.guard.revision)
	return next.Main != 0 && next.Main < rev && !next.Tombstone && t.makes(r, next.Main)
}

// explainsKeys holds each key's current row to the last request that writes it, which works below the compact revision too.
func (t *tail) explainsKeys() bool {
	seen := map[mvcc.KeyID]bool{}
	var ranges reach
	rangeCount := 0
	// absent holds keys that only an earlier delete explains: their last request is an update, which may have lost to it.
	absent := map[mvcc.KeyID]bool{}
	for _, r := range t.applied {
		for _, w := range r.writes() {
			if r.plain() && len(w.end) == 0 && !seen[w.key] && !ranges.covers(t.image.Pool, w.key) {
				row := t.keyAt(w.key, t.revision)
				if !r.mayLeave(row) {
					return false
				}
				// A row that is still there as a tombstone needs no other excuse, and a lease takes its keys with it.
				absent[w.key] = len(t.rows.At(int(w.key))) == 0 && !w.delete && w.lease == 0
			}
			seen[w.key] = true
			if w.delete || w.lease != 0 {
				delete(absent, w.key)
			}
			if len(w.end) > 0 {
				ranges.add(t.image.Pool, w)
				rangeCount++
			}
		}
		if rangeCount > maxRanges {
			return true
		}
	}
	for key, unexplained := range absent {
		if unexplained && !ranges.covers(t.image.Pool, key) {
			return false
		}
	}
	return true
}

// maxRanges is how many deletes of ranges explainsKeys goes back past.
const maxRanges = 64

// explainsValues looks for a current row that has the size of a put of its key, and the bytes of none. That is what a large
// value becomes when one of the pages that it runs on into is out of date.
func (t *tail) explainsValues() bool {
	puts := map[mvcc.KeyID][]write{}
	for _, r := range t.applied {
		for _, w := range r.writes() {
			if !w.delete {
				puts[w.key] = append(puts[w.key], w)
			}
		}
	}
	for key, writes := range puts {
		row := t.keyAt(key, t.revision)
		sameBytes := func(w write) bool { return w.inherits || w.sum == row.ValueSum }
		sameSize := func(w write) bool { return len(row.Encode(nil, t.image.Pool.Key(key), w.value)) == int(row.Size) }
		if row.Main != 0 && !slices.ContainsFunc(writes, sameBytes) && slices.ContainsFunc(writes, sameSize) {
			return false
		}
	}
	return true
}

// explainsLeases holds the lease bucket to the last grant or revoke of each lease.
func (t *tail) explainsLeases() bool {
	seen := map[int64]bool{}
	for _, r := range t.applied {
		if r.op != wal.OpGrant && r.op != wal.OpRevoke || seen[r.lease] {
			continue
		}
		seen[r.lease] = true
		if !r.mayFail && t.image.HasLease(r.lease) != (r.op == wal.OpGrant) {
			return false
		}
	}
	return true
}

// mayEndInDelete reports whether the log shows how the last revision can have left no row.
func (t *tail) mayEndInDelete() bool {
	return slices.ContainsFunc(t.applied, func(r request) bool {
		return r.op == wal.OpRevoke || slices.ContainsFunc(r.writes(), func(w write) bool { return w.delete })
	})
}

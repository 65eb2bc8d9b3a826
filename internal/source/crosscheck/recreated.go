package crosscheck

import (
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// etcd loses a key that one transaction deletes and puts again, if it then compacts at that revision. It keeps the tombstone,
// until the next compaction.

// vanished yields each key that is absent, though the last request to write it deletes it and then puts it.
func (t *tail) vanished() iter.Seq2[request, mvcc.KeyID] {
	return func(yield func(request, mvcc.KeyID) bool) {
		for i, r := range t.applied {
			for _, key := range slices.Concat(t.recreatedBy(r.success), t.recreatedBy(r.failure)) {
				writes := func(later request) bool {
					return slices.ContainsFunc(later.writes(), func(w write) bool { return w.covers(t.image.Pool, key) })
				}
				absent := t.keyAt(key, t.image.Revision()).Main == 0
				if absent && !slices.ContainsFunc(t.applied[:i], writes) && !yield(r, key) {
					return
				}
			}
		}
	}
}

// recreatedBy returns the keys, without a lease, whose last write is a put after a delete.
func (t *tail) recreatedBy(writes []write) (keys []mvcc.KeyID) {
	for i, put := range writes {
		deletes := func(w write) bool { return w.delete && w.covers(t.image.Pool, put.key) }
		if !put.delete && put.lease == 0 && slices.ContainsFunc(writes[:i], deletes) && !slices.ContainsFunc(writes[i:], deletes) {
			keys = append(keys, put.key)
		}
	}
	return keys
}

func (t *tail) explainsRecreated() bool {
	for range t.vanished() {
		return false
	}
	return true
}

// lostRecreated returns the rows of the keys that have vanished, where the request cannot have failed and the tombstones
// are still there to give its revision.
func (t *tail) lostRecreated() (lost []mvcc.Row, _ error) {
	rev := t.image.Finished()
	for r, key := range t.vanished() {
		sure := r.guard == nil && r.onlyGuardDecides() && t.image.Users() == 0 // auth may refuse a request too
		if rows := t.rows[key]; !sure || len(rows) == 0 || rows[len(rows)-1].Main != rev {
			continue
		}
		put, place := t.placeOfPut(r, key, rev)
		row, err := t.image.Pool.Put(mvcc.Row{Main: rev, Sub: int32(place.Sub), Create: rev, Version: 1}, t.image.Pool.Key(key), put.value)
		if err != nil {
			return nil, err
		}
		lost = append(lost, row)
	}
	return lost, nil
}

// placeOfPut finds a key's put in the request that made a revision. The puts that left no row had, in their order, the
// places in that revision that are now empty.
func (t *tail) placeOfPut(r request, key mvcc.KeyID, rev etcd.Revision) (put write, place mvcc.RevKey) {
	taken := func(p mvcc.RevKey) bool {
		return mvcc.Holds(t.image.Rows, p)
	}
	place.Main = rev
	for _, put = range r.success {
		if put.delete || t.keyAt(put.key, rev).Main == rev {
			continue
		}
		for taken(place) {
			place.Sub++
		}
		if put.key == key {
			break
		}
		place.Sub++
	}
	return put, place
}

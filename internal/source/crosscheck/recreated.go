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
func (t *tail) vanished() iter.Seq2[*request, mvcc.KeyID] {
	return func(yield func(*request, mvcc.KeyID) bool) {
		// later has the writes of the first few requests, which is none until a key is absent.
		var later reach
		taken := 0
		for i := range t.applied {
			r := &t.applied[i]
			for _, key := range slices.Concat(t.recreatedBy(r.success), t.recreatedBy(r.failure)) {
				if t.keyAt(key, t.revision).Main != 0 {
					continue
				}
				for ; taken < i; taken++ {
					for _, w := range t.applied[taken].writes() {
						later.add(t.image.Pool, w)
					}
				}
				if !later.covers(t.image.Pool, key) && !yield(r, key) {
					return
				}
			}
		}
	}
}

// recreatedBy returns the keys, without a lease, whose last write is a put after a delete.
func (t *tail) recreatedBy(writes []write) (keys []mvcc.KeyID) {
	var before, after reach
	var puts []int
	for i, w := range writes {
		if w.delete {
			before.add(t.image.Pool, w)
		} else if w.lease == 0 && before.covers(t.image.Pool, w.key) {
			puts = append(puts, i)
		}
	}
	for i := len(writes) - 1; len(puts) > 0; i-- {
		if w := writes[i]; w.delete {
			after.add(t.image.Pool, w)
		} else if i == puts[len(puts)-1] {
			if puts = puts[:len(puts)-1]; !after.covers(t.image.Pool, w.key) {
				keys = append(keys, w.key)
			}
		}
	}
	slices.Reverse(keys)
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
	rev, placed := t.image.Finished(), map[*request]map[mvcc.KeyID]placedPut{}
	for r, key := range t.vanished() {
		sure := r.guard == nil && r.onlyGuardDecides() && t.image.Users() == 0 // auth may refuse a request too
		if rows := t.rows.At(int(key)); !sure || len(rows) == 0 || t.image.Rows[rows[len(rows)-1]].Main != rev {
			continue
		}
		if placed[r] == nil {
			placed[r] = t.placePuts(r, rev)
		}
		put := placed[r][key]
		row, err := t.image.Pool.Put(mvcc.Row{Main: rev, Sub: int32(put.sub), Create: rev, Version: 1}, t.image.Pool.Key(key), put.value)
		if err != nil {
			return nil, err
		}
		lost = append(lost, row)
	}
	return lost, nil
}

type placedPut struct {
	value []byte
	sub   int64
}

// placePuts finds each key's put in the request that made a revision. The puts that left no row had, in their order, the
// places in that revision that are now empty.
func (t *tail) placePuts(r *request, rev etcd.Revision) map[mvcc.KeyID]placedPut {
	placed, place := map[mvcc.KeyID]placedPut{}, mvcc.RevKey{Main: rev}
	for _, put := range r.success {
		if put.delete || t.keyAt(put.key, rev).Main == rev {
			continue
		}
		for mvcc.Holds(t.image.Rows, place) {
			place.Sub++
		}
		if _, seen := placed[put.key]; !seen {
			placed[put.key] = placedPut{put.value, place.Sub}
		}
		place.Sub++
	}
	return placed
}

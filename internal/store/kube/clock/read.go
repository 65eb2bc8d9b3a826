package clock

import (
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// sampleSize is how many writes on one side of a revision are enough to tell its time.
const sampleSize = 300

// Write is a put.
type Write struct {
	Revision etcd.Revision
	Key      mvcc.KeyID
	// Created is set if it made the key, and Follows if it replaced the Write of that key that is listed before it.
	Created, Follows bool
	// Wanted is set if its time is asked for. Others count only if they come shortly before one that is, since a store
	// holds objects that are years old, from clocks that have long been put right.
	Wanted bool
	// The value is in Row, or if that is nil, Value returns it.
	Row   *mvcc.Row
	Value func() []byte

	// last is set if the record breaks off after it.
	last bool
}

// WritesOf lists the puts among some rows of one history, which are in order and may have gaps.
func WritesOf(rows []mvcc.Row, wanted Reach) (writes []Write) {
	last := map[mvcc.KeyID]*mvcc.Row{}
	for i := range rows {
		if row := &rows[i]; !row.Tombstone && !row.Bump() {
			writes = append(writes, Write{
				Revision: row.Main, Key: row.Key, Created: row.Create == row.Main, Follows: Follows(last[row.Key], row),
				Wanted: wanted.Holds(row.Main), Row: row,
			})
			last[row.Key] = row
		}
	}
	for _, s := range wanted {
		WantLast(writes, s.Last)
	}
	return writes
}

// WantLast marks the last write up to a revision, which dates a state even if a compaction has left no row of its own.
func WantLast(writes []Write, rev etcd.Revision) {
	if n := sort.Search(len(writes), func(i int) bool { return writes[i].Revision > rev }); n > 0 {
		writes[n-1].Wanted, writes[n-1].last = true, true
	}
}

// Follows reports whether a row is the version that replaced another. Either may be nil.
func Follows(before, row *mvcc.Row) bool {
	// kine counts no versions, so each of its updates is version 2.
	return before != nil && row != nil && before.Create == row.Create && (row.Version == before.Version+1 || row.Version == 2)
}

// reading is a write that is to be read: for its stamp if it is heard, and otherwise only as the version before one.
type reading struct {
	*Write
	heard bool
}

func choose(pool *mvcc.Pool, writes []Write) (chosen []reading) {
	replaced, left := map[mvcc.KeyID]bool{}, 0
	for i := len(writes) - 1; i >= 0; i-- {
		w := &writes[i]
		if w.Wanted {
			left = sampleSize
		}
		if heard := left > 0; (heard || replaced[w.Key]) && kube.IsKey(pool.Key(w.Key)) {
			chosen, replaced[w.Key] = append(chosen, reading{w, heard}), heard && w.Follows
			left--
		}
	}
	slices.Reverse(chosen)
	return chosen
}

// Read makes the clock of some writes, which are in order.
func Read(ctx context.Context, pool *mvcc.Pool, ring *kube.Keyring, writes []Write) (*Clock, error) {
	pending := choose(pool, writes)
	stored := &mvcc.Image{Pool: pool}
	var positions []int32
	for _, r := range pending {
		if r.Row != nil {
			positions, stored.Rows = append(positions, int32(len(positions))), append(stored.Rows, *r.Row)
		}
	}
	l := ledger{last: map[mvcc.KeyID]times{}}
	for _, w := range writes {
		if w.last {
			l.ends = append(l.ends, w.Revision)
		}
	}
	take := func(t times) {
		l.add(pending[0], t)
		pending = pending[1:]
	}
	takeRowless := func() {
		for len(pending) > 0 && pending[0].Row == nil {
			take(timesOf(ring, pool.Key(pending[0].Key), pending[0].Value()))
		}
	}
	takeRowless()
	err := mvcc.Values(ctx, stored, positions, func(key, value []byte) times { return timesOf(ring, key, value) }, func(t times) {
		take(t)
		takeRowless()
	})
	return l.clock(), err
}

// ledger gathers the stamps of writes.
type ledger struct {
	last   map[mvcc.KeyID]times
	stamps []stamp
	ends   []etcd.Revision
	// managed is set once an object has shown that the API server stamps updates too, as it has since Kubernetes 1.18.
	managed, locked bool
}

func (l *ledger) add(r reading, t times) {
	var before *times
	if last := l.last[r.Key]; r.Follows && last.kind != "" {
		before = &last
	}
	l.last[r.Key], l.managed, l.locked = t, l.managed || t.managed != nil, l.locked || t.locked
	if s := t.stampOf(r.Created, before); r.heard && s.second != 0 {
		var version int64
		if r.Row != nil {
			version = r.Row.Version
		}
		s.revision, s.pace = r.Revision, t.paceOf(s.second, version, before)
		l.stamps = append(l.stamps, s)
	}
}

func (l *ledger) clock() *Clock {
	if l.managed {
		l.stamps = dropDoubtfulClients(l.stamps)
	}
	c := build(l.stamps, l.ends)
	c.locked = l.locked
	return c
}

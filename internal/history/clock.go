package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Bracket is when something happened. It is an estimate: etcd records no time, so it rests on the timestamps of the objects
// that were written before and after. Either end is nil if there is none.
type Bracket struct {
	After    *time.Time
	Before   *time.Time
	Estimate bool
	// FromNames is set if there are no timestamps, and it rests on the times in the names of backups.
	FromNames bool
}

// wholeDB is the rows of a db or table that is sound. It shows which keys there were from one revision to another.
type wholeDB struct {
	span
	rows []mvcc.Row
	// backup is its name, if it is one.
	backup string
}

// tick is a change's place among all, from 1. The timeline's clock counts in ticks, since some changes have no known revision.
type tick = etcd.Revision

// tickThrough is the tick of the last change up to a revision.
func (t *Timeline) tickThrough(rev etcd.Revision) tick {
	past, _ := split(t.changes, &Change{at: rev})
	return tick(len(past))
}

// clock reads the timestamps, the first time that it is called.
func (t *Timeline) clock() *clock.Clock {
	if t.stamps != nil {
		return t.stamps
	}
	var writes []clock.Write
	lastPut := map[mvcc.KeyID]*Change{}
	for i, c := range t.changes {
		if c.Deleted || c.Unproven {
			continue
		}
		before := cmp.Or(lastPut[c.key], &Change{})
		w := clock.Write{
			Revision: tick(i + 1), Key: c.key, Row: c.row, Created: c.created, Wanted: c.Index != 0 || within(t.complete, c.Revision),
			Follows: clock.Follows(before.row, c.row) || c.replaces != 0 && c.replaces == before.Revision,
		}
		if c.row == nil {
			w.Value = func() []byte { return t.Value(c) }
		}
		writes, lastPut[c.key] = append(writes, w), c
	}
	clock.WantLast(writes, tick(len(t.changes)))
	for _, s := range t.complete {
		clock.WantLast(writes, t.tickThrough(s.through))
	}
	var err error
	t.stamps, err = clock.Read(context.Background(), t.pool, t.ring, writes)
	t.err = cmp.Or(t.err, err)
	return t.stamps
}

// bracket estimates when a change happened.
func (t *Timeline) bracket(c *Change) Bracket {
	if t.clock().Empty() {
		return t.betweenBackups(c)
	}
	first, end := t.ticksOf(c)
	after, before := t.clock().Of(first).After, t.clock().Of(end).Before
	// A deletion goes on after the write that begins it, so it is given until the end of the second of the next stamp.
	if next := t.clock().Of(end + 1).Before.Add(-time.Second); !c.Deleted && next.After(before) {
		before = next
	}
	return Bracket{After: jsonout.If(!after.IsZero(), after), Before: jsonout.If(!before.IsZero(), before), Estimate: true}
}

// betweenBackups brackets a change by the last backup that lacks it and the first that has it.
func (t *Timeline) betweenBackups(c *Change) Bracket {
	b, before, by := Bracket{Estimate: true}, c.at-1, c.Revision
	if !c.PositionKnown() {
		before, by = t.lastSeen(c)
	}
	for _, db := range t.dbs {
		switch from, to := backups.NamedTime(db.backup); {
		case from.IsZero():
		case db.through <= before && (b.After == nil || from.After(*b.After)):
			b.After, b.FromNames = &from, true
		case by != 0 && db.through >= by && (b.Before == nil || to.Before(*b.Before)):
			b.Before, b.FromNames = &to, true
		}
	}
	if b.After != nil && b.Before != nil && !b.After.Before(*b.Before) { // the names are not in the order of the data
		return Bracket{Estimate: true}
	}
	return b
}

// ticksOf returns a tick that is not after a change, and one that is not before it.
func (t *Timeline) ticksOf(c *Change) (first, end tick) {
	if !c.PositionKnown() {
		seen, gone := t.lastSeen(c)
		return t.tickThrough(seen), t.tickThrough(gone-1) + 1
	}
	at, _ := slices.BinarySearchFunc(t.changes, c, (*Change).compare)
	at += slices.Index(t.changes[at:], c)
	if c.Revision != 0 {
		return tick(at + 1), tick(at + 1)
	}
	// It is listed at the first revision that it can have, so only the log shows what came after it.
	end = tick(len(t.changes) + 1)
	if later := slices.IndexFunc(t.changes[at:], func(other *Change) bool { return other.Index > c.Index }); later >= 0 {
		end = tick(at + later + 1)
	}
	return tick(at + 1), end
}

// lastSeen bounds a delete that nothing records: the key was there at one revision, and gone by another.
func (t *Timeline) lastSeen(end *Change) (seen, gone etcd.Revision) {
	return t.seenUntil(cmp.Or(last(t.Life(end)), &Change{}), end.at), end.at
}

// seenUntil is the last revision up to which the dbs show that nothing unrecorded has happened to a version, which had
// ended by some revision.
func (t *Timeline) seenUntil(version *Change, ended etcd.Revision) etcd.Revision {
	seen := version.at
	if version.row == nil {
		return seen
	}
	for _, db := range t.dbs {
		if mvcc.Holds(db.rows, version.row.RevKey()) {
			seen = max(seen, db.through)
		}
	}
	// A change within a stretch whose changes are all known would have been recorded.
	for grown := true; grown; {
		grown = false
		for _, s := range t.complete {
			if s.after <= seen && seen < s.through && s.through < ended {
				seen, grown = s.through, true
			}
		}
	}
	return seen
}

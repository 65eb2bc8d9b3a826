package measure

import (
	"cmp"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// meet holds a replica to the state that the replay has reached: at the replica's index, or for the one that was
// rewound, at a gap before that.
func (w *walk) meet(r *replica) evidence.Meeting {
	m := evidence.Meeting{Replica: r.ID, At: w.now.point(), Outcome: evidence.Equal}
	ours, theirs := w.image(), r.image
	reached := w.now.Index == r.Index
	if reached {
		m.Expected = ours.Revision()
	} else {
		theirs = theirs.Clone()
		theirs.Rows = mvcc.Through(theirs.Rows, ours.Revision())
	}
	diffs, _ := diffImages(ours, theirs)
	diffs = slices.DeleteFunc(diffs, func(d mvcc.Difference) bool { return d.B == nil && mvcc.InHoles(r.db.Holes, d.A.RevKey()) })
	sameRevision := ours.Revision() == theirs.Revision() || lostLastRows(r.db) && ours.Revision() > theirs.Revision()
	switch {
	case len(diffs) > 0 || !sameRevision:
		m.Outcome, m.Keys, m.FirstRevision = evidence.Differs, diffKeys(ours, theirs), w.fork(theirs, diffs)
		if sameRevision && !slices.ContainsFunc(diffs, func(d mvcc.Difference) bool { return !w.c.isRot(d) }) {
			m.Outcome, m.FirstRevision = evidence.OtherBytes, diffs[0].A.Main
		}
		w.locate(w.c, &m.Difference)
		m.BaseClash = slices.ContainsFunc(diffs, func(d mvcc.Difference) bool {
			return d.A != nil && d.B != nil && d.A.Main <= w.c.Start.Revision
		})
		m.Inferred = w.c.ID.Base == verdict.Rewound && w.restsOnInference(m.FirstIndex)
	case r.Damaged || !reached:
		m.Outcome = evidence.Consistent
	default:
		w.meetParts(r, ours, &m)
	}
	return m
}

// diffImages compares two images as if both had been compacted alike. It also counts the rows that they share.
func diffImages(a, b *mvcc.Image) (diffs []mvcc.Difference, shared int) {
	level := min(max(a.Compacted(), b.Compacted()), max(a.Revision(), b.Revision()))
	ofA, ofB := mvcc.Compact(a.Pool, a.Rows, level), mvcc.Compact(b.Pool, b.Rows, level)
	if diffs, shared = mvcc.Diff(ofA, ofB); len(diffs) == 0 { // a difference points into them
		mvcc.Discard(ofA, a.Rows)
		mvcc.Discard(ofB, b.Rows)
	}
	return diffs, shared
}

// isRot reports whether a db has other bytes in a row that replay wrote, and in a part of it that the log decides. A
// row's version and create revision carry on from the base, which may itself be wrong.
func (c *candidate) isRot(d mvcc.Difference) bool {
	if d.A == nil || d.B == nil || d.A.Size != d.B.Size || d.A.Main <= c.Start.Revision {
		return false
	}
	otherKey, otherValue := d.A.Key != d.B.Key, d.A.ValueSum != d.B.ValueSum
	if d.A.Version == d.B.Version && d.A.Create == d.B.Create {
		return !otherKey || !otherValue
	}
	return !otherKey && !otherValue && min(d.A.Create, d.B.Create) > c.Start.Revision
}

// meetParts finishes the comparison with a replica whose keys are equal.
func (w *walk) meetParts(r *replica, ours *mvcc.Image, m *evidence.Meeting) {
	if origin := w.c.origin; w.c.ID.Base == verdict.Rewound && r.Index <= origin.Index {
		// Up to the db that was rewound, leases are inferred and the compact revision is a later one.
		m.Adopted = r.Index == origin.Index && len(mvcc.DifferingParts(origin.image.BucketDigests(), r.image.BucketDigests())) == 0
		return
	}
	parts := mvcc.DifferingParts(ours.BucketDigests(), r.image.BucketDigests())
	switch {
	case len(parts) == 0:
		m.Adopted = true
	case !w.partsMayLead(r):
		m.Outcome, m.Parts = evidence.OtherParts, parts
	}
}

// partsMayLead reports whether a db's small buckets may hold entries past its consistent index. Before 3.5, etcd saves
// that index only along with a change to a key.
func (b *Bench) partsMayLead(r *replica) bool {
	changesParts := func(e wal.Entry) bool { return e.Op >= wal.OpRevoke }
	return r.Term == 0 && (!r.logged || slices.ContainsFunc(b.log.Between(r.Index, maxIndex), changesParts))
}

// restsOnInference reports whether a difference that starts at an entry may be the fault of a rewind. That cannot know
// which leases there were, and has lost the history that a transaction may read.
func (w *walk) restsOnInference(index etcd.Index) bool {
	if index == 0 {
		return true
	}
	// An entry that replay refused made no revision, so it lies between the one that differs and the one before.
	after, made := w.c.Start.Index, w.c.made
	if at, _ := slices.BinarySearchFunc(made, index, func(m madeRow, i etcd.Index) int { return cmp.Compare(m.index, i) }); at > 0 {
		after = made[at-1].index
	}
	return slices.ContainsFunc(w.writes.between(after, index), func(asked write) bool { return asked.refusable }) ||
		slices.ContainsFunc(w.log.Between(after, index), func(e wal.Entry) bool { return e.Op == wal.OpRevoke })
}

// fork finds the earliest revision at which a db is known to have left the candidate. Compaction can hide earlier ones.
func (w *walk) fork(theirs *mvcc.Image, diffs []mvcc.Difference) etcd.Revision {
	c := w.c
	first := min(theirs.Revision(), w.now.Revision) + 1
	outlived, differing := map[mvcc.KeyID]etcd.Revision{}, map[mvcc.KeyID]bool{}
	for _, d := range diffs {
		if d.B == nil {
			continue
		}
		differing[d.B.Key] = true
		if c.held(*d.B) {
			outlived[d.B.Key] = d.B.Main
		} else {
			first = min(first, d.B.Main)
		}
	}
	// A row that both once held, and that only the db still has, shows that it missed the next write to that key.
	for _, m := range c.made {
		if rev, ok := outlived[m.key]; ok && m.revision > rev {
			first = min(first, m.revision)
			break
		}
	}
	var lastShared etcd.Revision
	for _, row := range slices.Backward(mvcc.Through(theirs.Rows, first-1)) {
		if c.held(row) {
			lastShared = row.Main
			break
		}
		if row.Main > c.base.Compacted() {
			first = row.Main
		}
	}
	// A row that only the candidate has is a write that the db missed, unless the db has wrongly replaced it since.
	for _, d := range diffs {
		if d.B == nil && (d.A.Main > lastShared || d.A.Main <= c.Start.Revision && !differing[d.A.Key]) {
			first = min(first, d.A.Main)
		}
	}
	return first
}

// locate fills in the entry at which a difference starts, if the candidate replayed it.
func (b *Bench) locate(c *candidate, d *evidence.Difference) {
	if made := c.madeAt(d.FirstRevision); len(made) > 0 {
		d.FirstIndex, d.Entry = made[0].index, describeEntry(b.log, made[0].index)
	}
}

// findElsewhere looks, along a candidate's trail, for the keys of each replica that it did not meet as equal.
func (b *Bench) findElsewhere(c *candidate) {
	for _, r := range b.replicas {
		m := c.Meeting(r.ID)
		if !c.meets(r) || r.Damaged || m.Outcome != "" && m.Outcome != evidence.Differs {
			continue
		}
		same := narrow(c.trail, func(p Checkpoint) int { return cmp.Compare(p.Revision, r.Revision) })
		if len(same) == 0 {
			continue
		}
		// Beyond either end of the trail, entries that made no revision may lead on to the replica's index.
		first, last := same[0], same[len(same)-1]
		tooLow := r.Index < first.Index && (first.Index > c.Start.Index || r.Audit.AheadOfIndex)
		tooHigh := r.Index > last.Index && last.Index < c.End.Index
		if !tooLow && !tooHigh || first.Digest != r.image.Summary().Digest {
			continue
		}
		m.Replica, m.Outcome, m.At, m.Inferred = r.ID, evidence.Elsewhere, first.point(), false
		c.Meetings = append(slices.DeleteFunc(c.Meetings, func(old evidence.Meeting) bool { return old.Replica == r.ID }), m)
	}
	slices.SortStableFunc(c.Meetings, func(x, y evidence.Meeting) int { return cmp.Compare(x.At.Index, y.At.Index) })
}

// diffKeys lists the live keys in which a db differs from the truth, in key order.
func diffKeys(truth, db *mvcc.Image) []verdict.KeyDiff {
	return keysOf(truth, mvcc.Differences(truth.Live(truth.Revision()), db.Live(db.Revision())))
}

// keysOf names the keys of some differences, in key order, as the second side has them.
func keysOf(im *mvcc.Image, diffs iter.Seq[mvcc.Difference]) []verdict.KeyDiff {
	const inFirst, inSecond = 1, 2
	states := [...]verdict.KeyState{inFirst: verdict.Missing, inSecond: verdict.Extra, inFirst | inSecond: verdict.Changed}
	sides, keys := memory.Table[uint8](im.Pool.Len()), []mvcc.KeyID(nil)
	defer func() { memory.Free(sides); memory.Free(keys) }()
	note := func(row *mvcc.Row, side uint8) {
		if row == nil || row.Bump() {
			return
		}
		if sides[row.Key] == 0 {
			keys = memory.Append(keys, row.Key)
		}
		sides[row.Key] |= side
	}
	for d := range diffs {
		note(d.A, inFirst)
		note(d.B, inSecond)
	}
	im.Pool.Sort(keys)
	out := slices.Grow([]verdict.KeyDiff(nil), len(keys))
	for _, key := range keys {
		out = append(out, verdict.KeyDiff{Key: string(im.Pool.Key(key)), State: states[sides[key]]})
	}
	return out
}

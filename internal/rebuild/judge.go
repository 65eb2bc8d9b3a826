package rebuild

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// ruling is one line's verdict on one db.
type ruling struct {
	Verdict
	// shared counts the rows that both hold alike.
	shared int
	// unexplained counts the db's rows that neither the line nor the log accounts for.
	unexplained int
	adoptable   bool
	// stretch is the one of the line's that the db was held to.
	stretch int
}

// agrees reports whether the db supports the line.
func (r *ruling) agrees() bool { return r.State == Verified || r.State == Unverified }

// settled reports whether the line leaves the db no claim to be right.
func (r *ruling) settled() bool { return r.agrees() || r.State == Damaged || r.State.Wrong() }

func newRuling(c *dbCopy) *ruling {
	return &ruling{Verdict: Verdict{Source: c.source.Name, File: c.file, Index: c.index, Revision: c.image.Revision(), CheckedFrom: c.checkedFrom()}}
}

// clashes returns ours of the rows that both lists hold at one place and that differ, and counts those that are equal.
// rot is set when they look like changed bytes and not like another history.
func clashes(ours, theirs []mvcc.Row) (rows []mvcc.Row, equal int, rot bool) {
	rot = true
	for _, row := range theirs {
		for len(ours) > 0 && ours[0].Place().Compare(row.Place()) < 0 {
			ours = ours[1:]
		}
		switch {
		case len(ours) == 0 || ours[0].Place() != row.Place():
		case ours[0].Same(row):
			equal++
		default:
			rows = append(rows, ours[0])
			rot = rot && ours[0].Size == row.Size && (ours[0].Key == row.Key || ours[0].ValueSum == row.ValueSum || len(rows) <= 2)
		}
	}
	return rows, equal, rot && len(rows) > 0 && len(rows) <= max(1, equal/4)
}

func anyClash(ours, theirs []mvcc.Row) bool {
	rows, _, _ := clashes(ours, theirs)
	return len(rows) > 0
}

// holds reports whether an image has this very row.
func holds(im *mvcc.Image, row mvcc.Row) bool {
	at := mvcc.Search(im.Rows, row.Place())
	return at < len(im.Rows) && im.Rows[at].Same(row)
}

// judge compares a db with the line's state im, which has come as far as the db's index or as far as it can.
func (l *line) judge(c *dbCopy, im *mvcc.Image) *ruling {
	r := newRuling(c)
	r.Expected = im.Revision()
	clashing, equal, rot := clashes(im.Rows, c.image.Rows)
	r.shared = equal
	if !c.whole() {
		r.State = Damaged
		if r.unexplained = l.unexplained(c, clashing); len(clashing) > equal && r.unexplained > recent || l.partedFrom(c) {
			r.State = Disputed
		}
		return r
	}
	level := min(max(im.Compacted(), c.image.Compacted()), max(im.Revision(), r.Revision))
	ours := mvcc.Compact(l.e.pool, im.Rows, level)
	diffs, _ := mvcc.Diff(ours, mvcc.Compact(l.e.pool, c.image.Rows, level))
	if len(diffs) == 0 && len(clashing) == 0 && (r.Revision == r.Expected || c.image.Compacted() > r.Expected) {
		l.judgeParts(c, im, r)
		return r
	}
	r.Keys = DiffKeys(im, c.image)
	if rot {
		left, _ := mvcc.Diff(ours, mvcc.Compact(l.e.pool, mvcc.Merge(c.image.Rows, clashing), level))
		rot = len(left) == 0
	}
	var proven bool
	switch {
	case rot:
		r.State, r.FirstRevision = Rotten, clashing[0].Main
		proven = r.FirstRevision > l.root.image.Revision()
	case len(clashing) == 0 && r.Revision != r.Expected && l.isPrefix(c, im):
		r.State, r.FirstRevision = Misindexed, min(r.Revision, r.Expected)+1
		r.unexplained = l.unexplained(c, c.image.Rows[len(mvcc.Through(c.image.Rows, r.Expected)):])
		proven = r.unexplained == 0
	default:
		r.State, r.FirstRevision = Diverged, l.fork(c, diffs)
		r.unexplained = l.unexplained(c, theirRows(diffs))
		proven = r.FirstRevision > l.root.image.Revision() && r.unexplained == 0
	}
	l.locate(r)
	l.weigh(c, r, proven, clashing)
	return r
}

// weigh decides whether the line is entitled to call the db wrong.
func (l *line) weigh(c *dbCopy, r *ruling, proven bool, clashing []mvcc.Row) {
	doubted := slices.ContainsFunc(l.doubts, func(d doubt) bool { return r.FirstIndex == 0 || d.index <= r.FirstIndex })
	switch {
	case c == l.root.origin && r.State != Rotten && !c.contradicted() && (doubted || !proven || r.State == Diverged && !l.firmRewind(r)):
		// The db was wound back by inference. Failing to come back to it may be the inference's fault.
		*r = *newRuling(c)
		r.State = Unverified
		l.e.note("%s could not be checked by replay: the log does not reach far enough back", c)
	case proven && (!doubted || r.State == Rotten):
		r.Grounds = ByReplay
	case r.State == Rotten && l.backupMends(c, clashing):
		r.Grounds = ByBackup
	default:
		r.State = Disputed
	}
}

// firmRewind reports whether a replay from a rewound db went right for long enough, and went wrong at an entry that
// does not depend on what the rewind had to infer.
func (l *line) firmRewind(r *ruling) bool {
	entry, ok := l.e.log.At(r.FirstIndex)
	return ok && entry.Op != wal.OpRevoke && r.FirstRevision > l.root.image.Revision()+recent && !l.root.image.AuthEnabled() &&
		!slices.ContainsFunc(l.e.offers.between(r.FirstIndex-1, r.FirstIndex), func(f offer) bool { return f.lease != 0 }) &&
		r.Revision < r.Expected
}

// judgeParts finishes the verdict on a db whose keys are right.
func (l *line) judgeParts(c *dbCopy, im *mvcc.Image, r *ruling) {
	r.State, r.adoptable = Verified, true
	switch origin := l.root.origin; {
	case c == origin && !l.root.rewound:
		r.State = Unverified
	case origin == nil:
		r.CheckedFrom = 1
	}
	r.Parts = mvcc.DifferingParts(im.Parts(), c.image.Parts())
	if c == l.root.origin && r.Revision == r.Expected {
		r.Parts = nil // the rewind inferred them
	}
	if len(r.Parts) == 0 {
		return
	}
	r.adoptable = false
	switch {
	case r.Revision == r.Expected && l.partsMayLead(c):
		r.Parts = nil
	case l.root.origin == nil && len(l.doubts) == 0:
		r.State, r.Grounds = Diverged, ByReplay
	case l.e.backupOverrules(l.root.origin, c, func(other *mvcc.Image) bool { return len(mvcc.DifferingParts(c.image.Parts(), other.Parts())) == 0 }):
		r.State, r.Grounds = Diverged, ByBackup
	case l.root.rewound && slices.Equal(r.Parts, []string{mvcc.PartLeases}) && l.root.origin.index > c.index:
		r.Parts = nil // the leases were inferred, and have not been confirmed yet
	default:
		r.State = Disputed
	}
}

// partsMayLead reports whether the db's small buckets may hold entries past its consistent index. Before 3.5, etcd
// saves that index only along with a change to a key.
func (l *line) partsMayLead(c *dbCopy) bool {
	if c.image.Term() != 0 && c.image.ClusterVersion().AtLeast(5, 0) {
		return false
	}
	next := l.e.log.Between(c.index, maxIndex)
	return c.index >= l.e.log.Last().Index && !l.e.owns(c) ||
		slices.ContainsFunc(next[:min(len(next), 1000)], func(e wal.Entry) bool { return e.Op >= wal.OpRevoke })
}

// isPrefix reports whether the db and the line hold the same keys at the lower of their revisions, as far as that shows.
func (l *line) isPrefix(c *dbCopy, im *mvcc.Image) bool {
	if c.image.Revision() < im.Revision() {
		at := slices.IndexFunc(l.trail, func(p Checkpoint) bool { return p.Revision == c.image.Revision() })
		return at >= 0 && l.trail[at].Digest == c.image.Summary().Digest
	}
	if c.image.Compacted() > im.Revision() {
		return c.audit.early
	}
	past := &mvcc.Image{Pool: im.Pool, Rows: mvcc.Through(c.image.Rows, im.Revision())}
	return past.Summary().Digest == l.now.Digest
}

func theirRows(diffs []mvcc.Difference) []mvcc.Row {
	var rows []mvcc.Row
	for _, d := range diffs {
		if d.B != nil {
			rows = append(rows, *d.B)
		}
	}
	return rows
}

// unexplained counts the db's rows, at the places of these, that the line never held and that no entry asks for.
func (l *line) unexplained(c *dbCopy, places []mvcc.Row) int {
	n := 0
	for _, place := range places {
		row := c.image.Rows[mvcc.Search(c.image.Rows, place.Place())]
		if !l.held(row) && (l.e.offers == nil || !l.e.offers.explains(row)) {
			n++
		}
	}
	return n
}

// fork finds the earliest revision at which the db is known to have left the line. Compaction can hide earlier ones.
func (l *line) fork(c *dbCopy, diffs []mvcc.Difference) etcd.Revision {
	first := max(c.image.Revision(), l.now.Revision)
	outlived := map[mvcc.KeyID]etcd.Revision{}
	for _, row := range theirRows(diffs) {
		if l.held(row) {
			outlived[row.Key] = row.Main
		} else {
			first = min(first, row.Main)
		}
	}
	// A row that both once held, and that only the db still has, shows that it missed the next write to that key.
	for _, m := range l.made {
		if rev, ok := outlived[m.key]; ok && m.revision > rev {
			first = min(first, m.revision)
			break
		}
	}
	var lastShared etcd.Revision
	for _, row := range slices.Backward(mvcc.Through(c.image.Rows, first-1)) {
		if l.held(row) {
			lastShared = row.Main
			break
		}
		if row.Main > l.root.image.Compacted() {
			first = row.Main
		}
	}
	later := map[mvcc.KeyID]bool{}
	for _, row := range theirRows(diffs) {
		later[row.Key] = true
	}
	for _, d := range diffs {
		if d.B == nil && (d.A.Main > lastShared || d.A.Main <= l.root.image.Revision() && !later[d.A.Key]) {
			first = min(first, d.A.Main)
		}
	}
	return first
}

// locate fills in the entry at which a difference starts.
func (l *line) locate(r *ruling) {
	if made := l.madeAt(r.FirstRevision); len(made) > 0 {
		l.e.describe(&r.Verdict, made[0].index)
	}
}

func (e *engine) describe(v *Verdict, index etcd.Index) {
	v.FirstIndex = index
	if entry, ok := e.log.At(index); ok {
		if payload, err := e.log.Reader().Payload(entry); err == nil {
			v.Entry = wal.Describe(entry, payload)
		}
	}
}

// DiffKeys lists the live keys in which a db differs from the truth, in key order.
func DiffKeys(truth, db *mvcc.Image) []KeyDiff {
	diffs, _ := mvcc.Diff(truth.Live(truth.Revision()), db.Live(db.Revision()))
	states := map[mvcc.KeyID]KeyState{}
	var rows []mvcc.Row
	for _, d := range diffs {
		for state, row := range map[KeyState]*mvcc.Row{Missing: d.A, Extra: d.B} {
			switch {
			case row == nil:
			case states[row.Key] == "":
				states[row.Key], rows = state, append(rows, *row)
			default:
				states[row.Key] = Changed
			}
		}
	}
	var out []KeyDiff
	for _, row := range truth.Sorted(rows) {
		out = append(out, KeyDiff{string(truth.Pool.Key(row.Key)), states[row.Key]})
	}
	return out
}

// judgeAcrossGap compares a later db with the line's state im, by the rows that both hold. Unless they are in
// dispute, it returns the db's contents, mended from im where im is the better witness.
func (l *line) judgeAcrossGap(c *dbCopy, im *mvcc.Image) (*ruling, *mvcc.Image) {
	r := newRuling(c)
	r.State = Unverified
	clashing, equal, rot := clashes(im.Rows, c.image.Rows)
	r.shared = equal
	image := c.image
	origin := l.root.origin
	switch {
	case equal == 0 && len(im.Rows) > 0 && c.whole() && !l.e.owns(c) && !c.audit.tied && (origin == nil || origin.source != c.source):
		r.State = Disputed // a higher index means nothing in another history
		return r, nil
	case len(clashing) == 0 && c.whole() && r.Revision == im.Revision():
		// The gap holds no write to a key, so the keys must be the same.
		if r.Keys = DiffKeys(im, image); len(r.Keys) > 0 {
			r.State = Disputed
			return r, nil
		}
	case len(clashing) == 0:
	case rot && (clashing[0].Main > l.root.image.Revision() || l.backupMends(c, clashing)):
		image = image.Clone()
		image.Rows = mvcc.Merge(image.Rows, clashing)
		r.State, r.Grounds, r.FirstRevision, r.Keys = Rotten, ByReplay, clashing[0].Main, DiffKeys(image, c.image)
		if r.FirstRevision <= l.root.image.Revision() {
			r.Grounds = ByBackup
		}
		l.locate(r)
	default:
		r.State, r.FirstRevision = Disputed, clashing[0].Main
		return r, nil
	}
	if !c.whole() {
		r.State = Damaged
	}
	return r, image
}

// fillHoles takes the rows in a db's holes from an earlier state. That is exact if the earlier state has them all, and
// has also seen every delete that the db's compaction has since erased.
func fillHoles(im *mvcc.Image, holes []mvcc.Hole, donor *mvcc.Image) (filled *mvcc.Image, proven bool) {
	proven = donor.Revision() >= im.Compacted() && donor.Compacted() <= im.Compacted()
	var found []mvcc.Row
	for _, row := range mvcc.Compact(im.Pool, donor.Rows, im.Compacted()) {
		if mvcc.InHoles(holes, row.Place()) {
			found = append(found, row)
		}
	}
	for _, h := range holes {
		proven = proven && (h.Before.Main <= donor.Revision() || h.Before == mvcc.Place{Main: donor.Revision() + 1})
	}
	filled = im.Clone()
	filled.Rows = mvcc.Merge(im.Rows, found)
	return filled, proven
}

package rebuild

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// votes counts the sources that support a line. A backup with a good checksum breaks a tie. A source from before two
// lines parted supports both, whichever of them happened to start from it.
func (l *line) votes() int {
	weights := map[*source.Contents]int{}
	for _, c := range l.e.copies {
		r := l.verdicts[c]
		if r == nil && slices.ContainsFunc(l.e.lines, func(other *line) bool { return other.verdicts[c] != nil && other.verdicts[c].agrees() }) {
			r = l.e.rulingOfLoser(c, l)
		}
		switch {
		case r == nil, !r.agrees() && (r.State != Rotten || c != l.root.origin):
		case c.source.Name == l.e.opts.Trust:
			weights[c.source] = 1 << 20
		case c.checksummed:
			weights[c.source] = 3
		default:
			weights[c.source] = 2
		}
	}
	total := 0
	for _, weight := range weights {
		total += weight
	}
	return total
}

// elect picks the line to believe. It returns nil if there is none, and records a conflict if it cannot choose.
func (e *engine) elect() *line {
	if len(e.lines) == 0 {
		return nil
	}
	ranked, votes := slices.Clone(e.lines), map[*line]int{}
	for _, l := range ranked {
		votes[l] = l.votes()
	}
	slices.SortStableFunc(ranked, func(a, b *line) int { return cmp.Compare(votes[b], votes[a]) })
	best := ranked[0]
	tie := len(ranked) > 1 && votes[ranked[1]] == votes[best]
	for _, c := range e.copies {
		r := best.verdicts[c]
		if r == nil { // it is older than the line's base, so the verdict is that of the line that it started
			r = e.rulingOfLoser(c, best)
			best.verdicts[c] = r
		}
		switch {
		case r.State != Disputed:
		case r.shared == 0 && !c.audit.tied && !e.owns(c) && len(c.image.Rows) > 0:
			delete(best.verdicts, c)
			e.reject(c, fmt.Sprintf("%s and %s are from different histories: they have no row in common", c, best.root))
		case c.contradicted() && votes[best] > 0:
			r.State, r.Grounds = Diverged, ByReplay
			if n := len(c.audit.broken); n > 0 && r.FirstIndex == 0 {
				e.describe(&r.Verdict, c.audit.broken[n-1].index)
				r.FirstRevision = best.revisionAt(r.FirstIndex)
			}
		case votes[best] == 0 && !tie:
			// A WAL that was deleted and begun again looks like this, and there the db is all that holds the older keys.
			e.proof.Conflict = cmp.Or(e.proof.Conflict, fmt.Sprintf("%s is not what its log leads to, and holds %s that the log does not explain", c, text.Count(r.unexplained, "row")))
		case tie:
			e.proof.Conflict = cmp.Or(e.proof.Conflict, fmt.Sprintf("%s and %s differ, and the log does not reach back to where they part", c, best.root))
		case votes[best] >= 1<<20:
			r.State, r.Grounds = Diverged, ByTrust
		default:
			r.State, r.Grounds = Diverged, ByMajority
		}
	}
	if e.proof.Conflict != "" {
		e.publishVerdicts(best)
	}
	return best
}

// rulingOfLoser turns round what a db's own line said of the winner's first base. If that line had crossed a gap in
// between, it spoke for the db beyond the gap, and not for this one.
func (e *engine) rulingOfLoser(c *dbCopy, winner *line) *ruling {
	r := newRuling(c)
	if r.State = Unverified; !c.whole() {
		r.State = Damaged
		return r
	}
	for _, b := range slices.Compact([]*base{winner.start, winner.root}) {
		clashing, equal, _ := clashes(b.image.Rows, c.image.Rows)
		if r.shared = max(r.shared, equal); len(clashing) > 0 || c.contradicted() {
			r.State = Disputed
		}
	}
	for _, l := range e.lines {
		own, theirs := l.verdicts[c], l.verdicts[winner.start.origin]
		if own != nil && own.agrees() && theirs != nil && !theirs.agrees() && (own.stretch == theirs.stretch || r.State == Disputed) {
			r.State, r.shared, r.FirstRevision, r.Parts = Disputed, theirs.shared, theirs.FirstRevision, theirs.Parts
			opposite := map[KeyState]KeyState{Extra: Missing, Missing: Extra, Changed: Changed}
			r.Keys = text.Map(theirs.Keys, func(k KeyDiff) KeyDiff { return KeyDiff{k.Key, opposite[k.State]} })
		}
	}
	return r
}

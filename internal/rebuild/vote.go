package rebuild

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// supporters lists the dbs that are on a line. One from before two lines parted is on both, whichever of them happened
// to start from it. A damaged one takes sides only where what is left of it tells the lines apart.
func (l *line) supporters() []*dbCopy {
	return slices.DeleteFunc(slices.Clone(l.e.copies), func(c *dbCopy) bool {
		r := l.verdicts[c]
		if slices.ContainsFunc(l.e.lines, func(other *line) bool { return other.partedFrom(c) }) ||
			c == l.root.origin && !c.whole() && slices.ContainsFunc(l.e.copies, l.partedFrom) {
			return l.partedFrom(c) || r != nil && r.State != Damaged
		}
		if r == nil && slices.ContainsFunc(l.e.lines, func(other *line) bool { return other.verdicts[c] != nil && other.verdicts[c].agrees() }) {
			r = l.e.rulingOfLoser(c, l)
		}
		return r == nil || !r.agrees() && (r.State != Rotten || c != l.root.origin)
	})
}

// partedFrom reports whether c is a damaged db whose remaining rows tell another history than the line's base does.
// Damage changes a few rows, so a few prove nothing.
func (l *line) partedFrom(c *dbCopy) bool {
	if c.whole() || c.contradicted() {
		return false
	}
	clashing, _, rot := clashes(l.root.image.Rows, c.image.Rows)
	return len(clashing) > recent && !rot
}

// damagedRivals lists the damaged dbs that have parted from the line, if any, and then those of its supporters that are
// from before they did.
func (l *line) damagedRivals(supporters []*dbCopy) (rivals []*dbCopy) {
	for _, c := range l.e.copies {
		if l.partedFrom(c) {
			rivals = append(rivals, c)
		}
	}
	for _, c := range supporters {
		if rivals != nil && !slices.ContainsFunc(rivals, c.clashesWith) {
			rivals = append(rivals, c)
		}
	}
	return rivals
}

// trustVotes outweighs any number of members.
const trustVotes = 1 << 20

// votes weighs the dbs that support one line and not its rival. Each member has one say, however many copies of it there
// are. A db without a log may be a copy of any member, so it adds nothing to them; a good checksum breaks a tie.
func (e *engine) votes(ours, rivals []*dbCopy) int {
	members, nameless, backup := map[etcd.ID]bool{}, map[*source.Contents]bool{}, 0
	for _, c := range ours {
		switch {
		case slices.Contains(rivals, c):
		case c.source.Name == e.opts.Trust:
			return trustVotes
		case c.member() != 0:
			members[c.member()] = true
		case c.checksummed:
			backup = 1
		default:
			nameless[c.source] = true
		}
	}
	return 2*max(len(members), len(nameless), backup) + backup
}

// backupOverrules reports whether a db, which may be nil, is a backup and a better witness than c. A checksum shows only
// that the backup is true to the member that it came from, so it does not overrule two members that differ from it alike.
func (e *engine) backupOverrules(backup, c *dbCopy, alike func(*mvcc.Image) bool) bool {
	return backup != nil && backup.checksummed && !c.checksummed && !slices.ContainsFunc(e.copies, func(other *dbCopy) bool {
		return other.isPeerOf(c) && alike(other.image)
	})
}

// backupMends is backupOverrules for a db that differs from the line in these rows. The backup is the line's base, or
// one that the line has passed and that holds them all.
func (l *line) backupMends(c *dbCopy, clashing []mvcc.Row) bool {
	backup := l.root.origin
	for other, r := range l.verdicts {
		if other.checksummed && r.agrees() {
			if _, held, _ := clashes(other.image.Rows, clashing); held == len(clashing) {
				backup = other
			}
		}
	}
	return l.e.backupOverrules(backup, c, func(other *mvcc.Image) bool { return anyClash(clashing, other.Rows) })
}

// elect picks the line to believe. It returns nil if there is none, and records a conflict if it cannot choose.
func (e *engine) elect() *line {
	if len(e.lines) == 0 {
		return nil
	}
	sides, wins := text.Map(e.lines, (*line).supporters), make([]int, len(e.lines))
	for i, ours := range sides {
		for _, rivals := range sides {
			if e.votes(ours, rivals) > e.votes(rivals, ours) {
				wins[i]++
			}
		}
	}
	at := slices.Index(wins, slices.Max(wins))
	best, supported, tie := e.lines[at], len(sides[at]) > 0, wins[at] < len(sides)-1
	// Damaged dbs may have no line of their own, and the best must outweigh them too.
	if rivals := best.damagedRivals(sides[at]); rivals != nil {
		ours, theirs := e.votes(sides[at], rivals), e.votes(rivals, sides[at])
		if theirs == trustVotes && ours < theirs {
			e.keepOnlyTrusted(rivals)
			return nil
		}
		sides, tie = append(sides, rivals), tie || ours <= theirs
	}
	trusted := slices.ContainsFunc(sides, func(rivals []*dbCopy) bool { return e.votes(sides[at], rivals) == trustVotes })
	for _, c := range e.copies {
		r := best.verdicts[c]
		if r == nil { // it is older than the line's base, so the verdict is that of the line that it started
			r = e.rulingOfLoser(c, best)
			best.verdicts[c] = r
		}
		if r.State == Damaged && best.partedFrom(c) {
			r.State = Disputed
			_, r.shared, _ = clashes(best.root.image.Rows, c.image.Rows)
		}
		switch {
		case r.State != Disputed:
		case r.shared == 0 && !c.audit.tied && !e.owns(c) && len(c.image.Rows) > 0:
			delete(best.verdicts, c)
			e.reject(c, fmt.Sprintf("%s and %s are from different histories: they have no row in common", c, best.root))
		case c.contradicted() && (supported || best.restsOnAnother(c)):
			r.State, r.Grounds = Diverged, ByReplay
			if n := len(c.audit.broken); n > 0 && r.FirstIndex == 0 {
				e.describe(&r.Verdict, c.audit.broken[n-1].index)
				r.FirstRevision = best.revisionAt(r.FirstIndex)
			}
		case !supported && !tie:
			// A WAL that was deleted and begun again looks like this, and there the db is all that holds the older keys.
			e.proof.Conflict = cmp.Or(e.proof.Conflict, fmt.Sprintf("%s is not what its log leads to, and holds %s that the log does not explain", c, text.Count(r.unexplained, "row")))
		case tie:
			e.proof.Conflict = cmp.Or(e.proof.Conflict, fmt.Sprintf("%s and %s differ, and the log does not reach back to where they part", c, best.root))
		case trusted:
			r.State, r.Grounds = Diverged, ByTrust
		case slices.ContainsFunc(sides, func(rivals []*dbCopy) bool {
			return slices.Contains(rivals, c) && e.votes(sides[at], rivals) == e.votes(rivals, sides[at])+1
		}):
			r.State, r.Grounds = Diverged, ByBackup
		default:
			r.State, r.Grounds = Diverged, ByMajority
		}
	}
	if e.proof.Conflict != "" {
		e.publishVerdicts(best)
	}
	return best
}

// restsOnAnother reports whether the line is wound back from a db of another source than c's, whose keys are right
// although it has no vote.
func (l *line) restsOnAnother(c *dbCopy) bool {
	r := l.verdicts[l.root.origin]
	return r != nil && l.root.origin.source != c.source && (r.State == Misindexed || r.State == Damaged)
}

// keepOnlyTrusted leaves nothing to build on but the trusted source's damaged dbs.
func (e *engine) keepOnlyTrusted(rivals []*dbCopy) {
	trusted := slices.DeleteFunc(rivals, func(c *dbCopy) bool { return c.source.Name != e.opts.Trust })
	for _, c := range e.copies {
		if c.source != trusted[0].source && c.clashesWith(trusted[0]) {
			r := newRuling(c)
			r.State, r.Grounds = Diverged, ByTrust
			e.proof.Verdicts = append(e.proof.Verdicts, r.Verdict)
		}
	}
	e.copies = trusted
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

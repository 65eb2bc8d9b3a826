package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// audit is what the log says of a db without a replay. Each row since the log began must be some entry's put, in the
// log's order, and each key must end as the last write that cannot have failed says.
type audit struct {
	// ties are in order. firm holds the positions of those that are firm and held.
	ties []tie
	firm []int32
	// open is for the run of the log that leads to the db, up to the db's index.
	open openStretch
	// covered is set if that run reaches the db's index.
	covered bool
	// mayRefuse is set if an alarm or auth may have refused a write outside the open stretch.
	mayRefuse bool
	// ahead is set if the db is taken to hold rows of entries past its index. resembles is set if only its looks say so.
	ahead, resembles bool
	strays           []stray
	// missing is in the log's order.
	missing []write
}

// stray is a row that an entry in (after, through] must have written, and none did.
type stray struct {
	row            mvcc.Row
	after, through etcd.Index
}

func (a *audit) contradicts() bool { return a.ahead || len(a.strays)+len(a.missing) > 0 }

func (a *audit) free() {
	memory.Free(a.ties)
	memory.Free(a.firm)
}

func (a *audit) lastTie() tie {
	if len(a.ties) == 0 {
		return tie{}
	}
	return a.ties[len(a.ties)-1]
}

// auditor holds dbs to a log, which may end before the indexed writes do.
type auditor struct {
	*writeIndex
	log  *wal.Log
	runs []etcd.Span
}

// auditor takes a forced entry for a gap, since the requests that it replaced are as lost as those in one.
func (x *writeIndex) auditor(log *wal.Log) auditor {
	var forced, runs []etcd.Span
	for _, index := range x.forced {
		forced = append(forced, etcd.Span{First: index, Last: index})
	}
	for _, run := range log.Runs() {
		runs = append(runs, wal.Missing(forced, run)...)
	}
	return auditor{x, log, runs}
}

// audit holds an image to the log, taking it for the state at an index. With holes, it cannot be said to lack a write.
// A db from outside may be older than the restore that began the log, or idle while a client put its values again.
func (au auditor) audit(im *mvcc.Image, index etcd.Index, holes, outsider bool) audit {
	a, matched := au.align(im, index)
	if end := au.log.Last().Index; index < end && matched {
		later, _ := au.align(im, end)
		ahead, proven := au.aheadOfIndex(im, index, &a, &later)
		mayPredateLog := outsider && au.log.Restored
		proven = proven && !mayPredateLog || later.hasGuardedTie()
		if ahead && (proven || !outsider) {
			later.ahead, later.resembles = true, !proven
			later.strays = au.strays(im, &later, end)
			a.free()
			return later
		}
		later.free()
		a.resembles = ahead
	}
	a.strays = au.strays(im, &a, index)
	if !holes {
		a.missing = au.missingWrites(im, &a)
	}
	placed := a.hasGuardedTie() || !outsider && slices.ContainsFunc(a.ties, tie.isFirm)
	if len(a.missing) == 0 && !holes && !placed {
		a.missing = au.overtaking(im, index)
	}
	return a
}

// aheadOfIndex compares the ties up to a db's index with those in the whole log. Once one row is known to be the log's,
// all later ones are, and that proves where they come from.
func (au auditor) aheadOfIndex(im *mvcc.Image, index etcd.Index, a, later *audit) (ahead, proven bool) {
	last, moved := a.lastTie(), later.lastTie()
	if !last.firm {
		return moved.index > index && au.fitsOnlyLater(im, later, index), false
	}
	byValue := moved.index > index && unbroken(au.runs, last.index, moved.index)
	byCount := unbroken(au.runs, last.index, index) && au.firstWith(last, im.Revision()) > index // for deletes, and values that repeat
	return byValue || byCount, byValue || byCount
}

// hasGuardedTie reports whether a firm tie names a revision of the db's, which no repeat of a value does.
func (a *audit) hasGuardedTie() bool {
	return slices.ContainsFunc(a.ties, func(t tie) bool { return t.firm && t.guarded })
}

// align ties an image's rows to the entries up to an index. It also reports whether any entry of the whole log matches a row.
func (au auditor) align(im *mvcc.Image, index etcd.Index) (a audit, matched bool) {
	var leading etcd.Span
	for _, run := range au.runs {
		if run.First <= index {
			leading = etcd.Span{First: run.First, Last: min(run.Last, index)}
		}
	}
	if leading.First != 0 {
		a.open, a.covered = au.openStretch(im, leading), leading.Last == index
	}
	a.mayRefuse = im.AuthEnabled() || len(im.Alarms()) > 0 || au.changesGuards
	// An entry makes one revision at most, so older rows are older than the log.
	reach := min(max(index, au.log.Last().Index)-au.log.First(), etcd.Index(im.Revision()))
	matches := au.matches(im, im.Revision()-etcd.Revision(reach), &a)
	defer memory.Free(matches)
	for _, forced := range au.forced {
		if forced <= index { // revisions may have run ahead of indices there
			matches = slices.DeleteFunc(matches, func(t tie) bool { return t.index < forced })
		}
	}
	a.ties = chain(matches, min(index, au.log.Last().Index), au.runs)
	au.markHeld(im, &a, index)
	a.firm = memory.Empty[int32](len(a.ties))
	for i, t := range a.ties {
		if t.firm && t.held {
			a.firm = append(a.firm, int32(i))
		}
	}
	return a, len(matches) > 0
}

// fitsOnlyLater is for a db whose index leads to none of its rows for certain. It reports whether several later entries
// wrote its last rows, and it lacks nothing that the entries up to those wrote.
func (au auditor) fitsOnlyLater(im *mvcc.Image, later *audit, index etcd.Index) bool {
	n := len(later.ties)
	if n < 2 || later.ties[n-2].index <= index {
		return false
	}
	last, past := later.lastTie(), im.Clone()
	past.Rows = mvcc.Through(im.Rows, last.revision)
	if slices.ContainsFunc(im.Rows[len(past.Rows):], func(row mvcc.Row) bool { return !au.logged(row) }) {
		return false
	}
	there, _ := au.align(past, last.index)
	defer there.free()
	return last.revision < im.Compacted() || len(au.missingWrites(past, &there)) == 0
}

// firstWith is the first index at which the store can have come from a tie to a revision, or else the log's last.
func (au auditor) firstWith(from tie, revision etcd.Revision) etcd.Index {
	at := from.index
	for _, e := range au.log.Between(from.index, maxIndex) {
		if from.revision >= revision {
			break
		}
		at = e.Index
		if e.Op.Writes() {
			from.revision++
		}
	}
	return at
}

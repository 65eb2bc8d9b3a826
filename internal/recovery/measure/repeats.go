package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A firm tie's row is no older than its run of the log, but it may be newer: an entry in the gap that follows may have
// put the same value again. All later ties of the run are then repeats too, and the rows among them are the gap's.

// enoughWeight is that of the ties, from one to the end of its run, that are not taken for a batch which a client sent twice.
const enoughWeight = 64

// weightOf says how unlikely a put is to be repeated, given the revision of the row before the one that it seems to have made.
func (a *audit) weightOf(w *write, before etcd.Revision) uint8 {
	switch {
	case w.guard == noGuard || !a.permits(w): // whatever was refused is sent again
		return 1
	case w.guard > 0 && w.guard == before: // it cannot have failed, and no repeat has that guard
		return enoughWeight
	}
	return enoughWeight / 4 // a swap or a create is sent again only as a retry, one at a time
}

// permits reports whether neither an alarm nor auth can have refused a write, in any run.
func (a *audit) permits(w *write) bool { return !a.mayRefuse || a.open.permits(w) }

// markHeld marks the ties whose revisions were made by the end of their run, in a db that stands at an index.
func (au auditor) markHeld(im *mvcc.Image, a *audit, index etcd.Index) {
	later := tie{revision: im.Revision(), index: index}
	for _, run := range slices.Backward(au.runs) {
		ties := a.within(run)
		// An entry makes one revision at most.
		reached := later.revision - etcd.Revision(later.index-min(later.index, run.Last))
		held := ties[:au.countHeld(a, run, reached)]
		for i := range held {
			held[i].held = true
		}
		if len(held) > 0 {
			later = held[0]
		}
	}
}

// countHeld returns how many of a run's ties are no repeats, given a revision that the store had reached by its end.
func (au auditor) countHeld(a *audit, run etcd.Span, reached etcd.Revision) int {
	ties := a.within(run)
	n := len(ties)
	for weight := 0; n > 0 && ties[n-1].revision > reached; n-- {
		if weight += int(ties[n-1].weight); weight >= enoughWeight {
			break
		}
	}
	if n == len(ties) {
		return n
	}
	// The puts that cannot have failed lead further from the last tie that is held.
	last := tie{revision: 1, index: run.First - 1}
	if n > 0 {
		last = ties[n-1]
	}
	left := au.certainPuts(a, last.index, run.Last)
	for ; n < len(ties) && ties[n].revision <= last.revision+left; n++ {
		left, last = left-au.certainPuts(a, last.index, ties[n].index), ties[n]
	}
	return n
}

// certainPuts counts the entries in (after, through] that made a revision, whatever the keys were.
func (au auditor) certainPuts(a *audit, after, through etcd.Index) (n etcd.Revision) {
	counted := after
	for _, w := range au.between(after, through) {
		if w.index > counted && !w.remove && !w.compared && !w.refusable && a.permits(&w) {
			n, counted = n+1, w.index
		}
	}
	return n
}

// within returns the ties to the entries of a span.
func (a *audit) within(entries etcd.Span) []tie {
	return narrow(a.ties, func(t tie) int {
		switch {
		case t.index < entries.First:
			return -1
		case t.index > entries.Last:
			return 1
		}
		return 0
	})
}

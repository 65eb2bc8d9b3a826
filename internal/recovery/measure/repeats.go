package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A firm tie's row is no older than its run of the log, but it may be newer: an entry in the gap that follows may have
// put the same value again. All later ties of the run are then repeats too, and the rows among them are the gap's.

const (
	// tooManyRepeats is how many ties in a row are not taken for a batch of writes that a client sent twice.
	tooManyRepeats = 64
	// guardedRepeats is what a compare-and-swap counts for. It is sent twice only as a retry, and not in batches.
	guardedRepeats = 16
)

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
	for repeats := 0; n > 0 && ties[n-1].revision > reached && !ties[n-1].linked; n-- {
		if repeats++; ties[n-1].guarded {
			repeats += guardedRepeats - 1
		}
		if repeats >= tooManyRepeats {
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
		admitted := a.open.admits(&w) || !a.mayRefuse && !w.refusable
		if w.index > counted && admitted && !w.remove && !w.compared {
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

package measure

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A production log has lost its start, so there is often no earlier state to replay from. Rows are tied to entries
// instead. The one put in the log with a row's key and value is its writer, unless the row is older than the log and
// that put failed or repeats it. So a match starts as a resemblance, and becomes firm only where that is ruled out.

// tie pairs a revision with the entry that seems to have made it.
type tie struct {
	revision etcd.Revision
	index    etcd.Index
	// telling is set if the put is no mere attempt: it is unconditional, or guarded by the revision that it replaces.
	// Clients repeat a create that fails, with the same value, for ever.
	telling, guarded bool
	// certain is set if the put cannot have failed.
	certain bool
	// firm is set if it is certain, or comes after a telling tie with no gap in the log between. Its row is then no
	// older than the log.
	firm bool
}

func (t tie) isFirm() bool { return t.firm }

// slack counts the entries up to the tie that made no revision. Within one history it never falls.
func (t tie) slack() int64 { return int64(t.index) - int64(t.revision) }

// matches pairs each revision, from oldest on, with the only put that can have made it. They are in revision order.
func (x *writeIndex) matches(im *mvcc.Image, oldest etcd.Revision, open openStretch) []tie {
	previous, compacted := previousRevisions(im), im.Compacted()
	alarms := len(im.Alarms()) > 0 || slices.ContainsFunc(x.events, func(ev event) bool { return ev.op == wal.OpAlarm })
	var ties []tie
	taken := map[*write]bool{}
	for i, row := range slices.Backward(im.Rows) {
		if row.Main < oldest || row.Bump() {
			break // a restore starts a new log after its bump
		}
		if row.Tombstone || len(ties) > 0 && ties[len(ties)-1].revision == row.Main {
			continue
		}
		before := previous[i]
		if row.Version == 1 {
			before = 0
		} else if row.Main <= compacted || before == 0 {
			before = noGuard
		}
		w := x.onlyWriter(row, before)
		if w == nil || taken[w] || w.lease != row.Lease {
			continue
		}
		if previous[i] != 0 {
			taken[w] = true // of two rows with one value, it made the later
		}
		telling := (w.guard > 0 || !w.compared) && (!alarms || open.holds(w.index))
		ties = append(ties, tie{revision: row.Main, index: w.index, telling: telling, guarded: w.guard > 0, certain: open.certain(w)})
	}
	slices.Reverse(ties)
	return ties
}

// previousRevisions gives, for each row, the revision of its key's row before it, or 0.
func previousRevisions(im *mvcc.Image) []etcd.Revision {
	previous, last := make([]etcd.Revision, len(im.Rows)), make([]etcd.Revision, im.Pool.Len())
	for i, row := range im.Rows {
		previous[i], last[row.Key] = last[row.Key], row.Main
	}
	return previous
}

// chain keeps the matches up to an index that fit one history, and marks the firm ones.
func chain(matches []tie, through etcd.Index, runs []etcd.Span) []tie {
	matches = slices.DeleteFunc(slices.Clone(matches), func(t tie) bool { return t.index > through })
	telling := markFirm(longestOrdered(slices.DeleteFunc(slices.Clone(matches), func(t tie) bool { return !t.telling })), runs)
	first := slices.IndexFunc(telling, func(t tie) bool { return t.firm })
	if first < 0 {
		return markFirm(longestOrdered(matches), runs)
	}
	// Before the first firm tie, a failed attempt may resemble an older row. After it, every row is the log's.
	later := slices.DeleteFunc(matches, func(t tie) bool {
		return t.revision <= telling[first].revision || t.slack() < telling[first].slack()
	})
	return markFirm(append(telling[:first+1], longestOrdered(later)...), runs)
}

func markFirm(ties []tie, runs []etcd.Span) []tie {
	var lastTelling etcd.Index
	for i := range ties {
		t := &ties[i]
		follows := lastTelling != 0 && unbroken(runs, lastTelling, t.index)
		t.firm = t.certain || follows && (t.telling || ties[i-1].firm)
		if t.telling {
			lastTelling = t.index
		}
	}
	return ties
}

// unbroken reports whether the log holds every entry in (after, through].
func unbroken(runs []etcd.Span, after, through etcd.Index) bool {
	return len(wal.Missing(runs, etcd.Span{First: after + 1, Last: through})) == 0
}

// longestOrdered returns the longest subsequence whose slack never falls, since an entry makes one revision at most.
func longestOrdered(ties []tie) []tie {
	if len(ties) == 0 {
		return nil
	}
	var ends []int // for each length, the tie that ends a subsequence of it with the least slack
	before := make([]int, len(ties))
	for i, t := range ties {
		length := sort.Search(len(ends), func(n int) bool { return ties[ends[n]].slack() > t.slack() })
		if length > 0 {
			before[i] = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, i)
		}
		ends[length] = i
	}
	out, at := make([]tie, len(ends)), ends[len(ends)-1]
	for n := range slices.Backward(out) {
		out[n], at = ties[at], before[at]
	}
	return out
}

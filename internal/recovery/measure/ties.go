package measure

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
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
	// held is set if its revision is not from a gap that follows, and weight is what it adds to showing that. See repeats.go.
	held   bool
	weight uint8
}

func (t tie) isFirm() bool { return t.firm }

// slack counts the entries up to the tie that made no revision. Within one history it never falls.
func (t tie) slack() int64 { return int64(t.index) - int64(t.revision) }

// matches pairs each revision, from oldest on, with the only put that can have made it. They are in revision order.
func (x *writeIndex) matches(im *mvcc.Image, oldest etcd.Revision, a *audit) []tie {
	previous, compacted, open := previousRows(im), im.Compacted(), a.open
	defer memory.Free(previous)
	alarms := len(im.Alarms()) > 0 || slices.ContainsFunc(x.events, func(ev event) bool { return ev.op == wal.OpAlarm })
	ties := memory.Empty[tie](min(len(im.Rows), int(im.Revision()-oldest)+1))
	taken := memory.Table[bool](len(x.all))
	defer memory.Free(taken)
	for i, row := range slices.Backward(im.Rows) {
		if row.Main < oldest || row.Bump() {
			break // a restore starts a new log after its bump
		}
		if row.Tombstone || len(ties) > 0 && ties[len(ties)-1].revision == row.Main {
			continue
		}
		before := noGuard
		if row.Version == 1 {
			before = 0
		} else if row.Main > compacted && previous[i] != 0 {
			before = im.Rows[previous[i]-1].Main
		}
		at, found := x.onlyWriter(row, before)
		if !found || taken[at] || x.all[at].lease != row.Lease {
			continue
		}
		w := &x.all[at]
		taken[at] = previous[i] != 0 // of two rows with one value, it made the later
		telling := (w.guard > 0 || !w.compared) && (!alarms || open.holds(w.index))
		ties = append(ties, tie{
			revision: row.Main, index: w.index, telling: telling, guarded: w.guard > 0, certain: open.certain(w),
			weight: a.weightOf(w, before),
		})
	}
	slices.Reverse(ties)
	return ties
}

// previousRows gives, for each row, the position plus one of its key's row before it, or 0.
func previousRows(im *mvcc.Image) []int32 {
	previous, last := memory.Table[int32](len(im.Rows)), memory.Table[int32](im.Pool.Len())
	defer memory.Free(last)
	for i := range im.Rows {
		key := im.Rows[i].Key
		previous[i], last[key] = last[key], int32(i+1)
	}
	return previous
}

// chain keeps the matches up to an index that fit one history, and marks the firm ones. Their slack never falls.
func chain(matches []tie, through etcd.Index, runs []etcd.Span) []tie {
	// extend adds the longest ordered subsequence of the matches that pass a test.
	extend := func(ties []tie, passes func(tie) bool) []tie {
		n := len(ties)
		for _, t := range matches {
			if t.index <= through && passes(t) {
				ties = append(ties, t)
			}
		}
		return markFirm(ties[:n+keepOrdered(ties[n:])], runs)
	}
	telling := extend(memory.Empty[tie](len(matches)), func(t tie) bool { return t.telling })
	at := slices.IndexFunc(telling, tie.isFirm)
	if at < 0 {
		return extend(telling[:0], func(tie) bool { return true })
	}
	// Before the first firm tie, a failed attempt may resemble an older row. After it, every row is the log's.
	first := telling[at]
	return extend(telling[:at+1], func(t tie) bool { return t.revision > first.revision && t.slack() >= first.slack() })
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
	at := sort.Search(len(runs), func(i int) bool { return runs[i].Last > after })
	return through <= after || at < len(runs) && runs[at].First <= after+1 && through <= runs[at].Last
}

// keepOrdered moves to the front the longest subsequence whose slack never falls, since an entry makes one revision at
// most. It returns its length.
func keepOrdered(ties []tie) int {
	if slices.IsSortedFunc(ties, func(a, b tie) int { return cmp.Compare(a.slack(), b.slack()) }) {
		return len(ties)
	}
	// ends holds, for each length, the tie that ends a subsequence of it with the least slack.
	ends, before := memory.Empty[int32](len(ties)), memory.Table[int32](len(ties))
	defer memory.Free(ends)
	defer memory.Free(before)
	for i, t := range ties {
		length := sort.Search(len(ends), func(n int) bool { return ties[ends[n]].slack() > t.slack() })
		if length > 0 {
			before[i] = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, 0)
		}
		ends[length] = int32(i)
	}
	for n := len(ends) - 1; n > 0; n-- {
		ends[n-1] = before[ends[n]]
	}
	for n, at := range ends {
		ties[n] = ties[at]
	}
	return len(ends)
}

package backups

import (
	"cmp"
	"slices"
	"time"
)

// order is how old the entries seem before any is read. It only says what to read first: compareAge has the last word.
type order struct {
	// placed has the newest first. Nothing says where among them the unplaced belong.
	placed, unplaced []Entry
	// named is set if the times in the names have placed them.
	named bool
}

// presume orders entries by the times in their names, or else by their own times, or else by the numbers in their names.
func presume(entries []Entry) order {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b Entry) int { return compareNames(b, a) })
	var timed []Entry
	var longest string
	stated, series := map[string]time.Time{}, map[string][]Entry{}
	for _, e := range entries {
		if at, _, found := timeInName(e.Path, time.Local); found {
			timed, stated[e.Source] = append(timed, e), at
			continue
		}
		shape := e.series()
		if series[shape] = append(series[shape], e); len(series[shape]) > len(series[longest]) {
			longest = shape
		}
	}
	o := order{placed: series[longest]}
	switch {
	case len(timed) >= len(o.placed):
		slices.SortStableFunc(timed, func(a, b Entry) int { return cmp.Or(stated[b.Source].Compare(stated[a.Source]), compareNames(b, a)) })
		o.placed, o.named = timed, true
	case ownTimesHold(entries, o.placed):
		slices.SortStableFunc(entries, newestFileFirst)
		return order{placed: entries}
	}
	isPlaced := map[string]bool{}
	for _, e := range o.placed {
		isPlaced[e.Source] = true
	}
	o.unplaced = slices.DeleteFunc(entries, func(e Entry) bool { return isPlaced[e.Source] })
	return o
}

func newestFileFirst(a, b Entry) int { return b.Modified.Compare(a.Modified) }

// ownTimesHold reports whether the files' times look like those at which they were saved. A copy puts them all close
// together. Along a series they must run one way: forwards, or backwards as in a rotation.
func ownTimesHold(all, series []Entry) bool {
	byTime := slices.SortedFunc(slices.Values(all), newestFileFirst)
	for i := 1; i < len(byTime); i++ {
		if byTime[i-1].Modified.Sub(byTime[i].Modified) < clockSlack {
			return false
		}
	}
	oldestFirst := func(a, b Entry) int { return newestFileFirst(b, a) }
	return slices.IsSortedFunc(series, newestFileFirst) || slices.IsSortedFunc(series, oldestFirst)
}

package kine

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// spansFrom drops the spans that end before an id. They must be in order.
func spansFrom(spans []Span, id etcd.Revision) []Span {
	at, _ := slices.BinarySearchFunc(spans, id, func(s Span, id etcd.Revision) int { return cmp.Compare(s.Last, id) })
	return spans[at:]
}

// inSpans needs the spans in order.
func inSpans(spans []Span, id etcd.Revision) bool {
	rest := spansFrom(spans, id)
	return len(rest) > 0 && rest[0].holds(id)
}

// addIDs adds ids to spans. If there were none and the ids are in order, the result is as joined leaves it.
func addIDs(spans []Span, ids ...etcd.Revision) []Span {
	for _, id := range ids {
		if n := len(spans); n > 0 && spans[n-1].Last+1 == id {
			spans[n-1].Last = id
		} else {
			spans = memory.Append(spans, Span{id, id})
		}
	}
	return spans
}

// joined puts spans in order, and makes one of those that overlap. It works in place.
func joined(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	out := spans[:0]
	for _, s := range spans {
		if n := len(out); n > 0 && s.First <= out[n-1].Last {
			out[n-1].Last = max(out[n-1].Last, s.Last)
		} else if s.First <= s.Last {
			out = append(out, s)
		}
	}
	return out
}

// absent lists the ids of a span that neither a row nor one of the known spans has. Those must be joined.
func absent(in Span, rows []mvcc.Row, known []Span) (gaps []Span) {
	rows, known = rows[mvcc.Search(rows, mvcc.RevKey{Main: in.First}):], spansFrom(known, in.First)
	for next := in.First; next <= in.Last; {
		taken := Span{in.Last + 1, in.Last + 1}
		switch {
		case len(known) > 0 && (len(rows) == 0 || known[0].First <= rows[0].Main):
			taken, known = known[0], known[1:]
		case len(rows) > 0:
			taken, rows = Span{rows[0].Main, rows[0].Main}, rows[1:]
		}
		if taken.First > next {
			gaps = memory.Append(gaps, Span{next, min(taken.First-1, in.Last)})
		}
		next = max(next, taken.Last+1)
	}
	return gaps
}

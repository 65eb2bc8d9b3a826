package backups

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// Span is revisions of which each can be restored exactly. A time that nothing shows is zero.
type Span struct {
	First, Last         etcd.Revision
	FirstTime, LastTime time.Time
	// ByLog is set if some of it takes a member's files.
	ByLog bool
	// Lineage is that of a store that has these revisions. Those of another era are other writes.
	Lineage Lineage
}

// reachOf is what backups hold by themselves: each has the history since its last compaction.
func reachOf(sound []*Backup) (reach []Span) {
	for _, b := range sound {
		span := Span{First: b.First, Last: b.Revision, FirstTime: b.FirstTime, Lineage: b.Lineage}
		span.LastTime, _ = b.Time()
		if span.First == span.Last && span.FirstTime.IsZero() {
			span.FirstTime = span.LastTime
		}
		reach = Extend(reach, span)
	}
	return reach
}

// Extend adds a span that ends no earlier than those of other eras, and merges it with any of its own that it touches.
func Extend(reach []Span, span Span) []Span {
	if !span.LastTime.IsZero() && span.FirstTime.After(span.LastTime) { // it is shorter than the clock is exact
		span.LastTime = span.FirstTime
	}
	era := len(reach)
	for era > 0 && reach[era-1].Lineage.sameEra(span.Lineage) && (span.ByLog || reach[era-1].Last <= span.Last) {
		era--
	}
	own := append(slices.Clone(reach[era:]), span)
	slices.SortStableFunc(own, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	reach = append(reach[:era:era], own[0])
	for _, next := range own[1:] {
		last := &reach[len(reach)-1]
		if next.First > last.Last+1 {
			reach = append(reach, next)
			continue
		}
		if next.First == last.First && last.FirstTime.IsZero() {
			last.FirstTime = next.FirstTime
		}
		if next.Last > last.Last || next.Last == last.Last && next.LastTime.After(last.LastTime) {
			last.ByLog = last.ByLog || next.ByLog
			last.Last, last.LastTime, last.Lineage = next.Last, next.LastTime, next.Lineage
		}
	}
	return reach
}

// Bases picks, for each unbroken run of the members' logs, the oldest backup on which that can be replayed.
func Bases(sound []*Backup, members []*facts.Source) (bases []*Backup) {
	for _, m := range members {
		if m.WAL == nil {
			continue
		}
		for _, run := range m.WAL.Runs {
			at := slices.IndexFunc(sound, func(b *Backup) bool {
				return run.First <= b.Index+1 && b.Index <= run.Last && b.Lineage.sameEra(Lineage{Members: m.Membership})
			})
			if at >= 0 && !slices.Contains(bases, sound[at]) {
				bases = append(bases, sound[at])
			}
		}
	}
	return bases
}

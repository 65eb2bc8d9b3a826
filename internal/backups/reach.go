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
	// era counts the restores before it. The same revisions in another era are other writes.
	era int
}

// reachOf is what backups hold by themselves: each has the history since its last compaction.
func reachOf(sound []*Backup) (reach []Span) {
	for i, era := range erasOf(sound) {
		b := sound[i]
		span := Span{First: b.First, Last: b.Revision, FirstTime: b.FirstTime, era: era}
		span.LastTime, _ = b.Time()
		if span.First == span.Last && span.FirstTime.IsZero() {
			span.FirstTime = span.LastTime
		}
		reach = append(reach, span)
	}
	return merged(reach)
}

func erasOf(sound []*Backup) []int {
	eras := make([]int, len(sound))
	for i := 1; i < len(sound); i++ {
		if eras[i] = eras[i-1]; !sound[i].follows(sound[i-1]) {
			eras[i]++
		}
	}
	return eras
}

// Extend adds a span that takes the files of a member. It is in the era of the last backup that fits the member, or else
// after them all.
func (l *Listing) Extend(span Span, member Lineage) {
	sound := l.Sound()
	span.ByLog, span.era = true, len(sound)
	for i, era := range erasOf(sound) {
		if sound[i].Lineage.sameEra(member) {
			span.era = era
		}
	}
	l.Reach = merged(append(l.Reach, span))
}

// merged puts spans in order, and joins those that touch.
func merged(spans []Span) (reach []Span) {
	slices.SortStableFunc(spans, func(a, b Span) int { return cmp.Or(a.era-b.era, cmp.Compare(a.First, b.First)) })
	for _, next := range spans {
		if n := len(reach); n == 0 || reach[n-1].era != next.era || next.First > reach[n-1].Last+1 {
			reach = append(reach, next)
		}
		last := &reach[len(reach)-1]
		if next.First == last.First && last.FirstTime.IsZero() {
			last.FirstTime = next.FirstTime
		}
		if next.Last > last.Last {
			last.Last, last.ByLog = next.Last, last.ByLog || next.ByLog
			if next.LastTime.IsZero() {
				last.LastTime = time.Time{}
			}
		}
		// A span may be shorter than the clock is exact, and must not run backwards for that.
		if next.Last == last.Last && !next.LastTime.IsZero() {
			last.LastTime = slices.MaxFunc([]time.Time{last.FirstTime, last.LastTime, next.LastTime}, time.Time.Compare)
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
			own := Lineage{Members: m.Membership, Index: m.DB.IndexOrZero(), Revision: m.TopRevision()}
			at := slices.IndexFunc(sound, func(b *Backup) bool {
				return run.First <= b.Index+1 && b.Index <= run.Last && b.Lineage.sameEra(own)
			})
			if at >= 0 && !slices.Contains(bases, sound[at]) {
				bases = append(bases, sound[at])
			}
		}
	}
	return bases
}

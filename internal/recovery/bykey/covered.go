package bykey

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// revisions is those in (after, through].
type revisions struct{ after, through etcd.Revision }

// coverage is some revisions, in order, with a break between each stretch of them and the next.
type coverage []revisions

func cover(spans []revisions) (c coverage) {
	slices.SortFunc(spans, func(a, b revisions) int { return cmp.Compare(a.after, b.after) })
	for _, span := range spans {
		switch last := len(c) - 1; {
		case span.after >= span.through:
		case last >= 0 && span.after <= c[last].through:
			c[last].through = max(c[last].through, span.through)
		default:
			c = append(c, span)
		}
	}
	return c
}

// from returns how far the coverage leads from a revision without a break.
func (c coverage) from(revision etcd.Revision) etcd.Revision {
	at := sort.Search(len(c), func(i int) bool { return c[i].through > revision })
	if at < len(c) && c[at].after <= revision {
		return c[at].through
	}
	return revision
}

// standsThrough returns the revision through which the tree shows that one of its rows was not replaced. A compaction
// would have removed the row, had its key changed before that.
func (d *Damaged) standsThrough(row *mvcc.Row) etcd.Revision {
	return d.sinceCompaction.from(max(row.Main, d.finished))
}

// coveredFrom lists the revisions after one of which the tree has every row.
func (d Damaged) coveredFrom(after etcd.Revision) (covered []revisions) {
	if slices.Contains(d.Report.Guessed, mvcc.MetaBucket) {
		return nil // a compaction may have gone further than it says
	}
	for _, h := range d.Holes {
		// A hole may hide more of the revision before it, and the start of the one after.
		covered = append(covered, revisions{after, h.After.Main - 1})
		if h.Before == mvcc.End {
			return covered
		}
		resumes := h.Before.Main
		if h.Before.Sub == 0 {
			resumes--
		}
		after = max(after, resumes)
	}
	return append(covered, revisions{after, d.treeRevision()})
}

func (p *Past) findCovered() {
	var spans, logged []revisions
	p.logIsLast = p.noDBIsFurther()
	for _, d := range p.Damaged {
		spans = append(spans, d.coveredFrom(d.Compacted())...)
		if holes := p.Unlogged(d.Holes); d.LeavesLost && len(holes) > 0 {
			p.lostBefore = max(p.lostBefore, holes[len(holes)-1].Before.Main)
		}
	}
	for i, s := range p.stretches {
		spans, logged = append(spans, revisions{s.Start().Hi, p.reach(i)}), append(logged, revisions{s.Start().Hi, s.End().Lo})
	}
	p.covered, p.logged = cover(spans), cover(logged)
}

// reach is the revision through which a stretch shows every change. The last reaches to the end, whichever that is.
func (p *Past) reach(stretch int) etcd.Revision {
	if stretch == len(p.stretches)-1 && p.logIsLast {
		return solve.Unbounded
	}
	return p.stretches[stretch].End().Lo
}

func (p *Past) noDBIsFurther() bool {
	if len(p.stretches) == 0 {
		return false
	}
	last := p.stretches[len(p.stretches)-1]
	rowsPast := len(p.rows) > 0 && p.rows[len(p.rows)-1].Main > last.End().Hi
	return !rowsPast && !slices.ContainsFunc(p.Damaged, func(d Damaged) bool { return d.At > last.Indices.Last })
}

// end is the revision through which a version must be known to stand, to be called current.
func (p *Past) end() etcd.Revision {
	if p.logIsLast {
		return solve.Unbounded
	}
	for _, d := range p.Damaged {
		if d.endsWhole() && (len(p.rows) == 0 || d.treeRevision() >= p.rows[len(p.rows)-1].Main) {
			return d.treeRevision()
		}
	}
	return solve.Unbounded
}

// Unlogged returns what is left of some holes once the revisions that the log shows are taken out.
func (p *Past) Unlogged(holes []mvcc.Hole) (left []mvcc.Hole) {
	for _, h := range holes {
		first := sort.Search(len(p.stretches), func(i int) bool { return p.reach(i) >= h.Before.Main-1 })
		if first < len(p.stretches) && p.stretches[first].Start().Hi < h.Before.Main {
			h.Before = mvcc.RevKey{Main: p.stretches[first].Start().Hi + 1}
		}
		if h.Before.Main > h.After.Main+1 || h.Before.Main > h.After.Main && h.Before.Sub > 0 {
			left = append(left, h)
		}
	}
	return left
}

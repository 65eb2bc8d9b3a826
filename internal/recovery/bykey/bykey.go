// Package bykey rebuilds a state key by key, where replay cannot be exact.
//
// Replay across a gap, or on a db with holes, fails at the first compare on a key that it lacks. Every later revision is
// then off, so every later compare fails too. Here each key gets the newest version that a db's tree, its loose pages or
// the log shows to have been applied. Package solve proves what most entries did. The rest get their likeliest outcome,
// and the census names every key that rests on such a guess.
package bykey

import (
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Sources is what a state is rebuilt from. All of it must be of one history.
type Sources struct {
	Log *wal.Log
	// Whole is the latest state that is known whole, at WholeIndex. With none, it is the empty store at index 0.
	Whole      *mvcc.Image
	WholeIndex etcd.Index
	// Seed is set if Whole is the backup that the log's cluster was restored from. Its index is then 0.
	Seed    bool
	Damaged []Damaged
}

// Damaged is what is left of one db. Of two that hold different rows in one place, the first is believed.
type Damaged struct {
	*mvcc.Remains
	// At is the entry that it has applied, or 0 if that cannot be believed.
	At etcd.Index

	// sinceCompaction holds the revisions past the last finished compaction of which the tree has every row.
	sinceCompaction coverage
}

// endsWhole reports whether the tree leads to the db's last row, so that its revision at At is known.
func (d Damaged) endsWhole() bool {
	return d.At != 0 && (len(d.Holes) == 0 || d.Holes[len(d.Holes)-1].Before != mvcc.End)
}

func (d Damaged) treeRevision() etcd.Revision {
	return (&mvcc.Image{Rows: d.Tree, Buckets: d.Buckets}).Revision()
}

// Past is the sources, with the log solved.
type Past struct {
	Sources
	pool  *mvcc.Pool
	trust solve.Trust
	// rows holds those of every source, in order.
	rows      []mvcc.Row
	stretches []solve.Stretch
	// steps holds the steps of all stretches, and onKey lists those that ask to write each key by name.
	steps []step
	onKey map[mvcc.KeyID][]int
	// covered holds the revisions of which every change is known.
	covered coverage
	// lostBefore is the end of the last hole that may have held a leaf, and that the log does not reach.
	lostBefore etcd.Revision
}

// step is a solved entry in its place among the others.
type step struct {
	*solve.Step
	stretch *solve.Stretch
	// before is the store's revision before it.
	before solve.Bounds
}

// Solve works out what the log's entries did since the whole state.
func Solve(ctx context.Context, sources Sources) (*Past, error) {
	return solveTrusting(ctx, sources, solve.AllClients)
}

func solveTrusting(ctx context.Context, sources Sources, trust solve.Trust) (*Past, error) {
	p := &Past{Sources: sources, pool: sources.Whole.Pool, trust: trust, onKey: map[mvcc.KeyID][]int{}}
	p.Damaged = slices.Clone(p.Damaged)
	for i, d := range p.Damaged {
		p.Damaged[i].sinceCompaction = cover(d.coveredFrom(d.Finished()))
	}
	p.gatherRows()
	if err := p.solveLog(ctx, p.rows); err != nil {
		return nil, err
	}
	contradicted := slices.ContainsFunc(p.stretches, func(s solve.Stretch) bool { return s.Contradicted })
	if contradicted && len(p.Damaged) > 0 {
		// A damaged db may be wrong in its index or in a row, and the log may make sense without its word.
		for i := range p.Damaged {
			p.Damaged[i].At = 0
		}
		if err := p.solveLog(ctx, nil); err != nil {
			return nil, err
		}
	}
	p.indexSteps()
	p.findCovered()
	return p, nil
}

// gatherRows prefers a tree's row to a loose one. Up to its own revision, the whole state has the last word.
func (p *Past) gatherRows() {
	var loose, trees []mvcc.Row
	for _, d := range slices.Backward(p.Damaged) {
		loose, trees = mvcc.Merge(loose, d.Loose), mvcc.Merge(trees, d.Tree)
	}
	p.rows = mvcc.Merge(mvcc.Merge(loose, trees), p.Whole.Rows)
}

func (p *Past) solveLog(ctx context.Context, rows []mvcc.Row) (err error) {
	var spans []etcd.Span
	for _, run := range p.Log.Runs() {
		if run.Last > p.WholeIndex {
			spans = append(spans, etcd.Span{First: max(run.First, p.WholeIndex+1), Last: run.Last})
		}
	}
	states := []*mvcc.Image{p.Whole}
	for _, d := range p.Damaged {
		states = append(states, d.Image)
	}
	known := solve.Known{
		Pool: p.pool, Log: p.Log, Rows: rows, Marks: p.marks(spans),
		RefusalsPossible: solve.MayRefuse(p.Log, states...), Trust: p.trust, UniqueValues: p.trust == solve.AllClients,
	}
	p.stretches, err = solve.Run(ctx, known, spans)
	return err
}

func (p *Past) marks(spans []etcd.Span) map[etcd.Index]solve.Mark {
	whole := solve.Mark{Bounds: solve.Exactly(p.Whole.Revision())}
	if p.WholeIndex == 0 { // a restore may have raised the revision by any amount
		whole.Hi = solve.Unbounded
	}
	marks := map[etcd.Index]solve.Mark{p.WholeIndex: whole}
	for _, d := range p.Damaged {
		if d.At <= p.WholeIndex {
			continue
		}
		revision := d.treeRevision()
		if !d.endsWhole() {
			marks[d.At] = solve.Mark{Bounds: solve.Bounds{Lo: revision, Hi: solve.Unbounded}}
			continue
		}
		marks[d.At] = solve.Mark{Bounds: solve.Exactly(revision), Live: d.provenLive()}
		for _, span := range spans {
			if _, marked := marks[span.Last]; span.Last < d.At && !marked {
				marks[span.Last] = solve.Mark{Bounds: solve.Bounds{Lo: 1, Hi: revision}}
			}
		}
	}
	return marks
}

// provenLive returns the tree's live rows that no hole can hide a successor of.
func (d Damaged) provenLive() []mvcc.Row {
	revision := d.treeRevision()
	live := (&mvcc.Image{Pool: d.Pool, Rows: d.Tree}).Live(revision)
	return slices.DeleteFunc(slices.Clone(live), func(row mvcc.Row) bool { return d.standsThrough(row) < revision })
}

func (p *Past) indexSteps() {
	for n := range p.stretches {
		stretch := &p.stretches[n]
		for i := range stretch.Steps {
			st := step{&stretch.Steps[i], stretch, stretch.Steps[max(i-1, 0)].Bounds}
			for _, w := range st.Writes {
				if len(w.End) == 0 {
					p.onKey[w.Key] = append(p.onKey[w.Key], len(p.steps))
				}
			}
			p.steps = append(p.steps, st)
		}
	}
	// Revisions never fall, so what bounds a later stretch bounds the earlier ones.
	for i := len(p.steps) - 2; i >= 0; i-- {
		p.steps[i].Hi = max(p.steps[i].Lo, min(p.steps[i].Hi, p.steps[i+1].Hi))
	}
}

// indexAt returns the last entry after which the store is known not to have been past a revision, or 0.
func (p *Past) indexAt(revision etcd.Revision) etcd.Index {
	after := sort.Search(len(p.steps), func(i int) bool { return p.steps[i].Hi > revision })
	if after == 0 {
		return 0
	}
	return p.steps[after-1].Index
}

// Find returns the entry, from one on, at which a state can be built for a revision or an index. Only a point after every
// db's rows can be had, and a revision only if it is proven where the store had it.
func (p *Past) Find(asked verdict.Point, from etcd.Index) (etcd.Index, bool) {
	var newest etcd.Revision
	if n := len(p.rows); n > 0 {
		newest = p.rows[n-1].Main
	}
	if len(p.steps) == 0 {
		return from, asked.Index != 0 && asked.Index == from || asked.Revision != 0 && asked.Revision == newest
	}
	index := asked.Index
	if asked.Revision != 0 {
		at := slices.IndexFunc(p.steps, func(st step) bool { return st.Index >= from && st.Bounds == solve.Exactly(asked.Revision) })
		if at < 0 {
			return 0, false
		}
		index = p.steps[at].Index
	}
	steps := p.stepsThrough(index)
	_, held := p.Log.At(index)
	return index, held && index >= from && len(steps) > 0 && steps[len(steps)-1].Lo >= newest
}

func (p *Past) stepsThrough(index etcd.Index) []step {
	return p.steps[:sort.Search(len(p.steps), func(i int) bool { return p.steps[i].Index > index })]
}

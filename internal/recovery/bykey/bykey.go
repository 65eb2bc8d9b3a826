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

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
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
	// These are those of its image, which take too long to look up for each key.
	revision, compacted, finished etcd.Revision
	// fates has one for each of the rows of all sources, once a walk has needed them.
	fates []mvcc.Fate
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
	// wholeRevision is that of the whole state.
	wholeRevision etcd.Revision
	// rows holds those of every source, in order.
	rows []mvcc.Row
	// ownRows is the same, unless they are one source's own.
	ownRows  []mvcc.Row
	solution *solve.Solution
	// stretches and steps are the solution's, and places has one for each step.
	stretches []solve.Stretch
	steps     []solve.Step
	places    []place
	// onKey lists the writes that name each key, or that start a range at it.
	onKey lists.Lists[write]
	// covered holds the revisions of which every change is known, and logged those that the log has made.
	covered, logged coverage
	// logIsLast is set if no db has come further than the log.
	logIsLast bool
	// lostBefore is the end of the last hole that may have held a leaf, and that the log does not reach.
	lostBefore etcd.Revision
}

// Solve works out what the log's entries did since the whole state.
func Solve(ctx context.Context, sources Sources) (*Past, error) {
	return solveTrusting(ctx, sources, solve.AllClients)
}

func solveTrusting(ctx context.Context, sources Sources, trust solve.Trust) (*Past, error) {
	p := &Past{Sources: sources, pool: sources.Whole.Pool, trust: trust, wholeRevision: sources.Whole.Revision()}
	p.Damaged = slices.Clone(p.Damaged)
	for i := range p.Damaged {
		d := &p.Damaged[i]
		d.revision, d.compacted, d.finished = d.Revision(), d.Compacted(), d.Finished()
		d.sinceCompaction = cover(d.coveredFrom(d.finished))
	}
	p.gatherRows()
	if err := p.solveLog(ctx, p.rows); err != nil {
		return nil, err
	}
	contradicted := slices.ContainsFunc(p.solution.Stretches, func(s solve.Stretch) bool { return s.Contradicted })
	if contradicted && len(p.Damaged) > 0 {
		// A damaged db may be wrong in its index or in a row, and the log may make sense without its word.
		for i := range p.Damaged {
			p.Damaged[i].At = 0
		}
		p.solution.Free()
		if err := p.solveLog(ctx, nil); err != nil {
			return nil, err
		}
	}
	p.indexSteps()
	p.findCovered()
	return p, nil
}

// Free gives back the tables that no State needs.
func (p *Past) Free() {
	p.solution.Free()
	p.onKey.Free()
	memory.Free(p.places)
	memory.Free(p.ownRows)
	for _, d := range p.Damaged {
		memory.Free(d.fates)
	}
}

// gatherRows prefers a tree's row to a loose one. Up to its own revision, the whole state has the last word.
func (p *Past) gatherRows() {
	var loose, trees [][]mvcc.Row
	for _, d := range slices.Backward(p.Damaged) {
		loose, trees = append(loose, d.Loose), append(trees, d.Tree)
	}
	for _, rows := range slices.Concat(loose, trees, [][]mvcc.Row{p.Whole.Rows}) {
		if len(rows) == 0 {
			continue
		}
		merged, spent := mvcc.Overlay(p.rows, rows), p.ownRows
		if p.ownRows = nil; len(p.rows) > 0 {
			p.ownRows = merged
		}
		memory.Free(spent)
		p.rows = merged
	}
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
	p.solution, err = solve.Run(ctx, known, spans)
	for _, mark := range known.Marks {
		memory.Free(mark.Live)
	}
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
		memory.Free(marks[d.At].Live)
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
func (d Damaged) provenLive() (live []mvcc.Row) {
	revision, current := d.treeRevision(), mvcc.CurrentOf(d.Pool, d.Tree)
	defer current.Free()
	for row := range current.All {
		if !row.Bump() && d.standsThrough(row) >= revision {
			live = memory.Append(live, *row)
		}
	}
	return live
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
		at := slices.IndexFunc(p.steps, func(st solve.Step) bool { return st.Index >= from && st.Bounds == solve.Exactly(asked.Revision) })
		if at < 0 {
			return 0, false
		}
		index = p.steps[at].Index
	}
	steps := p.stepsThrough(index)
	_, held := p.Log.At(index)
	return index, held && index >= from && len(steps) > 0 && steps[len(steps)-1].Lo >= newest
}

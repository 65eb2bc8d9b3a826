package measure

import (
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// fringes looks for rot at both ends of each run of the log. Between two firm ties of one run, a row that no entry writes
// is wrong. Outside them it may just as well come from an entry that the log lacks, so it is only a suspect.
type fringes struct {
	auditor
	im *mvcc.Image
	a  *audit
	// newest is nil until a row needs it.
	newest []bool
}

func (au auditor) onFringes(ctx context.Context, im *mvcc.Image, a *audit) (found []suspect, err error) {
	if len(a.ties) == 0 {
		return nil, nil
	}
	f := &fringes{auditor: au, im: im, a: a}
	defer func() { memory.Free(f.newest) }()
	for _, run := range au.runs {
		if run.Last = min(run.Last, a.open.run.Last); run.First > run.Last || len(found) >= maxMended {
			break
		}
		last, err := f.nearEnd(ctx, run)
		if err != nil {
			return nil, err
		}
		found = append(append(found, f.nearStart(run)...), last...)
	}
	return found, nil
}

// around returns the last tie up to an entry, or the zero tie, and the position of the first one after it.
func (f *fringes) around(index etcd.Index) (before tie, next int) {
	next = sort.Search(len(f.a.ties), func(i int) bool { return f.a.ties[i].index > index })
	if next > 0 {
		before = f.a.ties[next-1]
	}
	return before, next
}

// mayHaveRotted reports whether no entry writes the row at a position, and a likeness to one would tell something.
func (f *fringes) mayHaveRotted(at int) bool {
	row := f.im.Rows[at]
	if f.logged(row) || !f.telling(row) {
		return false
	}
	if f.newest == nil {
		f.newest = f.im.Newest()
	}
	// The put that resembles a row which has been replaced may be the one that replaced it.
	return f.newest[at]
}

func (f *fringes) telling(row mvcc.Row) bool {
	return int(row.Size)-len(f.pool.Key(row.Key)) >= minTelling
}

// oldestBefore is the least revision between two ties. An entry makes one revision at most.
func oldestBefore(next, before tie) etcd.Revision {
	return max(before.revision+1, next.revision-etcd.Revision(next.index-before.index)+1)
}

// nearStart finds the suspects up to a run's first firm tie, whose entries the run may or may not still hold. An older
// row can look like a later put that failed, and the ties before a firm one may be such puts too.
func (f *fringes) nearStart(run etcd.Span) (found []suspect) {
	earlier, _ := f.around(run.First - 1)
	before := tie{revision: earlier.revision, index: run.First - 1}
	for _, next := range f.a.within(run) {
		if before.firm {
			break
		}
		rows := mvcc.Through(f.im.Rows, next.revision)
		for at := mvcc.Search(rows, mvcc.RevKey{Main: oldestBefore(next, before)}); at < len(rows); at++ {
			if row := rows[at]; len(found) < maxMended && f.mayHaveRotted(at) {
				found = append(found, suspect{stray: stray{row, before.index, next.index - etcd.Index(next.revision-row.Main)}, needs: zeroed})
			}
		}
		before = next
	}
	return found
}

// nearEnd finds the suspects after the last tie that a run holds. A row from the gap that follows can look like the put
// that it replaced, so it takes more likeness unless the run is shown to have reached the row's revision.
func (f *fringes) nearEnd(ctx context.Context, run etcd.Span) (found []suspect, err error) {
	before, at := f.around(run.Last)
	if before.index >= run.First && before.firm && f.a.covered && run.Last == f.a.open.run.Last {
		return nil, nil // no gap follows, so such rows are strays
	}
	// Rows from firstInRun on are no older than the run. Those before lastTied are no newer, unless a tie is a repeat.
	ties, firstInRun, lastTied := f.a.within(run), solve.Unbounded, before.revision
	if i := slices.IndexFunc(ties, tie.isFirm); i >= 0 {
		firstInRun = ties[i].revision
	}
	if i := slices.IndexFunc(ties, func(t tie) bool { return !t.held }); i >= 0 {
		before, _ = f.around(ties[i].index - 1)
	}
	rest := etcd.Span{First: max(run.First, before.index+1), Last: run.Last}
	oldest, end := before.revision+1, solve.Bounds{Hi: f.im.Revision()}
	if before.held {
		end.Lo = before.revision
	}
	if at < len(f.a.ties) {
		next := f.a.ties[at]
		if end.Hi = next.revision - 1; next.held {
			oldest = oldestBefore(next, tie{revision: before.revision, index: rest.First - 1})
			end.Lo = oldestBefore(next, tie{revision: end.Lo, index: rest.Last}) - 1
		}
	}
	newest := end.Hi
	if before.revision >= firstInRun {
		newest = min(newest, before.revision+etcd.Revision(run.Last-before.index))
	}
	rows := f.lookAlikes(solve.Bounds{Lo: oldest, Hi: newest}, rest, firstInRun)
	if len(rows) == 0 {
		return nil, nil
	}
	solution, err := f.solveEnd(ctx, etcd.Span{First: max(run.First+leadIn, rest.First) - leadIn, Last: run.Last}, end)
	if err != nil {
		return nil, err
	}
	defer solution.Free()
	stretch := solution.Stretches[0]
	for _, at := range rows {
		row := f.im.Rows[at]
		makers := narrow(stretch.Steps[1:], func(st solve.Step) int { return st.Place(row.Main) })
		counted := firstInRun <= row.Main && row.Main <= stretch.End().Lo
		inLog := counted || firstInRun <= row.Main && row.Main < lastTied
		if len(makers) == 0 || !inLog && !f.mayHaveRotted(at) {
			continue
		}
		s := suspect{stray{row, max(makers[0].Index, rest.First) - 1, makers[len(makers)-1].Index}, zeroed, inLog}
		if counted && f.telling(row) {
			s.needs = oneStretch
		}
		found = append(found, s)
	}
	return found, nil
}

// leadIn is how many entries before a run's last tie are solved too. They show the keys' states, and so which later
// compares failed.
const leadIn = 4096

// solveEnd works out which revisions the last entries of a run made, from their ties and the revision after them.
func (f *fringes) solveEnd(ctx context.Context, entries etcd.Span, end solve.Bounds) (*solve.Solution, error) {
	marks := map[etcd.Index]solve.Mark{entries.Last: {Bounds: end}}
	for _, t := range f.a.within(entries) {
		if t.held {
			marks[t.index] = solve.Mark{Bounds: solve.Exactly(t.revision)}
		} else if t.firm { // a repeat's revision is later still than its entry
			marks[t.index] = solve.Mark{Bounds: solve.Bounds{Lo: marks[t.index].Lo, Hi: t.revision}}
		}
	}
	known := solve.Known{Pool: f.pool, Log: f.log, Marks: marks, RefusalsPossible: f.a.mayRefuse, Trust: solve.APIServers}
	return solve.Run(ctx, known, []etcd.Span{entries})
}

// lookAlikes returns the positions of the rows within some revisions that no entry writes, and whose key or value one of
// these entries puts. Before firstInRun only a likeness can tell. The latest come first, since those that are older than
// the log can be too many to look at.
func (f *fringes) lookAlikes(within solve.Bounds, entries etcd.Span, firstInRun etcd.Revision) (found []int) {
	writes := f.between(entries.First-1, entries.Last)
	from, to := mvcc.Search(f.im.Rows, mvcc.RevKey{Main: within.Lo}), len(mvcc.Through(f.im.Rows, within.Hi))
	if len(writes) == 0 || from >= to {
		return nil
	}
	keys, sums := memory.Empty[mvcc.KeyID](len(writes)), memory.Empty[uint32](len(writes))
	defer memory.Free(keys)
	defer memory.Free(sums)
	for _, w := range writes {
		if !w.remove {
			keys, sums = append(keys, w.key), append(sums, w.sum)
		}
	}
	slices.Sort(keys)
	slices.Sort(sums)
	for at := to - 1; at >= from && len(found) < maxMended; at-- {
		row := f.im.Rows[at]
		_, sameKey := slices.BinarySearch(keys, row.Key)
		_, sameValue := slices.BinarySearch(sums, row.ValueSum)
		if (sameKey || sameValue) && (row.Main >= firstInRun && !f.logged(row) || f.mayHaveRotted(at)) {
			found = append(found, at)
		}
	}
	return found
}

package bykey

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Fill returns the one damaged db of some sources as it was, or nil unless the log proves every row of its holes. Those
// must all be below its compact revision. They then held the versions that were live there, and nothing else.
func Fill(ctx context.Context, sources Sources) (*mvcc.Image, error) {
	p, err := solveTrusting(ctx, sources, solve.APIServers)
	if err != nil {
		return nil, err
	}
	defer p.Free()
	d := p.Damaged[0]
	compacted, index := d.Finished(), p.indexAt(d.Finished())
	if d.At == 0 || !p.provesAll(d.Holes[0].After.Main, compacted) {
		return nil, nil
	}
	later := d.Tree[len(mvcc.Through(d.Tree, compacted)):]
	w := p.startWalk(compacted, nil)
	defer w.free()
	if err := w.through(ctx, index); err != nil {
		return nil, err
	}
	w.countBack(later)
	var lost []mvcc.KeyID
	for key := range w.versions {
		v := &w.versions[key]
		inHole := v.present && mvcc.InHoles(d.Holes, mvcc.RevKey{Main: v.Main, Sub: int64(v.Sub)})
		switch {
		case inHole && v.doubt == noDoubt && v.counted && w.hasOwnPlace(v):
			lost = memory.Append(lost, mvcc.KeyID(key))
		case inHole, v.present && v.madeBy != 0 && v.Main > d.Holes[0].After.Main:
			return nil, nil // a number is not known, or the tree lacks a row where it has no hole
		}
	}
	rows, err := w.rowsOf(lost)
	if err != nil {
		return nil, err
	}
	im := d.Clone()
	if im.Rows = mvcc.Merge(d.Tree, rows); !im.Coherent() {
		return nil, nil
	}
	return im, nil
}

// provesAll reports whether one stretch made the revisions from first to last, and what each of its steps there did is
// proven. A transaction with writes in both branches is not, even if its revision is.
func (p *Past) provesAll(first, last etcd.Revision) bool {
	inOne := slices.ContainsFunc(p.stretches, func(s solve.Stretch) bool {
		return !s.Contradicted && s.Start().Hi < first && last <= s.End().Lo
	})
	return inOne && !slices.ContainsFunc(p.steps, func(st solve.Step) bool {
		matters := st.Hi >= first && st.Lo <= last && st.Fate != solve.Failed
		return matters && (st.Revision() == 0 || st.Form == solve.Opaque)
	})
}

// hasOwnPlace reports whether a version's sub revision is known. A delete before it in its entry makes any number of rows.
func (w *walk) hasOwnPlace(v *version) bool {
	return v.madeBy == 0 || !w.writes(w.step(v.madeBy))[v.Sub].AfterDelete
}

// countBack takes the numbers of each version from the row that has replaced it, if that is among some later rows.
func (w *walk) countBack(later []mvcc.Row) {
	seen := memory.Table[bool](len(w.versions))
	defer memory.Free(seen)
	for _, row := range later {
		v := &w.versions[row.Key]
		if !seen[row.Key] && v.present && !v.counted && row.Version > 1 {
			v.Create, v.Version, v.counted = row.Create, row.Version-1, true
		}
		seen[row.Key] = true
	}
}

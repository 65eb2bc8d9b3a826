package bykey

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// stepID is a position among the steps. The first is a marker that makes nothing, so 0 also stands for none.
type stepID uint32

// place is where a step stands among the others.
type place struct {
	// beforeHi is the most that the store's revision can be before it.
	beforeHi etcd.Revision
	stretch  uint32
	id       stepID
}

// step is a solved entry in its place.
type step struct {
	*solve.Step
	place
}

// write is one that a step asks for.
type write struct {
	by  stepID
	nth uint32
}

func (p *Past) step(id stepID) step { return step{&p.steps[id], p.places[id]} }

func (p *Past) writes(st step) []solve.Attempt { return p.solution.Writes(st.Step) }

func (p *Past) indexSteps() {
	p.stretches, p.steps = p.solution.Stretches, p.solution.Steps
	p.places = memory.Empty[place](len(p.steps))
	for n, stretch := range p.stretches {
		for i := range stretch.Steps {
			p.places = append(p.places, place{stretch.Steps[max(i-1, 0)].Hi, uint32(n), stepID(len(p.places))})
		}
	}
	if len(p.Damaged) > 0 { // only their rows are ever traced to a step
		p.onKey = lists.Of(p.pool.Len(), func(yield func(int, write) bool) {
			for id := range p.steps {
				for nth, a := range p.solution.Writes(&p.steps[id]) {
					if !yield(int(a.Key), write{stepID(id), uint32(nth)}) {
						return
					}
				}
			}
		})
	}
	// Revisions never fall, so what bounds a later stretch bounds the earlier ones. Both bounds then rise with the steps.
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

func (p *Past) stepsThrough(index etcd.Index) []solve.Step {
	return p.steps[:sort.Search(len(p.steps), func(i int) bool { return p.steps[i].Index > index })]
}

// maker returns the last step that names a row's key and can have made the row, or 0.
func (p *Past) maker(row *mvcc.Row) stepID {
	on := p.onKey.At(int(row.Key))
	on = on[:sort.Search(len(on), func(i int) bool { return p.steps[on[i].by].Lo > row.Main })]
	var names, fits stepID
	for _, w := range slices.Backward(on) {
		st := &p.steps[w.by]
		if st.Hi < row.Main {
			break
		}
		if comparesLater := st.Form == solve.Swap && st.Compare >= row.Main; st.Fate == solve.Failed || comparesLater {
			continue
		}
		a := p.solution.Writes(st)[w.nth]
		if !a.IsRange() {
			names = w.by
		}
		if a.Remove == row.Tombstone && (a.Remove || a.Inherits || a.Sum == row.ValueSum) {
			fits = w.by
		}
		if names == w.by && fits == w.by {
			return w.by
		}
	}
	return 0
}

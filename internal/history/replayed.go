package history

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/replay"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// run is a stretch of entries that the engine replayed in one go.
type run struct {
	indices   etcd.Span
	revisions span
	rows      []mvcc.Row
	// madeBy holds each row's entry.
	madeBy []etcd.Index
}

// runs records what the engine replays. That includes accounts that it goes on to reject.
type runs []*run

func (rs *runs) observe(e replay.Effect) {
	before := e.Revision
	if len(e.Rows) > 0 {
		before--
	}
	if n := len(*rs); n == 0 || (*rs)[n-1].indices.Last+1 != e.Entry.Index || (*rs)[n-1].revisions.through != before {
		*rs = append(*rs, &run{indices: etcd.Span{First: e.Entry.Index}, revisions: span{after: before}})
	}
	r := (*rs)[len(*rs)-1]
	r.indices.Last, r.revisions.through = e.Entry.Index, e.Revision
	for _, row := range e.Rows {
		r.rows, r.madeBy = append(r.rows, row), append(r.madeBy, e.Entry.Index)
	}
}

// exactThrough is the index after which the engine's result is a guess: it applied entries across a gap, or onto a
// salvaged db.
func exactThrough(result *rebuild.Result) (index etcd.Index, exact bool) {
	replayed := result.Proof.Replayed
	if result.Proof.Salvage != nil {
		return replayed.First - 1, false
	}
	if gaps := wal.Missing(result.Log.Runs(), replayed); len(gaps) > 0 {
		return gaps[0].First - 1, false
	}
	return result.Proof.Index, true
}

// sound keeps the runs that belong to the account that the engine chose.
func (rs runs) sound(result *rebuild.Result) runs {
	im := result.Image
	end, exact := exactThrough(result)
	contested := slices.ContainsFunc(result.Proof.Verdicts, func(v rebuild.Verdict) bool {
		return v.State == rebuild.Diverged || v.State == rebuild.Misindexed
	})
	return slices.DeleteFunc(rs, func(r *run) bool {
		if r.indices.Last > end || r.revisions.through > im.Revision() {
			return true
		}
		tied := exact && r.indices.Last == end && r.revisions.through == im.Revision()
		for _, row := range r.rows {
			switch at := mvcc.Search(im.Rows, row.Place()); {
			case at < len(im.Rows) && im.Rows[at].Same(row):
				tied = true
			case at < len(im.Rows) && im.Rows[at].Place() == row.Place(), row.Main > im.Compacted() && result.Proof.Salvage == nil:
				return true
			}
		}
		return contested && !tied
	})
}

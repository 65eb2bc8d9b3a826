package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// HoldToRunning looks for each stopped member's last committed write in the logs of the members that run, and records where
// one has another entry. A cluster that was founded anew has the old IDs, and would overwrite such a member as one that lags.
// members holds the Facts of each site.
func HoldToRunning(ctx context.Context, stopped []*facts.Source, sites []*Site, members []*facts.Source) error {
	for i, running := range members {
		if running.Holder == nil || !running.WAL.HasRecords() {
			continue
		}
		var logs []*facts.WAL
		request := marksRequest{Where: sites[i].Location}
		for _, m := range stopped {
			if w := m.WAL; m.Holder == nil && w.HasRecords() && w.Settled.Index != 0 && w.Cluster == running.WAL.Cluster {
				logs, request.At = append(logs, w), append(request.At, w.Settled.Index)
			}
		}
		if logs == nil {
			continue
		}
		marks, _ := marksOp.Call(ctx, sites[i].Host, request) // a log that cannot be read just now contradicts nothing
		for _, w := range logs {
			differs := func(m facts.Mark) bool { return m.Index == w.Settled.Index && m != w.Settled }
			w.Contradicted = w.Contradicted || slices.ContainsFunc(marks, differs)
		}
	}
	return ctx.Err()
}

type marksRequest struct {
	Where Location
	At    []etcd.Index
}

// marksOp identifies those of some entries that a member's log holds, and knows to be committed.
var marksOp = remote.Define("marks", func(ctx context.Context, _ *remote.Session, r marksRequest) (marks []facts.Mark, _ error) {
	s, _, err := r.Where.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	pool := mvcc.NewPool(r.Where.Scratch)
	defer pool.Close()
	c, err := s.Read(ctx, pool, source.ReadOptions{Depth: mvcc.Heads, WholeLog: true})
	if err != nil || c.Log == nil {
		return nil, err
	}
	for _, index := range r.At {
		if e, held := c.Log.At(index); held && index <= c.Log.State.Commit {
			marks = append(marks, facts.MarkOf(e))
		}
	}
	return marks, nil
})

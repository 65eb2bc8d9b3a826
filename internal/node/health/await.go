package health

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// Await waits until the members that were just started have a leader and equal hashes, and describes them.
func Await(ctx context.Context, cluster service.Cluster, limit time.Duration) (string, error) {
	var last outcome
	_, err := service.Await(ctx, limit, func() (_ string, err error) {
		last, err = check(cluster, func(revision etcd.Revision) ([]Status, error) { return askAll(ctx, cluster, revision) })
		if len(last.problems) == 0 {
			return "", err
		}
		return last.problems[0], err
	})
	switch {
	case err != nil:
		return "", err
	case len(last.problems) > 0:
		return "", errs.New("the new members were installed and started, but the cluster is not up after %s", limit).
			Because(last.problems...)
	}
	return last.verdict, nil
}

// outcome is what one look at a cluster shows. It has either problems or a verdict.
type outcome struct {
	problems []string
	verdict  string
}

// check asks twice: for each member's revision, and then for its hash at a revision that all have reached.
func check(cluster service.Cluster, ask func(revision etcd.Revision) ([]Status, error)) (outcome, error) {
	all, err := ask(0)
	if err != nil {
		return outcome{}, err
	}
	if problems := problemsOf(cluster, all); problems != nil {
		return outcome{problems: problems}, nil
	}
	revision := slices.Min(xslices.Map(all, func(h Status) etcd.Revision { return h.Revision }))
	if all, err = ask(revision); err != nil {
		return outcome{}, err
	}
	differs := func(h Status) bool { return *h.Hash != *all[0].Hash }
	switch problems := problemsOf(cluster, all); {
	case problems != nil:
		return outcome{problems: problems}, nil
	case slices.ContainsFunc(all, func(h Status) bool { return h.NeedsAuth }):
		return outcome{verdict: "every member answers, but auth is on, so their hashes could not be compared"}, nil
	case slices.ContainsFunc(all, func(h Status) bool { return !h.Version.AtLeast(3, 0) }):
		return outcome{verdict: "the cluster has a leader, but etcd 3.2 gives no hashes to compare"}, nil
	case slices.ContainsFunc(all, func(h Status) bool { return h.Hash == nil }):
		return outcome{problems: []string{fmt.Sprintf("not every member gives its hash at revision %d", revision)}}, nil
	case slices.ContainsFunc(all, differs):
		return outcome{problems: []string{fmt.Sprintf("the members' hashes differ at revision %d", revision)}}, nil
	}
	verdict := fmt.Sprintf("the cluster has a leader, and every member has hash %d at revision %d", all[0].Hash.Value, revision)
	return outcome{verdict: verdict}, nil
}

func askAll(ctx context.Context, cluster service.Cluster, revision etcd.Revision) ([]Status, error) {
	all := make([]Status, len(cluster))
	var group errgroup.Group
	for i, m := range cluster {
		group.Go(func() (err error) {
			all[i], err = AskOn(ctx, m.Host, Query{DataDir: m.Node.DataDir, Node: m.Node, Member: m.ID, Asking: Asking{HashAt: revision}})
			return err
		})
	}
	return all, group.Wait()
}

// problemsOf lists the members that do not answer first, since they are the likely reason that the rest have no leader.
func problemsOf(cluster service.Cluster, all []Status) []string {
	var silent, others []string
	for i, h := range all {
		switch problem := cluster[i].Name + ": " + h.Problem(); {
		case !h.Answered():
			silent = append(silent, problem)
		case !h.Serves():
			others = append(others, problem)
		}
	}
	return append(silent, others...)
}

package repair_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/repair"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// The db of this member is far behind its log. The export holds what the log adds.
func ExampleExport() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(dir)

	plan, err := repair.Export(context.Background(), []string{"../fixtures/incidents/stale-db.tar.zst"}, filepath.Join(dir, "rescued.db"), repair.ExportOptions{})
	switch {
	case repair.IsRefusal(err):
		fmt.Println("refused for safety:", err)
	case err != nil:
		fmt.Println(err)
	default:
		fmt.Printf("%s: %d keys at revision %d, with %d losses\n", plan.Status, plan.Data.Keys, plan.Data.Revision, len(plan.Losses))
	}
	// Output: done: 1056 keys at revision 1729, with 0 losses
}

// A controller draws the plan, judges it, and applies that same plan. Only one member of three has survived here, so
// nothing proves that the other two acknowledged no later write.
func ExamplePlan_Apply() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()

	plan, err := restore.Cluster(ctx, restore.Options{
		From:           []string{"../fixtures/incidents/quorum-lost.tar.zst#m1"},
		Places:         []restore.Place{{Dir: filepath.Join(dir, "m1")}},
		InitialCluster: "m1=http://10.0.0.1:2380",
	})
	if err != nil {
		fmt.Println(err)
		return
	}

	_, err = plan.Apply(ctx, repair.Approval{})
	if failure, ok := errors.AsType[*inspect.Error](err); ok && failure.Code == inspect.RefusedDataLoss {
		fmt.Println("refused:", failure.Cause)
	}

	// This controller accepts one kind of loss, and no other.
	tolerable := !slices.ContainsFunc(plan.Losses, func(l repair.Loss) bool { return l.Kind != repair.LossTooFewLogs })
	outcome, err := plan.Apply(ctx, repair.Approval{AcceptDataLoss: tolerable})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(outcome.Status == repair.Done, outcome.ClusterID == plan.ClusterID)
	// Output:
	// refused: it loses acknowledged data, or cannot prove that it does not
	// true true
}

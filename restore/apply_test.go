package restore_test

import (
	"cmp"
	"errors"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/repair"
	"github.com/etcdrescue/etcd-rescue/restore"
)

func expectRefusal(t *testing.T, err error, code inspect.RefusalCode) {
	t.Helper()
	if failure, ok := errors.AsType[*inspect.Error](err); !ok || failure.Kind != inspect.Refused || failure.Code != code {
		t.Fatalf("want an *inspect.Error that is a refusal with the code %q, not: %#v", code, err)
	}
}

func applyPlan(t *testing.T, p *restore.Plan, approval repair.Approval) *restore.Plan {
	t.Helper()
	outcome, err := p.Apply(t.Context(), approval)
	fixtures.Must(t, err)
	if outcome.Status != repair.Done {
		t.Fatalf("the plan ended as %+v", outcome)
	}
	return outcome
}

// expectRefusedAtEveryRetry applies a plan as a controller would, going on with whatever plan each attempt returns.
func expectRefusedAtEveryRetry(t *testing.T, p *restore.Plan) {
	t.Helper()
	for range 3 {
		next, err := p.Apply(t.Context(), repair.Approval{AcceptDataLoss: true})
		expectRefusal(t, err, inspect.RefusedInputChanged)
		p = cmp.Or(next, p)
	}
}

func TestReviewedRepairIsRefusedOnceItsTargetChanges(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	dir := fixtures.Incident(t, "stale-db").Path("m1")
	p, err := repair.Member(t.Context(), dir, repair.Options{})
	fixtures.Must(t, err)
	fixtures.Remove(t, fixtures.DB(dir))
	expectRefusedAtEveryRetry(t, p)
}

// etcd's hash covers only the keys.
func TestReviewedPlanIsRefusedOnceASourceHasAnotherRole(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	db := fixtures.Copy(t, fixtures.DB(fixtures.Incident(t, "accidental-delete").Path("m1")))
	p, err := restore.Cluster(t.Context(), restore.Options{
		Places: []restore.Place{{Dir: filepath.Join(t.TempDir(), "new")}}, From: []string{db},
		Selection: repair.Selection{SkipHashCheck: true},
	})
	fixtures.Must(t, err)
	fixtures.EditDB(t, db, func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("authRoles")).Put([]byte("extra"), []byte("\n\x05extra"))
	})
	expectRefusedAtEveryRetry(t, p)
}

func TestReviewedRestoreIsAppliedAndUndone(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	dir := fixtures.Incident(t, "quorum-lost").Path("m1")
	before := fixtures.Tree(t, dir)
	p, err := restore.Cluster(t.Context(), restore.Options{Places: []restore.Place{{Dir: dir}}, InitialCluster: "m1=http://127.0.0.1:1"})
	fixtures.Must(t, err)
	expectRefusal(t, p.Refusal(), inspect.RefusedOldCluster)

	p.Blockers, p.Losses, p.Status = nil, nil, repair.Done // editing the value must lift nothing
	_, err = p.Apply(t.Context(), repair.Approval{OldMembersStopped: true})
	expectRefusal(t, err, inspect.RefusedDataLoss)

	done := applyPlan(t, p, repair.Approval{OldMembersStopped: true, AcceptDataLoss: true})
	if done.Token != p.Token || done.ClusterID != p.ClusterID || done.Data.Hash != p.Data.Hash {
		t.Fatalf("%+v was reviewed, and %+v was done", p, done)
	}

	undo, err := repair.Undo(t.Context(), []string{dir}, repair.UndoOptions{})
	fixtures.Must(t, err)
	applyPlan(t, undo, repair.Approval{})
	if fixtures.Tree(t, dir) != before {
		t.Fatal("the undo has not put the original back")
	}
}

func TestReviewedPlanIsRefusedOnceItsInputsChange(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	r := fixtures.Incident(t, "accidental-delete")
	dir, backup := r.Path("m1"), r.Path("backup.db")
	p, err := restore.Cluster(t.Context(), restore.Options{Places: []restore.Place{{Dir: dir}}, From: []string{backup}})
	fixtures.Must(t, err)
	refused := func() {
		t.Helper()
		before := fixtures.Tree(t, dir)
		expectRefusedAtEveryRetry(t, p)
		if fixtures.Tree(t, dir) != before {
			t.Fatal("the data dir has changed")
		}
	}

	original := fixtures.Copy(t, backup)
	fixtures.Remove(t, backup)
	_, err = repair.Export(t.Context(), []string{dir}, backup, repair.ExportOptions{})
	fixtures.Must(t, err)
	refused()

	fixtures.Remove(t, backup)
	fixtures.CopyTo(t, original, backup)
	fixtures.SetConsistentIndex(t, fixtures.DB(dir), 5)
	refused()
}

func TestReviewedCleanupRemovesNoLaterJob(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	dir := fixtures.Incident(t, "stale-db").Path("m1")
	p, err := repair.Member(t.Context(), dir, repair.Options{})
	fixtures.Must(t, err)
	applyPlan(t, p, repair.Approval{})
	cleanup, err := repair.Cleanup(t.Context(), []string{dir}, repair.UndoOptions{})
	fixtures.Must(t, err)

	_, err = restore.Cluster(t.Context(), restore.Options{Places: []restore.Place{{Dir: dir}}, Consent: repair.Consent{Apply: true}})
	fixtures.Must(t, err)
	expectRefusedAtEveryRetry(t, cleanup)
}

func TestEveryFunctionReturnsAnInspectError(t *testing.T) {
	t.Setenv(distro.RootVariable, t.TempDir())
	ctx, missing := t.Context(), filepath.Join(t.TempDir(), "missing")
	errOf := func(_ *repair.Plan, err error) error { return err }
	for name, err := range map[string]error{
		"repair.Member":    errOf(repair.Member(ctx, missing, repair.Options{})),
		"repair.Apply":     errOf(repair.Apply(ctx, missing, inspect.Access{}, false)),
		"repair.Export":    errOf(repair.Export(ctx, []string{missing}, missing+".db", repair.ExportOptions{})),
		"repair.Undo":      errOf(repair.Undo(ctx, []string{missing}, repair.UndoOptions{})),
		"repair.Cleanup":   errOf(repair.Cleanup(ctx, []string{missing}, repair.UndoOptions{})),
		"restore.Cluster":  errOf(restore.Cluster(ctx, restore.Options{Places: []restore.Place{{Dir: missing}}})),
		"restore.Apply":    errOf(restore.Apply(ctx, missing, restore.ApplyOptions{})),
		"restore.Snapshot": errOf(restore.Snapshot(ctx, missing, restore.SnapshotOptions{DataDir: missing + ".etcd"})),
		"ReadClusterFile":  new(restore.Options).ReadClusterFile(missing),
		"Validate":         repair.Selection{AtRevision: -1}.Validate(),
		"a decoded plan":   errOf((&repair.Plan{Status: repair.Planned}).Apply(ctx, repair.Approval{})),
	} {
		if _, ok := errors.AsType[*inspect.Error](err); !ok {
			t.Errorf("%s returned %#v", name, err)
		}
	}
}

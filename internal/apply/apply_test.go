package apply_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/repair"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// hook sees each file operation until the test ends. It is a global, so no test here is parallel.
func hook(t *testing.T, see func(op, path string)) {
	t.Setenv("ETCD_RESCUE_ROOT", t.TempDir()) // keeps discovery away from this machine's own etcd
	failpoint.Hook = func(op, path string) error { see(op, path); return nil }
	t.Cleanup(func() { failpoint.Hook = nil })
}

// tamper calls change once the member staged in dir is whole, and before it is checked. It gets a stand-in data dir.
func tamper(t *testing.T, dir string, change func(staged string)) {
	staged := t.TempDir()
	fixtures.Must(t, os.Symlink(filepath.Join(dir, "etcd-rescue", "0001", "new"), filepath.Join(staged, "member")))
	var once sync.Once
	hook(t, func(op, path string) {
		if op == "chown" && strings.HasPrefix(path, filepath.Join(dir, "etcd-rescue", "0001", "new")) {
			once.Do(func() { change(staged) })
		}
	})
}

func expectRefusal(t *testing.T, err error, phrase string) {
	t.Helper()
	if !errs.IsRefusal(err) || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("want a refusal that says %q, not: %v", phrase, err)
	}
}

// addLease changes nothing that the hash of the keys covers.
func addLease(t *testing.T, staged string) {
	fixtures.EditDB(t, fixtures.DB(staged), func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("lease")).Put([]byte("\x00\x00\x00\x00\x00\x00\x00\x07"), []byte("\x08\x07\x10\x3c"))
	})
}

func TestRepairThatFailsItsCheckChangesNothing(t *testing.T) {
	loseVote := func(t *testing.T, staged string) {
		fixtures.AppendToLog(t, staged, func(state *raftpb.HardState) []*raftpb.Entry {
			state.Vote = new(state.GetVote() + 1)
			return nil
		})
	}
	for _, c := range []struct {
		name      string
		change    func(*testing.T, string)
		keepAside bool
		refusal   string
	}{
		{"a lease", addLease, false, "buckets of the new db: lease"},
		{"the vote", loseVote, false, "its vote in term"},
		{"the vote, with the original moved away", loseVote, true, "its vote in term"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := fixtures.Incident(t, "quorum-lost").Path("m1")
			fixtures.Remove(t, fixtures.DB(dir))
			before := fixtures.Tree(t, dir)
			opts := repair.Options{Consent: repair.Consent{Apply: true}}
			if c.keepAside {
				opts.KeepOriginalsIn = t.TempDir()
			}
			tamper(t, dir, func(staged string) { c.change(t, staged) })
			_, err := repair.Member(t.Context(), dir, opts)
			expectRefusal(t, err, c.refusal)
			if fixtures.Tree(t, dir) != before {
				t.Fatal("the data dir has changed")
			}
			_, err = repair.Member(t.Context(), dir, opts)
			fixtures.Must(t, err)
		})
	}
}

// The members of one host share the checks of their db, which must not cover a copy that differs.
func TestRestoreNoticesEachCopyOfTheDB(t *testing.T) {
	for _, bad := range []string{"a", "b", "c"} {
		root := t.TempDir()
		opts := restore.Options{
			Consent: repair.Consent{Apply: true}, From: []string{fixtures.Archive("backups") + "#good.db"},
			InitialCluster: "a=http://127.0.0.1:1,b=http://127.0.0.1:2,c=http://127.0.0.1:3",
		}
		for _, name := range []string{"a", "b", "c"} {
			opts.Places = append(opts.Places, restore.Place{Dir: filepath.Join(root, name), Name: name})
		}
		tamper(t, filepath.Join(root, bad), func(staged string) {
			// The file keeps its size, and all that our own reader checks.
			db, err := os.ReadFile(fixtures.DB(staged))
			fixtures.Must(t, err)
			fixtures.Overwrite(t, fixtures.DB(staged), int64(strings.Index(string(db), "127.0.0.1:3")), []byte("127.0.0.9"))
		})
		_, err := restore.Cluster(t.Context(), opts)
		expectRefusal(t, err, filepath.Join(root, bad)+" failed its check: bbolt does not find what was meant")
		if left, _ := os.ReadDir(root); len(left) > 0 {
			t.Fatalf("the restore left %v", left)
		}
	}
}

func TestCancelDuringTheFenceLeavesTheOriginalWhereItIs(t *testing.T) {
	dir, otherDisk := fixtures.Incident(t, "stale-db").Path("m1"), t.TempDir()
	before := fixtures.Tree(t, dir)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	hook(t, func(op, path string) {
		switch {
		case op == "exchange":
			cancel()
		case op == "create" && strings.HasPrefix(path, otherDisk):
			t.Errorf("after the cancel, the original was copied to %s", path)
		}
	})
	_, err := repair.Member(ctx, dir, repair.Options{Consent: repair.Consent{Apply: true}, KeepOriginalsIn: otherDisk})
	if !errors.Is(err, context.Canceled) || fixtures.Tree(t, dir) != before {
		t.Fatalf("the repair ended in %v, or changed the data dir", err)
	}
}

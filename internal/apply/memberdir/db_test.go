package memberdir_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestBackupThatFailsItsCheckGetsNoName(t *testing.T) {
	dir, im := t.TempDir(), mvcc.Empty(mvcc.NewPool(""))
	path := filepath.Join(dir, "backup.db")

	// The image gains a lease before each write, so the file lacks the last one, which only the checksum follows.
	var lease int64
	failpoint.Hook = func(op, _ string) error {
		if op == "write" {
			lease++
			im.Grant(lease, 60)
		}
		return nil
	}
	err := memberdir.Backup(t.Context(), im, path)
	failpoint.Hook = nil
	if !errs.IsRefusal(err) || !strings.Contains(err.Error(), "buckets of the new db: lease") {
		t.Fatalf("want a refusal that names the lease bucket, not: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Fatalf("the export left %v", left)
	}
	fixtures.Must(t, memberdir.Backup(t.Context(), im, path))
}

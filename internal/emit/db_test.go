package emit_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/emit"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/fault"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
)

func TestBackupThatFailsItsCheckGetsNoName(t *testing.T) {
	dir, im := t.TempDir(), mvcc.Empty(mvcc.NewPool(""))
	path := filepath.Join(dir, "backup.db")

	// The image gains a lease before each write, so the file lacks the last one, which only the checksum follows.
	var lease int64
	fault.Hook = func(op, _ string) error {
		if op == "write" {
			lease++
			im.Grant(lease, 60)
		}
		return nil
	}
	err := emit.Backup(t.Context(), im, path)
	fault.Hook = nil
	if !fail.IsRefusal(err) || !strings.Contains(err.Error(), "buckets of the new db: lease") {
		t.Fatalf("want a refusal that names the lease bucket, not: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Fatalf("the export left %v", left)
	}
	fixtures.Must(t, emit.Backup(t.Context(), im, path))
}

package restore_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/restore"
)

func TestInvalidFlagsDialNoHost(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "dialled")
	opts := restore.Options{Places: []restore.Place{{Dir: "ssh://cp1/var/lib/etcd"}}}
	opts.Access.SSHCommand = "sh -c 'touch " + mark + "'" // stands in for the SSH client
	opts.Access.RemoteBinaries = []string{"/bin/true"}
	dialled := func() bool { _, err := os.Stat(mark); return err == nil }

	opts.AtRevision, opts.AtIndex = 5, 5
	if _, err := restore.Cluster(t.Context(), opts); err == nil || errs.From(err).Kind != errs.Usage || dialled() {
		t.Fatalf("with invalid flags, the restore ended in %v; dialled: %t", err, dialled())
	}
	opts.AtIndex = 0
	if _, err := restore.Cluster(t.Context(), opts); !dialled() {
		t.Fatalf("with valid flags, the stand-in was not run: %v", err)
	}
}

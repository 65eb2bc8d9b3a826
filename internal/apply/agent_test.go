package apply_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/repair"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// sshStandIn runs this program as the agent, on this machine.
const sshStandIn = `echo etcd-rescue host $(uname -sm); read -r size; head -c $size > /dev/null; exec "$AGENT" agent`

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "agent" {
		m.Run()
		return
	}
	// The agent changes a peer URL in any db that is staged in $SPOIL, just before the check.
	staged := filepath.Join(os.Getenv("SPOIL"), "etcd-rescue", "0001", "new")
	spoil := sync.OnceValue(func() error {
		path := filepath.Join(staged, "snap", "db")
		db, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, bytes.Replace(db, []byte("127.0.0.1:2"), []byte("127.0.0.9:2"), 1), 0o600)
	})
	failpoint.Hook = func(op, path string) error {
		if op == "chown" && strings.HasPrefix(path, staged) {
			return spoil()
		}
		return nil
	}
	if err := remote.Serve(context.Background(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func TestOneHostThatFailsItsCheckStopsThemAll(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("an agent runs only on Linux")
	}
	self, err := os.Executable()
	fixtures.Must(t, err)
	first, second := fixtures.Incident(t, "quorum-lost").Path("m1"), t.TempDir()
	t.Setenv("ETCD_RESCUE_ROOT", t.TempDir())
	t.Setenv("STAND_IN", sshStandIn)
	t.Setenv("AGENT", self)
	opts := restore.Options{
		Consent: repair.Consent{Apply: true, AcceptDataLoss: true}, OldMembersStopped: true,
		InitialCluster: "m1=http://127.0.0.1:1,m2=http://127.0.0.1:2",
		Places:         []restore.Place{{Dir: "ssh://cp1" + first, Name: "m1"}, {Dir: "ssh://cp2" + second, Name: "m2"}},
	}
	opts.Access.SSHCommand, opts.Access.RemoteBinaries = `sh -c 'eval "$STAND_IN"' sh`, []string{"/bin/true"}
	before := fixtures.Tree(t, first, second)

	t.Setenv("SPOIL", second)
	_, err = restore.Cluster(t.Context(), opts)
	expectRefusal(t, err, second+" failed its check: bbolt does not find what was meant in these buckets of the new db: members")
	if fixtures.Tree(t, first, second) != before {
		t.Fatal("a data dir has changed")
	}

	t.Setenv("SPOIL", t.TempDir())
	_, err = restore.Cluster(t.Context(), opts)
	fixtures.Must(t, err)
}

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// crashScene is a broken member, in root/m1, that is small enough to be copied for every operation in turn.
type crashScene struct {
	root string
	want workload.Keys
	env  []string
	// flags go with every command, and more with the one that is cut short.
	flags, command []string
}

func newCrashScene(t *testing.T, command ...string) *crashScene {
	c := fixtures.NewCluster(t, fixtures.V36, 1, 9, "--snapshot-count=40").Start().Write(10)
	old := c.Backup()
	c.Write(60).Stop()
	fixtures.CopyTo(t, old, fixtures.DB(c.Members[0].Dir))
	return &crashScene{root: rootOf(c), want: c.Ledger.Keys, command: command}
}

func (s *crashScene) separateWAL(t *testing.T) *crashScene {
	fixtures.Must(t, os.Rename(filepath.Join(s.root, "m1", "member", "wal"), filepath.Join(s.root, "wal")))
	s.flags = []string{"--wal-dir", "wal"}
	return s
}

// everyOperation cuts a command short at its first operation, then its second, and so on until it gets through.
// Each time, the same command must then finish, and undo must restore every byte, both at once and afterwards.
func (s *crashScene) everyOperation(t *testing.T, mode string, ofUndo bool) {
	command, undo := slices.Concat(s.command, s.flags), slices.Concat([]string{"undo", "m1", "--apply"}, s.flags)
	hash := slices.Concat([]string{"hashkv", "m1", "--replay"}, s.flags)
	original := fixtures.Tree(t, s.root)
	clean := in(t, fixtures.Copy(t, s.root)).with(s.env...)
	clean.ok(command...)
	want := clean.ok(hash...).stdout
	var flags []string
	if s.flags != nil {
		flags = []string{"--wal-dir=" + filepath.Join(clean.dir, "wal")}
	}
	fixtures.Judge(t, fixtures.V36, filepath.Join(clean.dir, "m1"), s.want, flags...)

	tool := in(t, fixtures.Copy(t, s.root)).with(s.env...).with("TMPDIR=" + t.TempDir())
	for n := 1; ; n++ {
		faulty := tool.with(fmt.Sprintf("%s=%s %d", faultVariable, mode, n))
		var cut outcome
		if ofUndo {
			tool.ok(command...)
			cut = faulty.run(undo...)
		} else {
			faulty.run(command...)
			tool.ok(undo...)
			same(t, fmt.Sprint("the files after undoing fault ", n), fixtures.Tree(t, tool.dir), original)
			cut = faulty.run(command...)
			if _, err := os.Stat(filepath.Join(tool.dir, "m1", "member")); err != nil && s.env == nil {
				t.Fatalf("etcd would start an empty cluster after %s", cut)
			}
			tool.ok(command...)
			same(t, "the hash after finishing "+cut.String(), tool.ok(hash...).stdout, want)
		}
		tool.ok(undo...)
		same(t, "the files after undoing "+cut.String(), fixtures.Tree(t, tool.dir), original)
		if !strings.Contains(cut.stderr, faultMark) {
			t.Logf("%d operations", n-1)
			if n < 10 {
				t.Fatalf("only %d operations were seen", n-1)
			}
			return
		}
		if mode == "fail" && cut.exit != exitFailed {
			t.Fatalf("a failed operation must fail the command: %s", cut)
		}
	}
}

func TestRepairSurvivesAFaultAtEveryOperation(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"fail", "kill"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			newCrashScene(t, "repair", "m1", "--apply").everyOperation(t, mode, false)
		})
	}
}

func TestUndoSurvivesAKillAtEveryOperation(t *testing.T) {
	t.Parallel()
	newCrashScene(t, "repair", "m1", "--apply").separateWAL(t).everyOperation(t, "kill", true)
}

func TestInterruptLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := newCrashScene(t)
	scratch, before := t.TempDir(), fixtures.Tree(t, s.root)
	for command, op := range map[string]string{
		"repair m1 --apply": "create", "restore m1 --apply": "scratch", "export m1 --to out.db": "create",
	} {
		in(t, s.root).with(faultVariable+"=interrupt 1 "+op, "TMPDIR="+scratch).expect(exitInterrupted, strings.Fields(command)...)
		same(t, "the files after "+command, fixtures.Tree(t, s.root), before)
	}
	left, _ := os.ReadDir(scratch)
	same(t, "files left in scratch space", len(left), 0)
}

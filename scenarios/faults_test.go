package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// mishap is a fault, with the exit code and the words of a command that it stops.
type mishap struct {
	spec string
	exit int
	says string
}

var mishaps = map[string]mishap{
	"full disk":  {"full %d", exitFailed, "no space left on device"},
	"read error": {"fail %d read", exitFailed, "input/output error"},
	"Ctrl-C":     {"interrupt %d", exitInterrupted, "interrupted"},
}

// survives has a mishap at each step of a command in turn. The command must then have named it and left every file as
// it was, or have given the same result as without it. result is a command whose output shows the result.
func (s *crashScene) survives(t *testing.T, m mishap, command, result string) {
	scratch := t.TempDir()
	tool := in(t, fixtures.Copy(t, s.root)).with("TMPDIR=" + scratch)
	original := fixtures.Tree(t, tool.dir)
	reverse := func() {
		made, _ := filepath.Glob(filepath.Join(tool.dir, "out*"))
		fixtures.Remove(t, made...)
		if strings.Contains(command, "--apply") {
			tool.ok("undo", "m1", "--apply")
		}
	}
	tool.ok(strings.Fields(command)...)
	want := tool.ok(strings.Fields(result)...).stdout
	reverse()
	for n := 1; ; n++ {
		o := tool.with(faultVariable + "=" + fmt.Sprintf(m.spec, n)).run(strings.Fields(command)...)
		switch {
		case o.exit == exitOK:
			same(t, "the result of "+o.String(), tool.ok(strings.Fields(result)...).stdout, want)
			reverse()
		case o.exit != m.exit:
			t.Fatalf("want exit %d from %s", m.exit, o)
		case strings.Contains(o.says(m.says).stderr, "etcd-rescue undo"):
			// Once the member is fenced, even going back takes a write to the journal.
			reverse()
		}
		same(t, "the files after "+o.String(), fixtures.Tree(t, tool.dir), original)
		if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
			t.Fatalf("%v is left in scratch space by %s", left, o)
		}
		if !strings.Contains(o.stderr, faultMark) {
			t.Logf("%d steps", n-1)
			if n < 3 {
				t.Fatalf("only %d steps were seen", n-1)
			}
			return
		}
	}
}

func TestMishapAtEveryStep(t *testing.T) {
	t.Parallel()
	s := newCrashScene(t)
	runShell(t, s.root, "rm -f m1/member/wal/*.tmp; truncate -s 256K m1/member/wal/*.wal; tar -czf m1.tar.gz m1")
	for command, result := range map[string]string{
		"repair m1 --apply":               "hashkv m1",
		"restore m1 --apply":              "hashkv m1",
		"restore m1 --save-plan out.json": "hashkv out.json.db",
		"export m1 --to out.db":           "hashkv out.db",
		"export m1.tar.gz --to out.db":    "hashkv out.db",
	} {
		for name, m := range mishaps {
			t.Run(command+"/"+name, func(t *testing.T) {
				t.Parallel()
				s.survives(t, m, command, result)
			})
		}
	}
}

func TestKilledExportLeavesNothing(t *testing.T) {
	t.Parallel()
	newCrashScene(t).survives(t, mishap{"kill %d", -1, faultMark}, "export m1 --to out.db", "hashkv out.db")
}

func TestFullDiskLeavesNoNewDataDir(t *testing.T) {
	t.Parallel()
	s := newCrashScene(t)
	in(t, s.root).ok("export", "m1", "--to", "backup.db")
	s.survives(t, mishaps["full disk"], "snapshot restore backup.db --data-dir out/m1", "hashkv out/m1")
}

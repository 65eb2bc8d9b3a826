//go:build all

package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// sshStandIn runs the agent on this machine, which spares each of some hundred runs a copy of the program to each
// host. The agent of cp2 gets the fault in AGENT_FAULT.
const sshStandIn = `echo etcd-rescue host $(uname -sm); read -r size; head -c $size > /dev/null
case " $* " in *" cp2 "*) export ` + faultVariable + `="$AGENT_FAULT";; esac
exec "$TOOL" agent`

var sshStandInFlags = []string{"--ssh-command", `sh -c 'eval "$STAND_IN"' sh`, "--remote-binary", "/bin/true"}

func sshMembers(t *testing.T, dirs []string) (trees []string) {
	for _, dir := range dirs {
		trees = append(trees, fixtures.Tree(t, filepath.Join(dir, "member")))
	}
	return trees
}

// sshCheckUnmixed fails if an old member and a new one could both start. It returns the token in the journals, if any.
func sshCheckUnmixed(t *testing.T, dirs, originals []string) (token string) {
	t.Helper()
	var states []string
	for i, dir := range dirs {
		// An agent finishes its step before it goes.
		release, err := journal.Journal{Target: jobfile.Target{Dir: dir}}.Lock(t.Context())
		fixtures.Must(t, err)
		defer release()
		info, err := os.Stat(filepath.Join(dir, "member"))
		switch fixtures.Must(t, err); {
		case !info.IsDir():
			states = append(states, "fenced")
		case sshMembers(t, []string{dir})[0] == originals[i]:
			states = append(states, "old")
		default:
			states = append(states, "new")
		}
		jobs, err := jobfile.List(dir)
		for fixtures.Must(t, err); len(jobs) > 0; jobs = jobs[1:] {
			token = jobs[0].Token
		}
	}
	if slices.Contains(states, "old") && slices.Contains(states, "new") {
		t.Fatalf("the members are %v", states)
	}
	return token
}

// sshBreakAndFinish restores a copy of a stopped cluster with a fault, and reports whether the fault was reached.
func sshBreakAndFinish(t *testing.T, old *fixtures.Cluster, fault string, undo bool) bool {
	c := fixtures.On(t, old.Version, nil, "--heartbeat-interval=20", "--election-timeout=150")
	defer c.Kill()
	root := t.TempDir()
	defer os.RemoveAll(root)
	var places []string
	for i, m := range old.Members {
		dir := c.Add(m.Name, filepath.Join(root, m.Name), fixtures.FreeURL(t)).Dir
		fixtures.CopyTo(t, m.Dir, dir)
		places = append(places, fmt.Sprint("ssh://cp", i+1, dir))
	}
	before, originals := fixtures.Tree(t, root), sshMembers(t, c.Dirs())
	reach := slices.Concat(places, []string{"--apply"}, sshStandInFlags)
	restore := slices.Concat([]string{"restore", "-o", "json", "--initial-cluster", c.InitialCluster()}, reach)
	tool := in(t, root).with("STAND_IN="+sshStandIn, "TOOL="+program(t))

	o := tool.with(fault).run(restore...)
	if !strings.Contains(o.stderr, faultMark) {
		same(t, "the exit code of "+o.String(), o.exit, exitOK)
		return false
	}
	if o.exit == exitOK {
		t.Fatalf("with %s, it claims success: %s", fault, o)
	}
	defer func() {
		if t.Failed() {
			t.Log("the fault was", fault, "in", o)
		}
	}()
	token := sshCheckUnmixed(t, c.Dirs(), originals)
	if undo {
		tool.ok(append([]string{"undo"}, reach...)...)
		same(t, "the files after undo", fixtures.Tree(t, root), before)
		return true
	}
	p := decode[repair.Plan](tool.ok(restore...))
	if token != "" {
		same(t, "the token", p.Token, token)
	}
	c.Judge(old.Ledger.Acknowledged())
	return true
}

func TestAllRestoreSurvivesAKillAtEveryStep(t *testing.T) {
	t.Parallel()
	old := fixtures.NewCluster(t, fixtures.V36, 3, 1).Start().Write(60)
	old.Kill()
	for _, c := range []struct {
		name, fault string
		// least is how many steps three places must take.
		least int
		undo  bool
	}{
		{"coordinator", faultVariable + "=kill %d call", 30, false},
		{"answer lost", faultVariable + "=fail %d answer", 30, false},
		{"request lost", faultVariable + "=fail %d call:step", 6, false},
		{"agent killed in a rename", "AGENT_FAULT=kill %d rename", 6, false},
		{"agent killed in a swap", "AGENT_FAULT=kill %d exchange", 2, false},
		{"coordinator, then undo", faultVariable + "=kill %d answer:step", 6, true},
		{"answer lost, then undo", faultVariable + "=fail %d answer:step", 6, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			steps := 0
			for sshBreakAndFinish(t, old, fmt.Sprintf(c.fault, steps+1), c.undo) {
				steps++
			}
			if t.Log(steps, "steps"); steps < c.least {
				t.Fatalf("only %d steps were reached", steps)
			}
		})
	}
}

// Remote members prove themselves apart, and are fetched only if that does not settle it. No answer may depend on that.
func TestAllRemoteSourcesGiveTheLocalAnswers(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(fixtures.Archive("*"))
	fixtures.Must(t, err)
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			r := fixtures.Incident(t, strings.TrimSuffix(filepath.Base(archive), ".tar.zst"))
			sources := xslices.Map(r.Names(), r.Path)
			switch filepath.Base(r.Dir) {
			case "backups":
				sources = []string{r.Path("good.db.gz")}
			case "kine-vanished":
				sources = []string{r.Path(kineAfter), r.Path(kineBefore)}
			}
			tool := in(t, r.Dir).with("STAND_IN="+sshStandIn, "TOOL="+program(t))
			answers := func(prefix string) string {
				args := slices.Concat(xslices.Map(sources, func(s string) string { return prefix + s }), sshStandInFlags, []string{"-o", "json"})
				report := decode[inspect.Report](tool.run(append([]string{"diagnose", "--deep"}, args...)...))
				members, err := json.Marshal(report.Members)
				fixtures.Must(t, err)
				findings := xslices.Map(report.Findings, func(f inspect.Finding) string { return fmt.Sprintln(f.ID, f.Severity, f.Source, f.Evidence) })
				export := []string{"export", "--accept-data-loss", "--to", filepath.Join(t.TempDir(), "out.db")}
				p := decode[repair.Plan](tool.ok(append(export, args...)...))
				return strings.ReplaceAll(fmt.Sprintln(string(members), findings, p.Data.Source, p.Data.Claim, p.Data.Hash, p.Losses), "ssh://cp1", "")
			}
			same(t, "the answers over SSH", answers("ssh://cp1"), answers(""))
		})
	}
}

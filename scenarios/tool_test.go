package scenarios

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
)

// tool runs the program as a process of its own, in a folder.
type tool struct {
	t   testing.TB
	dir string
	env []string
}

func in(t testing.TB, dir string) tool {
	t.Helper()
	program(t) // a test that times the program must not time its build
	return tool{t: t, dir: dir}
}

func (c tool) with(env ...string) tool {
	c.env = slices.Concat(c.env, env)
	return c
}

type outcome struct {
	t              testing.TB
	args           []string
	exit           int
	stdout, stderr string
}

func (o outcome) String() string {
	return fmt.Sprintf("etcd-rescue %s: exit %d\n%s%s", strings.Join(o.args, " "), o.exit, o.stdout, o.stderr)
}

func (c tool) run(args ...string) outcome {
	c.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program(c.t), args...)
	// An empty root keeps discovery away from whatever etcd this machine has.
	cmd.Env = slices.Concat(os.Environ(), []string{"ETCD_RESCUE_ROOT=" + programDir, "TMPDIR=" + os.TempDir()}, c.env)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = c.dir, &stdout, &stderr, time.Second
	err := cmd.Run()
	if cmd.ProcessState == nil { // it did not even start
		c.t.Fatal(err)
	}
	return outcome{c.t, args, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}.withoutRace()
}

// withoutRace fails the test on a report from the race detector, even where the test accepts any exit code.
func (o outcome) withoutRace() outcome {
	if strings.Contains(o.stderr, "WARNING: DATA RACE") {
		o.t.Errorf("a data race in %s", o)
	}
	return o
}

// expect runs the tool and fails the test unless it exits with this code.
func (c tool) expect(exit int, args ...string) outcome {
	c.t.Helper()
	o := c.run(args...)
	if o.exit != exit {
		c.t.Fatalf("want exit %d from %s", exit, o)
	}
	return o
}

func (c tool) ok(args ...string) outcome { c.t.Helper(); return c.expect(exitOK, args...) }

// refuses checks that the tool refuses, and changes nothing in its folder.
func (c tool) refuses(args ...string) outcome {
	c.t.Helper()
	before := fixtures.Tree(c.t, c.dir)
	o := c.expect(exitRefused, args...)
	same(c.t, "the files after a refusal", fixtures.Tree(c.t, c.dir), before)
	return o
}

// pauseAt holds the tool at "N OPERATION" while meanwhile runs.
func (c tool) pauseAt(at string, meanwhile func(), args ...string) outcome {
	c.t.Helper()
	resume, ended := filepath.Join(c.t.TempDir(), "resume"), make(chan outcome, 1)
	go func() { ended <- c.with(faultVariable+"=pause "+at, resumeVariable+"="+resume).run(args...) }()
	defer fixtures.WriteFile(c.t, resume, "")
	fixtures.Eventually(c.t, "the pause", func() error {
		if len(ended) > 0 {
			c.t.Fatalf("it never came to %s: %s", at, <-ended)
		}
		_, err := os.Stat(resume + ".paused")
		return err
	})
	meanwhile()
	fixtures.WriteFile(c.t, resume, "")
	return <-ended
}

// says checks that the output has each phrase, however it was wrapped.
func (o outcome) says(phrases ...string) outcome {
	o.t.Helper()
	for _, phrase := range phrases {
		if !o.has(phrase) {
			o.t.Fatalf("want %q from %s", phrase, o)
		}
	}
	return o
}

func (o outcome) has(phrase string) bool {
	unwrapped := strings.Join(strings.Fields(o.stdout+" "+o.stderr), " ")
	return strings.Contains(unwrapped, phrase)
}

func decode[T any](o outcome) (value T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.t.Fatalf("%v in %s", err, o)
	}
	return value
}

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// diagnose runs that command, and holds it to some findings. See finds.
func (c tool) diagnose(want string, args ...string) inspect.Report {
	c.t.Helper()
	return c.run(slices.Concat([]string{"diagnose", "-o", "json"}, args)...).finds(want)
}

// finds checks that the findings above info are exactly these, and that the exit code goes with them. want lists their
// IDs in alphabetical order.
func (o outcome) finds(want string) inspect.Report {
	o.t.Helper()
	r := decode[inspect.Report](o)
	var ids []string
	for _, f := range r.Findings {
		if f.Severity != "info" {
			ids = append(ids, f.ID)
		}
	}
	slices.Sort(ids)
	wantExit := exitFound
	if want == "" {
		wantExit = exitOK
	}
	if got := strings.Join(slices.Compact(ids), " "); got != want || o.exit != wantExit {
		o.t.Fatalf("want the findings %q, not %q, from %s", want, got, o)
	}
	return r
}

func finding(t testing.TB, r inspect.Report, id string) inspect.Finding {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f inspect.Finding) bool { return f.ID == id })
	if at < 0 {
		t.Fatalf("no finding %s among %+v", id, r.Findings)
	}
	return r.Findings[at]
}

package remote

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

var cp1 = Address{Login: "cp1"}

var ownSystem = map[string]string{"linux/amd64": "Linux x86_64", "linux/arm64": "Linux aarch64"}[runtime.GOOS+"/"+runtime.GOARCH]

// ownFile is a file that a fakeHost can be sent.
func ownFile(t *testing.T) string {
	if ownSystem == "" {
		t.Skip("this program could not be its own agent")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return self
}

// fakeHost plays the part of bootstrap in memory. It throws the binary away, and then greets with greeting, or else serves.
type fakeHost struct {
	system, greeting string
	started          bool
}

func (h *fakeHost) Start(ctx context.Context, _ Address, _ string) (Stream, error) {
	h.started = true
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		fmt.Fprintf(far, "Welcome to cp1\netcd-rescue host %s\n", ownSystem+h.system)
		in := bufio.NewReader(far)
		var size int
		_, _ = fmt.Fscanln(in, &size) // the caller reports a failure
		_, _ = in.Discard(size)
		if h.greeting != "" {
			fmt.Fprintln(far, h.greeting)
			_, _ = io.Copy(io.Discard, in)
			return
		}
		_ = Serve(ctx, in, far)
	}()
	return fakeStream{near}, nil
}

type fakeStream struct{ net.Conn }

func (s fakeStream) Hangup() string     { s.Close(); return "" }
func (fakeStream) Advice(string) string { return "" }

func TestOnlyTheCommandOffersItself(t *testing.T) {
	ownFile(t)
	host := &fakeHost{}
	_, err := Dialer{Transport: host}.Dial(t.Context(), cp1)
	if err == nil || !strings.Contains(err.Error(), "set Access.RemoteBinaries") || host.started {
		t.Errorf("an importer with no binary gets %v; the host was reached: %v", err, host.started)
	}

	// The importer could run on this host, and the file that it names cannot.
	_, err = Dialer{Transport: host, Binaries: []string{"dial_test.go"}}.Dial(t.Context(), cp1)
	if err == nil || !slices.Equal(errs.From(err).Details, []string{"Name a build for that system with Access.RemoteBinaries."}) {
		t.Errorf("an importer with no fitting binary gets %v", err)
	}

	command := &program{isCommand: true}
	h, err := Dialer{Transport: host, caller: command}.Dial(t.Context(), cp1)
	if err != nil {
		t.Fatalf("the command gets %v", err)
	}
	h.Close()

	_, err = Dialer{Transport: &fakeHost{system: "-other"}, caller: command}.Dial(t.Context(), cp1)
	if err == nil || !slices.Equal(errs.From(err).Details, []string{"Name a build for that system with --remote-binary."}) {
		t.Errorf("on another system, the command gets %v", err)
	}
}

func TestAgentOfAnotherBuildIsRefused(t *testing.T) {
	self := ownFile(t)
	of := func(b Build) string { return greeting(identity{Build: b}) }
	const commit, other = "0123456789abcdef0123456789abcdef01234567", "fedcba9876543210fedcba9876543210fedcba98"
	release := Build{"1.2.0~rc1", commit}
	for _, c := range []struct {
		name     string
		caller   Build
		greeting string
		accepted bool
	}{
		{"one commit", release, of(release), true},
		{"one commit, built without make", Build{Commit: commit}, of(release), true},
		{"another commit of one version", release, of(Build{release.Version, other}), false},
		{"uncommitted changes", release, of(Build{release.Version, commit + "-dirty"}), false},
		{"an agent that does not know its build", release, of(Build{}), false},
		{"an importer of that release", Build{Version: "v1.2.0-rc1"}, of(release), true},
		{"an importer of another release", Build{Version: "v1.2.1"}, of(release), false},
		{"an importer of that commit", Build{Version: "v0.0.0-20260101000000-" + commit[:12]}, of(release), true},
		{"an importer of another commit", Build{Version: "v0.0.0-20260101000000-" + other[:12]}, of(release), false},
		{"one stamp", Build{Commit: "site-7"}, of(Build{Commit: "site-7"}), true},
		{"a stamp that starts as the other does", Build{Commit: "site-7"}, of(Build{Commit: "site-70"}), false},
		{"an unknown build, and a release", Build{}, of(release), false},
		{"an unknown build, and another", Build{}, greeting(identity{digest: "0123456789abcdef"}), false},
		{"an unknown build, and one that cannot read itself", Build{}, of(Build{}), false},
		{"an unknown build, and a copy of it", Build{}, "", true},
		{"an earlier protocol", Build{}, "etcd-rescue agent 1", false},
		{"an earlier protocol of one commit", release, `etcd-rescue agent 2 "1.2.0~rc1" "` + commit + `"`, false},
	} {
		d := Dialer{Transport: &fakeHost{greeting: c.greeting}, Binaries: []string{self}, caller: &program{Build: c.caller}}
		h, err := d.Dial(t.Context(), cp1)
		if err == nil {
			h.Close()
		}
		refused := err != nil && strings.Contains(err.Error(), "another build")
		if c.accepted && err != nil || !c.accepted && !refused {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

func TestReplacedModuleHasNoVersion(t *testing.T) {
	other := &debug.Module{Path: "example.com/other", Version: "v9.0.0"}
	for _, c := range []struct {
		module debug.Module
		want   string
	}{
		{debug.Module{Path: modulePath, Version: "v1.2.0"}, "v1.2.0"},
		{debug.Module{Path: modulePath, Version: "v1.2.0", Replace: &debug.Module{Path: "../fork"}}, ""},
		{debug.Module{Path: modulePath, Version: "(devel)"}, ""},
	} {
		if got := versionAmong([]*debug.Module{other, &c.module}); got != c.want {
			t.Errorf("%+v gives %q", c.module, got)
		}
	}
}

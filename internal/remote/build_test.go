package remote

import (
	"bufio"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestHandshake(t *testing.T) {
	system := map[string]string{"linux/amd64": "Linux x86_64", "linux/arm64": "Linux aarch64"}[runtime.GOOS+"/"+runtime.GOARCH]
	if system == "" {
		t.Skip("this program could not be its own agent")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	defer func(was Build) { program.Build = was }(program.Build)

	const commit, other = "0123456789abcdef0123456789abcdef01234567", "fedcba9876543210fedcba9876543210fedcba98"
	release := Build{"1.2.0~rc1", commit}
	for _, c := range []struct {
		name     string
		caller   Build
		greeting string
		accepted bool
	}{
		{"one commit", release, release.greeting(), true},
		{"one commit, built without make", Build{Commit: commit}, release.greeting(), true},
		{"another commit of one version", release, Build{release.Version, other}.greeting(), false},
		{"uncommitted changes", release, Build{release.Version, commit + "-dirty"}.greeting(), false},
		{"an agent that does not know its build", release, Build{}.greeting(), false},
		{"an importer of that release", Build{Version: "v1.2.0-rc1"}, release.greeting(), true},
		{"an importer of another release", Build{Version: "v1.2.1"}, release.greeting(), false},
		{"an importer of that commit", Build{Version: "v0.0.0-20260101000000-" + commit[:12]}, release.greeting(), true},
		{"an importer of another commit", Build{Version: "v0.0.0-20260101000000-" + other[:12]}, release.greeting(), false},
		{"a caller that does not know its build", Build{}, release.greeting(), true},
		{"an earlier protocol", Build{}, "etcd-rescue agent 1", false},
	} {
		program.Build = c.caller
		said := bufio.NewReader(strings.NewReader("etcd-rescue host " + system + "\n" + c.greeting + "\n"))
		err := SSH{Binaries: []string{self}}.start(t.Context(), "cp1", said, io.Discard)
		if c.accepted && err != nil || !c.accepted && (err == nil || !strings.Contains(err.Error(), "another build")) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

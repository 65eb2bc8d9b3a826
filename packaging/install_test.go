//go:build all

package packaging_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// sh runs a script in a folder, and returns what it prints.
func sh(t *testing.T, dir, script string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "ETCD_RESCUE_ROOT="+dir)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\n%v\n%s%s", script, err, out, &stderr)
	}
	return string(out)
}

func says(t *testing.T, out string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(out, phrase) {
			t.Errorf("want %q in:\n%s", phrase, out)
		}
	}
}

// The packages are built for this machine alone, and without -trimpath, which would compile every dependency again.
func TestAllInstall(t *testing.T) {
	top, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	t.Setenv("TOP", top)
	// The origin holds the working tree, so that the test sees what has yet to be committed.
	commit := strings.TrimSpace(sh(t, dir, `
		git init -q --bare origin.git
		origin() { git -C "$TOP" --git-dir="$PWD/origin.git" --work-tree=. -c user.name=test -c user.email=test@example.invalid "$@"; }
		origin add -A; origin commit -qm test; origin tag v1.2.3
		git clone -q "file://$PWD/origin.git" clone
		origin rev-parse HEAD`))
	works := func(t *testing.T, binary string) {
		t.Helper()
		says(t, sh(t, dir, binary+" version"), "etcd-rescue 1.2.3\n", commit+"\n", "3.2, 3.3, 3.4, 3.5, 3.6 and 3.7")
		says(t, sh(t, dir, binary+" drill"), "acknowledged keys are on all 3 members")
		f, err := elf.Open(filepath.Join(dir, binary))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		if slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is not static", binary)
		}
	}

	dist := "make -C clone dist TRIMPATH= PLATFORMS=linux/" + runtime.GOARCH
	sh(t, dir, "make -C clone build; install -D clone/bin/etcd-rescue built/etcd-rescue; "+dist+"; mv clone/dist first")
	sh(t, dir, "umask 077; find clone/docs -type f -exec chmod 600 {} + -exec touch {} +; TZ=Asia/Tokyo "+dist+"; diff first/SHA256SUMS clone/dist/SHA256SUMS; rm -rf clone")
	says(t, sh(t, dir, "cd first; sha256sum -c SHA256SUMS"), ".deb: OK", ".rpm: OK", ".tar.gz: OK", ".oci.tar: OK")

	t.Run("clone", func(t *testing.T) { works(t, "built/etcd-rescue") })
	t.Run("deb", func(t *testing.T) {
		const dpkg = `PATH=$PATH:/usr/sbin:/sbin dpkg --root="$PWD/deb" --log="$PWD/dpkg.log" --force-not-root --path-include='*' `
		sh(t, dir, "mkdir -p deb/var/lib/dpkg/updates; touch deb/var/lib/dpkg/status; "+dpkg+"-i first/*.deb")
		works(t, "deb/usr/bin/etcd-rescue")
		for _, command := range []string{"diagnose", "inspect-wal", "restore", "snapshot-restore", "version"} {
			says(t, sh(t, dir, "zcat deb/usr/share/man/man1/etcd-rescue-"+command+".1.gz"), ".TH", "etcd-rescue 1.2.3", ".TP\n\\fB--scratch-dir\\fP=\n")
		}
		says(t, sh(t, dir, ". deb/usr/share/bash-completion/completions/etcd-rescue; complete -p etcd-rescue; deb/usr/bin/etcd-rescue __complete restore --at-r"), "__start_etcd-rescue", "--at-revision")
		sh(t, dir, `cd deb/usr/share; ls zsh/vendor-completions/_etcd-rescue fish/vendor_completions.d/etcd-rescue.fish; diff -r doc/etcd-rescue/docs "$TOP/docs"`)
		if left := sh(t, dir, "cp deb/usr/bin/etcd-rescue packaged; "+dpkg+"-r etcd-rescue >&2; find deb -path deb/var -prune -o -name '*etcd*' -print"); left != "" {
			t.Errorf("removing the package left:\n%s", left)
		}
	})
	t.Run("rpm", func(t *testing.T) {
		says(t, sh(t, dir, `rpm --root "$PWD/rpm" --dbpath /db -i first/*.rpm; cmp packaged rpm/usr/bin/etcd-rescue; rpm --root "$PWD/rpm" --dbpath /db -V etcd-rescue; find rpm/usr -type f`),
			"man1/etcd-rescue.1.gz", "zsh/site-functions/_etcd-rescue", "bash-completion/completions/etcd-rescue", "docs/safety.md")
		says(t, sh(t, dir, "rpm/usr/bin/etcd-rescue version"), commit)
	})
	t.Run("image", func(t *testing.T) { checkImage(t, dir) })
	t.Run("tar", func(t *testing.T) {
		says(t, sh(t, dir, "tar -xvf first/*.tar.gz; cmp packaged etcd-rescue_1.2.3_linux_*/etcd-rescue; etcd-rescue_1.2.3_linux_*/etcd-rescue version"), "man/etcd-rescue.1.gz", commit)
	})
}

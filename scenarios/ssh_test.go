//go:build all

package scenarios

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func init() { fixtures.Supervise() }

const sshDataDir = "/var/lib/etcd"

// sshScene is an incident whose members m1, m2… are on the hosts cp1, cp2…
type sshScene struct {
	*fixtures.Network
	t        *testing.T
	incident *fixtures.Recorded
	tool     tool
	places   []string
	dirs     []string
}

func newSSHScene(t *testing.T, incident string) *sshScene {
	r := fixtures.Incident(t, incident)
	s := &sshScene{Network: fixtures.NewNetwork(t, len(r.Names())), t: t, incident: r, tool: in(t, t.TempDir())}
	for i, h := range s.Hosts {
		fixtures.CopyTo(t, r.Path(r.Names()[i]), h.Path(sshDataDir))
		s.places, s.dirs = append(s.places, h.Address(sshDataDir)), append(s.dirs, h.Path(sshDataDir))
	}
	return s
}

// args is a command line that reaches the hosts.
func (s *sshScene) args(args ...string) []string { return append(args, "--ssh-command", s.SSH) }

// onAll is a command line for every place.
func (s *sshScene) onAll(command string, flags ...string) []string {
	return s.args(slices.Concat([]string{command}, s.places, flags)...)
}

func (s *sshScene) tree() string { return fixtures.Tree(s.t, s.dirs...) }

// judgeCopies runs real etcd on copies of the members, on their recorded URLs.
func (s *sshScene) judgeCopies() {
	s.t.Helper()
	for i, name := range s.incident.Names() {
		fixtures.Must(s.t, os.RemoveAll(s.incident.Path(name)))
		fixtures.CopyTo(s.t, s.dirs[i], s.incident.Path(name))
	}
	c := s.incident.Cluster()
	c.Judge(s.incident.Acknowledged)
	c.Kill()
}

// sshPaste runs the lines of some output that follow a mark, as an operator would.
func sshPaste(t *testing.T, output, mark string) {
	t.Helper()
	_, script, found := strings.Cut(output, mark)
	script, _, _ = strings.Cut(script, "\nOnce all is well")
	if !found {
		t.Fatalf("no %q in:\n%s", mark, output)
	}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = append(os.Environ(), "PATH="+programDir+":"+os.Getenv("PATH"))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("pasting %s: %v\n%s", script, err, out)
	}
}

func TestAllProbeCrashloopOverSSH(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "probe-crashloop")
	s.Boot()
	before := s.tree()
	o := s.tool.expect(exitFound, s.onAll("diagnose")...)
	lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
	same(t, "the last line", strings.TrimSpace(lines[len(lines)-1]), shell.Rescue(s.onAll("restore", "--apply")...).String())

	done := s.tool.ok(s.onAll("restore", "--apply")...).says("Data lost: none")
	restored := s.tree()
	s.tool.ok(s.onAll("restore", "--apply")...).says("already been done")
	same(t, "the files after a repeat", s.tree(), restored)
	s.judgeCopies()

	sshPaste(t, done.stdout, "To go back:")
	same(t, "the files after undo", s.tree(), before)
	for _, h := range s.Hosts {
		left, _ := filepath.Glob(h.Path("/tmp/*"))
		same(t, "what is left in the temporary folder of "+h.Name, fmt.Sprint(left), "[]")
	}
}

func TestAllHostDownOrFullChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "probe-crashloop")
	s.NeedIsolation()
	last := s.Hosts[2]
	s.Boot()
	last.PowerOff()
	before := fixtures.TreeWithTimes(t, s.dirs...)
	s.tool.expect(exitFailed, s.onAll("restore", "--apply")...).says("cannot use cp3", "Connection refused")
	same(t, "the files with a host down", fixtures.TreeWithTimes(t, s.dirs...), before)

	dir := last.Path(sshDataDir)
	last.Setup = fmt.Sprintf("mount -t tmpfs -o size=300m,mode=700 disk %s; cp -a %s/member %[1]s", dir, s.incident.Path("m3"))
	s.Boot()
	fill := func() { last.Shell("cat /dev/zero > " + dir + "/filler 2>/dev/null; true") }
	onLast := func() string {
		return last.Shell("cd " + dir + " && find . ! -name filler | sort && cksum member/snap/* member/wal/*")
	}
	was, others := onLast(), fixtures.Tree(t, s.dirs[:2]...)
	fill()
	s.tool.expect(exitFailed, s.onAll("restore", "--apply")...).says("too little disk space in "+s.places[2], "Nothing was changed")
	same(t, "the files with a host full", fixtures.TreeWithTimes(t, s.dirs...), before)

	last.Shell("rm " + dir + "/filler")
	o := s.tool.pauseAt("1 call:begin", func() {
		last.Shell("head -c 1000000 /dev/zero > " + dir + "/spare")
		fill()
		last.Shell("rm " + dir + "/spare")
	}, s.onAll("restore", "--apply")...)
	same(t, "the exit code when a disk fills during staging: "+o.String(), o.exit, exitFailed)
	o.says("no space left on device", "Nothing was changed")
	same(t, "the files of the full host", onLast(), was)
	same(t, "the files of the others", fixtures.Tree(t, s.dirs[:2]...), others)
}

func TestAllHostLosesPowerDuringARestore(t *testing.T) {
	t.Parallel()
	// The steps are three fences and then three installs.
	for _, at := range []string{"2 call:put", "2 call:step", "5 call:step"} {
		t.Run(at, func(t *testing.T) {
			t.Parallel()
			s := newSSHScene(t, "probe-crashloop")
			s.Boot()
			originals := sshMembers(t, s.dirs)
			command := s.onAll("restore", "--apply", "-o", "json")
			o := s.tool.pauseAt(at, s.Hosts[1].PowerOff, command...)
			same(t, "the exit code of "+o.String(), o.exit, exitFailed)
			o.says("the connection to cp2 was lost", "Run the same command again")
			token := sshCheckUnmixed(t, s.dirs, originals)
			s.Boot()
			same(t, "the token", decode[repair.Plan](s.tool.ok(command...)).Token, token)
			s.judgeCopies()
		})
	}
}

func TestAllTwoRestoresAtOnce(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "probe-crashloop")
	s.Boot()
	command := s.onAll("restore", "--apply")
	first := s.tool.pauseAt("3 call:step", func() {
		before := s.tree()
		slices.Reverse(s.places)
		s.tool.expect(exitRefused, s.onAll("restore", "--apply")...).says("another etcd-rescue is working on")
		s.tool.expect(exitRefused, s.args("undo", s.places[0], "--apply")...).says("another etcd-rescue is working on")
		same(t, "the files after the second command", s.tree(), before)
	}, command...)
	same(t, "the exit code of "+first.String(), first.exit, exitOK)
	s.judgeCopies()

	// A folder that does not exist yet cannot be locked, so the slower of the two must notice the other.
	fresh := s.Hosts[0].Path("/var/lib/fresh")
	command = s.args("restore", "ssh://cp1"+fresh, "--from", fixtures.Incident(t, "backups").Path("good.db"), "--apply")
	var winner string
	slower := s.tool.pauseAt("1 call:begin", func() { s.tool.ok(command...); winner = fixtures.Tree(t, fresh) }, command...)
	same(t, "the exit code of "+slower.String(), slower.exit, exitRefused)
	same(t, "the files of the faster one", fixtures.Tree(t, fresh), winner)
}

func TestAllEveryCommandTakesSSHSources(t *testing.T) {
	t.Parallel()
	r, backups := fixtures.Incident(t, "stale-db-purged-wal"), fixtures.Incident(t, "backups")
	n := fixtures.NewNetwork(t, 1).Boot()
	h, tool := n.Hosts[0], in(t, t.TempDir())
	odd := "/it's \"odd\" $(id) `id` a=b;*?#%20\\ é\xff\n-x"
	fixtures.CopyTo(t, r.Dir, h.Path(odd))
	fixtures.CopyTo(t, backups.Dir, h.Path("/backups"))
	fixtures.CopyTo(t, fixtures.Incident(t, "healthy-3.6.18").Path("m1"), h.Path("/well"))
	remote := func(args ...string) outcome { return tool.run(append(args, "--ssh-command", n.SSH)...) }
	ok := func(args ...string) outcome { t.Helper(); return tool.ok(append(args, "--ssh-command", n.SSH)...) }

	untouched := fixtures.TreeWithTimes(t, h.Path("/well"), h.Path("/backups"), h.Path(odd))
	for _, line := range []string{
		"diagnose /well --deep", "diagnose /backups/rotten.db", "inspect /well", "inspect wal /well", "inspect snap /well",
		"inspect db /well", "inspect keys /well",
		"inspect space /well", "get /well /app --prefix", "hashkv /well --replay", "snapshot status /backups/good.db.gz",
	} {
		spell := func(prefix string) []string {
			args := strings.Fields(line + " -o json")
			at := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "/") })
			args[at] = prefix + h.Path(args[at])
			return args
		}
		want, got := tool.run(spell("")...), remote(spell("ssh://cp1")...)
		asLocal := strings.NewReplacer("ssh://cp1", "", " --ssh-command "+shell.Quote(n.SSH), "").Replace(got.stdout)
		if got.exit != want.exit || want.stdout == "" || asLocal != want.stdout {
			t.Fatalf("over SSH, %s\nbut locally, %s", got, want)
		}
	}
	remote("diagnose", h.Address("/absent")).says("on cp1", "/absent")
	member, backup := h.Address(odd+"/m1"), h.Address(odd+"/backup.db")
	ok("export", member, backup, "--to", "out.db")
	ok("snapshot", "restore", h.Address("/backups/good.zip"), "--data-dir", "from-zip")
	fixtures.Judge(t, backups.Judging(), filepath.Join(tool.dir, "from-zip"), backups.Acknowledged)
	same(t, "the files that were only read", fixtures.TreeWithTimes(t, h.Path("/well"), h.Path("/backups"), h.Path(odd)), untouched)

	before := fixtures.Tree(t, h.Path(odd))
	ok("repair", member, "--with", backup, "--apply")
	fixtures.Judge(t, r.Judging(), fixtures.Copy(t, h.Path(odd+"/m1")), r.Acknowledged)
	ok("undo", member, "--apply")
	same(t, "the files after undo", fixtures.Tree(t, h.Path(odd)), before)

	place := h.Address("/new a=b")
	ok("restore", place, "--from", "out.db", "--save-plan", "plan.json")
	ok("apply", "plan.json")
	ok("cleanup", place, "--apply").says("Removed")
	fixtures.Judge(t, r.Judging(), h.Path("/new a=b"), r.Acknowledged)
}

func TestAllSudoAndNoexec(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "stale-db")
	s.NeedIsolation()
	h := s.Hosts[0]
	fixtures.Must(t, os.Chmod(s.dirs[0], 0o700))
	fixtures.Must(t, exec.Command("chown", "-R", "60:60", s.dirs[0]).Run())
	// The host's files lie under this machine's temporary folder, which a bind mount leaves in sight.
	h.Setup = fmt.Sprintf(`for d in /tmp /var/tmp %s; do mount --bind $d $d; mount -o remount,bind,noexec $d; done`, h.Path("/tmp"))
	s.Boot()
	same(t, "running a program from /tmp", h.Shell(`cp /bin/true $TMPDIR; $TMPDIR/true 2>/dev/null; echo $?; rm $TMPDIR/true`), "126\n")
	before := s.tree()
	as := func(user string) string { return "ssh://" + user + "@cp1" + s.dirs[0] }

	s.tool.expect(exitFailed, s.args("diagnose", as(fixtures.Operator))...).says("permission denied", "--sudo")
	s.tool.expect(exitFailed, s.args("restore", as(fixtures.Operator), "--apply")...).says("permission denied")
	s.tool.expect(exitFailed, s.args("diagnose", as(fixtures.Guest), "--sudo")...).says("without a password")
	done := s.tool.ok(s.args("restore", as(fixtures.Operator), "--sudo", "--apply")...)
	same(t, "the new files that are not etcd's own", h.Shell("find "+s.dirs[0]+"/member ! -uid 60"), "")
	fixtures.Judge(t, s.incident.Judging(), fixtures.Copy(t, s.dirs[0]), s.incident.Acknowledged)
	sshPaste(t, done.stdout, "To go back:")
	same(t, "the files after undo", s.tree(), before)
	same(t, "the copies left behind", h.Shell("find /run /dev/shm -name 'etcd-rescue-agent.*'"), "")
}

func TestAllHostKeysAreChecked(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "stale-db")
	s.Boot()
	before := s.tree()
	fixtures.WriteFile(t, s.KnownHosts, "")
	s.tool.expect(exitFailed, s.onAll("restore", "--apply")...).says("cannot use cp1", "Host key verification failed")
	same(t, "the files", s.tree(), before)
	known, err := os.ReadFile(s.KnownHosts)
	fixtures.Must(t, err)
	same(t, "the known hosts", string(known), "")
}

// The host only claims to be of another architecture, so this shows which file is sent, not that such a build runs.
func TestAllRemoteBinary(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "stale-db")
	s.NeedIsolation()
	h := s.Hosts[0]
	fixtures.WriteFile(t, h.Path("/uname"), "#!/bin/sh\ncat "+h.Path("/system")+"\n")
	h.Setup = fmt.Sprintf(`chmod +x %s; real=$(uname -sm); mount --bind %[1]s $(command -v uname); echo $real > %s`, h.Path("/uname"), h.Path("/system"))
	s.Boot()
	foreign, err := os.ReadFile("/bin/true")
	fixtures.Must(t, err)
	foreign[18] = byte(elf.EM_RISCV) // e_machine
	fixtures.WriteFile(t, filepath.Join(s.tool.dir, "riscv"), string(foreign))

	s.tool.expect(exitFound, s.onAll("diagnose", "--remote-binary", "riscv", "--remote-binary", program(t))...).says("db-behind-snapshot")
	s.tool.expect(exitFailed, s.onAll("diagnose", "--remote-binary", "/bin/true")...).says("/bin/true did not start")
	s.tool.expect(exitFailed, s.onAll("diagnose", "--remote-binary", "absent")...).says("absent", "--remote-binary must name")
	fixtures.WriteFile(t, h.Path("/system"), "Linux riscv64\n")
	s.tool.expect(exitFailed, s.onAll("diagnose")...).says("it runs Linux riscv64", "--remote-binary")
	s.tool.expect(exitFailed, s.onAll("diagnose", "--remote-binary", "riscv")...).says("riscv did not start")
}

func TestAllOneToFiveOnTwoHostsAndThisOne(t *testing.T) {
	t.Parallel()
	n := fixtures.NewNetwork(t, 2).Boot()
	topologyOneToFive(t, func(i int, dir string) string {
		return []string{"ssh://cp1", "ssh://cp1", "ssh://cp2", "ssh://cp2", ""}[i] + dir
	}, "--ssh-command", n.SSH)
}

//go:build all

package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// runbook is a page, and which of its blocks have been run.
type runbook struct {
	blocks []block
	ran    map[int]bool
}

// desk is an operator who is logged in to cp1, with a runbook open.
type desk struct {
	*sshScene
	page *runbook
	env  []string
}

// runnable is what the tests may run. Nothing else is, since a runbook's paths are those of a real node.
var runnable = regexp.MustCompile(`^(\w+=\$\()?(etcd-rescue|etcdctl|kubectl|tar|ssh cp\d systemctl) `)

// notRun lists the starts of the lines that the runbooks' index admits to leaving out.
func notRun(t testing.TB) []string {
	_, list, _ := strings.Cut(readDoc(t, runbooks+"README.md"), "**not run**")
	return xslices.Map(regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(list, -1), func(m []string) string { return m[1] })
}

// lines returns the part of a block that is to be run.
func (b block) lines(t testing.TB) (script string) {
	if strings.HasPrefix(b.script, "#!") {
		return b.script
	}
	for line := range strings.Lines(b.script) {
		if runnable.MatchString(line) {
			script += line
		} else if !slices.ContainsFunc(notRun(t), func(start string) bool { return strings.HasPrefix(line, start) }) {
			t.Errorf("the tests do not run %q, and the index does not say so", line)
		}
	}
	return script
}

// take returns the blocks under a heading, which then count as run.
func (d *desk) take(heading string) (blocks []block) {
	for i, b := range d.page.blocks {
		if b.heading == heading {
			blocks, d.page.ran[i] = append(blocks, b), true
		}
	}
	if blocks == nil {
		d.t.Fatalf("the runbook has no commands under %q", heading)
	}
	return blocks
}

// follow runs the commands under a heading.
func (d *desk) follow(heading string) outcome { d.t.Helper(); return d.run(d.take(heading)...) }

func (d *desk) run(blocks ...block) outcome {
	d.t.Helper()
	all := outcome{t: d.t}
	for _, b := range blocks {
		script := b.lines(d.t)
		o := d.sh(script)
		for line := range strings.Lines(b.sample) {
			o.says(strings.TrimSpace(line))
		}
		all.args, all.stdout = append(all.args, script), all.stdout+o.stdout
	}
	return all
}

// sh runs a script on cp1. Any failure but a finding fails the test.
func (d *desk) sh(script string) outcome {
	d.t.Helper()
	if script == "" {
		return outcome{t: d.t}
	}
	const lenient = `etcd-rescue() { command etcd-rescue "$@" || [ $? = 3 ]; }` + "\n"
	return outcome{t: d.t, args: []string{script}, stdout: d.Hosts[0].Shell(fmt.Sprintf("cd %s && env PATH=\"$PWD/bin:$PATH\" %s",
		shell.Quote(d.tool.dir), shell.Join(slices.Concat(d.env, []string{"bash", "-eo", "pipefail", d.script(lenient + script)})...)))}
}

func (d *desk) script(content string) string {
	path := filepath.Join(d.t.TempDir(), "script")
	fixtures.Must(d.t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func (d *desk) set(env ...string) *desk {
	d.env = append(d.env, env...)
	return d
}

func (d *desk) path(name string) string { return filepath.Join(d.tool.dir, name) }

// paste runs the ssh commands that the tool printed.
func (d *desk) paste(o outcome) {
	d.t.Helper()
	commands := regexp.MustCompile(`(?m)^ +ssh cp\d .*$`).FindAllString(o.stdout, -1)
	if commands == nil {
		d.t.Fatalf("no commands in %s", o)
	}
	d.sh(strings.Join(commands, "\n"))
}

// sshWithoutUpload is ssh, but starts the tool that the hosts can already see. Other tests cover the upload, which would
// take most of this one's time.
const sshWithoutUpload = `#!/bin/bash
case ${!#} in *etcd-rescue-agent*)
	echo etcd-rescue host $(uname -sm); read -r size; head -c "$size" > /dev/null
	exec %[1]s "${@:1:$#-1}" %[2]s agent
esac
exec %[1]s "$@"
`

// sit gives the operator the programs that the runbooks name.
func (r *runbook) sit(s *sshScene) *desk {
	d := &desk{sshScene: s, page: r}
	client, err := exec.LookPath("ssh")
	fixtures.Must(s.t, err)
	_, flags, _ := strings.Cut(s.SSH, "ssh -F")
	fixtures.Must(s.t, os.Mkdir(d.path("bin"), 0o700))
	for name, target := range map[string]string{
		"etcd-rescue": program(s.t), "etcdctl": filepath.Join(filepath.Dir(fixtures.Etcd(s.t, fixtures.V34)), "etcdctl"),
		"ssh": d.script(fmt.Sprintf(sshWithoutUpload, client+" -F"+flags, program(s.t))),
	} {
		fixtures.Must(s.t, os.Symlink(target, d.path("bin/"+name)))
	}
	return d
}

// hosts lays an incident's members m1, m2… into the data dirs of cp1, cp2…, and boots nothing.
func (r *runbook) hosts(t *testing.T, incident, dataDir string) *desk {
	s := &sshScene{t: t, incident: fixtures.Incident(t, incident), tool: in(t, t.TempDir())}
	names := s.incident.Names()
	s.Network = fixtures.NewNetwork(t, int(names[len(names)-1][1]-'0'))
	for _, name := range names {
		dir := s.Hosts[name[1]-'1'].Path(dataDir)
		fixtures.CopyTo(t, s.incident.Path(name), dir)
		s.dirs = append(s.dirs, dir)
	}
	return r.sit(s)
}

// systemd boots an incident's hosts, each with a unit for its member that has not been started.
func (r *runbook) systemd(t *testing.T, incident string) *desk {
	d := r.hosts(t, incident, sshDataDir)
	for i, h := range d.Hosts {
		h.ClientURL = strings.Replace(h.ClientURL, "https", "http", 1)
		peer := fmt.Sprintf("http://127.0.0.1:%d2380", i+1)
		if !d.Isolated && len(d.Hosts) == 1 {
			peer = fixtures.FreeURL(t)
		}
		fixtures.WriteFile(t, h.Path("/etc/systemd/system/etcd.service"),
			fmt.Sprintf("[Service]\nRestart=always\nExecStart=/usr/bin/etcd --name=m%d --data-dir=%s "+
				"--listen-peer-urls=%s --listen-client-urls=%s --advertise-client-urls=%[4]s --heartbeat-interval=10 --election-timeout=100 %s\n",
				i+1, sshDataDir, peer, h.ClientURL, strings.Join(d.incident.Flags(), " ")))
		fixtures.Must(t, os.MkdirAll(h.Path("/run"), 0o755))
		h.Supervisor, h.Programs["etcd"] = fixtures.Systemd, fixtures.Etcd(t, d.incident.Judging())
	}
	d.Boot()
	return d.set("ETCDCTL_ENDPOINTS=" + d.Hosts[0].ClientURL)
}

// serves starts the unit of a lone member, holds it to the incident's keys, and stops it.
func (d *desk) serves() {
	d.t.Helper()
	d.sh("systemctl start etcd")
	d.Judge(d.incident.Acknowledged)
	d.sh("etcdctl put /judge written; etcdctl del /judge; systemctl stop etcd")
}

// restores holds a snapshot that was written for another tool to the incident's keys, by way of etcdutl.
func (d *desk) restores(snapshot string) {
	d.t.Helper()
	etcdutl(d.t, "snapshot", "restore", d.path(snapshot), "--data-dir", d.path("restored"))
	fixtures.Judge(d.t, d.incident.Judging(), d.path("restored"), d.incident.Acknowledged)
}

package service_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o700))
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// waiting starts a shell under a name, and returns once it is waiting, before it has come to script. The function that
// it returns ends the shell.
func waiting(t *testing.T, name, dir, script string, args ...string) (end func()) {
	t.Helper()
	shell := exec.Command("sh", append([]string{"-c", "echo; read line || exit; " + script, "sh"}, args...)...)
	shell.Args[0], shell.Dir = name, dir
	stdin, err := shell.StdinPipe()
	must(t, err)
	stdout, err := shell.StdoutPipe()
	must(t, err)
	must(t, shell.Start())
	_, err = stdout.Read(make([]byte, 1))
	must(t, err)
	return func() {
		stdin.Close()
		_ = shell.Wait() // it exits 1, at the end of its input
	}
}

func local(s distro.Service) service.Cluster {
	return service.Cluster{{Name: "m1", Host: remote.Local(), Node: &distro.Node{Distro: distro.Kubeadm, Live: true, Etcd: s}}}
}

func TestStaticPodStopsAndStartsTwice(t *testing.T) {
	root := t.TempDir()
	manifest := root + "/manifests/etcd.yaml"
	write(t, manifest, "the pod")
	cluster := local(distro.Service{Manifest: manifest})
	for _, start := range []bool{false, false, true, true} {
		act, holder := cluster.Stop, root+"/manifests-stopped/etcd.yaml"
		if start {
			act, holder = cluster.Start, manifest
		}
		must(t, act(t.Context(), distro.EtcdPart))
		started, err := cluster[0].Started(t.Context(), distro.EtcdPart)
		if err != nil || started != start || read(t, holder) != "the pod" {
			t.Fatalf("it should be started: %v, and is: %v, %v", start, started, err)
		}
	}
	if _, err := os.Stat(root + "/manifests-stopped"); err == nil {
		t.Error("the folder for stopped pods was left behind")
	}
}

func TestManifestIsPutBackFromWhereverItWasMoved(t *testing.T) {
	root := t.TempDir()
	write(t, root+"/etcd.yaml", "the pod")
	write(t, root+"/manifests/.keep", "")
	cluster := local(distro.Service{Manifest: root + "/manifests/etcd.yaml", Aside: root + "/etcd.yaml"})
	must(t, cluster.Stop(t.Context(), distro.EtcdPart))
	must(t, cluster.Start(t.Context(), distro.EtcdPart))
	if got := read(t, root+"/manifests/etcd.yaml"); got != "the pod" {
		t.Errorf("the manifest holds %q", got)
	}
}

func TestStopNeverOverwritesAnotherManifest(t *testing.T) {
	root := t.TempDir()
	live, other, second := root+"/manifests/etcd.yaml", root+"/manifests-stopped/etcd.yaml", root+"/manifests/second.yaml"
	write(t, live, "the pod")
	write(t, other, "someone's only copy")
	write(t, second, "the next member's pod")
	err := append(local(distro.Service{Manifest: live}), local(distro.Service{Manifest: second})...).Stop(t.Context(), distro.EtcdPart)
	if err == nil || read(t, live) != "the pod" || read(t, other) != "someone's only copy" {
		t.Errorf("the error is %v", err)
	}
	if _, err := os.Stat(second); err == nil {
		t.Error("one member that could not be stopped held up the next")
	}
}

func TestKubeletWouldStartAnyManifestInPlace(t *testing.T) {
	root := t.TempDir()
	manifests := []string{root + "/etcd.yaml", root + "/etcd.yaml.bak"}
	write(t, manifests[0], "")
	write(t, manifests[1], "")
	n := &distro.Node{Live: true, Etcd: distro.Service{Manifest: manifests[0]}, Rivals: []distro.Service{{Manifest: manifests[1]}}}
	defer waiting(t, "kubelet", root, "true")()
	for _, manifest := range manifests {
		if got := service.WouldStart(t.Context(), n, root); got != (service.Reason{Kind: service.ByKubelet, Manifest: manifest}) {
			t.Fatalf("with %s in place, the reason is %q", manifest, got)
		}
		must(t, os.Remove(manifest))
	}
	if got := service.WouldStart(t.Context(), n, root); !got.IsZero() {
		t.Fatalf("with no manifest, the reason is %q", got)
	}
}

func TestUnitWouldStartUnlessItIsStopped(t *testing.T) {
	bin := t.TempDir()
	write(t, bin+"/systemctl", "#!/bin/sh\necho $2\n") // each unit is named for its state
	t.Setenv("PATH", bin)
	for state, want := range map[string]string{
		"active": "the systemd unit active is active", "activating": "the systemd unit activating is activating",
		"inactive": "", "failed": "",
	} {
		for _, name := range []distro.Name{distro.Systemd, distro.RKE2} {
			n := &distro.Node{Distro: name, Live: true, Etcd: distro.Service{Unit: state}}
			if got := service.WouldStart(t.Context(), n, bin).String(); got != want {
				t.Errorf("%s, %s: got %q", name, state, got)
			}
			n.Live = false
			if got := service.WouldStart(t.Context(), n, bin); !got.IsZero() {
				t.Errorf("this system's unit counts for a mounted disk: %s", got)
			}
		}
	}
}

// Each script waits at its first command, as a loop does between two attempts.
func TestShellLoopWouldStartEtcd(t *testing.T) {
	root := t.TempDir()
	write(t, root+"/d/member", "")
	write(t, root+"/a b/member", "")
	for _, c := range []struct {
		script, dir string
		runs        bool
	}{
		{`etcd --data-dir d`, "/d", true},
		{`etcd --data-dir "a b"`, "/a b", true},
		{`. /etc/etcd.env; etcd --data-dir=d`, "/d", true},
		{`(etcd --data-dir=d)`, "/d", true},
		{`etcd --data-dir=d||sleep 1`, "/d", true},
		{`etcd --data-dir "a b"`, "/d", false},
		{`etcdutl snapshot restore /backup/etcd --data-dir d`, "/d", false},
	} {
		end := waiting(t, "sh", root, c.script)
		if got := service.WouldStart(t.Context(), nil, root+c.dir); (got.Kind == service.ByProcess) != c.runs {
			t.Errorf("for %s, `%s` gives %q", c.dir, c.script, got)
		}
		end()
	}
}

func TestAPIServerIsKnownByItsEtcd(t *testing.T) {
	ours := "unix://" + t.TempDir()
	defer waiting(t, "kube-apiserver", "", "true", "--etcd-servers="+ours)()
	for servers, running := range map[string]bool{ours: true, ours + "/other": false, "": false} {
		cluster := local(distro.Service{})
		cluster[0].Node.APIServer.EtcdServers = servers
		if got, err := cluster.RunningAPIServer(t.Context()); err != nil || strings.Contains(got, "beside m1") != running {
			t.Errorf("%q: got %q, %v", servers, got, err)
		}
	}
}

func TestManageable(t *testing.T) {
	pod := distro.Service{Manifest: "/etcd.yaml"}
	for name, c := range map[string]struct {
		node *distro.Node
		want bool
	}{
		"a static pod":         {&distro.Node{Distro: distro.Kubeadm, Live: true, Etcd: pod}, true},
		"a unit":               {&distro.Node{Distro: distro.K3s, Live: true, Etcd: distro.Service{Unit: "k3s"}}, true},
		"an operator's pod":    {&distro.Node{Distro: distro.OpenShift, Live: true, Etcd: pod}, false},
		"a mounted disk":       {&distro.Node{Distro: distro.Kubeadm, Etcd: pod}, false},
		"a data dir by itself": {&distro.Node{Distro: distro.Plain, Live: true}, false},
		"nothing found":        {nil, false},
	} {
		if got := service.Manageable(c.node); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestReasonIsASentenceInJSON(t *testing.T) {
	const want = `"process 7 (sh) runs etcd on it"`
	written, err := json.Marshal(service.Reason{Kind: service.ByProcess, PID: 7, Program: "sh"})
	must(t, err)
	var back service.Reason
	must(t, json.Unmarshal([]byte(want), &back))
	if string(written) != want || `"`+back.String()+`"` != want || back.IsZero() {
		t.Errorf("it is written as %s, and read as %#v", written, back)
	}
}

func TestAwait(t *testing.T) {
	broken := errors.New("the host is gone")
	for name, c := range map[string]struct {
		wellAfter, cancelAfter time.Duration
		checkErr, wantErr      error
		wantProblem            string
		wantWait               time.Duration
	}{
		"well in time": {wellAfter: 10 * time.Second, cancelAfter: time.Hour, wantWait: 10 * time.Second},
		"never well":   {wellAfter: time.Hour, cancelAfter: time.Hour, wantProblem: "down", wantWait: time.Minute},
		"an error":     {wellAfter: time.Hour, cancelAfter: time.Hour, checkErr: broken, wantErr: broken, wantProblem: "down"},
		"interrupted": {
			wellAfter: time.Hour, cancelAfter: 5 * time.Second,
			wantErr: context.DeadlineExceeded, wantProblem: "down", wantWait: 5 * time.Second,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.cancelAfter)
			defer cancel()
			start := time.Now()
			problem, err := service.Await(ctx, time.Minute, func() (string, error) {
				if time.Since(start) >= c.wellAfter {
					return "", nil
				}
				return "down", c.checkErr
			})
			waited := time.Since(start).Truncate(time.Second)
			if problem != c.wantProblem || !errors.Is(err, c.wantErr) || waited != c.wantWait {
				t.Errorf("%s: got %q and %v after %s", name, problem, err, waited)
			}
		})
	}
}

func TestRKE2ScriptIsToldOfACustomDataDir(t *testing.T) {
	bin := t.TempDir()
	write(t, bin+"/systemctl", "#!/bin/sh\n")
	write(t, bin+"/rke2-killall.sh", "#!/bin/sh\necho \"$RKE2_DATA_DIR\" > "+bin+"/seen\n")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	for dataDir, want := range map[string]string{
		"/var/lib/rancher/rke2/server/db/etcd": "", "/data/my rke2/server/db/etcd": "/data/my rke2", "/data/server/db/state.db": "/data",
	} {
		n := &distro.Node{Distro: distro.RKE2, Live: true, DataDir: dataDir, Etcd: distro.Service{Unit: "rke2-server"}}
		must(t, service.Cluster{{Host: remote.Local(), Node: n}}.Stop(t.Context(), distro.EtcdPart))
		ran := read(t, bin+"/seen")
		must(t, os.Remove(bin+"/seen"))
		must(t, exec.Command("sh", "-c", service.StopCommands(n)[1].String()).Run())
		if typed := read(t, bin+"/seen"); ran != want+"\n" || typed != ran {
			t.Errorf("%s: the script was told %q by the tool, and %q by the printed command", dataDir, ran, typed)
		}
		if note := service.Collateral(n); !strings.Contains(note, "kills every pod") {
			t.Errorf("the plan would say %q", note)
		}
	}
}

func TestUnitThatWouldNotObey(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	m := service.Member{Host: remote.Local(), Node: &distro.Node{Distro: distro.Systemd, Live: true, Etcd: distro.Service{Unit: "etcd"}}}
	for _, c := range []struct {
		state, properties string
		running           bool
		want              string
	}{
		{"active", "LoadState=loaded CanStart=yes CanStop=yes", true, ""},
		{"failed", "LoadState=loaded CanStart=yes CanStop=yes", false, ""},
		{"inactive", "LoadState=masked CanStart=no CanStop=yes", false, "LoadState=masked"},
		{"active", "LoadState=loaded CanStart=yes CanStop=no", true, "CanStop=no"},
		{"inactive", "LoadState=loaded CanStart=yes CanStop=yes", true, "something else has started"},
		{"", "", false, "does not answer"},
	} {
		write(t, bin+"/systemctl", "#!/bin/sh\ncase $1 in show) echo "+c.properties+";; *) printf '"+c.state+"'; exit 3;; esac\n")
		got, err := m.Unable(t.Context(), distro.EtcdPart, c.running)
		must(t, err)
		if !strings.Contains(got.Why, c.want) || (got.Why == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got.Why)
		}
	}
}

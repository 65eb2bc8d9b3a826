package service_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// podScene is a member that runs as a static pod, with its manifest in place.
func podScene(t *testing.T) (service.Cluster, *distro.Node) {
	manifest := t.TempDir() + "/manifests/etcd.yaml"
	write(t, manifest, "the pod")
	cluster := local(distro.Service{Manifest: manifest})
	cluster[0].Node.DataDir = t.TempDir()
	return cluster, cluster[0].Node
}

// deafEtcd starts a process that passes for etcd, and ignores SIGTERM. The function that it returns lets the process end,
// and reports whether it had been killed.
func deafEtcd(t *testing.T, dataDir string, contained bool) (killed func() bool) {
	t.Helper()
	cmd := exec.Command("sh", "-c", "trap '' TERM; echo; read line", "sh", "--data-dir="+dataDir)
	cmd.Args[0] = "etcd"
	if contained {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS}
	}
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	if err := cmd.Start(); err != nil {
		t.Skip("this machine allows no user namespace:", err)
	}
	_, err = stdout.Read(make([]byte, 1))
	must(t, err)
	return func() bool {
		stdin.Close()
		_ = cmd.Wait() // it never exits 0
		return !cmd.ProcessState.Exited()
	}
}

func TestOnlyAPodThatTheKubeletLeavesRunningIsEnded(t *testing.T) {
	for name, c := range map[string]struct {
		parked, contained bool
		root              string
		wait              time.Duration
		want              bool
	}{
		"left running":           {parked: true, contained: true, wait: time.Minute, want: true},
		"within its grace":       {parked: true, contained: true, wait: 50 * time.Second},
		"its manifest in place":  {contained: true, wait: time.Minute},
		"started by hand":        {parked: true, wait: time.Minute},
		"another system's files": {parked: true, contained: true, root: "/mnt", wait: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, node := podScene(t)
			node.Root = c.root
			killed := deafEtcd(t, node.DataDir, c.contained)
			if c.parked {
				must(t, cluster.Stop(t.Context(), distro.EtcdPart))
			}
			synctest.Test(t, func(t *testing.T) {
				insist := cluster.Insist(distro.EtcdPart)
				_, err := service.Await(t.Context(), c.wait, func() (string, error) { return "running", insist(t.Context()) })
				must(t, err)
			})
			if got := killed(); got != c.want {
				t.Errorf("it was killed: %v", got)
			}
		})
	}
}

func TestOnlyAKubeletThatStartsNoPodIsRestarted(t *testing.T) {
	for name, c := range map[string]struct {
		runs bool
		want string
	}{"it starts none": {want: "try-restart kubelet\n"}, "it has started it": {runs: true}} {
		t.Run(name, func(t *testing.T) {
			calls := t.TempDir() + "/calls"
			write(t, calls, "")
			write(t, filepath.Dir(calls)+"/systemctl", "#!/bin/sh\necho \"$@\" >>'"+calls+"'\n")
			t.Setenv("PATH", filepath.Dir(calls)+":"+os.Getenv("PATH"))
			cluster, node := podScene(t)
			if c.runs {
				defer deafEtcd(t, node.DataDir, true)()
			}
			synctest.Test(t, func(t *testing.T) { must(t, cluster.Hasten(t.Context(), distro.EtcdPart)) })
			if got := read(t, calls); got != c.want {
				t.Errorf("systemctl was given %q", got)
			}
		})
	}
}

package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// staticPod is a program that the kubelet runs for as long as its manifest is in place.
type staticPod struct {
	manifest string
	// movedTo is where discovery found the manifest, if it was not in place.
	movedTo string
}

func (p staticPod) Stop() []Action {
	if p.movedTo != "" {
		return nil
	}
	to := distro.Parked(p.manifest)
	return []Action{{shell.Run("mkdir", "-p", filepath.Dir(to)).And("mv", p.manifest, to), p.park}}
}

// checkParking fails if parking the manifest would overwrite a file that differs.
func (p staticPod) checkParking() error {
	to := distro.Parked(p.manifest)
	live, err := os.ReadFile(p.manifest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if old, missing := os.ReadFile(to); err == nil && missing == nil && !bytes.Equal(old, live) {
		return fmt.Errorf("%s is in the way of %s, and differs from it; move it elsewhere", to, p.manifest)
	}
	return err
}

// park moves the manifest out of the kubelet's sight.
func (p staticPod) park(ctx context.Context) error {
	if err := p.checkParking(); err != nil || !p.Started(ctx) {
		return err
	}
	to := distro.Parked(p.manifest)
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.Rename(p.manifest, to)
}

// Start leaves a manifest that is already in place as it is.
func (p staticPod) Start() []Action {
	parked := distro.Parked(p.manifest)
	from := cmp.Or(p.movedTo, parked)
	return []Action{{shell.Run("mv", from, p.manifest), func(ctx context.Context) error {
		if p.Started(ctx) {
			return nil
		}
		err := os.Rename(from, p.manifest)
		if from == parked {
			_ = os.Remove(filepath.Dir(from)) // it stays while it holds anything
		}
		return err
	}}}
}

func (p staticPod) Started(context.Context) bool {
	_, err := os.Lstat(p.manifest)
	return err == nil
}

func kubeletRuns() bool {
	return slices.ContainsFunc(processes(), func(p process) bool { return p.program() == "kubelet" })
}

func (p staticPod) WouldStart(ctx context.Context) Reason {
	if p.Started(ctx) && kubeletRuns() {
		return Reason{Kind: ByKubelet, Manifest: p.manifest}
	}
	return Reason{}
}

// openShiftPod is a static pod that is parked where OpenShift's own scripts look for it.
type openShiftPod struct {
	staticPod
	own distro.OpenShiftPod
}

func (p openShiftPod) Stop() []Action  { return xslices.Map(p.own.Stop(), typed) }
func (p openShiftPod) Start() []Action { return []Action{typed(p.own.Start())} }

// typed runs one command line as the operator would.
func typed(c shell.Command) Action { return Action{c, command("sh", "-c", c.Line).Run} }

package statefulset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"
	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// machine tells apart the places in which a process ID means something, and does not name them.
func machine() string {
	name, _ := os.Hostname() // whatever of these can be had will do
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf("%016x", xxhash.Sum64String(name+string(boot)+pids))
}

func creator() string { return fmt.Sprint(machine(), " ", os.Getpid()) }

// abandoned reports whether a helper pod has ended, or was made by a process of this machine that has.
func abandoned(helper core.Pod) bool {
	if helper.Status.Phase == core.PodSucceeded || helper.Status.Phase == core.PodFailed {
		return true
	}
	var where string
	var pid int
	_, err := fmt.Sscan(helper.Annotations[creatorAnnotation], &where, &pid)
	return err == nil && where == machine() && pid > 0 && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}

// othersHelpers lists those of other commands in the namespace.
func (s *Set) othersHelpers(ctx context.Context) ([]core.Pod, error) {
	pods, err := get[core.PodList](ctx, s, "pods", "-l", managedBy+"="+helperContainer)
	return slices.DeleteFunc(pods.Items, func(p core.Pod) bool {
		return p.Annotations[creatorAnnotation] == "" || strings.Contains(p.Name, s.run)
	}), err
}

// sweep removes the helper pods that killed commands have left, and returns the others.
func (s *Set) sweep(ctx context.Context) ([]core.Pod, error) {
	helpers, err := s.othersHelpers(ctx)
	var left []string
	for _, helper := range helpers {
		if abandoned(helper) {
			left = append(left, helper.Name)
		}
	}
	if left != nil {
		progress.Announce(ctx, "Removing what an earlier run has left: "+prose.List(left, 9)+".")
		_ = s.discard(ctx, left) // one on a node that is down never goes, and must not hold up the rescue
	}
	return slices.DeleteFunc(helpers, abandoned), err
}

func (m *Member) isHelpedBy(helper *core.Pod) bool {
	return helper.Annotations[forAnnotation] == m.podName()
}

// intruders are other commands' helper pods on volumes whose lock this one holds. None of them can be writing, any could
// keep the volume from its own pod, and one whose maker was killed on another machine shows no other sign.
func (s *Set) intruders(ctx context.Context, members []*Member) (names []string) {
	if !slices.ContainsFunc(members, func(m *Member) bool { return m.locked }) {
		return nil
	}
	helpers, _ := s.othersHelpers(ctx) // they end by themselves otherwise
	for _, helper := range helpers {
		if slices.ContainsFunc(members, func(m *Member) bool { return m.locked && m.isHelpedBy(&helper) }) {
			names = append(names, helper.Name)
		}
	}
	return names
}

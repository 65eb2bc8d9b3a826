package statefulset

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// helperName is that of the member's next helper pod. It never ends in a number, which a StatefulSet would take for an ordinal.
func (m *Member) helperName() string {
	const room = 63 - len("etcd-rescue--12345678-99x")
	name := m.podName()
	return "etcd-rescue-" + strings.TrimLeft(name[max(0, len(name)-room):], ".-") + "-" + m.Set.run + "-" + strconv.Itoa(m.started) + "h"
}

// rehearses reports whether the member's pod is about to be made anew. Its helper pod is then scheduled and given its image as
// that will be, so that what would keep it from starting shows before anything is stopped.
func (m *Member) rehearses() bool { return m.writes() && m.Set.intent.Managed && !m.released }

// image is the pod's, which its node has, or else the template's.
func (m *Member) image() string {
	if m.isHeld() || m.rehearses() {
		return cmp.Or(m.Set.Image, m.container.Image)
	}
	return cmp.Or(m.Set.Image, m.running().Image)
}

// errNoProgram is for an image that lacks the program which a helper pod was to run.
var errNoProgram = errors.New("the image lacks the program")

func lacksProgram(message string) bool {
	return mentions(message, "executable file not found", "executable file `", `": stat `, `exec: "`, "sh: not found", "exec format error")
}

// startHelper connects to a new helper pod. Nothing tells whether an image has a shell but to try it.
func (m *Member) startHelper(ctx context.Context, others []core.Pod) (*remote.Host, error) {
	manners := []manner{withShell}
	if m.Set.Image != "" {
		if manners = append(manners, withAgent); strings.Contains(m.Set.Image, "etcd-rescue") {
			slices.Reverse(manners)
		}
	}
	for i, how := range manners {
		if i > 0 {
			progress.Announce(ctx, "Starting the helper pod "+m.helperName()+" in place of the last.")
		}
		if host, err := m.tryHelper(ctx, how, others); !errors.Is(err, errNoProgram) {
			return host, err
		}
	}
	return nil, errs.New("cannot use %s: the image %s has no shell, which a helper pod needs", m, m.image()).
		Because("With --helper-image, name etcd-rescue's own image or any that has sh, such as busybox.", "Nothing was changed.")
}

func (m *Member) tryHelper(ctx context.Context, how manner, others []core.Pod) (*remote.Host, error) {
	pod := m.helperPod(how)
	m.place(ctx, &pod.Spec, m.helperNode(others))
	m.started++
	if err := m.create(ctx, pod); err != nil {
		return nil, err
	}
	if err := m.awaitHelper(ctx, pod.Name); err != nil {
		// It has run nothing, and on a node that is down it would otherwise never go. Close tries again if this fails.
		_ = m.Set.change(context.WithoutCancel(ctx), nil, "delete", "pod", pod.Name, "--ignore-not-found", "--force", "--grace-period=0")
		return nil, err
	}
	dialer := remote.Dialer{Binaries: m.Set.Binaries, Transport: remote.Exec{
		Kubectl: m.Set.kubectl, Pod: pod.Name, Container: helperContainer,
		Program: func(script string) []string { return how.serve(m.mark(pod.Name), script) },
	}}
	if how == withAgent {
		dialer.Installed = m.Set.Image
	}
	host, err := dialer.Dial(ctx, m.address())
	if err != nil && lacksProgram(err.Error()) {
		return nil, errNoProgram
	}
	return host, err
}

// create is seen through even after Ctrl-C, or the pod might appear after it has been deleted.
func (m *Member) create(ctx context.Context, pod *core.Pod) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := m.Set.checkUnselected(pod); err != nil {
		return err
	}
	m.helpers = append(m.helpers, pod.Name)
	err := m.Set.create(context.WithoutCancel(ctx), pod)
	if says(err, "must specify") { // a quota, which counts only pods that state their needs
		pod.Spec.Containers[0].Resources = m.running().Resources
		err = m.Set.create(context.WithoutCancel(ctx), pod)
	}
	if err != nil {
		return errs.From(fmt.Errorf("cannot start a helper pod for %s: %w", m, err))
	}
	return nil
}

func (s *Set) create(ctx context.Context, pod *core.Pod) error {
	manifest, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	return s.change(ctx, manifest, "create", "-f", "-")
}

// change makes one change in the cluster.
func (s *Set) change(ctx context.Context, input []byte, args ...string) error {
	return failpoint.Do("kubectl:"+args[0], strings.Join(args[1:], " "), func() error {
		_, err := s.kubectl.Run(ctx, input, args...)
		return err
	})
}

// remove waits until the pods have gone, and so have let go of their volumes.
func (s *Set) remove(ctx context.Context, pods ...string) error {
	if len(pods) == 0 {
		return nil
	}
	return s.change(ctx, nil, slices.Concat([]string{"delete", "pod"}, pods, []string{"--ignore-not-found", "--timeout=60s"})...)
}

// unschedulable is the scheduler's reason for giving a pod no node, or "". pod may be nil.
func unschedulable(pod *core.Pod) string {
	for _, c := range cmp.Or(pod, &core.Pod{}).Status.Conditions {
		if c.Type == core.PodScheduled && c.Status == core.ConditionFalse {
			return cmp.Or(c.Message, c.Reason, "no reason is given")
		}
	}
	return ""
}

const (
	// schedulerPatience allows for a claim that is being bound, or that another pod is giving up.
	schedulerPatience = 15 * time.Second
	// kubeletPatience is how long a node may take to show that it knows of a pod.
	kubeletPatience = 40 * time.Second
)

// awaitHelper waits until a helper pod runs, and fails as soon as it is plain that it will not.
func (m *Member) awaitHelper(ctx context.Context, name string) error {
	since := time.Now()
	fail := func(format string, args ...any) *errs.Error {
		return errs.New("the helper pod for %s %s", m, fmt.Sprintf(format, args...))
	}
	problem, err := service.Await(ctx, m.Set.patience(), func() (string, error) {
		pod, err := get[core.Pod](ctx, m.Set, "pod", name)
		if err != nil {
			return "", fail("cannot be followed: %v", err)
		}
		state := statusOf(&pod, helperContainer).State
		waiting, ended := cmp.Or(state.Waiting, &core.ContainerStateWaiting{}), cmp.Or(state.Terminated, &core.ContainerStateTerminated{})
		why := strings.Join(strings.Fields(fmt.Sprintln(pod.Status.Reason, pod.Status.Message, waiting.Reason, waiting.Message, ended.Reason, ended.Message)), " ")
		switch {
		case lacksProgram(why), ended.ExitCode == 127:
			return "", errNoProgram
		case mentions(waiting.Reason, "image"):
			return "", fail("cannot get its image %s: %s", m.image(), why).Because("Name one that the node can get with --helper-image.")
		case mentions(waiting.Reason, "error"), state.Terminated != nil, pod.Status.Phase == core.PodFailed, pod.Status.Phase == core.PodSucceeded:
			return "", fail("does not run: %s", cmp.Or(why, "it has ended"))
		case unschedulable(&pod) != "" && time.Since(since) > min(schedulerPatience, m.Set.patience()/2):
			return "", fail("cannot be scheduled: %s", unschedulable(&pod)).Because("Nor could the member's own pod be, as when its node is cordoned.")
		case pod.Status.Phase == core.PodRunning && state.Waiting == nil:
			return "", nil
		case pod.Spec.NodeName != "" && pod.Status.StartTime == nil && pod.Status.ContainerStatuses == nil && time.Since(since) > kubeletPatience:
			return "", fail("has not been taken up by the node %s, which may be down", pod.Spec.NodeName)
		}
		return cmp.Or(unschedulable(&pod), why, "it is pending"), nil
	})
	if err == nil && problem != "" {
		return fail("is not running after %s: %s", m.Set.patience(), problem).Because(m.Set.warnings(ctx, name)...).
			Because("Its volume may be attached to another node.")
	}
	return err
}

// warnings are a pod's events, which alone say why a volume does not mount.
func (s *Set) warnings(ctx context.Context, pod string) (lines []string) {
	events, _ := get[core.EventList](ctx, s, "events", "--field-selector", "involvedObject.name="+pod) // the error stands without them
	for _, e := range events.Items {
		if e.Type == core.EventTypeWarning && !slices.Contains(lines, e.Message) {
			lines = append(lines, e.Message)
		}
	}
	return lines
}

// helperNode is where the member's volume is in use, or "" to leave that to the scheduler.
func (m *Member) helperNode(others []core.Pod) string {
	if m.node() != "" {
		return m.node()
	}
	for _, other := range others {
		if m.isHelpedBy(&other) && other.Spec.NodeName != "" {
			return other.Spec.NodeName
		}
	}
	return ""
}

// place puts a helper pod on a node, or with none leaves that to the scheduler. A pod that names its node passes the
// scheduler by, and so can read a volume on one that is cordoned.
func (m *Member) place(ctx context.Context, helper *core.PodSpec, node string) {
	template := m.Set.object.Spec.Template.Spec.DeepCopy()
	if helper.NodeName = cmp.Or(node, template.NodeName); node != "" && !m.rehearses() {
		return
	}
	helper.NodeSelector = template.NodeSelector
	if template.Affinity != nil && template.Affinity.NodeAffinity != nil {
		helper.Affinity = &core.Affinity{NodeAffinity: template.Affinity.NodeAffinity}
	}
	if node == "" {
		return
	}
	if seen, err := get[core.Node](ctx, m.Set, "node", node); !isForbidden(err) && !seen.Spec.Unschedulable && len(seen.Spec.Taints) == 0 {
		return
	}
	only := core.NodeSelectorRequirement{Key: "metadata.name", Operator: core.NodeSelectorOpIn, Values: []string{node}}
	helper.NodeName, helper.Affinity = "", &core.Affinity{NodeAffinity: &core.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &core.NodeSelector{
			NodeSelectorTerms: []core.NodeSelectorTerm{{MatchFields: []core.NodeSelectorRequirement{only}}},
		},
	}}
}

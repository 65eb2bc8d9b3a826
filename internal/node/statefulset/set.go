// Package statefulset reaches the members of a StatefulSet through the operator's kubectl. It reads each volume from a
// helper pod that runs the agent, and it stops and starts the pods. Only View and Idle are used in a pod.
package statefulset

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Config is how the operator reaches the cluster.
type Config struct {
	// Kubectl is the program and its first arguments.
	Kubectl []string
	// Image is that of the helper pods, or empty for the member's own.
	Image string
	// AsRoot runs the helper pods as root, and not as etcd's user.
	AsRoot bool
	// OperatorPaused is the operator's word that nothing will scale the StatefulSet back up.
	OperatorPaused bool
	// Binaries are as for a remote.Dialer.
	Binaries []string
}

// Set is one StatefulSet, as it was last seen, and the helper pods that one command has started for it.
type Set struct {
	Config
	address remote.Address
	kubectl remote.Kubectl
	// run tells this command from any other.
	run    string
	intent Intent

	object     apps.StatefulSet
	pods       map[string]*core.Pod
	claims     map[string]*core.PersistentVolumeClaim
	configMaps map[string]map[string]string
	ordinals   []int
	members    map[int]*Member
	// permitted is set once the rights to read have been checked.
	permitted bool
}

// Open reads a StatefulSet with its pods and claims.
func Open(ctx context.Context, config Config, a remote.Address) (*Set, error) {
	s := &Set{
		Config: config, address: a.Member(remote.EveryOrdinal), kubectl: remote.Kubectl{Command: config.Kubectl, Namespace: a.Namespace},
		run: strings.ToLower(rand.Text()[:8]), configMaps: map[string]map[string]string{}, members: map[int]*Member{},
	}
	if err := s.Refresh(ctx); err != nil {
		return nil, s.unreadable(err)
	}
	s.kubectl.Shielded = true // any login is over, and what is begun from here on must be cleared up
	if err := s.readClaims(ctx); err != nil {
		return nil, s.unreadable(err)
	}
	if err := s.findOrdinals(ctx); err != nil {
		return nil, s.unreadable(err)
	}
	return s, nil
}

func (s *Set) String() string { return s.address.On("") }

func (s *Set) unreadable(err error) error {
	failure := errs.From(fmt.Errorf("cannot read %s: %w", s, err))
	switch {
	case isNotFound(err):
		failure.Because("Check the name, the namespace and kubectl's context.").Try(shell.Kubectl(s.address.Namespace, "get", "statefulsets"))
	case isForbidden(err):
		failure.Because("Reading needs the RBAC rights to get statefulsets, pods and configmaps, and to list pods and persistentvolumeclaims.")
	}
	return failure
}

// kubectl has one exit code for every failure, and writes the API server's reason in its message.
func isNotFound(err error) bool { return says(err, "(notfound)", " not found") }

func isForbidden(err error) bool { return says(err, "forbidden") }

func says(err error, phrases ...string) bool {
	return err != nil && mentions(err.Error(), phrases...)
}

func mentions(text string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(text), phrase) })
}

func get[T any](ctx context.Context, s *Set, args ...string) (object T, _ error) {
	out, err := s.kubectl.Run(ctx, nil, slices.Concat([]string{"get"}, args, []string{"-o", "json"})...)
	if err == nil && json.Unmarshal(out, &object) != nil {
		err = fmt.Errorf("kubectl get %s did not print the JSON that was asked for", args[0])
	}
	return object, err
}

// Refresh reads the StatefulSet and its pods again, and brings each member's View up to date. No call may be under way on
// a member's host.
func (s *Set) Refresh(ctx context.Context) error {
	object, err := get[apps.StatefulSet](ctx, s, "statefulset", s.address.Set)
	if err != nil {
		return err
	}
	if len(object.Spec.Template.Spec.Containers) == 0 {
		return errs.New("its template has no container")
	}
	args := []string{"pods"}
	if selector := object.Spec.Selector; selector != nil && len(selector.MatchLabels) > 0 {
		args = append(args, "-l", labels.Set(selector.MatchLabels).String())
	}
	pods, err := get[core.PodList](ctx, s, args...)
	if err != nil {
		return err
	}
	s.object, s.pods = object, map[string]*core.Pod{}
	for i, pod := range pods.Items {
		s.pods[pod.Name] = &pods.Items[i]
	}
	s.describe()
	return nil
}

func (s *Set) readClaims(ctx context.Context) error {
	claims, err := get[core.PersistentVolumeClaimList](ctx, s, "pvc")
	s.claims = map[string]*core.PersistentVolumeClaim{}
	for i, claim := range claims.Items {
		s.claims[claim.Name] = &claims.Items[i]
	}
	return err
}

func (s *Set) first() int {
	if s.object.Spec.Ordinals == nil {
		return 0
	}
	return int(s.object.Spec.Ordinals.Start)
}

func (s *Set) replicas() int { return int(*cmp.Or(s.object.Spec.Replicas, new(int32(1)))) }

// wants reports whether the replica count covers an ordinal.
func (s *Set) wants(ordinal int) bool {
	return s.first() <= ordinal && ordinal < s.first()+s.replicas()
}

// maxReplicas is far above any etcd's, and bounds a count that anyone may have written.
const maxReplicas = 99

// usual is the replica count, or the one that it had before it was scaled down for a job.
func (s *Set) usual() int {
	recorded, _ := strconv.Atoi(s.object.Annotations[distro.ReplicasAnnotation]) // one that is no number records nothing
	if recorded < 0 || recorded > maxReplicas {
		recorded = 0
	}
	return cmp.Or(s.replicas(), recorded)
}

// findOrdinals settles who the members are: the replicas, and each further ordinal that has a claim. A claim is only left
// over from a larger cluster if the template lists the members, and not that one.
func (s *Set) findOrdinals(ctx context.Context) error {
	found := map[int]bool{}
	for i := range s.usual() {
		found[s.first()+i] = true
	}
	for _, name := range slices.Sorted(maps.Keys(s.claims)) {
		ordinal, isOwn := s.ordinalOfClaim(name)
		if !isOwn || found[ordinal] {
			continue
		}
		m, err := s.Member(ctx, ordinal)
		if err != nil {
			return err
		}
		if found[ordinal] = !m.isUnlisted(); !found[ordinal] {
			delete(found, ordinal)
			progress.Note(ctx, fmt.Sprintf("The claim %s is left over: the StatefulSet's settings list no such member. Name it as %s to read it.", name, m))
		}
	}
	s.ordinals = slices.Sorted(maps.Keys(found))
	s.describe()
	return nil
}

func (s *Set) ordinalOfClaim(name string) (int, bool) {
	for _, template := range s.object.Spec.VolumeClaimTemplates {
		rest, isOwn := strings.CutPrefix(name, template.Name+"-"+s.address.Set+"-")
		if ordinal, err := strconv.ParseUint(rest, 10, 31); isOwn && err == nil {
			return int(ordinal), true
		}
	}
	return 0, false
}

// Names has the address of each member.
func (s *Set) Names() (names []string, _ error) {
	for _, ordinal := range s.ordinals {
		names = append(names, s.address.Member(ordinal).On(""))
	}
	if names == nil {
		return nil, errs.New("%s is scaled to zero and has no claims, so it holds no data", s)
	}
	return names, nil
}

// Intent is what a command means to do to some members.
type Intent struct {
	Command string
	// Apply is set if it writes, and Managed if it also stops and starts the pods.
	Apply, Managed bool
	// Wait limits each wait for a pod. Zero stands for the default.
	Wait time.Duration
}

// Intend makes a member one of the command's places. It must come before Attach.
func (m *Member) Intend(intent Intent) {
	m.isPlace, m.Set.intent = true, intent
	m.Set.describe()
}

// Spare takes a place out of what is stopped and started.
func (m *Member) Spare() {
	m.spared = true
	m.Set.describe()
}

func (s *Set) describe() {
	for _, m := range s.members {
		m.describe()
	}
}

func (s *Set) patience() time.Duration { return cmp.Or(s.intent.Wait, 3*time.Minute) }

// places are those that are stopped and started, in order.
func (s *Set) places() []*Member {
	places := slices.DeleteFunc(slices.Collect(maps.Values(s.members)), func(m *Member) bool { return !m.stops() })
	slices.SortFunc(places, func(a, b *Member) int { return a.ordinal - b.ordinal })
	return places
}

// resume is the replica count to start with. It covers every place, or with none every member. An undo goes back to the
// count that there was.
func (s *Set) resume() int {
	if s.intent.Command == "undo" && s.usual() > 0 {
		return s.usual()
	}
	last := s.first() - 1
	if places := s.places(); len(places) > 0 {
		last = places[len(places)-1].ordinal
	} else if len(s.ordinals) > 0 {
		last = s.ordinals[len(s.ordinals)-1]
	}
	return max(s.usual(), last-s.first()+1)
}

// together reports whether the places are all the pods that will run, so that the StatefulSet can be scaled to zero.
func (s *Set) together() bool {
	for i := range s.resume() {
		if m := s.members[s.first()+i]; m == nil || !m.stops() {
			return false
		}
	}
	return s.resume() > 0
}

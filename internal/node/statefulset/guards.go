package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	autoscaling "k8s.io/api/autoscaling/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// Hindrance is a reason not to stop and start the places.
type Hindrance struct {
	service.Inability
	// Lacks is set if it is only the want of a right, and Pausable if the operator's word that it is paused lifts it.
	Lacks, Pausable bool
}

// Hindrances looks for all that would spoil a stop or a start, and changes nothing.
func (s *Set) Hindrances(ctx context.Context) (found []Hindrance) {
	pod, needs := s.places()[0].View.Pod, []right{holdRight}
	scales := s.together() || !s.wants(s.places()[len(s.places())-1].ordinal)
	if scales {
		needs = scaleRights
	}
	if lacking := s.lacking(ctx, needs...); lacking != "" {
		found = append(found, Hindrance{Inability: service.Inability{Why: lacking}, Lacks: true})
	}
	if s.together() && pod.DeletesClaims {
		found = append(found, Hindrance{Inability: service.Inability{
			Why:  "scaling down would delete the claims, since its persistentVolumeClaimRetentionPolicy has whenScaled: Delete. Set that to Retain",
			Mend: []shell.Command{shell.Kubectl(pod.Namespace, pod.KeepClaims()...)},
		}})
	}
	if why := s.unstoppable(); why != "" {
		found = append(found, Hindrance{Inability: service.Inability{Why: why}})
	}
	if !s.OperatorPaused {
		for _, reconciler := range s.reconcilers(ctx, scales) {
			found = append(found, Hindrance{Inability: reconciler, Pausable: true})
		}
	}
	return found
}

// unstoppable says why some places cannot be stopped and started without the other pods, or returns "".
func (s *Set) unstoppable() string {
	if s.together() {
		return ""
	}
	for i := s.replicas(); i < s.resume(); i++ {
		if m := s.members[s.first()+i]; m == nil || !m.stops() {
			return fmt.Sprintf("it is scaled to %d, so a start would also start %s. Leave out --manage-services", s.replicas(), s.address.Member(s.first()+i).Pod())
		}
	}
	for _, m := range s.places() {
		if m.hasStopHook() && m.status().Ready && s.intent.Command != "replace" {
			return "the stop hook of " + m.podName() + " would take its member out of the cluster. Replace it instead"
		}
		if s.wants(m.ordinal) && m.pod() == nil {
			return "it has yet to make the pod " + m.podName() + ", which could then start at any moment"
		}
	}
	return ""
}

// reconcilers lists what would scale the StatefulSet back up, or change its members, and how to pause each. Whether one
// is paused shows only in its own objects, which differ for each and may be in another cluster.
func (s *Set) reconcilers(ctx context.Context, scales bool) (found []service.Inability) {
	namespace, labels, notes := s.address.Namespace, s.object.Labels, s.object.Annotations
	add := func(why string, pause ...shell.Command) {
		found = append(found, service.Inability{Why: why, Mend: pause})
	}
	for _, owner := range s.object.OwnerReferences {
		add(fmt.Sprintf("it belongs to the %s %s, whose operator would scale it back up or change its members. "+
			"Pause that operator, or scale its own Deployment to zero", owner.Kind, owner.Name), pauseOwner(namespace, owner)...)
	}
	if !scales {
		return found
	}
	tracked, _, _ := strings.Cut(notes["argocd.argoproj.io/tracking-id"], ":")
	if app := cmp.Or(tracked, labels["argocd.argoproj.io/instance"]); app != "" {
		add("Argo CD would scale it back up, if its application "+app+" heals itself. Turn off the automatic sync",
			shell.Run("argocd", "app", "set", "--sync-policy", "none", "--", strings.Replace(app, "_", "/", 1)))
	}
	for _, flux := range []struct{ group, kind, off string }{
		{"helm.toolkit.fluxcd.io/", "helmrelease", "driftDetection"}, {"kustomize.toolkit.fluxcd.io/", "kustomization", "reconcile"},
	} {
		if name := labels[flux.group+"name"]; name != "" && cmp.Or(notes[flux.group+flux.off], labels[flux.group+flux.off]) != "disabled" {
			add("Flux would scale it back up. Suspend its "+flux.kind+" "+name,
				shell.Kubectl(cmp.Or(labels[flux.group+"namespace"], namespace), "patch", flux.kind, name, "--type=merge", "-p", `{"spec":{"suspend":true}}`))
		}
	}
	scalers, _ := get[autoscaling.HorizontalPodAutoscalerList](ctx, s, "hpa") // one that cannot be seen is noticed when it acts
	for _, scaler := range scalers.Items {
		if target := scaler.Spec.ScaleTargetRef; target.Kind == "StatefulSet" && target.Name == s.address.Set {
			add("the HorizontalPodAutoscaler " + scaler.Name + " would scale it back up. Save it and delete it, or pause whatever has made it")
		}
	}
	return found
}

// pauseOwner is nil for an operator whose way to pause is not known.
func pauseOwner(namespace string, owner meta.OwnerReference) []shell.Command {
	if !strings.HasPrefix(owner.APIVersion, "druid.gardener.cloud/") {
		return nil
	}
	return []shell.Command{shell.Kubectl(namespace, "annotate", "etcd", owner.Name,
		"druid.gardener.cloud/suspend-etcd-spec-reconcile=true", "druid.gardener.cloud/disable-etcd-component-protection=true")}
}

package statefulset

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// right is one that RBAC gives.
type right struct{ verb, resource, subresource string }

var (
	execInPods   = right{"create", "pods", "exec"}
	helperRights = []right{{"create", "pods", ""}, {"get", "pods", ""}, {"delete", "pods", ""}}
	scaleRights  = []right{{"patch", "statefulsets", ""}, {"patch", "statefulsets", "scale"}}
	holdRight    = right{"patch", "pods", ""}
)

func (r right) String() string {
	return strings.TrimSuffix(r.verb+" "+r.resource+"/"+r.subresource, "/")
}

// denied goes only by a plain no. A question that fails leaves the request itself to show the answer.
func (s *Set) denied(ctx context.Context, r right) bool {
	ask := func(resource string) bool {
		args := []string{"auth", "can-i", r.verb, resource}
		if r.subresource != "" {
			args = append(args, "--subresource="+r.subresource)
		}
		out, _ := s.kubectl.Run(ctx, nil, args...) // it fails for a no
		return strings.HasPrefix(string(out), "no")
	}
	// A role may be for this StatefulSet alone.
	return ask(r.resource) && (r.resource != "statefulsets" || ask(r.resource+"/"+s.address.Set))
}

// lacking says which of some rights kubectl's user does not have, or returns "".
func (s *Set) lacking(ctx context.Context, rights ...right) string {
	missing := make([]string, len(rights))
	var wait sync.WaitGroup
	for i, r := range rights {
		wait.Go(func() {
			if s.denied(ctx, r) {
				missing[i] = r.String()
			}
		})
	}
	wait.Wait()
	if missing = slices.DeleteFunc(missing, func(r string) bool { return r == "" }); len(missing) == 0 {
		return ""
	}
	return "RBAC does not give kubectl's user the permission to " + prose.List(missing, 9) + " in the namespace " + s.address.Namespace
}

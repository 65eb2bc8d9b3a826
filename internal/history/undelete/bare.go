package undelete

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// anyOwn reports whether a test holds for some key in a namespace, other than those that Kubernetes puts into every one.
func anyOwn(t *history.Timeline, namespace string, test func(key string) bool) bool {
	keys := t.Keys(func(key string) bool {
		p, _ := kube.ParseKey(key)
		return p.Namespace == namespace && transient(p) == ""
	})
	return slices.ContainsFunc(keys, func(key string) bool { return test(key) && !comesWithNamespace(t, key) })
}

// comesWithNamespace reports whether a key is the default service account as Kubernetes made it, or before 1.24 its token.
func comesWithNamespace(t *history.Timeline, key string) bool {
	p, _ := kube.ParseKey(key)
	if !p.Is("serviceaccounts") || p.Name != "default" {
		return p.Is("secrets") && strings.HasPrefix(p.Name, "default-token-")
	}
	o := t.Object(t.Live(key))
	if o == nil {
		return true
	}
	fields, err := o.Fields()
	return err != nil || isStockAccount(o, fields)
}

// bare reports whether a namespace holds nothing of its own at the end, as when it has been deleted and made again.
func bare(t *history.Timeline, namespace string) bool {
	return !anyOwn(t, namespace, func(key string) bool { return t.Live(key) != nil })
}

// lately is for how long after its creation a namespace is suspected of standing in for a deleted one.
const lately = 24 * time.Hour

// remadeSigns words what suggests that a selected namespace is not the one whose objects are being looked for.
func (x extraction) remadeSigns() (empty, young []string) {
	const wayBack = " If it was deleted and made again, --at-time with a time before the deletion takes what it held then."
	for _, name := range x.Namespaces {
		o := x.t.Object(x.t.Live(x.t.KeyOf("namespaces", "", name)))
		if o == nil || o.Terminating() {
			continue
		}
		created := o.CreationTimestamp.Time
		if bare(x.t, name) {
			empty = append(empty, "Namespace "+name+" holds nothing of its own at that point."+wayBack)
		} else if age, ok := x.youth(created); ok {
			young = append(young, fmt.Sprintf("Namespace %s was created at %s, only %s before this state.%s", name, when.UTC(created), when.Length(age), wayBack))
		}
	}
	return empty, young
}

// youth is how long before the state something was created, if that is lately, and in the later half of the cluster's life.
func (x extraction) youth(created time.Time) (time.Duration, bool) {
	system := x.t.Object(x.t.Live(x.t.KeyOf("namespaces", "", "kube-system")))
	now, dated := clock.Latest(x.state.Image, x.state.Ring)
	age := max(now.Sub(created), 0)
	return age, dated && age < lately && (system == nil || age < created.Sub(system.CreationTimestamp.Time))
}

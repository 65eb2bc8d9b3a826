package undelete

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func (j *job) choose(key string, end *history.Change) *candidate {
	if j.chosen[key] == nil {
		c := newCandidate(key)
		c.end = end
		if j.t.Unsettled(key) {
			c.warnf("the sources cannot show whether it exists now, so look in the cluster first")
		}
		j.chosen[key], j.queue = c, append(j.queue, c)
	}
	return j.chosen[key]
}

// deletion returns the last deletion of a key among the revisions asked for, or nil. It may not be over.
func (j undeletion) deletion(key string) *history.Change {
	for _, c := range slices.Backward(j.t.Changes(key)) {
		if (c.Deleted || c == j.t.Gone(key)) && j.t.InRange(c, j.Range) {
			return c
		}
	}
	return nil
}

// consider chooses a key that is gone. Applying an old version over a live object would undo its changes, so that takes
// asking for it by name.
func (j undeletion) consider(key string, end *history.Change) {
	if j.t.Gone(key) != nil {
		j.choose(key, end)
	} else if j.chosen[key] == nil {
		j.leaveOut(key, j.asLastSeen(key, "it exists again"))
	}
}

// asLastSeen qualifies a statement about a key's present state, if the sources do not show that.
func (j *job) asLastSeen(key, state string) string {
	if j.t.Unsettled(key) {
		return state + ", as far as the sources show; they have gaps"
	}
	return state
}

func (j undeletion) selectKeys() error {
	switch {
	case j.Namespace != "":
		j.selectNamespace(j.Namespace)
	case len(j.Keys) > 0:
		for _, name := range j.Keys {
			key, err := j.t.One(name)
			if err != nil {
				return err
			}
			j.selectKey(key)
		}
	default:
		for _, key := range j.t.Keys(func(key string) bool { return strings.HasPrefix(key, j.Prefix) }) {
			if end := j.deletion(key); end != nil {
				j.consider(key, end)
			}
		}
	}
	return nil
}

func (j undeletion) selectKey(key string) {
	end := j.deletion(key)
	switch {
	case end == nil && j.t.Gone(key) != nil:
		j.leaveOut(key, "it was deleted outside the revisions that --since and --until give")
		return
	case end == nil:
		j.leaveOut(key, j.asLastSeen(key, "it has not been deleted"))
		return
	}
	c := j.choose(key, end)
	c.named = true
	if j.t.Gone(key) == nil {
		c.warnf("the key exists again, and this is the one that was deleted; kubectl apply would change the live object")
	}
	if c.path.Is("namespaces") {
		j.selectNamespace(c.path.Name)
	}
	if c.path.Name == "" || c.path.Is("namespaces") {
		return
	}
	began := j.t.Began(end)
	for _, other := range j.t.Keys(kube.IsKey) {
		gone := j.t.Gone(other)
		if gone == nil || gone.Before(began) {
			continue
		}
		if path, _ := kube.ParseKey(other); j.t.Follows(gone, end) || c.path.IsDefinition() && path.Type() == c.path.Name {
			j.choose(other, gone)
		}
	}
}

// selectNamespace takes what went with a namespace, or if that was never deleted, all that has gone from it.
func (j undeletion) selectNamespace(name string) {
	// began is the first sign of the namespace's deletion. inUse is its version before that, if some may be missing between.
	var began, inUse *history.Change
	key := j.t.KeyOf("namespaces", "", name)
	if end := j.deletion(key); end != nil {
		j.consider(key, end)
		began = j.t.Began(end)
		if life := j.t.Life(began); len(life) > 0 {
			inUse = life[len(life)-1]
		}
	}
	earlier := func(end *history.Change) bool {
		if began == nil || !end.Before(began) {
			return false
		}
		// That order counts only if no earlier sign of the namespace's deletion can be missing.
		return j.t.PredecessorKnown(began) || j.t.StateKnownAt(end) || inUse != nil && end.Before(inUse)
	}
	for _, key := range j.t.Keys(func(key string) bool { p, _ := kube.ParseKey(key); return p.Namespace == name }) {
		path, _ := kube.ParseKey(key)
		switch end := j.deletion(key); {
		case end == nil:
		case j.HasStart() || !earlier(end):
			j.consider(key, end)
		case transient(path) == "" && j.t.Gone(key) != nil:
			j.leaveOut(key, "it was deleted before its namespace was; --since 1 includes it")
		}
	}
}

// addNamespaceAndDefinition adds an object's namespace and definition, if those are gone too.
func (j *job) addNamespaceAndDefinition(c *candidate) {
	for _, key := range containers(j.t, c.Key) {
		if end := j.t.Gone(key); end != nil {
			j.choose(key, end)
		}
	}
}

package undelete

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// stillLive returns the extract command for what a request names and the sources have not seen deleted, or nil. all is set
// if that is every name in the request.
func (r Request) stillLive(t *history.Timeline) (command *shell.Command, all bool) {
	live := func(key string) bool { return t.Live(key) != nil && t.Gone(key) == nil }
	s := r.selection()
	switch {
	case r.Namespace != "":
		emptied := bare(t, r.Namespace) && anyOwn(t, r.Namespace, history.AnyKey)
		if emptied || !live(t.KeyOf("namespaces", "", r.Namespace)) {
			return nil, false
		}
		all = true
	case len(r.Keys) > 0:
		s.Keys = slices.DeleteFunc(slices.Clone(r.Keys), func(name string) bool { return !live(first(t.Resolve(name))) })
		if len(s.Keys) == 0 {
			return nil, false
		}
		all = len(s.Keys) == len(r.Keys)
		// Here a namespace's key stands for all that was in it.
		if p, _ := kube.ParseKey(first(t.Resolve(s.Keys[0]))); len(s.Keys) == 1 && p.Is("namespaces") {
			s = Request{Namespace: p.Name}.selection()
		}
	default:
		fits, _, _ := s.Filter(nil, nil) // only a kind can fail
		if !slices.ContainsFunc(t.Keys(fits), live) {
			return nil, false
		}
	}
	return new(t.Command("extract", slices.Concat(s.Flags(), r.flags())...)), all
}

// tooEarly is the error for backups from before the deletion. What they do show as deleted is not what is being looked for.
func (r Request) tooEarly(t *history.Timeline, extract shell.Command) error {
	what := first(r.Keys)
	if r.Namespace != "" {
		what = "namespace " + r.Namespace
	}
	failure := errs.New("there is nothing to bring back: %s still exists in the backup", what).
		Because("undelete writes only what a source shows to be deleted. extract writes what it holds.")
	if m, _ := r.selection().match(t); slices.ContainsFunc(m.keys, func(key string) bool {
		return slices.ContainsFunc(t.Changes(key), func(c *history.Change) bool { return c.Deleted })
	}) {
		failure.Because("For what had been deleted there before the backup was taken, add --since 1 to this command.")
	}
	return failure.Try(extract)
}

// Package undelete turns deleted keys into files that bring them back: manifests for kubectl, and transactions for
// etcdctl. It changes no source and no cluster.
package undelete

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Request says what to bring back: a namespace, some keys, or failing both, what has a prefix.
type Request struct {
	Namespace string
	Keys      []string
	Prefix    string
	// Since and Until limit it to the deletions between two revisions. Each may be 0.
	Since, Until etcd.Revision
	Dir          string
}

// Result says what was written, and what was not.
type Result struct {
	SchemaVersion int    `json:"schema_version"`
	Dir           string `json:"dir"`
	Written       []Item `json:"written"`
	// LeftOut need not come back. Failed should, and have no manifest.
	LeftOut []Item   `json:"left_out"`
	Failed  []Item   `json:"failed"`
	Notes   []string `json:"notes,omitempty"`
	Next    []string `json:"next"`
}

// Item is one key.
type Item struct {
	Key      string `json:"key"`
	ExactKey []byte `json:"key_base64,omitempty"`
	// Revision is that of the version taken.
	Revision *etcd.Revision `json:"revision"`
	File     string         `json:"file,omitempty"`
	// Why is the reason for leaving it out.
	Why      string   `json:"why,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// candidate is a key on its way to a file.
type candidate struct {
	Item
	path         kube.Path
	end, version *history.Change
	// named is set for a key that the operator asked for by name, which is never left out.
	named  bool
	object *kube.Object
	fields kube.Fields
}

func (c *candidate) warnf(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

type job struct {
	Request
	t      *history.Timeline
	result *Result
	chosen map[string]*candidate
	// queue holds the chosen keys that have yet to be looked at. That can choose more.
	queue            []*candidate
	manifests, plain []*candidate
	// stored holds the objects that can go back only as the bytes that etcd held.
	stored []*candidate
}

// Run writes the files.
func Run(t *history.Timeline, r Request) (*Result, error) {
	j := &job{Request: r, t: t, chosen: map[string]*candidate{}}
	j.result = &Result{
		SchemaVersion: jsonout.SchemaVersion,
		Dir:           r.Dir,
		Written:       []Item{},
		LeftOut:       []Item{},
		Failed:        []Item{},
		Notes:         slices.Clone(t.Notes),
		Next:          []string{},
	}
	if err := j.selectKeys(); err != nil {
		return nil, err
	}
	for len(j.queue) > 0 {
		next := j.queue[0]
		j.queue = j.queue[1:]
		j.prepare(next)
	}
	if err := t.Err(); err != nil {
		return nil, err
	}
	if len(j.manifests)+len(j.plain)+len(j.stored) == 0 {
		return nil, j.nothing()
	}
	if err := j.write(); err != nil {
		return nil, err
	}
	return j.result, nil
}

func (j *job) nothing() error {
	failure := errs.New("there is nothing to bring back: the sources hold no deleted key that matches")
	if items := slices.Concat(j.result.Failed, j.result.LeftOut); len(items) > 0 {
		failure = errs.New("there is nothing to bring back")
		for _, item := range items[:min(len(items), 10)] {
			failure.Because(item.Key + ": " + item.Why)
		}
	}
	return failure.Because("If the db has been compacted and the log purged since, add a backup from before the deletion as " +
		"another source.").Try(j.t.Command("deletions"))
}

func (j *job) leaveOut(key, why string) {
	j.result.LeftOut = append(j.result.LeftOut, Item{Key: key, ExactKey: jsonout.Exact(key), Why: why})
}

func (j *job) failed(c *candidate, why string) {
	c.Why = why
	j.result.Failed = append(j.result.Failed, c.Item)
}

// pickVersion takes the last sound version from before the deletion, or the cascade that it is part of, began.
func (j *job) pickVersion(c *candidate) {
	life := j.t.Life(c.end)
	if !c.end.Deleted {
		life = append(slices.Clip(life), c.end)
		c.warnf("it is still terminating; apply it once it has gone")
	}
	if len(life) == 0 {
		return
	}
	began := j.t.Began(j.t.Root(c.end))
	sound := func(version *history.Change) bool {
		o, err := j.t.Open(version)
		_, locked := errors.AsType[*kube.Locked](err)
		return locked || err == nil && o.Check() == nil
	}
	alive := func(version *history.Change) bool {
		return sound(version) && (j.t.Object(version) == nil || !j.t.Object(version).Terminating())
	}
	at := len(life) - 1
	for at >= 0 && (!alive(life[at]) || !life[at].Before(began)) {
		at--
	}
	if at < 0 {
		at = slices.IndexFunc(life, alive)
	}
	if at < 0 {
		at = slices.IndexFunc(life, sound)
	}
	if at < 0 {
		at = len(life) - 1
	}
	c.version = life[at]
	c.Revision = jsonout.If(c.version.Revision != 0, c.version.Revision)
	next := append(slices.Clip(life), c.end)[at+1]
	switch {
	case next != c.version && !next.Deleted && !sound(next):
		c.warnf("a later version does not decode, so this is the last one that does")
	case next != c.version && !j.t.PredecessorKnown(next):
		c.warnf("this is the last version that the sources hold, and there may have been later ones")
	}
	if c.version.Unproven {
		c.warnf("the log holds this write, and nothing shows for certain that etcd applied it")
	}
	if c.version.OnlyOnFreePage() {
		c.warnf("it was found only on a free page, which has no checksum")
	}
}

// prepare decides what becomes of a key.
func (j *job) prepare(c *candidate) {
	j.pickVersion(c)
	if c.version == nil {
		switch why := transient(c.path); {
		case why != "" && !c.named:
			j.leaveOut(c.Key, why)
		case c.path.IsAPIService() && j.t.Root(c.end) != c.end && !c.named: // it went with a definition
			j.leaveOut(c.Key, remade)
		default:
			j.failed(c, "no source holds a version of it")
		}
		return
	}
	var err error
	if c.object, err = j.t.Open(c.version); err == nil {
		c.fields, err = c.object.Fields()
	}
	if why := j.needless(c); why != "" && !c.named {
		j.leaveOut(c.Key, why)
		return
	}
	_, locked := errors.AsType[*kube.Locked](err)
	switch {
	case errors.Is(err, kube.ErrNotObject):
		j.plain = append(j.plain, c)
	case err != nil && !locked:
		j.failed(c, err.Error())
	case locked:
		c.Why, j.stored = err.Error(), append(j.stored, c)
	case c.object.MetadataOnly():
		c.Why, j.stored = c.object.Partial(), append(j.stored, c)
	default:
		if partial := c.object.Partial(); partial != "" {
			c.warnf("%s", partial)
		}
		j.addNamespaceAndDefinition(c)
		j.clean(c)
		j.manifests = append(j.manifests, c)
	}
}

// firstKinds are applied in this order, before the rest. Quotas come last, since one whose usage is not yet counted
// refuses everything, and so do webhooks, whose servers are not yet running.
var (
	firstKinds = []string{
		"CustomResourceDefinition", "Namespace", "PriorityClass", "StorageClass", "LimitRange", "ServiceAccount", "ClusterRole", "Role",
		"ClusterRoleBinding", "RoleBinding", "Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim", "Service",
	}
	lastKinds = []string{"ResourceQuota", "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
)

func rank(c *candidate) int {
	if at := slices.IndexFunc(firstKinds, c.object.Is); at >= 0 {
		return at
	}
	return len(firstKinds) + 1 + slices.IndexFunc(lastKinds, c.object.Is)
}

// ordered puts the manifests in order of their kind, with each owner ahead of what it owns.
func ordered(manifests []*candidate) []*candidate {
	slices.SortFunc(manifests, func(a, b *candidate) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Key, b.Key)) })
	byUID, placed := map[string]*candidate{}, map[*candidate]bool{}
	for _, c := range manifests {
		byUID[string(c.object.UID)] = c
	}
	var out []*candidate
	var place func(c *candidate)
	place = func(c *candidate) {
		if c == nil || placed[c] {
			return
		}
		placed[c] = true
		for _, ref := range c.object.OwnerReferences {
			if rank(c) > 1 { // nothing can go ahead of the definitions and namespaces
				place(byUID[string(ref.UID)])
			}
		}
		out = append(out, c)
	}
	for _, c := range manifests {
		place(c)
	}
	return out
}

// Package undelete turns deleted keys, or the live keys of an earlier state, into files that bring them back: manifests
// for kubectl, and transactions for etcdctl. It changes no source and no cluster.
package undelete

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Request says what to bring back: a namespace, some keys, or failing both, what has a prefix.
type Request struct {
	Namespace string
	Keys      []string
	Prefix    string
	// Range limits it to the deletions between two revisions or times.
	history.Range
	Output
}

// Output says where the files go, and how they are written.
type Output struct {
	Dir string
	// KeepClusterIP has each Service ask for the cluster IP that it had.
	KeepClusterIP bool
}

func (o Output) flags() []string {
	flags := []string{"--to", o.Dir}
	if o.KeepClusterIP {
		flags = append(flags, "--keep-cluster-ip")
	}
	return flags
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
	// Extract is the command that writes the keys which match and have not been deleted, if undelete has met any.
	Extract string `json:"extract,omitempty"`
}

// Err is the error for a result that lacks a manifest which was asked for, or nil.
func (r *Result) Err() error {
	if len(r.Failed) == 0 {
		return nil
	}
	return errs.New("%s could not be written as a manifest, such as %s: %s", prose.Count(len(r.Failed), "key"), r.Failed[0].Key, r.Failed[0].Why)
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
	// claim is set for a volume whose manifest frees it from a claim that may still exist.
	claim kube.Path
}

func (c *candidate) warnf(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func newCandidate(key string) *candidate {
	c := &candidate{Item: Item{Key: key, ExactKey: jsonout.Exact(key)}}
	c.path, _ = kube.ParseKey(key)
	return c
}

func (c *candidate) take(version *history.Change) {
	c.version, c.Revision = version, jsonout.If(version.Revision != 0, version.Revision)
}

// job turns chosen keys into files.
type job struct {
	Output
	t      *history.Timeline
	result *Result
	// live is set if the keys are live in the timeline, which then shows nothing of the cluster that they will be applied to.
	live bool
	// byKind is set if the keys were asked for by their kind.
	byKind bool
	chosen map[string]*candidate
	// queue holds the chosen keys that have yet to be looked at. That can choose more.
	queue            []*candidate
	manifests, plain []*candidate
	// stored holds the objects that can go back only as the bytes that etcd held.
	stored []*candidate
	// needed holds the objects that are to be created only if the cluster lacks them.
	needed []*candidate
}

func newJob(t *history.Timeline, out Output) *job {
	return &job{Output: out, t: t, chosen: map[string]*candidate{}, result: &Result{
		SchemaVersion: jsonout.SchemaVersion,
		Dir:           out.Dir,
		Written:       []Item{},
		LeftOut:       []Item{},
		Failed:        []Item{},
		Notes:         slices.Clone(t.Notes),
		Next:          []string{},
	}}
}

// undeletion is a job on deleted keys.
type undeletion struct {
	*job
	Request
}

// Run writes the files.
func Run(t *history.Timeline, r Request, remote shell.Remote) (*Result, error) {
	rangeNotes, err := t.CheckRange(r.Range)
	if err != nil {
		return nil, err
	}
	extract, allLive := r.stillLive(t)
	if allLive && t.OnlyBackups() && r.Open() {
		return nil, r.tooEarly(t, *extract)
	}
	j := undeletion{newJob(t, r.Output), r}
	j.result.Notes = append(rangeNotes, j.result.Notes...)
	if err := j.selectKeys(); err != nil {
		return nil, err
	}
	if err := j.prepareAll(); err != nil {
		return nil, err
	}
	if j.empty() {
		return nil, j.nothing(extract)
	}
	if extract != nil && r.Open() {
		r.Dir = strings.TrimRight(r.Dir, "/") + "-live" // this run fills the folder
		extract, _ = r.stillLive(t)
		j.result.Extract = remote.Format(*extract)
	}
	if err := j.write(); err != nil {
		return nil, err
	}
	return j.result, nil
}

func (j *job) prepareAll() error {
	for len(j.queue) > 0 {
		next := j.queue[0]
		j.queue = j.queue[1:]
		j.prepare(next)
	}
	return j.t.Err()
}

func (j *job) empty() bool { return len(j.manifests)+len(j.plain)+len(j.stored) == 0 }

// explain adds to an error why the first few keys have no file.
func (j *job) explain(failure *errs.Error) *errs.Error {
	items := slices.Concat(j.result.Failed, j.result.LeftOut)
	for _, item := range items[:min(len(items), 10)] {
		failure.Because(item.Key + ": " + item.Why)
	}
	return failure
}

func (j undeletion) nothing(extract *shell.Command) error {
	failure := errs.New("there is nothing to bring back: the sources hold no deleted key that matches")
	if len(j.result.Failed)+len(j.result.LeftOut) > 0 {
		failure = j.explain(errs.New("there is nothing to bring back"))
	}
	if extract != nil {
		failure.Because("Keys that match still exist in these sources. If those are from before the deletion, extract writes them.").
			Try(*extract)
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
	c.take(life[at])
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

func (j *job) decode(c *candidate) (err error) {
	if c.object, err = j.t.Open(c.version); err == nil {
		c.fields, err = c.object.Fields()
	}
	return err
}

// prepare decides what becomes of a key.
func (j *job) prepare(c *candidate) {
	if j.live {
		c.take(j.t.Live(c.Key))
	} else {
		j.pickVersion(c)
	}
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
	err := j.decode(c)
	if why := j.needless(c); why != "" && !c.named {
		if !j.byKind || why != j.needlessKind(c) || c.path.IsInternal() {
			j.leaveOut(c.Key, why)
			c.object, c.fields = nil, nil // these are most of a cluster's objects
			return
		}
		c.warnf("it is written only because its kind was asked for: %s", why)
	}
	_, locked := errors.AsType[*kube.Locked](err)
	switch {
	case errors.Is(err, kube.ErrNotObject):
		if j.live && c.version.Lease != 0 {
			c.warnf("it keeps its lease, so etcd takes its file only while that lease exists")
		}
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
		if !j.live {
			j.addNamespaceAndDefinition(c)
		}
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

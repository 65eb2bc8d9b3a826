package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Cause is the likely reason for a deletion. etcd does not record who asked for one.
type Cause string

// The causes, in the order in which they are tried.
const (
	LeaseEnded        Cause = "lease-ended"
	RangeDelete       Cause = "range-delete"
	NamespaceDeleted  Cause = "namespace-deleted"
	DefinitionDeleted Cause = "definition-deleted"
	InvalidOwner      Cause = "owner-reference-invalid"
	OwnerDeleted      Cause = "owner-deleted"
	NameReused        Cause = "name-reused"
	Direct            Cause = "direct"
)

// Words says the cause to a person.
func (c Cause) Words() string { return causeWords[c] }

var causeWords = map[Cause]string{
	LeaseEnded:        "its lease expired or was revoked",
	RangeDelete:       "one request deleted a range of keys",
	NamespaceDeleted:  "its namespace was deleted",
	DefinitionDeleted: "its CustomResourceDefinition was deleted",
	InvalidOwner:      "its owner reference is invalid",
	OwnerDeleted:      "its owner was deleted",
	NameReused:        "its owner's name was reused",
	Direct:            "someone deleted it",
}

// explanation is a cause with its evidence.
type explanation struct {
	cause    Cause
	evidence []string
	// parent is the deletion that set this one off: its tombstone, or if it is not over, a version of the object.
	parent *Change
}

func because(cause Cause, parent *Change, format string, args ...any) *explanation {
	return &explanation{cause, []string{fmt.Sprintf(format, args...)}, parent}
}

func (t *Timeline) explain(end *Change) *explanation {
	for _, try := range []func(*Change) *explanation{t.byRequest, t.byRows, t.byNamespace, t.byDefinition, t.byOwners, t.byReusedName} {
		if e := try(end); e != nil {
			return e
		}
	}
	e := because(Direct, nil, "no lease, range, namespace, definition or owner accounts for it")
	if _, err := t.Open(last(t.Life(end))); err != nil && kube.IsKey(t.pool.Key(end.key)) {
		e.evidence = append(e.evidence, "its owners are not known: "+err.Error())
	}
	return e
}

func (t *Timeline) byRequest(end *Change) *explanation {
	if end.Index == 0 {
		return nil
	}
	entry, r := t.request(end.Index)
	if entry.Op == wal.OpRevoke {
		return because(LeaseEnded, nil, "entry %d revoked its lease, %x, as etcd also does when one expires", end.Index, r.Number())
	}
	for _, w := range r.Writes {
		if w.Delete && len(w.End) > 0 && w.Covers(t.pool.Key(end.key)) {
			return because(RangeDelete, nil, "entry %d deleted the range [%s, %s)", end.Index, w.Key, w.End)
		}
	}
	return nil
}

// byEtcdRows goes by the rows alone, when no entry of the log is shown to have made them.
func (t *Timeline) byEtcdRows(end *Change) *explanation {
	if end.Index != 0 {
		return nil
	}
	together := []*Change{end}
	if end.Revision != 0 {
		past, _ := split(t.changes, end)
		_, together = split(past, &Change{at: end.at - 1})
	}
	// The ends of a revision tell a lease from a range, and spare a pass over it for each of its keys.
	sample := []*Change{together[0], end, together[len(together)/2], last(together)}
	sample = slices.DeleteFunc(sample, func(c *Change) bool { return c.Revision != end.Revision })
	version := last(t.Life(end))
	leaseGone := version != nil && version.Lease != 0 && t.final != nil && !t.final.HasLease(version.Lease)
	hadOtherLease := func(c *Change) bool { return last(t.Life(c)) != nil && last(t.Life(c)).Lease != version.Lease }
	if leaseGone && !slices.ContainsFunc(sample, hadOtherLease) {
		return because(LeaseEnded, nil, "its lease, %x, no longer exists; no entry in the log is shown to have done it", version.Lease)
	}
	several := slices.ContainsFunc(sample, func(c *Change) bool { return c != end })
	anyPut := slices.ContainsFunc(sample, func(c *Change) bool { return !c.Deleted })
	if several && !anyPut {
		return because(RangeDelete, nil, "revision %d deleted several keys at once; no entry in the log is shown to have done it", end.Revision)
	}
	return nil
}

// ending returns the delete that ends the life that a version is part of. If none has yet, it returns the last version.
func (t *Timeline) ending(version *Change) *Change {
	_, future := split(t.byKey[version.key], &Change{at: version.at - 1})
	if at := slices.IndexFunc(future, func(c *Change) bool { return c.Deleted }); at >= 0 {
		return future[at]
	}
	return last(future)
}

// Began returns the first sign of a deletion: the version that was marked as terminating, or else the delete itself.
func (t *Timeline) Began(end *Change) *Change {
	began := end
	for _, c := range slices.Backward(t.Life(end)) {
		if o := t.Object(c); o == nil || !o.Terminating() {
			break
		}
		began = c
	}
	return began
}

func position(c *Change) string {
	switch {
	case c.Revision != 0:
		return fmt.Sprint("at revision ", c.Revision)
	case c.Index != 0:
		return fmt.Sprint("at index ", c.Index)
	}
	return "at a point that no source records"
}

func (t *Timeline) byNamespace(end *Change) *explanation {
	path, _ := kube.ParseKey(t.Key(end))
	if path.Namespace == "" {
		return nil
	}
	return t.byContainer(end, NamespaceDeleted, t.KeyOf("namespaces", "", path.Namespace), "the namespace "+path.Namespace)
}

func (t *Timeline) byDefinition(end *Change) *explanation {
	path, _ := kube.ParseKey(t.Key(end))
	if path.Group == "" {
		return nil
	}
	if o := t.Object(last(t.Life(end))); path.IsAPIService() && (o == nil || o.AutoRegistered()) {
		return t.byLastDefinition(end, path)
	}
	return t.byContainer(end, DefinitionDeleted, t.KeyOf("customresourcedefinitions", "", path.Type()), "the definition "+path.Type())
}

// byLastDefinition explains the end of a group's APIService, which the API server removes with the group's last definition.
func (t *Timeline) byLastDefinition(end *Change, service kube.Path) *explanation {
	_, group, _ := strings.Cut(service.Name, ".")
	inGroup := func(key string) bool {
		path, _ := kube.ParseKey(key)
		_, its, _ := strings.Cut(path.Name, ".")
		return path.IsDefinition() && its == group
	}
	var latest *Change
	for _, key := range t.Keys(inGroup) {
		past, _ := split(t.Changes(key), end)
		switch now := last(past); {
		case now == nil:
		case !now.Deleted:
			return nil
		case latest == nil || latest.Before(now):
			latest = now
		}
	}
	if latest == nil {
		return nil
	}
	return because(DefinitionDeleted, latest, "the last definition of the group %s was deleted %s", group, position(latest))
}

// byContainer blames the object at key, which is a namespace or a definition. Kubernetes marks either as terminating,
// deletes all that it holds, and deletes it last.
func (t *Timeline) byContainer(end *Change, cause Cause, key, name string) *explanation {
	past, future := split(t.Changes(key), end)
	taken := t.deletedSinceSeen(past, end)
	switch now := last(past); {
	case now != nil && t.Object(now) != nil && t.Object(now).Terminating():
		over := t.ending(now)
		return because(cause, over, "%s was terminating, since it was deleted %s", name, position(t.Began(over)))
	case t.StateKnownAt(end):
	case taken != nil:
		return because(cause, taken, "%s was deleted too; the order of the two is not recorded", name)
	case t.outlived(now, end):
	case now != nil && now.Deleted && (!now.PositionKnown() || !end.PositionKnown()):
		return because(cause, now, "%s is gone too; the order of the two is not recorded", name)
	case len(future) > 0 && future[0].Deleted && (!t.PredecessorKnown(future[0]) || !end.PositionKnown()):
		return because(cause, future[0], "%s went %s; when it began to terminate is not recorded", name, position(future[0]))
	case len(future) > 0 && t.markedBy(end, now, future[0]):
		return because(cause, t.ending(future[0]), "%s was terminating soon after; the order of the two is not recorded", name)
	}
	return nil
}

// deletedSinceSeen returns the first delete, among some changes to a container, that came after a key in it was last seen.
// The container may have been made again since. It returns nil if the key's own delete is recorded.
func (t *Timeline) deletedSinceSeen(container []*Change, end *Change) *Change {
	if end.PositionKnown() {
		return nil
	}
	seen, _ := t.lastSeen(end)
	if at := slices.IndexFunc(container, func(c *Change) bool { return c.Deleted && c.at > seen }); at >= 0 {
		return container[at]
	}
	return nil
}

// owner is the object that a reference's UID belongs to, as it was at some moment.
type owner struct {
	// version is nil if no source has the object.
	version *Change
	object  *kube.Object
	gone    bool
	// unsure is set if an object that cannot be read has the owner's name.
	unsure bool
}

func (t *Timeline) ownerAt(ref kube.Reference, namespace string, moment *Change) owner {
	found := owner{gone: true}
	for _, scope := range []string{namespace, "*"} {
		for _, key := range t.Named(scope, ref.Name) {
			past, future := split(t.Changes(key), moment)
			is := func(c *Change) bool { return t.Object(c) != nil && t.Object(c).UID == ref.UID }
			switch now := last(past); {
			case is(now):
				return owner{version: now, object: t.Object(now)}
			case len(future) > 0 && is(future[0]): // compaction has taken the version of that time
				o := *t.Object(future[0])
				o.DeletionTimestamp = nil
				return owner{version: future[0], object: &o}
			case scope == namespace && t.unreadableAt(now, future):
				found.unsure = true
			}
			for _, c := range slices.Backward(past) {
				if !c.Deleted {
					continue
				}
				if version := last(t.Life(c)); is(version) {
					return owner{version: version, object: t.Object(version), gone: true}
				}
			}
		}
	}
	return found
}

// unreadableAt reports whether a key holds something that does not decode, given its change at a moment and those after.
func (t *Timeline) unreadableAt(now *Change, future []*Change) bool {
	if now != nil {
		return !now.Deleted && t.Object(now) == nil
	}
	return len(future) > 0 && t.Object(future[0]) == nil
}

func (t *Timeline) byOwners(end *Change) *explanation {
	o := t.Object(last(t.Life(end)))
	if o == nil || len(o.OwnerReferences) == 0 {
		return nil
	}
	e, all := &explanation{cause: OwnerDeleted}, true
	for _, ref := range o.OwnerReferences {
		switch owner := t.ownerAt(ref, o.Namespace, end); {
		case !owner.gone && owner.object.Identity().Mismatch(ref, o.Namespace) != "":
			return because(InvalidOwner, nil, "its owner reference %s, which was live (UID %s). "+
				"The garbage collector looks an owner up by type, namespace and name, and takes this one for gone",
				owner.object.Identity().Mismatch(ref, o.Namespace), ref.UID)
		case owner.object == nil && !owner.unsure:
			e.evidence = append(e.evidence, fmt.Sprintf("its owner, %s %s (UID %s), is in no source", ref.Kind, ref.Name, ref.UID))
		case owner.object != nil && (owner.gone || owner.object.Terminating()):
			e.parent = t.ending(owner.version)
			e.evidence = append(e.evidence, fmt.Sprintf("its owner, %s (UID %s), was deleted %s",
				owner.object, ref.UID, position(t.Began(e.parent))))
		case owner.object != nil && t.mayHaveGoneBy(end, owner.version):
			e.parent = t.ending(owner.version)
			e.evidence = append(e.evidence, fmt.Sprintf("its owner, %s (UID %s), is gone too; the order of the two is not recorded",
				owner.object, ref.UID))
		default:
			all = false
		}
	}
	if !all {
		return nil
	}
	return e
}

// mayHaveGoneBy reports whether a version is the last of an object whose delete is not recorded, and may precede another.
func (t *Timeline) mayHaveGoneBy(end, version *Change) bool {
	over := t.ending(version)
	return over.Deleted && !over.PositionKnown() && !t.StateKnownAt(end) && last(t.Life(over)) == version &&
		version.Before(end) && !t.outlived(version, end)
}

// lately is how long a controller's stale view of a re-created object is taken to last.
const lately = time.Hour

func (t *Timeline) byReusedName(end *Change) *explanation {
	o := t.Object(last(t.Life(end)))
	if o == nil {
		return nil
	}
	for _, ref := range o.OwnerReferences {
		for _, key := range t.Named(o.Namespace, ref.Name) {
			if now, story := t.recreated(key, end); now != nil && now.Identity().IsType(ref) {
				return because(NameReused, nil, "its owner reference names %s", story)
			}
		}
	}
	for _, label := range slices.Sorted(maps.Keys(o.Labels)) {
		for _, key := range t.Named(o.Namespace, o.Labels[label]) {
			if now, story := t.recreated(key, end); now != nil && key != t.Key(end) && canOwn(now) {
				return because(NameReused, nil, "its label %s=%s names %s", label, o.Labels[label], story)
			}
		}
	}
	return nil
}

// canOwn reports whether a label that holds an object's name can mean that it is that object's. Namespaces and nodes
// are named in the labels of all manner of things.
func canOwn(named *kube.Object) bool {
	return !named.Is("Namespace") && !named.Is("Node") && !named.Is("Event")
}

// recreated returns the object that was live at a key at a moment, if it had lately replaced another of its name.
func (t *Timeline) recreated(key string, moment *Change) (*kube.Object, string) {
	past, _ := split(t.Changes(key), moment)
	now := t.Object(last(past))
	if now == nil || now.Terminating() {
		return nil, ""
	}
	born := len(past) - 1
	for born > 0 && !past[born-1].Deleted {
		born--
	}
	if born == 0 {
		return nil, ""
	}
	death := past[born-1]
	old := "an earlier one"
	if was := t.Object(last(t.Life(death))); was != nil && was.UID == now.UID {
		return nil, ""
	} else if was != nil {
		old = "UID " + string(was.UID)
	}
	then, since := t.bracket(moment).After, t.bracket(death).Before
	if then != nil && since != nil && then.Sub(*since) > lately {
		return nil, ""
	}
	return now, fmt.Sprintf("%s, which had been deleted %s (%s) and created again %s (UID %s). "+
		"A controller with a stale view may have taken the new object for the old",
		now, position(death), old, position(past[born]), now.UID)
}

// describeRequest is a delete's entry in a line, or "".
func (t *Timeline) describeRequest(end *Change) string {
	entry, ok := t.log.At(end.Index)
	if !ok {
		return ""
	}
	_, r := t.request(end.Index)
	if len(r.Writes) == 1 && r.Writes[0].Conditional {
		r.Writes[0].Conditional = false // it is known to have happened
		if r.User != "" {
			return prose.Safe(r.Writes[0].String() + " (user " + r.User + ")")
		}
		return prose.Safe(r.Writes[0].String())
	}
	payload, _ := t.reader.Payload(entry) // request has just read it, and recorded any failure
	return wal.Describe(entry, payload)
}

// Package history gathers every version of every key that any file still holds, and explains the deletions among them.
//
// Versions come from the rows of dbs and backups, from free pages, and from the log. Where the engine can replay the
// log, etcd's own code says what each entry did. Where it cannot, package solve proves what it can, and the rest is left out.
package history

import (
	"cmp"
	"errors"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Part is where in a source a version was found.
type Part string

// The parts.
const (
	InDB        Part = "db"
	InBackup    Part = "backup"
	InWAL       Part = "wal"
	InFreePages Part = "free-pages"
	// InOldValue is kine's copy of a version in the row that replaced it.
	InOldValue Part = "old-value"
)

// foundAt is one place that holds a version.
type foundAt struct {
	source string
	part   Part
}

// Change is one put or delete that happened.
type Change struct {
	// Revision and Index are 0 when they are not known.
	Revision etcd.Revision
	Index    etcd.Index
	Deleted  bool
	Lease    int64
	// Unproven is set for a put that the log holds and that may have failed. It takes Options.Attempts.
	Unproven bool

	key mvcc.KeyID
	// at and sub order the changes. Where the revision is not known, at is a bound on it.
	at  etcd.Revision
	sub int32
	// The value is in row, or if that is nil, in write nth of the entry at Index.
	row *mvcc.Row
	nth int32
	// created is set for a put that is known to have made the key.
	created bool
	// replaces is the revision that the key was known to be at just before, or 0.
	replaces etcd.Revision
	// presumed is set for a delete that nothing records: the key was there, and later it was not.
	presumed bool
	found    []*foundAt
}

func (c *Change) compare(other *Change) int {
	return cmp.Or(cmp.Compare(c.at, other.at), cmp.Compare(c.sub, other.sub))
}

// Before reports whether the change came before another.
func (c *Change) Before(other *Change) bool { return c.compare(other) < 0 }

// Since reports whether the change came, or may have come, at or after a revision.
func (c *Change) Since(rev etcd.Revision) bool { return c.at >= rev }

// PositionKnown reports whether anything records when the change happened.
func (c *Change) PositionKnown() bool { return c.Revision != 0 || c.Index != 0 }

// OnlyOnFreePage reports whether only a free page vouches for the change. Such a page has no checksum.
func (c *Change) OnlyOnFreePage() bool {
	return c.Index == 0 && len(c.found) > 0 && !slices.ContainsFunc(c.found, func(w *foundAt) bool { return w.part != InFreePages })
}

// span is the revisions in (after, through].
type span struct{ after, through etcd.Revision }

func within(spans []span, rev etcd.Revision) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.after < rev && rev <= s.through })
}

// Timeline is all that the sources know of the past.
type Timeline struct {
	// Notes says what limits the answers.
	Notes []string

	origin
	pool   *mvcc.Pool
	ring   *kube.Keyring
	log    *wal.Log
	reader *wal.Reader
	// final is the last state that is exact, or nil.
	final *mvcc.Image
	// byRows explains a delete whose request no log holds, in the way that suits the kind of store.
	byRows func(end *Change) *explanation

	changes []*Change
	byKey   map[mvcc.KeyID][]*Change
	// complete holds the revisions of which every change is known, along with the state that it met.
	complete []span
	dbs      []wholeDB
	// undecided counts each key's writes in the log that cannot be shown to have happened, or not to have.
	undecided map[mvcc.KeyID]int
	// lastPut holds each key's last put in the log that was not replayed, and is not shown to have failed.
	lastPut map[mvcc.KeyID]etcd.Index
	// end is the last index that any source has reached.
	end etcd.Index

	byName  map[string][]mvcc.KeyID
	objects map[*Change]opened
	stamps  *clock.Clock
	// err is the first failure to read a file, which every answer is checked for.
	err error
}

// Err returns the first failure to read a source. No answer given since can be trusted.
func (t *Timeline) Err() error { return t.err }

// Key is the key that a change is to.
func (t *Timeline) Key(c *Change) string { return string(t.pool.Key(c.key)) }

// Changes lists a key's changes, oldest first.
func (t *Timeline) Changes(key string) []*Change { return t.byKey[t.pool.Intern([]byte(key))] }

// Keys lists, in order, the keys that have changes and that pass a test.
func (t *Timeline) Keys(keep func(string) bool) []string {
	var keys []string
	for id := range t.byKey {
		if key := string(t.pool.Key(id)); keep(key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Resolve returns the keys that a key or a kind/namespace/name stands for.
func (t *Timeline) Resolve(name string) []string {
	if len(t.Changes(name)) > 0 {
		return []string{name}
	}
	path, ok := kube.ParseName(name)
	return t.Keys(func(key string) bool { return ok && path.Names(key) })
}

// Named lists the keys of the objects, of any kind, that have this name in a namespace or outside all of them. The
// namespace "*" stands for any.
func (t *Timeline) Named(namespace, name string) []string {
	if t.byName == nil {
		t.byName = map[string][]mvcc.KeyID{}
		for _, key := range t.Keys(kube.IsKey) {
			if p, ok := kube.ParseKey(key); ok {
				for _, scope := range []string{p.Namespace, "*"} {
					t.byName[scope+"/"+p.Name] = append(t.byName[scope+"/"+p.Name], t.pool.Intern([]byte(key)))
				}
			}
		}
	}
	ids := t.byName[namespace+"/"+name]
	if namespace != "" && namespace != "*" {
		ids = slices.Concat(ids, t.byName["/"+name])
	}
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = string(t.pool.Key(id))
	}
	return keys
}

// KeyOf returns the key of a built-in object, or "".
func (t *Timeline) KeyOf(resource, namespace, name string) string {
	for _, key := range t.Named(namespace, name) {
		if p, _ := kube.ParseKey(key); p.Namespace == namespace && (p.Is(resource) || p.IsDefinition() && p.Resource == resource) {
			return key
		}
	}
	return ""
}

// Live returns the version that a key has at the end, or nil.
func (t *Timeline) Live(key string) *Change {
	if changes := t.Changes(key); len(changes) > 0 && !changes[len(changes)-1].Deleted {
		return changes[len(changes)-1]
	}
	return nil
}

// split divides a key's changes into those up to a moment and those after it.
func split(changes []*Change, moment *Change) (past, future []*Change) {
	at := sort.Search(len(changes), func(i int) bool { return changes[i].at > moment.at })
	return changes[:at], changes[at:]
}

// Life lists the known versions that a delete ended, oldest first: those since the key was last created.
func (t *Timeline) Life(end *Change) []*Change {
	changes := t.byKey[end.key]
	last, _ := slices.BinarySearchFunc(changes, end, (*Change).compare)
	for last < len(changes) && changes[last] != end {
		last++
	}
	first := last
	for first > 0 && !changes[first-1].Deleted {
		first--
	}
	return changes[first:last]
}

// PredecessorKnown reports whether the last known version before a delete is certainly the one that it deleted.
func (t *Timeline) PredecessorKnown(end *Change) bool {
	life := t.Life(end)
	if len(life) == 0 {
		return false
	}
	last := life[len(life)-1]
	if end.replaces != 0 && last.Revision != 0 {
		return end.replaces == last.Revision
	}
	return within(t.complete, end.Revision) || end.Index > last.Index && t.unbroken(last.Index, end.Index) && t.undecided[end.key] == 0
}

// unbroken reports whether the log holds every entry after one that is known, up to another.
func (t *Timeline) unbroken(after, through etcd.Index) bool {
	return after != 0 && len(t.log.Between(after, through)) == int(through-after)
}

// Unsettled reports whether a key's last known change may not have been its last. Where the state at the end is not
// known, only a delete can be shown to stand: by a log that runs on to the end with no put that may have undone it.
func (t *Timeline) Unsettled(key string) bool {
	c := last(t.Changes(key))
	if c == nil || t.final != nil {
		return false
	}
	deleteStands := c.Deleted && t.lastPut[c.key] < c.Index && t.unbroken(c.Index, t.end)
	return !deleteStands
}

// StateKnownAt reports whether the state of every key is known at the moment of a change.
func (t *Timeline) StateKnownAt(c *Change) bool { return within(t.complete, c.Revision) }

// Value reads what a put stored.
func (t *Timeline) Value(c *Change) []byte {
	if c.row != nil {
		value, err := t.pool.Value(*c.row)
		t.err = cmp.Or(t.err, err)
		return value
	}
	if _, r := t.request(c.Index); int(c.nth) < len(r.Writes) {
		return slices.Clone(r.Writes[c.nth].Value)
	}
	return nil
}

// request reads an entry. The request is valid until the next call.
func (t *Timeline) request(index etcd.Index) (wal.Entry, wal.Request) {
	entry, _ := t.log.At(index)
	payload, err := t.reader.Payload(entry)
	t.err = cmp.Or(t.err, err)
	return entry, wal.DecodeRequest(payload)
}

type opened struct {
	object *kube.Object
	err    error
}

// cachedObjects bounds the memory that decoded versions take.
const cachedObjects = 2048

var errNoValue = errors.New("no version of it is left")

// Open decodes a version as a Kubernetes object.
func (t *Timeline) Open(c *Change) (*kube.Object, error) {
	if c == nil || c.Deleted {
		return nil, errNoValue
	}
	key := t.pool.Key(c.key)
	if !kube.IsKey(key) {
		return nil, kube.ErrNotObject
	}
	o, ok := t.objects[c]
	if !ok {
		if len(t.objects) >= cachedObjects {
			clear(t.objects)
		}
		o.object, o.err = t.ring.Open(key, t.Value(c))
		t.objects[c] = o
	}
	return o.object, o.err
}

// Object is Open for callers to which a version that does not decode is no object.
func (t *Timeline) Object(c *Change) *kube.Object {
	o, _ := t.Open(c)
	return o
}

func last(changes []*Change) *Change {
	if len(changes) == 0 {
		return nil
	}
	return changes[len(changes)-1]
}

// Gone returns the delete that a key's last life ended in, or its last version if that is terminating. It returns nil
// for a key that is simply live.
func (t *Timeline) Gone(key string) *Change {
	end := last(t.Changes(key))
	if end == nil || end.Deleted || t.Object(end) != nil && t.Object(end).Terminating() {
		return end
	}
	return nil
}

// Exact reports whether the state at the end is known. If it is not, neither are the leases.
func (t *Timeline) Exact() bool { return t.final != nil }

// HasLease reports whether a lease is known to exist at the end.
func (t *Timeline) HasLease(id int64) bool { return t.final != nil && t.final.HasLease(id) }

package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Deletion is the deletion of one key. What no source records is nil.
type Deletion struct {
	Key      string
	Revision *etcd.Revision
	Index    *etcd.Index
	UID      *string
	Cause    Cause
	Evidence []string
	// Cascade is the ID of the one that it is part of.
	Cascade int
	// Recreated is set if the key exists again, and Recoverable if some version from before the deletion is left.
	Recreated   bool
	Recoverable bool
	// Unsettled is set if the sources cannot show whether the key exists now, so that Recreated is only the last known.
	Unsettled bool

	end *Change
}

// Cascade is a deletion with all that it set off.
type Cascade struct {
	ID int
	// Summary says what went first, and Cause and Evidence say why.
	Summary  string
	Cause    Cause
	Evidence []string
	// Request is the entry that deleted it, if a log holds that.
	Request string
	Index   *etcd.Index
	// FirstRevision is the one at which the deletion began.
	FirstRevision *etcd.Revision
	LastRevision  *etcd.Revision
	Time          Bracket
	Keys          int
	StillGone     int
	// Unsettled counts those of StillGone that may have been created again.
	Unsettled int
	// Undelete brings the keys back, and Restore takes the whole cluster back to just before. Either is nil if impossible.
	Undelete *shell.Command
	Restore  *shell.Command

	Deletions []*Deletion
	root      *Change
}

// Deletions is what was deleted, and why. inspect.DeletionReport is its public form.
type Deletions struct {
	// Deletions is oldest first. Cascades has those first that are most likely to be what the operator is looking for.
	Deletions []*Deletion
	Cascades  []*Cascade
	// Reach says how far back every deletion is known.
	Reach string
	Notes []string
}

// Deletions explains the deletes of keys with a prefix, within a range.
func (t *Timeline) Deletions(prefix string, asked Range) (*Deletions, error) {
	rangeNotes, err := t.CheckRange(asked)
	if err != nil {
		return nil, err
	}
	r := &Deletions{Reach: t.reach()}
	byRoot, roots := map[cascadeID]*Cascade{}, map[*Change]*Change{}
	for _, end := range t.changes {
		if !end.Deleted || !strings.HasPrefix(t.Key(end), prefix) || !t.InRange(end, asked) {
			continue
		}
		e := t.explain(end)
		d := t.deletion(end, e)
		root, id := end, cascadeID{root: end}
		if e.parent != nil {
			if roots[e.parent] == nil {
				roots[e.parent] = t.Root(e.parent)
			}
			root, id = roots[e.parent], cascadeID{root: roots[e.parent]}
		} else if e.cause == LeaseEnded || e.cause == RangeDelete || !kube.IsKey(d.Key) {
			id = cascadeID{revision: end.Revision, index: end.Index, cause: e.cause}
		}
		if byRoot[id] == nil {
			byRoot[id] = &Cascade{root: root}
			r.Cascades = append(r.Cascades, byRoot[id])
		}
		byRoot[id].Deletions, r.Deletions = append(byRoot[id].Deletions, d), append(r.Deletions, d)
	}
	for _, c := range r.Cascades {
		t.describe(c)
	}
	slices.Reverse(r.Cascades)
	slices.SortStableFunc(r.Cascades, func(a, b *Cascade) int { return cmp.Compare(b.weight(), a.weight()) })
	for i, c := range r.Cascades {
		c.ID = i + 1
		for _, d := range c.Deletions {
			d.Cascade = c.ID
		}
	}
	undecided := 0
	for key, n := range t.undecided {
		if strings.HasPrefix(string(t.pool.Key(key)), prefix) {
			undecided += n
		}
	}
	r.Notes = slices.Concat(rangeNotes, t.Notes, undecidedNote(undecided))
	return r, t.err
}

// cascadeID is a cascade's first deletion, or the request that made many at once.
type cascadeID struct {
	root     *Change
	revision etcd.Revision
	index    etcd.Index
	cause    Cause
}

// maxDepth bounds a chain of owners, which may be a cycle.
const maxDepth = 32

// Root returns the deletion that set off this one, and so on up. It is a version if that deletion is not over.
func (t *Timeline) Root(end *Change) *Change {
	for depth := 0; end.Deleted && depth < maxDepth; depth++ {
		parent := t.explain(end).parent
		if parent == nil {
			break
		}
		end = parent
	}
	return end
}

func (t *Timeline) deletion(end *Change, e *explanation) *Deletion {
	life := t.Life(end)
	d := &Deletion{
		Key:      t.Key(end),
		Revision: jsonout.If(end.Revision != 0, end.Revision),
		Index:    jsonout.If(end.Index != 0, end.Index),
		Cause:    e.cause, Evidence: e.evidence, Recoverable: len(life) > 0, end: end,
	}
	d.Recreated, d.Unsettled = t.Live(d.Key) != nil, t.Unsettled(d.Key)
	if o := t.Object(last(life)); o != nil && o.UID != "" {
		d.UID = new(string(o.UID))
	}
	if !end.PositionKnown() {
		there := position(last(life))
		if seen, _ := t.lastSeen(end); seen > last(life).at {
			there = position(&Change{Revision: seen})
		}
		d.Evidence = append(d.Evidence, fmt.Sprintf("no source records the delete: the key was there %s, and gone by revision %d", there, end.at))
	} else if end.presumed && !t.PredecessorKnown(end) {
		d.Evidence = append(d.Evidence, fmt.Sprintf("the key was last seen %s, so it may have gone before this request",
			position(last(life))))
	}
	return d
}

// weight ranks cascades: much that is still gone comes first, as does a cause that is itself a fault.
func (c *Cascade) weight() int {
	switch {
	case c.Cause == LeaseEnded:
		return -1
	case c.StillGone > 0 && (c.Cause == InvalidOwner || c.Cause == NameReused):
		return c.StillGone + 4
	}
	return c.StillGone
}

// describe fills in a cascade whose root and deletions are known.
func (t *Timeline) describe(c *Cascade) {
	began, end := t.Began(c.root), c.Deletions[len(c.Deletions)-1].end
	asked := t.startOf(c.root)
	if first := c.Deletions[0].end; first.Before(began) {
		began, asked.Bracket = first, asked.ledTo(t.bracket(first))
	}
	c.Keys, c.Cause, c.Evidence = len(c.Deletions), Direct, []string{"it is still terminating"}
	if c.root.Deleted {
		root := t.deletion(c.root, t.explain(c.root))
		c.Cause, c.Evidence, c.Index, c.Request = root.Cause, root.Evidence, root.Index, t.describeRequest(c.root)
	}
	c.FirstRevision, c.LastRevision = jsonout.If(began.Revision != 0 && asked.recorded, began.Revision), jsonout.If(end.Revision != 0, end.Revision)
	c.Time = asked.Bracket
	var recoverable []string
	for _, d := range c.Deletions {
		// A key that came back and went again belongs to the later cascade.
		if last(t.Changes(d.Key)) != d.end {
			continue
		}
		c.StillGone++
		if d.Unsettled {
			c.Unsettled++
		}
		// The API server makes such an APIService again, and it would only widen the prefix.
		path, _ := kube.ParseKey(d.Key)
		if remade := path.IsAPIService() && d.Cause == DefinitionDeleted; d.Recoverable && !remade {
			recoverable = append(recoverable, d.Key)
		}
	}
	c.Summary = t.summarise(c)
	if selection := t.selection(c, began, end, recoverable); selection != nil {
		c.Undelete = new(t.Command("undelete", append(selection, "--to", "undeleted")...))
	}
	if asked.recorded && within(t.complete, began.Revision) {
		c.Restore = new(t.rewind(began.Revision - 1))
	}
}

// oneCause reports whether the cascade is several keys that went for one reason, and not a root with its dependents.
func (c *Cascade) oneCause() bool {
	return c.Keys > 1 && !slices.ContainsFunc(c.Deletions, func(d *Deletion) bool { return d.Cause != c.Cause })
}

func (t *Timeline) summarise(c *Cascade) string {
	if c.oneCause() && c.Cause != OwnerDeleted {
		folder := CommonPrefix(xslices.Map(c.Deletions, func(d *Deletion) string { return d.Key }))
		return prose.Count(c.Keys, "key") + " under " + cmp.Or(folder, "several prefixes")
	}
	summary := t.Key(c.root)
	if o := t.Object(cmp.Or(last(t.Life(c.root)), c.root)); o != nil {
		summary = o.String()
	}
	followers := c.Keys
	// The root is not among them if it is still terminating, or lies outside what was asked for.
	if slices.ContainsFunc(c.Deletions, func(d *Deletion) bool { return d.end == c.root }) {
		followers--
	}
	if followers > 0 && !c.oneCause() {
		summary += ", with " + prose.Count(followers, "key") + " that went with it"
	}
	return summary
}

// selection returns the flags with which undelete brings a cascade back, or nil if nothing can be.
func (t *Timeline) selection(c *Cascade, began, end *Change, recoverable []string) (flags []string) {
	root := t.Key(c.root)
	path, _ := kube.ParseKey(root)
	anyVersionLeft := slices.ContainsFunc(c.Deletions, func(d *Deletion) bool { return d.Recoverable })
	switch {
	case path.Is("namespaces") && !c.oneCause() && anyVersionLeft:
		flags = []string{"--namespace", path.Name}
		if latest := t.ending(last(t.byKey[c.root.key])); latest != c.root {
			flags = append(flags, "--since", fmt.Sprint(began.at))
		}
	case path.IsDefinition() && slices.Contains(recoverable, root):
		flags = []string{"--key", root} // which brings its objects, and what they owned
	case len(recoverable) > maxKeyFlags:
		flags = []string{"--prefix", CommonPrefix(recoverable), "--since", fmt.Sprint(began.at), "--until", fmt.Sprint(end.at)}
	case slices.Contains(recoverable, root) && !c.oneCause():
		flags = []string{"--key", root} // which brings what it owned
	default:
		for _, key := range recoverable {
			flags = append(flags, "--key", key)
		}
	}
	return flags
}

// maxKeyFlags is how many keys a command names one by one.
const maxKeyFlags = 4

// CommonPrefix is the folder that holds all the keys.
func CommonPrefix(keys []string) string {
	low, high := slices.Min(keys), slices.Max(keys)
	n := 0
	for n < len(low) && low[n] == high[n] {
		n++
	}
	return low[:strings.LastIndexByte(low[:n], '/')+1]
}

func (t *Timeline) reach() string {
	if t.final == nil {
		return "The sources have gaps, so there may have been more."
	}
	from := t.final.Revision()
	for within(t.complete, from) {
		for _, s := range t.complete {
			if s.after < from && from <= s.through {
				from = s.after
			}
		}
	}
	if from <= 1 {
		return fmt.Sprintf("The sources hold every change, up to revision %d.", t.final.Revision())
	}
	return fmt.Sprintf("The sources hold every change after revision %d, up to %d. Of earlier ones they hold only some.",
		from, t.final.Revision())
}

// Resources counts keys by their folder, which for Kubernetes is their resource. The largest come first.
func Resources(keys []string) []string {
	counts := map[string]int{}
	var order []string
	for _, key := range keys {
		name := Resource(key)
		counts[name]++
		if counts[name] == 1 {
			order = append(order, name)
		}
	}
	slices.SortStableFunc(order, func(a, b string) int { return counts[b] - counts[a] })
	return xslices.Map(order, func(name string) string { return fmt.Sprintf("%s (%d)", name, counts[name]) })
}

// Resource is a Kubernetes key's resource, or another key's folder.
func Resource(key string) string {
	if p, ok := kube.ParseKey(key); ok {
		return p.Type()
	}
	return cmp.Or(string(facts.Prefix([]byte(key), 0)), "(no folder)")
}

// Follows reports whether a deletion was set off by another, at any remove.
func (t *Timeline) Follows(end, cause *Change) bool {
	for depth := 0; end != nil && end.Deleted && depth < maxDepth; depth++ {
		end = t.explain(end).parent
		if end == cause {
			return true
		}
	}
	return false
}

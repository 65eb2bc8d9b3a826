package history

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Version is one put or delete of a key. What no source records is nil.
type Version struct {
	Revision *etcd.Revision
	Index    *etcd.Index
	Deleted  bool
	// FoundIn is empty for a delete that shows only in the key being gone.
	FoundIn []Part
	Sources []string
	UID     *string
	Lease   etcd.ID
	// Diff is what changed since the version before it in the list. It is empty for the first of a life.
	Diff []string
	// Created is set for a put that is known to have made the key.
	Created bool
	kube.Shown
}

// History is every known version of a key. inspect.KeyHistory is its public form.
type History struct {
	Key      string
	Versions []Version
	Notes    []string
	// Unsettled is set if the key may have changed since the last of Versions.
	Unsettled bool
	// Undelete brings the key back. It is nil unless the key is gone.
	Undelete *shell.Command
}

// One returns the one key that a key or a kind/namespace/name stands for.
func (t *Timeline) One(name string) (string, error) {
	switch keys := t.Resolve(name); len(keys) {
	case 0:
		return "", errs.New("no source holds any version of %s", name).
			Because("A key is given in full, or as kind/namespace/name, or as kind/name outside namespaces. An older backup may hold it.").
			Because(undecidedNote(t.undecided[t.pool.Intern([]byte(name))])...).Try(t.Command("deletions"))
	case 1:
		return keys[0], nil
	default:
		return "", errs.Usagef("%s stands for %d keys; give one of them", name, len(keys)).Because(keys...)
	}
}

// History lists every version of a key. Secret data is left out unless secrets is set.
func (t *Timeline) History(name string, secrets bool) (*History, error) {
	key, err := t.One(name)
	if err != nil {
		return nil, err
	}
	h := &History{Key: key, Unsettled: t.Unsettled(key)}
	var before *kube.Shown
	for _, c := range t.Changes(key) {
		v := Version{
			Revision: jsonout.If(c.Revision != 0, c.Revision), Index: jsonout.If(c.Index != 0, c.Index), Deleted: c.Deleted,
			FoundIn: []Part{}, Sources: []string{}, Lease: etcd.ID(c.Lease), Created: c.created,
		}
		for _, w := range c.found {
			v.FoundIn, v.Sources = addOnce(v.FoundIn, w.part), addOnce(v.Sources, w.source)
		}
		subject := c
		if c.Deleted {
			subject, before = last(t.Life(c)), nil
		} else {
			value := t.Value(c)
			v.Shown = t.ring.Show([]byte(key), value, c.Revision, secrets)
			full := t.ring.Show([]byte(key), value, c.Revision, true)
			if before != nil {
				v.Diff = diff(*before, full, !secrets && kube.IsSecret(key, t.Object(c)))
			}
			before = &full
		}
		if o := t.Object(subject); o != nil && o.UID != "" {
			v.UID = new(string(o.UID))
		}
		h.Versions = append(h.Versions, v)
	}
	end := last(t.Changes(key))
	if end.Deleted && len(t.Life(end)) > 0 {
		h.Undelete = new(t.Command("undelete", "--key", key, "--to", "undeleted"))
	}
	h.Notes = slices.Concat(t.Notes, undecidedNote(t.undecided[end.key]))
	return h, t.err
}

// Stored returns the bytes that a key was given at a revision.
func (t *Timeline) Stored(name string, rev etcd.Revision) ([]byte, error) {
	key, err := t.One(name)
	if err != nil {
		return nil, err
	}
	for _, c := range t.Changes(key) {
		if c.Revision == rev && !c.Deleted {
			value := t.Value(c)
			return value, t.err
		}
	}
	return nil, errs.New("no source holds a version of %s that was written at revision %d", key, rev).Try(t.Command("history", key))
}

func addOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

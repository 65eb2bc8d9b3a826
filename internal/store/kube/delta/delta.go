// Package delta says how two states of a store differ: by key, and for Kubernetes objects and JSON values by field. It
// goes by contents alone, so the states need share no history, pool or kind of store.
package delta

import (
	"bytes"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// How says what has happened to a key or a field.
type How string

// The values of How.
const (
	Added   How = "added"
	Removed How = "removed"
	Changed How = "changed"
)

// Change is a key that differs.
type Change struct {
	Key      string `json:"key"`
	ExactKey []byte `json:"key_base64,omitempty"`
	Change   How    `json:"change"`
	// Kind, Namespace and Name are empty for a plain key.
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Fields has the paths that differ in a changed key, and Details has the same with their values.
	Fields  []string `json:"fields"`
	Details []Field  `json:"details"`
	// Recreated is set for a changed object that has another UID, and so was deleted and created again.
	Recreated bool `json:"recreated"`
	// Heartbeat is set if the key differs only in what a cluster writes all the time by itself.
	Heartbeat bool `json:"heartbeat"`
	// Unreadable says why the values could not be compared, or not in full.
	Unreadable string `json:"unreadable,omitempty"`
}

// Options tunes a comparison.
type Options struct {
	// Ring opens the values of both states.
	Ring *kube.Keyring
	// Fits picks the keys to compare, or is nil for all.
	Fits func(key string) bool
	// Secrets includes the data of Secrets, and Heartbeats the keys and fields that are otherwise only counted.
	Secrets, Heartbeats bool
}

// Result is how two states differ.
type Result struct {
	// Changes is in key order.
	Changes []Change
	Summary []Group
	// Heartbeats counts the keys that differ only in heartbeats.
	Heartbeats int
	// Unrelated is set for two Kubernetes clusters. All their UIDs and times of creation differ, so those are not compared.
	Unrelated bool
}

// pair is one key in both states. A side that lacks it is nil.
type pair struct {
	key      string
	from, to *mvcc.Row
}

const purpose = "to list the keys that differ"

// These are what a pair takes for each of its rows, and a Change for a plain value. An object's fields come on top.
const bytesPerRow, bytesPerChange = 80, 400

// pairUp matches the live keys of two states, in key order. It leaves out the rows that both have, which is most of them.
func pairUp(from, to *mvcc.Image) (pairs []pair, _ error) {
	var a, b []mvcc.Row
	for d := range mvcc.Differences(from.Live(from.Revision()), to.Live(to.Revision())) {
		if d.A != nil {
			a = memory.Append(a, *d.A)
		}
		if d.B != nil {
			b = memory.Append(b, *d.B)
		}
	}
	if err := memory.Need(purpose, int64(len(a)+len(b))*bytesPerRow); err != nil {
		return nil, err
	}
	a, b = sorted(from.Pool, a), sorted(to.Pool, b)
	pairs = make([]pair, 0, len(a)+len(b))
	for len(a) > 0 || len(b) > 0 {
		order := len(b) - len(a) // right once either has run out
		if len(a) > 0 && len(b) > 0 {
			order = bytes.Compare(from.Pool.Key(a[0].Key), to.Pool.Key(b[0].Key))
		}
		switch {
		case order < 0:
			pairs, a = append(pairs, pair{key: string(from.Pool.Key(a[0].Key)), from: &a[0]}), a[1:]
		case order > 0:
			pairs, b = append(pairs, pair{key: string(to.Pool.Key(b[0].Key)), to: &b[0]}), b[1:]
		default:
			pairs, a, b = append(pairs, pair{string(from.Pool.Key(a[0].Key)), &a[0], &b[0]}), a[1:], b[1:]
		}
	}
	return pairs, nil
}

// sorted returns rows in key order, and frees those that it is given.
func sorted(pool *mvcc.Pool, rows []mvcc.Row) []mvcc.Row {
	defer memory.Free(rows)
	ordered := memory.Empty[mvcc.Row](len(rows))
	for row := range pool.ByKey(rows) {
		ordered = append(ordered, row)
	}
	return ordered
}

// comparer holds what all keys of one comparison share.
type comparer struct {
	Options
	from, to  *mvcc.Pool
	unrelated bool
}

// Compare sets the live keys of two images against each other.
func Compare(ctx context.Context, from, to *mvcc.Image, opts Options) (*Result, error) {
	c := &comparer{Options: opts, from: from.Pool, to: to.Pool}
	pairs, err := pairUp(from, to)
	if err != nil {
		return nil, err
	}
	if c.unrelated, err = c.twoClusters(pairs); err != nil {
		return nil, err
	}
	if opts.Fits != nil {
		pairs = slices.DeleteFunc(pairs, func(p pair) bool { return !opts.Fits(p.key) })
	}
	kinds, err := c.kinds(pairs)
	if err != nil {
		return nil, err
	}
	if err := memory.Need(purpose, int64(len(pairs))*bytesPerChange); err != nil {
		return nil, err
	}
	r := &Result{Changes: make([]Change, 0, len(pairs)), Unrelated: c.unrelated}
	const batch = 64
	err = parallel.Map(ctx, pairs, batch, func() func([]pair, []Change) ([]Change, error) { return c.compareAll }, func(change Change) {
		if change.Heartbeat {
			r.Heartbeats++
		}
		if change.Heartbeat && !opts.Heartbeats {
			return
		}
		if p, ok := objectPath(change.Key); ok {
			change.Kind, change.Namespace, change.Name = kinds[p.Type()], p.Namespace, p.Name
		}
		r.Changes = append(r.Changes, change)
	})
	r.Summary = summarise(r.Changes)
	return r, err
}

func (c *comparer) compareAll(pairs []pair, changes []Change) ([]Change, error) {
	for _, p := range pairs {
		change := Change{Key: p.key, ExactKey: jsonout.Exact(p.key), Change: Changed, Fields: []string{}, Details: []Field{}}
		switch {
		case p.from == nil:
			change.Change, change.Heartbeat = Added, isNoise(p.key)
		case p.to == nil:
			change.Change, change.Heartbeat = Removed, isNoise(p.key)
		default:
			old, now, err := c.read(p)
			if err != nil {
				return nil, err
			} else if !c.compareValues(&change, old, now) {
				continue
			}
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// twoClusters goes by the namespaces that nobody can delete, whose UIDs therefore last as long as their cluster.
func (c *comparer) twoClusters(pairs []pair) (bool, error) {
	for _, p := range pairs {
		path, _ := kube.ParseKey(p.key)
		if p.from == nil || p.to == nil || !path.Is("namespaces") || path.Name != "kube-system" {
			continue
		}
		old, now, err := c.read(p)
		if err != nil {
			return false, err
		}
		a, _ := c.Ring.Open([]byte(p.key), old.stored) // one that does not open shows nothing
		b, _ := c.Ring.Open([]byte(p.key), now.stored)
		return a != nil && b != nil && a.UID != b.UID, nil
	}
	return false, nil
}

// kinds names the kind of each resource. For one that is not built in, it takes that from the first object.
func (c *comparer) kinds(pairs []pair) (map[string]string, error) {
	kinds := map[string]string{}
	for _, p := range pairs {
		path, ok := objectPath(p.key)
		if !ok || kinds[path.Type()] != "" {
			continue
		}
		if kinds[path.Type()] = path.Kind(); kube.IsBuiltInResource(path.Type()) || path.IsInternal() {
			continue
		}
		old, now, err := c.read(p)
		if err != nil {
			return nil, err
		}
		for _, side := range []value{old, now} {
			if o, err := c.Ring.Open([]byte(p.key), side.stored); err == nil {
				kinds[path.Type()] = o.Kind
			}
		}
	}
	return kinds, nil
}

// objectPath is ParseKey, which lets a key pass that has two slashes in place of a resource.
func objectPath(key string) (kube.Path, bool) {
	p, ok := kube.ParseKey(key)
	return p, ok && p.Resource != ""
}

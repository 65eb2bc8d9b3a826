package snap

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Store is the v2 store as JSON: membership under /0, user keys under /1, v2 auth under /2.
type Store []byte

// Contents is what a v2 store holds.
type Contents struct {
	Membership etcd.Membership
	Version    etcd.Version
	// StoredVersion is the same as text, which may name an etcd 2.
	StoredVersion string
	// UserKeys names everything outside /0.
	UserKeys []string
}

type v2node struct {
	Path     string
	Value    string
	Children map[string]*v2node
}

func (n *v2node) child(name string) *v2node {
	if n == nil || n.Children[name] == nil {
		return &v2node{}
	}
	return n.Children[name]
}

// Contents decodes the store.
func (s Store) Contents() (Contents, error) {
	var top struct{ Root *v2node }
	if err := json.Unmarshal(s, &top); err != nil {
		return Contents{}, fmt.Errorf("the v2 store does not decode: %w", err)
	}
	cluster := top.Root.child("0")
	version := cluster.child("version").Value
	c := Contents{Version: etcd.OnDisk(version), StoredVersion: version}
	for hexID, n := range cluster.child("members").Children {
		parts := [][]byte{[]byte(n.child("raftAttributes").Value)}
		if attributes := n.child("attributes").Value; attributes != "" {
			parts = append(parts, []byte(attributes))
		}
		m, err := etcd.DecodeMember(parts...)
		if err = errors.Join(err, m.ID.UnmarshalText([]byte(hexID))); err != nil {
			return Contents{}, fmt.Errorf("a member in the v2 store does not decode: %w", err)
		}
		c.Membership.Members = append(c.Membership.Members, m)
	}
	for hexID := range cluster.child("removed_members").Children {
		var id etcd.ID
		if id.UnmarshalText([]byte(hexID)) == nil {
			c.Membership.Removed = append(c.Membership.Removed, id)
		}
	}
	c.Membership.Sort()
	for _, tree := range []string{"1", "2"} {
		for _, n := range top.Root.child(tree).Children {
			c.UserKeys = n.leaves(c.UserKeys)
		}
	}
	slices.Sort(c.UserKeys)
	return c, nil
}

func (n *v2node) leaves(out []string) []string {
	switch {
	case n == nil:
		return out
	case len(n.Children) == 0:
		return append(out, UserKey(n.Path))
	}
	for _, child := range n.Children {
		out = child.leaves(out)
	}
	return out
}

// UserKey turns a path in the store into the key that a v2 client uses.
func UserKey(path string) string {
	if len(path) > 2 && path[:3] == "/1/" {
		return path[2:]
	}
	return path
}

// WithCluster returns the store with its /0 tree taken from other, and all else as it was.
func (s Store) WithCluster(other Store) (Store, error) {
	cluster, err := dig(other, "Root", "Children", "0")
	if err != nil {
		return nil, err
	}
	return graft(s, cluster, "Root", "Children", "0")
}

func dig(data []byte, path ...string) ([]byte, error) {
	for _, name := range path {
		var object map[string]json.RawMessage
		if err := json.Unmarshal(data, &object); err != nil {
			return nil, err
		}
		data = object[name]
	}
	return data, nil
}

func graft(data, value []byte, path ...string) ([]byte, error) {
	if len(path) == 0 {
		return value, nil
	}
	object := map[string]json.RawMessage{}
	err := json.Unmarshal(data, &object)
	if err != nil || object == nil {
		return nil, errors.Join(errors.New("the v2 store has no root"), err)
	}
	if object[path[0]], err = graft(object[path[0]], value, path[1:]...); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

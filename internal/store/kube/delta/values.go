package delta

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// value is one side of a key.
type value struct {
	stored []byte
	leased bool
	object *kube.Object
	fields kube.Fields
	// err says why there are no fields.
	err error
}

func (c *comparer) read(p pair) (old, now value, err error) {
	load := func(pool *mvcc.Pool, row *mvcc.Row) (v value) {
		if row != nil && err == nil {
			v.leased = row.Lease != 0
			v.stored, err = pool.Value(*row)
		}
		return v
	}
	old, now = load(c.from, p.from), load(c.to, p.to)
	return old, now, err
}

func (v *value) decode(key string, ring *kube.Keyring) {
	if v.object, v.err = ring.Open([]byte(key), v.stored); v.err == nil {
		v.fields, v.err = v.object.Fields()
	}
}

func (v *value) plain() bool { return errors.Is(v.err, kube.ErrNotObject) }

// compareValues fills in the change of a key that both states have, and reports whether there is one.
func (c *comparer) compareValues(change *Change, old, now value) bool {
	var fields []Field
	if old.leased != now.leased { // their IDs mean nothing in another cluster, and kine has none
		fields = append(fields, between("(has a lease)", old.leased, now.leased))
	}
	if !bytes.Equal(old.stored, now.stored) {
		old.decode(change.Key, c.Ring)
		now.decode(change.Key, c.Ring)
		hide := !c.Secrets && (kube.IsSecret(change.Key, old.object) || kube.IsSecret(change.Key, now.object))
		switch {
		case old.plain() && now.plain():
			fields = append(fields, comparePlain(old.stored, now.stored, hide)...)
		case old.err != nil || now.err != nil:
			change.Unreadable = unreadable(old.err, now.err)
		default:
			fields = append(fields, c.compareObjects(change, old, now, hide)...)
		}
	}
	if len(fields) == 0 && change.Unreadable == "" {
		return false
	}
	idle := func(f Field) bool { return f.idle }
	change.Heartbeat = isNoise(change.Key) || change.Unreadable == "" && len(slices.DeleteFunc(slices.Clone(fields), idle)) == 0
	if !c.Heartbeats {
		fields = slices.DeleteFunc(fields, idle)
	}
	for _, f := range fields {
		change.Fields, change.Details = append(change.Fields, f.Path), append(change.Details, f)
	}
	return true
}

func unreadable(old, now error) string {
	for _, err := range []error{now, old} {
		if locked, ok := errors.AsType[*kube.Locked](err); ok {
			return "it cannot be decrypted, so it may only have been encrypted again: " + locked.Error()
		}
	}
	if now != nil {
		return "its value in the second state does not decode: " + now.Error()
	}
	return "its value in the first state does not decode: " + old.Error()
}

func (c *comparer) compareObjects(change *Change, old, now value, hide bool) []Field {
	change.Recreated = !c.unrelated && old.object.UID != now.object.UID && old.object.UID != "" && now.object.UID != ""
	if partial := cmp.Or(now.object.Partial(), old.object.Partial()); partial != "" && !old.object.SameBody(now.object) {
		change.Unreadable = "more may have changed than is shown: " + partial
	}
	if c.unrelated {
		dropIdentity(old.fields)
		dropIdentity(now.fields)
	}
	path, _ := kube.ParseKey(change.Key)
	fields := compareFields(old.fields, now.fields, hide)
	for i := range fields {
		fields[i].idle = isIdle(path, fields[i])
	}
	return fields
}

// dropIdentity takes out what no two clusters have in common.
func dropIdentity(f kube.Fields) {
	meta := f.Map("metadata")
	meta.Drop("uid", "creationTimestamp", "managedFields", "generation")
	for _, owner := range meta.Items("ownerReferences") {
		owner.Drop("uid")
	}
	for _, condition := range f.Map("status").Items("conditions") {
		condition.Drop("lastTransitionTime", "lastUpdateTime")
	}
}

// wholeValue is the path of a value that has no fields.
const wholeValue = "value"

// comparePlain goes by field for JSON objects, unless only their layout differs.
func comparePlain(old, now []byte, hide bool) []Field {
	if hide {
		return []Field{{Path: wholeValue, Change: Changed, Hidden: true}}
	}
	if a, b := JSONObject(old), JSONObject(now); a != nil && b != nil {
		if fields := compareFields(a, b, false); len(fields) > 0 {
			return fields
		}
	}
	describe := func(value []byte) string {
		if IsText(value) {
			return string(value)
		}
		return "(" + prose.Size(int64(len(value))) + " that are not text)"
	}
	return []Field{between(wholeValue, describe(old), describe(now))}
}

// IsText reports whether a value can be shown as it is.
func IsText(value []byte) bool { return utf8.Valid(value) && !bytes.Contains(value, []byte{0}) }

// JSONObject reads a plain value, and returns nil unless it is a JSON object.
func JSONObject(value []byte) kube.Fields {
	if !json.Valid(value) {
		return nil
	}
	f, _ := kube.ParseFields(value) // nil for JSON that is not an object
	return f
}

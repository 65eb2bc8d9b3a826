package plan

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// UnprovenKey is a key that may not be as the cluster left it.
type UnprovenKey struct {
	Key string `json:"key"`
	// ExactKey is set if Key is not UTF-8.
	ExactKey []byte           `json:"key_base64,omitempty"`
	State    verdict.Currency `json:"state"`
	// AsOfRevision is the last at which the key is known to have had its value. AsOfTime is about when that was, by the
	// timestamps in Kubernetes objects. Either is nil if it is not known.
	AsOfRevision *etcd.Revision `json:"as_of_revision"`
	AsOfTime     *time.Time     `json:"as_of_time"`
	// Unconfirmed is set if its value is from a write that may have failed. The key may then never have had it.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// bytesPerUnproven is about what a key takes in a list, and then in a JSON document that is held whole.
const bytesPerUnproven = 1000

// list fills in Unproven if there is room, as there always is for a program that uses this module as a library.
func (c *Census) list(found *verdict.Census) {
	if c.unlisted = found; memory.Fits(int64(c.Doubted()) * bytesPerUnproven) {
		c.Unproven, c.unlisted = slices.AppendSeq(make([]UnprovenKey, 0, c.Doubted()), UnprovenKeys(c)), nil
	}
}

// UnprovenKeys yields each key of a census that is not proven current, even if there are too many to list.
func UnprovenKeys(c *Census) iter.Seq[UnprovenKey] {
	if c.unlisted == nil {
		return slices.Values(c.Unproven)
	}
	return func(yield func(UnprovenKey) bool) {
		for k := range c.unlisted.Keys() {
			if k.Currency != verdict.Current && !yield(unprovenKey(k)) {
				return
			}
		}
	}
}

func unprovenKey(k verdict.KeyCurrency) UnprovenKey {
	u := UnprovenKey{Key: string(k.Key), State: k.Currency, Unconfirmed: k.Unconfirmed}
	if !utf8.Valid(k.Key) {
		u.ExactKey = []byte(u.Key)
	}
	if k.AsOf != 0 {
		u.AsOfRevision = new(k.AsOf)
	}
	if !k.Time.IsZero() {
		u.AsOfTime = new(k.Time)
	}
	return u
}

// MarshalJSON names every unproven key, or else fails.
func (c Census) MarshalJSON() ([]byte, error) {
	if c.unlisted != nil {
		if err := memory.Need("to name each key that is not proven current", int64(c.Doubted())*bytesPerUnproven); err != nil {
			return nil, err
		}
		c.Unproven = slices.Collect(UnprovenKeys(&c))
	}
	type plain Census
	var buf bytes.Buffer
	out := json.NewEncoder(&buf)
	out.SetEscapeHTML(false) // that is the caller's choice
	err := out.Encode(plain(c))
	return buf.Bytes(), err
}

// WriteJSON prints the report, without holding the text of all its unproven keys at once.
func (r Report) WriteJSON(w io.Writer) error {
	if r.Data == nil || r.Data.Census == nil {
		return jsonout.Write(w, r)
	}
	keys := UnprovenKeys(r.Data.Census)
	r.Data = new(*r.Data)
	r.Data.Census = new(*r.Data.Census)
	r.Data.Census.Unproven, r.Data.Census.unlisted = []UnprovenKey{}, nil
	const depth = 3 // data.census.unproven
	return jsonout.WriteFilled(w, r, "unproven", depth, keys)
}

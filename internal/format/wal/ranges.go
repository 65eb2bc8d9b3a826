package wal

import (
	"bytes"

	"k8s.io/utils/third_party/forked/golang/btree"
)

// Ranges is the keys that some writes cover. Adding and asking take logarithmic time. The zero value is empty.
type Ranges struct {
	// spans do not touch each other.
	spans *btree.BTree[keySpan]
}

// keySpan is the keys from one up to another, or with no end all that follow.
type keySpan struct{ from, end []byte }

func (s keySpan) endsBefore(key []byte) bool { return s.end != nil && bytes.Compare(s.end, key) < 0 }

// Add takes in what a write covers. It keeps none of the write's bytes.
func (r *Ranges) Add(w Write) {
	added := keySpan{bytes.Clone(w.Key), bytes.Clone(w.End)}
	switch {
	case len(w.End) == 0:
		added.end = append(bytes.Clone(w.Key), 0)
	case string(w.End) == "\x00":
		added.end = nil
	case bytes.Compare(w.End, w.Key) <= 0:
		return
	}
	if r.spans == nil {
		r.spans = btree.New(16, func(a, b keySpan) bool { return bytes.Compare(a.from, b.from) < 0 })
	}
	if before, found := r.startingBy(added.from); found && !before.endsBefore(added.from) {
		added.from = before.from
	}
	var joined []keySpan
	r.spans.AscendGreaterOrEqual(added, func(s keySpan) bool {
		if added.endsBefore(s.from) {
			return false
		}
		joined = append(joined, s)
		return true
	})
	for _, s := range joined {
		r.spans.Delete(s)
		if s.end == nil || added.endsBefore(s.end) {
			added.end = s.end
		}
	}
	r.spans.ReplaceOrInsert(added)
}

// Covers reports whether any of the writes touches key.
func (r *Ranges) Covers(key []byte) bool {
	s, found := r.startingBy(key)
	return found && (s.end == nil || bytes.Compare(key, s.end) < 0)
}

// startingBy returns the last span that does not start after key.
func (r *Ranges) startingBy(key []byte) (last keySpan, found bool) {
	if r.spans != nil {
		r.spans.DescendLessOrEqual(keySpan{from: key}, func(s keySpan) bool {
			last, found = s, true
			return false
		})
	}
	return last, found
}

package kube

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"time"
	"unicode/utf8"
)

func (h *head) skimJSON(document []byte) bool {
	s := skimmer{data: document}
	return s.object(func(name []byte) bool {
		switch string(name) {
		case "apiVersion":
			return s.plain(&h.apiVersion)
		case "kind":
			return s.plain(&h.kind)
		case "metadata":
			return s.object(func(name []byte) bool { return s.metadataMember(name, h) })
		}
		// Go's decoder ignores case, and a name may hide behind escapes.
		means := func(field string) bool { return bytes.EqualFold(name, []byte(field)) }
		disguised := means("apiVersion") || means("kind") || means("metadata") || bytes.ContainsRune(name, '\\')
		return !disguised && s.value(0)
	}) && s.peek() == 0 && s.at == len(document)
}

// skimmer steps through JSON. Its methods report whether what they stepped over is plainly sound.
type skimmer struct {
	data []byte
	at   int
}

func (s *skimmer) metadataMember(name []byte, h *head) bool {
	switch string(name) {
	case "name":
		return s.plain(&h.name)
	case "namespace":
		return s.plain(&h.namespace)
	case "uid":
		return s.plain(&h.uid)
	case "generateName", "selfLink", "resourceVersion", "clusterName":
		return s.text()
	case "generation", "deletionGracePeriodSeconds":
		s.peek()
		start := s.at
		return (s.word("0") || s.digits()) && s.at-start < len("9223372036854775807")
	case "creationTimestamp":
		return s.time(&h.created)
	case "deletionTimestamp":
		h.terminating = true
		return s.time(&h.deleted)
	case "labels", "annotations":
		return s.object(func([]byte) bool { return s.text() })
	case "finalizers":
		h.orphans = false
		return s.array(func() bool {
			var name []byte
			ok := s.plain(&name)
			h.finalizer(name)
			return ok
		})
	case "ownerReferences":
		return len(h.refs) == 0 && s.array(func() bool {
			h.refs = append(h.refs, label{})
			return s.object(func(name []byte) bool { return s.referenceMember(name, &h.refs[len(h.refs)-1]) })
		})
	case "managedFields":
		return h.managed.IsZero() && s.array(func() bool {
			var at time.Time
			ok := s.object(func(name []byte) bool { return s.managerMember(name, &at) })
			h.managed = later(h.managed, at)
			return ok
		})
	}
	return false
}

func (s *skimmer) referenceMember(name []byte, ref *label) bool {
	switch string(name) {
	case "apiVersion":
		return s.plain(&ref.apiVersion)
	case "kind":
		return s.plain(&ref.kind)
	case "name":
		return s.plain(&ref.name)
	case "uid":
		return s.plain(&ref.uid)
	case "controller", "blockOwnerDeletion":
		s.peek()
		return s.word("true") || s.word("false")
	}
	return false
}

func (s *skimmer) managerMember(name []byte, at *time.Time) bool {
	switch string(name) {
	case "manager", "operation", "apiVersion", "fieldsType", "subresource":
		return s.text()
	case "time":
		return s.time(at)
	}
	return string(name) == "fieldsV1" && s.value(0)
}

// raw returns what stands between the quotes of a string.
func (s *skimmer) raw() (_ []byte, ok bool) {
	s.peek()
	start := s.at
	if !s.text() {
		return nil, false
	}
	return s.data[start+1 : s.at-1], true
}

// plain reads a string that the decoder would leave as it is.
func (s *skimmer) plain(into *[]byte) bool {
	raw, ok := s.raw()
	*into = raw
	return ok && bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw)
}

func (s *skimmer) time(into *time.Time) bool {
	raw, ok := s.raw()
	var err error
	*into, err = time.Parse(time.RFC3339, string(raw))
	return ok && err == nil
}

// maxNesting is well inside the decoder's own limit.
const maxNesting = 1000

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }

// peek skips white space and returns the next byte, or 0 at the end.
func (s *skimmer) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' || !isSpace(c) {
			return c
		}
	}
	return 0
}

func (s *skimmer) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *skimmer) value(depth int) bool {
	switch c := s.peek(); c {
	case '"':
		return s.text()
	case '{', '[':
		return depth < maxNesting && s.members(c == '{', depth+1)
	}
	return s.word("true") || s.word("false") || s.word("null") || s.number()
}

// members steps over the object or array that starts here. Most of an object's bytes pass here, so it first tries what
// the API server mostly writes: plain strings, and no white space.
func (s *skimmer) members(named bool, depth int) bool {
	closing := byte(']')
	if named {
		closing = '}'
	}
	s.at++
	if s.take(closing) {
		return true
	}
	for data := s.data; ; {
		if named {
			if at := plainText(data, s.at); at > 0 && data[at] == ':' {
				s.at = at + 1
			} else if !s.text() || !s.take(':') {
				return false
			}
		}
		if at := plainText(data, s.at); at > 0 {
			s.at = at
		} else if !s.value(depth) {
			return false
		}
		if s.at < len(data) && data[s.at] == ',' {
			s.at++
		} else if !s.take(',') {
			return s.take(closing)
		}
	}
}

// plainText returns the end of a string that starts at a position, has no escapes and is not the last thing in the data.
// Otherwise it returns 0.
func plainText(data []byte, at int) int {
	if at >= len(data) || data[at] != '"' {
		return 0
	}
	for at++; at+8 < len(data); at += 8 {
		if n := plainBytes(binary.LittleEndian.Uint64(data[at:])); n < 8 {
			if data[at+n] == '"' {
				return at + n + 1
			}
			break
		}
	}
	return 0
}

// object has each step over the value of every member.
func (s *skimmer) object(each func(name []byte) bool) bool {
	return s.list('{', '}', func() bool {
		name, ok := s.raw()
		return ok && s.take(':') && each(name)
	})
}

func (s *skimmer) array(each func() bool) bool { return s.list('[', ']', each) }

func (s *skimmer) list(opening, closing byte, each func() bool) bool {
	if !s.take(opening) {
		return false
	}
	if s.take(closing) {
		return true
	}
	for each() {
		if !s.take(',') {
			return s.take(closing)
		}
	}
	return false
}

func (s *skimmer) text() bool {
	if s.peek() != '"' {
		return false
	}
	data := s.data
	for at := s.at + 1; at < len(data); at++ {
		for at+8 < len(data) {
			n := plainBytes(binary.LittleEndian.Uint64(data[at:]))
			at += n
			if n < 8 {
				break
			}
		}
		switch c := data[at]; {
		case c == '"':
			s.at = at + 1
			return true
		case c < ' ':
			return false
		case c != '\\':
		case at+5 < len(data) && data[at+1] == 'u' && len(bytes.TrimLeft(data[at+2:at+6], "0123456789abcdefABCDEF")) == 0:
			at += 5
		case at+1 < len(data) && bytes.IndexByte([]byte(`"\/bfnrt`), data[at+1]) >= 0:
			at++
		default:
			return false
		}
	}
	return false
}

// plainBytes is how many of eight bytes come before the first quote, backslash or control character.
func plainBytes(word uint64) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	below := func(x, limit uint64) uint64 { return (x - limit*ones) &^ x & highs }
	return bits.TrailingZeros64(below(word, ' ')|below(word^'"'*ones, 1)|below(word^'\\'*ones, 1)) / 8
}

func (s *skimmer) word(w string) bool {
	if rest := s.data[s.at:]; len(rest) < len(w) || string(rest[:len(w)]) != w {
		return false
	}
	s.at += len(w)
	return true
}

func (s *skimmer) number() bool {
	s.word("-")
	if !s.word("0") && !s.digits() || s.word(".") && !s.digits() {
		return false
	}
	if !s.word("e") && !s.word("E") {
		return true
	}
	if !s.word("+") {
		s.word("-")
	}
	return s.digits()
}

func (s *skimmer) digits() bool {
	start := s.at
	for s.at < len(s.data) && s.data[s.at]-'0' <= 9 {
		s.at++
	}
	return s.at > start
}

package kube

import (
	"bytes"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/wire"
)

// An audit needs few of an object's fields, and decoding the others takes most of its time. So the bulky ones are
// checked in place and then kept from the decoder. Whatever is not plainly sound goes to the decoder after all, which
// has the last word.

// The bulky fields of ObjectMeta, and the two messages inside a ManagedFieldsEntry.
const (
	labelsField      = 11
	annotationsField = 12
	managedField     = 17
	timeField        = 4
	fieldsV1Field    = 7
)

// skimMeta returns an ObjectMeta message without its labels, annotations and managed fields.
func skimMeta(meta []byte) []byte {
	kept, start, sound := make([]byte, 0, 256), 0, true
	m := wire.Read(meta)
	for sound && m.Next() {
		end := len(meta) - m.Rest()
		switch m.Field {
		case labelsField, annotationsField:
			sound = flat(m.Bytes(), true)
		case managedField:
			sound = soundManager(m.Bytes())
		default:
			kept = append(kept, meta[start:end]...)
		}
		start = end
	}
	if !sound || !m.OK() {
		return meta
	}
	return kept
}

// flat reports whether a message is well formed and holds only strings, or else only numbers.
func flat(message []byte, strings bool) bool {
	m := wire.Read(message)
	for m.Next() {
		if strings {
			m.Bytes()
		} else {
			m.Uint()
		}
	}
	return m.OK()
}

func soundManager(entry []byte) bool {
	m := wire.Read(entry)
	for m.Next() {
		if data := m.Bytes(); m.Field == timeField && !flat(data, false) || m.Field == fieldsV1Field && !flat(data, true) {
			return false
		}
	}
	return m.OK()
}

// skimJSON returns a JSON object with null for its labels, annotations and managed fields, and for all outside its metadata.
func skimJSON(document []byte) []byte {
	s := skimmer{data: document, kept: make([]byte, 0, 512)}
	if !s.value(inRoot, 0) || s.peek() != 0 || s.at < len(document) {
		return document
	}
	return append(s.kept, document[s.copied:]...)
}

// scope is where in an object a JSON value stands.
type scope uint8

const (
	elsewhere scope = iota
	inRoot
	inMetadata
	inManagers
	inTextMap
	// A value in one of these scopes is left out.
	textMap
	unused
)

// member is the scope of the value under a name. Go's decoder ignores case, and a name may hide behind escapes.
func (s scope) member(name []byte) scope {
	switch is := func(field string) bool { return string(name) == field }; {
	case s == inRoot && is("metadata"):
		return inMetadata
	case s == inRoot && !bytes.ContainsRune(name, '\\') &&
		!slices.ContainsFunc([]string{"apiVersion", "kind", "metadata"}, func(field string) bool { return bytes.EqualFold(name, []byte(field)) }):
		return unused
	case s == inMetadata && (is("labels") || is("annotations")):
		return textMap
	case s == inMetadata && is("managedFields"):
		return inManagers
	case s == inManagers && is("fieldsV1"):
		return unused
	case s == textMap:
		return inTextMap
	}
	return elsewhere
}

// skimmer steps through JSON. Its methods report whether what they stepped over is valid.
type skimmer struct {
	data, kept []byte
	// data has been read up to at, and is accounted for in kept up to copied.
	at, copied int
}

// maxNesting is well inside the decoder's own limit.
const maxNesting = 1000

// peek skips white space and returns the next byte, or 0 at the end.
func (s *skimmer) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' || c != ' ' && c != '\t' && c != '\n' && c != '\r' {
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

func (s *skimmer) value(in scope, depth int) (ok bool) {
	first := s.peek()
	start := s.at
	switch {
	case first == '"':
		ok = s.text() && in != textMap
	case in == inTextMap || depth > maxNesting:
	case first == '{':
		ok = s.object(in, depth)
	case in == textMap:
	case first == '[':
		ok = s.array(in, depth)
	default:
		ok = s.word("true") || s.word("false") || s.word("null") || s.number()
	}
	if ok && in >= textMap {
		s.kept, s.copied = append(append(s.kept, s.data[s.copied:start]...), "null"...), s.at
	}
	return ok
}

func (s *skimmer) object(in scope, depth int) bool {
	if s.at++; s.take('}') {
		return true
	}
	for s.peek() == '"' {
		start, inner := s.at, elsewhere
		if !s.text() {
			return false
		}
		if in != elsewhere {
			inner = in.member(s.data[start+1 : s.at-1])
		}
		if !s.take(':') || !s.value(inner, depth+1) {
			return false
		}
		if !s.take(',') {
			return s.take('}')
		}
	}
	return false
}

func (s *skimmer) array(in scope, depth int) bool {
	if s.at++; s.take(']') {
		return true
	}
	if in != inManagers {
		in = elsewhere
	}
	for s.value(in, depth+1) {
		if !s.take(',') {
			return s.take(']')
		}
	}
	return false
}

func (s *skimmer) text() bool {
	data := s.data
	for at := s.at + 1; at < len(data); at++ {
		switch c := data[at]; {
		case c > '"' && c != '\\':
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
	if s.word("e+") || s.word("e-") || s.word("e") || s.word("E+") || s.word("E-") || s.word("E") {
		return s.digits()
	}
	return true
}

func (s *skimmer) digits() bool {
	start := s.at
	for s.at < len(s.data) && s.data[s.at]-'0' <= 9 {
		s.at++
	}
	return s.at > start
}

package kube

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"time"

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

// skimJSON returns a JSON object with only its type and its metadata, and those without the creation time, labels,
// annotations and managed fields.
func skimJSON(document []byte) []byte {
	s := skimmer{data: document, kept: make([]byte, 0, 256)}
	if !s.keep(s.rootMember) || s.peek() != 0 || s.at < len(document) {
		return document
	}
	return s.kept
}

// skimmer steps through JSON. Its methods report whether what they stepped over is sound.
type skimmer struct {
	data, kept []byte
	at         int
	// member is where the member in hand starts.
	member int
}

// keep steps through an object, and keeps its braces and whichever members each does.
func (s *skimmer) keep(each func(name []byte) bool) bool {
	s.kept = append(s.kept, '{')
	ok := s.object(each)
	s.kept = append(bytes.TrimSuffix(s.kept, []byte(",")), '}')
	return ok
}

func (s *skimmer) keepMember() bool {
	start := s.member
	ok := s.value(0)
	s.kept = append(append(s.kept, s.data[start:s.at]...), ',')
	return ok
}

func (s *skimmer) rootMember(name []byte) bool {
	// Go's decoder ignores case, and a name may hide behind escapes.
	means := func(field string) bool { return bytes.EqualFold(name, []byte(field)) }
	switch {
	case string(name) == "metadata":
		s.kept = append(s.kept, `"metadata":`...)
		ok := s.keep(s.metadataMember)
		s.kept = append(s.kept, ',')
		return ok
	case means("apiVersion") || means("kind") || means("metadata") || bytes.ContainsRune(name, '\\'):
		return s.keepMember()
	}
	return s.value(0)
}

func (s *skimmer) metadataMember(name []byte) bool {
	switch string(name) {
	case "labels", "annotations":
		return s.object(func([]byte) bool { return s.text() })
	case "creationTimestamp":
		return s.time()
	case "managedFields":
		return s.array(func() bool { return s.object(s.managerMember) })
	}
	return s.keepMember()
}

func (s *skimmer) managerMember(name []byte) bool {
	switch string(name) {
	case "manager", "operation", "apiVersion", "fieldsType", "subresource":
		return s.text()
	case "time":
		return s.time()
	}
	return string(name) == "fieldsV1" && s.value(0)
}

func (s *skimmer) time() bool {
	s.peek()
	start := s.at
	if !s.text() {
		return false
	}
	_, err := time.Parse(time.RFC3339, string(s.data[start+1:s.at-1]))
	return err == nil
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

func (s *skimmer) value(depth int) bool {
	switch s.peek() {
	case '"':
		return s.text()
	case '{':
		return depth < maxNesting && s.object(func([]byte) bool { return s.value(depth + 1) })
	case '[':
		return depth < maxNesting && s.array(func() bool { return s.value(depth + 1) })
	}
	return s.word("true") || s.word("false") || s.word("null") || s.number()
}

// object has each step over the value of every member.
func (s *skimmer) object(each func(name []byte) bool) bool {
	return s.list('{', '}', func() bool {
		s.peek()
		if s.member = s.at; !s.text() {
			return false
		}
		name := s.data[s.member+1 : s.at-1]
		return s.take(':') && each(name)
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
			if at += n; n < 8 {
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

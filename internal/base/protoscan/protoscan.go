// Package protoscan steps through protobuf fields without copying or allocating.
// The generated decoders copy every value, which would double the cost of a scan.
package protoscan

import (
	"encoding/binary"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is a cursor over the fields of one message.
type Message struct {
	// Field is the number of the current field.
	Field int

	// Stepping changes only numbers, since storing a pointer costs more while the collector runs.
	data []byte
	at   int
	kind protowire.Type
	// num is the field's value, or else its length, back from at.
	num   uint64
	state state
}

type state uint8

const (
	sound state = iota
	short
	malformed
	wrongType
)

// Read starts a cursor before the first field.
func Read(data []byte) Message { return Message{data: data} }

// Next moves to the next field. It is false at the end and after an error.
func (m *Message) Next() bool {
	if m.at == len(m.data) || m.state == short || m.state == malformed {
		return false
	}
	// Most fields have a tag of one byte, and then a number or a length of one byte.
	if rest := m.data[m.at:]; len(rest) > 1 && rest[0]|rest[1] < 0x80 && rest[0] >= 1<<3 {
		m.Field, m.kind = int(rest[0]>>3), protowire.Type(rest[0]&7)
		switch m.kind {
		case protowire.VarintType:
			m.num, m.at = uint64(rest[1]), m.at+2
			return true
		case protowire.BytesType:
			m.at += 2
			return m.take(uint64(rest[1]))
		}
	}
	tag, ok := m.varint()
	if !ok {
		return false
	}
	if tag>>3 == 0 || tag>>3 > uint64(protowire.MaxValidNumber) {
		m.state = malformed
		return false
	}
	m.Field, m.kind = int(tag>>3), protowire.Type(tag&7)
	switch m.kind {
	case protowire.VarintType:
		m.num, ok = m.varint()
		return ok
	case protowire.BytesType:
		n, ok := m.varint()
		return ok && m.take(n)
	case protowire.Fixed64Type:
		return m.take(8)
	case protowire.Fixed32Type:
		return m.take(4)
	}
	m.state = malformed
	return false
}

func (m *Message) varint() (uint64, bool) {
	rest := m.data[m.at:]
	if len(rest) > 1 && rest[0]&rest[1] < 0x80 { // it ends within two bytes
		m.at++
		if rest[0] < 0x80 {
			return uint64(rest[0]), true
		}
		m.at++
		return uint64(rest[0]&0x7f) | uint64(rest[1])<<7, true
	}
	v, n := binary.Uvarint(rest)
	switch {
	case n > 0:
		m.at += n
	case n == 0:
		m.state = short
	default:
		m.state = malformed
	}
	return v, n > 0
}

func (m *Message) take(n uint64) bool {
	if n > uint64(m.Rest()) {
		m.state = short
		return false
	}
	m.num, m.at = n, m.at+int(n)
	return true
}

// IsBytes reports whether the current field is length-delimited.
func (m *Message) IsBytes() bool { return m.kind == protowire.BytesType }

// Uint is the current field as a varint.
func (m *Message) Uint() uint64 {
	if m.kind != protowire.VarintType {
		m.state = wrongType
		return 0
	}
	return m.num
}

// Bytes is the current field as bytes or a nested message. It points into the input.
func (m *Message) Bytes() []byte {
	if !m.IsBytes() {
		m.state = wrongType
		return nil
	}
	return m.data[m.at-int(m.num) : m.at : m.at]
}

// Rest is the number of bytes after the current field.
func (m *Message) Rest() int { return len(m.data) - m.at }

// OK reports whether all that was read was well formed and of the type asked for.
func (m *Message) OK() bool { return m.state == sound }

// Short reports whether the message ended inside a field.
func (m *Message) Short() bool { return m.state == short }

// WrongType reports whether the framing held but a field had another type than was asked for.
func (m *Message) WrongType() bool { return m.state == wrongType }

// Bytes returns the first length-delimited field with this number, or nil.
func Bytes(data []byte, field int) []byte {
	for m := Read(data); m.Next(); {
		if m.Field == field && m.IsBytes() {
			return m.Bytes()
		}
	}
	return nil
}

// Uint returns the first varint field with this number, or 0.
func Uint(data []byte, field int) uint64 {
	for m := Read(data); m.Next(); {
		if m.Field == field && m.kind == protowire.VarintType {
			return m.num
		}
	}
	return 0
}

// Offset is where a field that is not empty starts in the data that it points into.
func Offset(data, field []byte) int {
	return int(uintptr(unsafe.Pointer(&field[0])) - uintptr(unsafe.Pointer(&data[0])))
}

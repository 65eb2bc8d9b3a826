package sqlite

import (
	"bytes"
	"cmp"
)

// Type is that of one stored value.
type Type byte

// The types.
const (
	Null Type = iota
	Integer
	Real
	Blob
	Text
)

// Value is one column of a row. Bytes is valid only until the next row is read.
type Value struct {
	Type  Type
	Int   int64
	Bytes []byte
}

func isNull(v Value) bool { return v.Type == Null }

// set makes v a copy of a value, in bytes of its own.
func (v *Value) set(to *Value) {
	v.Type, v.Int = to.Type, to.Int
	if to.Type >= Blob {
		v.Bytes = append(v.Bytes[:0], to.Bytes...)
	}
}

var typeOrder = [...]int{Null: 0, Integer: 1, Real: 2, Text: 3, Blob: 4}

// compare orders values as an index does, unless one is a Real.
func compare(a, b *Value) int {
	switch {
	case a.Type != b.Type:
		return typeOrder[a.Type] - typeOrder[b.Type]
	case a.Type >= Blob:
		return bytes.Compare(a.Bytes, b.Bytes)
	}
	return cmp.Compare(a.Int, b.Int)
}

// varint reads up to nine bytes, big-endian, of which the last gives eight bits. n is 0 if data ends first.
func varint(data []byte) (value int64, n int) {
	for i, b := range data {
		if i == 8 {
			return value<<8 | int64(b), 9
		}
		value = value<<7 | int64(b&0x7f)
		if b < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}

// maxColumns is SQLite's own default limit.
const maxColumns = 2000

var numberSizes = [...]int64{0, 1, 2, 3, 4, 6, 8, 8, 0, 0}

// decode appends the values of a record: its header's length, each value's serial type, then the values. The record
// has size bytes, of which payload may be only the start; the values that it lacks are left out.
func decode(columns []Value, payload []byte, size int64) (_ []Value, ok bool) {
	end, n := varint(payload)
	if n == 0 || end < int64(n) || end > int64(len(payload)) {
		return nil, false
	}
	types, at := payload[n:end], end
	for len(types) > 0 {
		serial, n := int64(types[0]), 1
		if serial >= 0x80 {
			serial, n = varint(types)
		}
		isType := serial >= 0 && serial != 10 && serial != 11 // SQLite reserves those two
		if n == 0 || !isType || len(columns) >= maxColumns {
			return nil, false
		}
		length := (serial - 12) >> 1
		if serial < 12 {
			length = numberSizes[serial]
		}
		if length > size-at {
			return nil, false
		}
		types, at = types[n:], at+length
		if at > int64(len(payload)) {
			continue
		}
		// This runs for every value in the file, and filling one in place takes half as long as copying it there.
		columns = append(columns, Value{})
		switch v, data := &columns[len(columns)-1], payload[at-length:at]; {
		case serial >= 12:
			v.Type, v.Bytes = Blob+Type(serial&1), data
		case serial >= 8:
			v.Type, v.Int = Integer, serial-8
		case serial == 7:
			v.Type = Real
		case serial > 0:
			v.Type, v.Int = Integer, signed(data)
		}
	}
	return columns, at == size
}

func signed(data []byte) int64 {
	number := int64(int8(data[0]))
	for _, b := range data[1:] {
		number = number<<8 | int64(b)
	}
	return number
}

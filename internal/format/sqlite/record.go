package sqlite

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
	for types, at := payload[n:end], end; ; {
		if len(types) == 0 {
			return columns, at == size
		}
		serial, n := varint(types)
		isType := serial >= 0 && serial != 10 && serial != 11 // SQLite reserves those two
		if n == 0 || !isType || len(columns) >= maxColumns {
			return nil, false
		}
		length := (serial - 12) / 2
		if serial < 12 {
			length = numberSizes[serial]
		}
		if length > size-at {
			return nil, false
		}
		types, at = types[n:], at+length
		if at <= int64(len(payload)) {
			columns = append(columns, valueOf(serial, payload[at-length:at]))
		}
	}
}

func valueOf(serial int64, data []byte) Value {
	switch {
	case serial >= 12:
		return Value{Type: Blob + Type(serial%2), Bytes: data}
	case serial >= 8:
		return Value{Type: Integer, Int: serial - 8}
	case serial == 7:
		return Value{Type: Real}
	case serial == 0:
		return Value{}
	}
	number := int64(int8(data[0]))
	for _, b := range data[1:] {
		number = number<<8 | int64(b)
	}
	return Value{Type: Integer, Int: number}
}

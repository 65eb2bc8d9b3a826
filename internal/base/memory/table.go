package memory

import (
	"reflect"
	"slices"
	"unsafe"
)

// A table is a slice whose items hold no pointers, since the collector does not look into scratch space. The built-in
// append works on one, but takes it back to the heap once it is full.

// smallest is the size below which a table is not worth a file.
var smallest = 256 << 10

// hugeFrom is the size from which a table has huge pages of its own.
const hugeFrom = 4 << 20

// Table is make([]T, n).
func Table[T any](n int) []T {
	size := n * sizeOf[T]()
	if g := governed.Load(); g != nil && size >= smallest {
		if hasPointers(reflect.TypeFor[T]()) {
			panic("memory: a table of " + reflect.TypeFor[T]().String() + " would hide its pointers from the collector")
		}
		if data := g.spill(size); data != nil {
			return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), n)
		}
	}
	table := make([]T, n)
	if size >= hugeFrom && governed.Load() != nil {
		preferHugePages(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(table))), size))
	}
	return table
}

// Empty is make([]T, 0, n).
func Empty[T any](n int) []T { return Table[T](n)[:0] }

// Clone is slices.Clone.
func Clone[T any](s []T) []T { return Concat(s) }

// Concat is slices.Concat.
func Concat[T any](parts ...[]T) []T {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	if n == 0 {
		return nil
	}
	out := Empty[T](n)
	for _, part := range parts {
		out = append(out, part...)
	}
	return out
}

// Grow is slices.Grow. What s held stays where it is, for any other slice of it.
func Grow[T any](s []T, n int) []T {
	size, need := sizeOf[T](), len(s)+n
	if need <= cap(s) || need*size < smallest {
		return slices.Grow(s, n)
	}
	capacity := max(need, len(s)+len(s)/2)
	if start := unsafe.Pointer(unsafe.SliceData(s)); extend(start, cap(s)*size, capacity*size) {
		return unsafe.Slice((*T)(start), capacity)[:len(s)]
	}
	return append(Empty[T](capacity), s...)
}

// Append is the built-in append.
func Append[T any](s []T, items ...T) []T {
	if len(s)+len(items) > cap(s) {
		s = Grow(s, len(items))
	}
	return append(s, items...)
}

// Free gives back the scratch space of a table, of which nothing may be used afterwards. One that is never freed keeps
// its space until the process ends.
func Free[T any](table []T) {
	if cap(table)*sizeOf[T]() >= smallest {
		release(unsafe.Pointer(unsafe.SliceData(table)))
	}
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	case reflect.Array:
		return hasPointers(t.Elem())
	default:
		return t.Kind() > reflect.Complex128
	}
}

// Package lists holds a list for each of many small numbers, in two tables. It stands in for a map of slices, which would
// not fit in memory.
package lists

import (
	"iter"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

// Lists has items, which hold no pointers, under numbers. The zero value has none.
type Lists[T any] struct {
	// The items of n are those from bounds[n] to bounds[n+1].
	bounds []uint32
	items  []T
}

// Of sorts items under their numbers, which are below n, and keeps their order. It goes through them twice.
func Of[T any](n int, items iter.Seq2[int, T]) Lists[T] {
	bounds := memory.Table[uint32](n + 2)
	for number := range items {
		bounds[number+2]++
	}
	for i := 2; i < len(bounds); i++ {
		bounds[i] += bounds[i-1]
	}
	l := Lists[T]{bounds[:n+1], memory.Table[T](int(bounds[n+1]))}
	for number, item := range items {
		l.items[bounds[number+1]] = item
		bounds[number+1]++
	}
	return l
}

// Len is one more than the highest number that may have items.
func (l Lists[T]) Len() int { return max(len(l.bounds)-1, 0) }

// At returns the items under a number.
func (l Lists[T]) At(number int) []T {
	if number < 0 || number >= l.Len() {
		return nil
	}
	return l.items[l.bounds[number]:l.bounds[number+1]:l.bounds[number+1]]
}

// Free gives back the tables, of which nothing may be used afterwards.
func (l Lists[T]) Free() {
	memory.Free(l.bounds)
	memory.Free(l.items)
}

package mvcc

import (
	"bytes"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

// Compare orders two keys by their names.
func (p *Pool) Compare(a, b KeyID) int { return bytes.Compare(p.Key(a), p.Key(b)) }

// Sort puts keys in the order of their names.
func (p *Pool) Sort(keys []KeyID) {
	if len(keys) <= runKeys {
		slices.SortFunc(keys, p.Compare)
		return
	}
	unsorted, sorted := memory.Clone(keys), keys[:0]
	defer memory.Free(unsorted)
	for key := range InOrder(p, unsorted, func(key KeyID) KeyID { return key }) {
		sorted = append(sorted, key)
	}
}

// ByKey yields rows of distinct keys in key order, each with its key's name, which is valid during the loop.
func (p *Pool) ByKey(rows []Row) iter.Seq2[Row, []byte] {
	return func(yield func(Row, []byte) bool) {
		shuffled := memory.Clone(rows)
		defer memory.Free(shuffled)
		InOrder(p, shuffled, func(row Row) KeyID { return row.Key })(yield)
	}
}

// runKeys is how many keys are sorted at a time.
const runKeys = 1 << 16

// InOrder yields some items in the order of their keys, each with its key's name, which is valid during the loop. It
// shuffles the items.
//
// A plain sort would read the names at random, and so wait for the disk at each step once they are in scratch space. This
// sorts short runs, copies out their names, and merges those. If the items come in the order of their IDs, all reads are in order.
func InOrder[T any](p *Pool, items []T, keyOf func(T) KeyID) iter.Seq2[T, []byte] {
	type run struct{ at, end int }
	return func(yield func(T, []byte) bool) {
		names := keyList{bounds: memory.Empty[int](len(items) + 1)[:1]}
		defer func() { memory.Free(names.arena); memory.Free(names.bounds) }()
		var runs []run
		for part := range slices.Chunk(items, runKeys) {
			slices.SortFunc(part, func(a, b T) int { return p.Compare(keyOf(a), keyOf(b)) })
			runs = append(runs, run{names.count(), names.count() + len(part)})
			for _, item := range part {
				names.arena = memory.Append(names.arena, p.Key(keyOf(item))...)
				names.bounds = append(names.bounds, len(names.arena))
			}
		}
		order := func(a, b run) int { return bytes.Compare(names.key(KeyID(a.at)), names.key(KeyID(b.at))) }
		slices.SortFunc(runs, order)
		for len(runs) > 0 {
			least := runs[0]
			if !yield(items[least.at], names.key(KeyID(least.at))) {
				return
			}
			if least.at++; least.at == least.end {
				runs = runs[1:]
				continue
			}
			place, _ := slices.BinarySearchFunc(runs[1:], least, order)
			copy(runs, runs[1:place+1])
			runs[place] = least
		}
	}
}

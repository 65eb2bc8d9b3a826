package solve

import (
	"bytes"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// SortKeys puts keys in the order of their names.
func SortKeys(pool *mvcc.Pool, keys []mvcc.KeyID) {
	slices.SortFunc(keys, func(a, b mvcc.KeyID) int { return bytes.Compare(pool.Key(a), pool.Key(b)) })
}

// KeysIn returns the part of some sorted keys that a write covers.
func KeysIn(pool *mvcc.Pool, sorted []mvcc.KeyID, w wal.Write) (from, to int) {
	from = sort.Search(len(sorted), func(i int) bool { return bytes.Compare(pool.Key(sorted[i]), w.Key) >= 0 })
	return from, from + sort.Search(len(sorted)-from, func(i int) bool { return !w.Covers(pool.Key(sorted[from+i])) })
}

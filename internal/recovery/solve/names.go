package solve

import (
	"bytes"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// KeysIn returns the part of some sorted keys that a write covers.
func KeysIn(pool *mvcc.Pool, sorted []mvcc.KeyID, w wal.Write) (from, to int) {
	from = sort.Search(len(sorted), func(i int) bool { return bytes.Compare(pool.Key(sorted[i]), w.Key) >= 0 })
	return from, from + sort.Search(len(sorted)-from, func(i int) bool { return !w.Covers(pool.Key(sorted[from+i])) })
}

package mvcc_test

import (
	"fmt"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Keys get their IDs in batches, and a row that is refused must not shift the keys of those around it.
func TestAppendedRowsKeepTheirKeys(t *testing.T) {
	keyAt := func(revision etcd.Revision) string { return fmt.Sprint("/key/", revision%300) }
	for _, count := range []int{0, 1, 255, 256, 257, 512, 1000} {
		pool := mvcc.NewPool("")
		foreign := pool.Foreign(nil)
		var rows []mvcc.Row
		for revision := etcd.Revision(1); len(rows) < count; revision++ {
			like := mvcc.Row{Main: revision, Create: revision, Version: 1}
			stored, whole := like.Encode(nil, []byte(keyAt(revision)), []byte("value")), revision%7 != 0
			if !whole {
				stored = stored[:len(stored)-1]
			}
			var taken bool
			if rows, taken = foreign.Append(rows, like, stored, 0); taken != whole {
				t.Fatalf("the row at revision %d: whole is %t, and taken is %t", revision, whole, taken)
			}
		}
		foreign.Flush(rows)
		for _, row := range rows {
			if got := string(pool.Key(row.Key)); got != keyAt(row.Main) {
				t.Fatalf("of %d rows, that at revision %d has the key %s, not %s", count, row.Main, got, keyAt(row.Main))
			}
		}
	}
}

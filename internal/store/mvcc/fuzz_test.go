package mvcc_test

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// FuzzDB changes a db's pages, the checksummed metas too, then loads it, salvages it and reads every bucket.
func FuzzDB(f *testing.F) {
	for _, seed := range fixtures.Seeds(f) {
		if db := load(f, mvcc.NewPool(""), fuzzing.DB(seed.Pages)); !db.Whole() || len(db.Rows) == 0 {
			f.Fatalf("a seed is damaged, or has no rows: %+v", db.Status())
		}
		f.Add(seed.Pages)
	}
	path, _ := written(f, 300, 4) // a branch over several leaves, with little but structure in them
	f.Add(fuzzing.Pages(read(f, path)))
	f.Fuzz(func(t *testing.T, pages []byte) {
		data, pool := fuzzing.DB(pages), mvcc.NewPool("")
		defer pool.Close()
		fuzzing.Within(t, fuzzing.Base, len(data), func() {
			db := load(t, pool, data)
			db.Status()
			im, err := db.Salvage(t.Context())
			fixtures.Must(t, err)
			for i, row := range im.Rows {
				if _, err := im.Pool.Value(row); err != nil || i > 0 && row.RevKey().Compare(im.Rows[i-1].RevKey()) <= 0 {
					t.Fatalf("row %v is out of order, or cannot be read back: %v", row.RevKey(), err)
				}
			}
			_, _ = im.HashKV(0) // an error is an answer; a panic is not
			im.Summary()
			im.BucketDigests()
		})
	})
}

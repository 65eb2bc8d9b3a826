package mvcc_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// contents is a db as bbolt should see it.
type contents map[string]map[string]string

// randomImage has n rows with values of up to size bytes, and small buckets on both sides of what bbolt keeps inline.
func randomImage(t *testing.T, random *rand.Rand, n, size int) (*mvcc.Image, contents) {
	pool := mvcc.NewPool("")
	t.Cleanup(pool.Close)
	im, want := mvcc.Empty(pool), contents{}
	for _, name := range mvcc.Buckets {
		want[name] = map[string]string{}
	}
	for i := range etcd.Revision(n) {
		like := mvcc.Row{Main: i + 2, Create: i + 2, Version: 1}
		key, value := fmt.Append(nil, "k", i), bytes.Repeat([]byte{byte(i)}, random.IntN(size+1))
		row, err := pool.Put(like, key, value)
		fixtures.Must(t, err)
		im.Rows = append(im.Rows, row)
		want[mvcc.KeyBucket][string(row.AppendKey(nil))] = string(row.Encode(nil, key, value))
	}
	for id := range random.Int64N(1 << random.IntN(12)) {
		im.Grant(id+1, 60)
	}
	for range random.IntN(8) {
		name := bytes.Repeat([]byte{'a' + byte(random.IntN(26))}, 1+random.IntN(1<<random.IntN(14)))
		im.Bucket("authRoles")[string(name)] = mvcc.Row{Tombstone: true, Size: 1}.Encode(nil, name, nil)
	}
	for name, bucket := range im.Buckets {
		for key, value := range bucket {
			want[name][key] = string(value)
		}
	}
	return im, want
}

func (want contents) check(tx *bbolt.Tx) error {
	got := contents{}
	err := tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		got[string(name)] = map[string]string{}
		return b.ForEach(func(key, _ []byte) error { got[string(name)][string(key)] = string(b.Get(key)); return nil })
	})
	if !maps.EqualFunc(got, want, maps.Equal) {
		err = errors.New("bbolt reads other entries than were written")
	}
	for fault := range tx.Check() {
		err = errors.Join(err, fault)
	}
	return err
}

// Deleting makes bbolt merge nodes, which is where it relies on how they were split.
func TestBboltReadsChecksAndChangesWhatIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	shapes := [][2]int{{30_000, 10}, {40, 300_000}}
	for n := range 12 {
		shapes = append(shapes, [2]int{n, 100}, [2]int{n, 5000})
	}
	// A branch holds 123 leaves, and each of these leaves two rows.
	for n := 240; n < 270; n++ {
		shapes = append(shapes, [2]int{n, 40_000})
	}
	for _, shape := range shapes {
		im, want := randomImage(t, random, shape[0], shape[1])
		var file bytes.Buffer
		fixtures.Must(t, im.Write(t.Context(), &file))
		fixtures.Must(t, mvcc.Verify(t.Context(), bytes.NewReader(file.Bytes()), im.Size(), im.RowsSum()))
		if int64(file.Len()) != im.Size() {
			t.Fatalf("%v: %d bytes were written, and %d promised", shape, file.Len(), im.Size())
		}
		path := filepath.Join(t.TempDir(), "db")
		fixtures.Must(t, os.WriteFile(path, file.Bytes(), 0o600))
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
		fixtures.Must(t, err)
		fixtures.Must(t, db.View(want.check))
		for range 3 {
			fixtures.Must(t, db.Update(func(tx *bbolt.Tx) (err error) {
				for name, entries := range want {
					keys := slices.Sorted(maps.Keys(entries))
					for i, key := range keys {
						if i >= len(keys)-2 || random.IntN(3) == 0 {
							delete(entries, key)
							err = errors.Join(err, tx.Bucket([]byte(name)).Delete([]byte(key)))
						}
					}
					entries["\x00"] = "new"
					err = errors.Join(err, tx.Bucket([]byte(name)).Put([]byte{0}, []byte("new")))
				}
				return err
			}))
			fixtures.Must(t, db.View(want.check))
		}
		fixtures.Must(t, errors.Join(db.Close(), os.Remove(path)))
	}
}

func TestARowThatChangesOnDiskIsNotWritten(t *testing.T) {
	path, _ := written(t, 2000, 300)
	data := read(t, path)
	db := load(t, mvcc.NewPool(""), data)
	data[bytes.Index(data, bytes.Repeat([]byte{77}, 300))+100]++
	if err := db.Write(t.Context(), new(bytes.Buffer)); err == nil {
		t.Fatal("the changed row went into the new db")
	}
}

package mvcc_test

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// written is a db of n keys with values of one size.
func written(t testing.TB, n, size int) (path string, predicted int64) {
	return writtenWith(t, n, func(i etcd.Revision) (_ mvcc.Row, key, value []byte) {
		return mvcc.Row{Main: i + 2, Create: i + 2, Version: 1}, []byte{'k', byte(i), byte(i >> 8)}, bytes.Repeat([]byte{byte(i)}, size)
	})
}

func writtenWith(t testing.TB, n int, put func(etcd.Revision) (_ mvcc.Row, key, value []byte)) (path string, predicted int64) {
	pool := mvcc.NewPool("")
	defer pool.Close()
	im := mvcc.Empty(pool)
	for i := range etcd.Revision(n) {
		row, err := pool.Put(put(i))
		fixtures.Must(t, err)
		im.Rows = append(im.Rows, row)
	}
	im.Stamp(etcd.Index(n), 2, etcd.Latest(6))
	f, err := os.Create(filepath.Join(t.TempDir(), "db"))
	fixtures.Must(t, err)
	defer f.Close()
	fixtures.Must(t, im.Write(t.Context(), f))
	return f.Name(), im.Size()
}

func load(t testing.TB, pool *mvcc.Pool, data []byte) *mvcc.DB {
	r := bytes.NewReader(data)
	file, err := bolt.Open(r, r.Size())
	fixtures.Must(t, err)
	db, err := mvcc.Load(t.Context(), pool, r, file, append(file.Commits(), bolt.Meta{})[0], mvcc.Everything)
	fixtures.Must(t, err)
	return db
}

func read(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return data
}

// withAllocated returns what do returns, and the bytes that were allocated meanwhile.
func withAllocated[T any](do func() T) (T, uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result := do()
	runtime.ReadMemStats(&after)
	return result, after.TotalAlloc - before.TotalAlloc
}

func TestWrittenDBPassesBboltsCheckAtThePredictedSize(t *testing.T) {
	for size, n := range map[int]int{0: 50_000, 300: 20_000, 3000: 5000, 100_000: 200} {
		path, predicted := written(t, n, size)
		fixtures.ViewDB(t, path, func(tx *bbolt.Tx) error {
			if rows := tx.Bucket([]byte("key")).Stats().KeyN; rows != n || tx.Size() > predicted*105/100 || tx.Size() < predicted*90/100 {
				t.Errorf("values of %d bytes: %d rows in %d bytes, and %d were predicted", size, rows, tx.Size(), predicted)
			}
			return <-tx.Check()
		})
	}
}

func TestMemoryDoesNotGrowWithValues(t *testing.T) {
	path, _ := written(t, 600, 200_000)
	data := read(t, path)
	db, used := withAllocated(func() *mvcc.DB { return load(t, mvcc.NewPool(""), data) })
	if len(db.Rows) != 600 || used > 8<<20 {
		t.Fatalf("reading %d rows of a %d-byte db allocated %d bytes", len(db.Rows), len(data), used)
	}
}

func TestMemoryDoesNotGrowWithTheVersionsOfALongKey(t *testing.T) {
	const versions = 600
	key := bytes.Repeat([]byte("k"), 200_000)
	version := func(i etcd.Revision) mvcc.Row { return mvcc.Row{Main: i + 2, Create: 2, Version: int64(i) + 1} }
	path, _ := writtenWith(t, versions, func(i etcd.Revision) (_ mvcc.Row, _, _ []byte) { return version(i), key, nil })
	data := read(t, path)
	// Each worker has a list of keys that wait for their IDs.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	for store, readAll := range map[string]func() []mvcc.Row{
		"etcd": func() []mvcc.Row { return load(t, mvcc.NewPool(""), data).Rows },
		"kine": func() (rows []mvcc.Row) {
			foreign := mvcc.NewPool("").Foreign(nil)
			var stored []byte
			for i := range etcd.Revision(versions) {
				stored = version(i).Encode(stored[:0], key, nil)
				rows, _ = foreign.Append(rows, version(i), stored, 0)
			}
			foreign.Flush(rows)
			return rows
		},
	} {
		if rows, used := withAllocated(readAll); len(rows) != versions || used > 32<<20 {
			t.Errorf("%s: %d rows took %d bytes", store, len(rows), used)
		}
	}
}

// Whichever bit of a page's structure flips, the db is either reported as damaged or reads as it did.
func TestNoFlipInThePagesStructureGoesUnseen(t *testing.T) {
	path, _ := written(t, 40, 300)
	data, pool := read(t, path), mvcc.NewPool("")
	sound := load(t, pool, data)
	for _, page := range fixtures.Pages(t, path) {
		for at := page.Offset; at < page.Offset+48 && page.Type != "meta"; at++ {
			for bit := range 8 {
				data[at] ^= 1 << bit
				db := load(t, pool, data)
				data[at] ^= 1 << bit
				if diffs, _ := mvcc.Diff(sound.Rows, db.Rows); db.Whole() && (len(diffs) > 0 || db.Index() != sound.Index()) {
					t.Fatalf("bit %d at byte %d of a %s page changes %d rows unseen", bit, at-page.Offset, page.Type, len(diffs))
				}
			}
		}
	}
}

// etcd before 3.6 puts up with a key that is no revision, but not with its value too, unless the key ends its range.
func TestARowThatIsAllGarbageCountsAsOneThatDoesNotDecode(t *testing.T) {
	path, _ := written(t, 1, 300)
	for garbage, want := range map[byte]mvcc.DamageKind{0x07: mvcc.BadEncoding, 0xf7: mvcc.BadRevision} {
		data := read(t, path)
		before, _, _ := bytes.Cut(data, mvcc.RevKey{Main: 2}.Append(nil))
		copy(data[len(before):], bytes.Repeat([]byte{garbage}, 30))
		if bad := load(t, mvcc.NewPool(""), data).BadRows; len(bad) != 1 || bad[0].Kind != want {
			t.Errorf("with bytes of %#x: %v", garbage, bad)
		}
	}
}

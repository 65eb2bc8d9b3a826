package bolt_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents maps each bucket to its keys and values.
type contents map[string]map[string]string

// sample has a bucket of several levels, one with overflow pages, one that is kept inline, and an empty one.
func sample(rows int) contents {
	c := contents{"key": {}, "large": {"a": strings.Repeat("x", 70_000), "b": ""}, "meta": {"term": "2"}, "empty": {}}
	for i := range rows {
		c["key"][fmt.Sprintf("%0100d", i)] = strings.Repeat("v", i%300)
	}
	return c
}

func (c contents) equal(other contents) bool { return maps.EqualFunc(c, other, maps.Equal) }

// writeWithBbolt returns a file of two commits, of which the first is empty.
func writeWithBbolt(t *testing.T, c contents, options bbolt.Options) []byte {
	path := filepath.Join(t.TempDir(), "db")
	options.NoSync = true
	db, err := bbolt.Open(path, 0o600, &options)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		for _, name := range slices.Sorted(maps.Keys(c)) {
			b, err := tx.CreateBucket([]byte(name))
			must(t, err)
			for _, key := range slices.Sorted(maps.Keys(c[name])) {
				must(t, b.Put([]byte(key), []byte(c[name][key])))
			}
		}
		return nil
	}))
	must(t, db.Close())
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func open(t *testing.T, data []byte) *bolt.File {
	f, err := bolt.Open(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	return f
}

// A reader gives one bucket's items, and reports whether they are all of them.
type reader func(t *testing.T, tree *bolt.Tree, b bolt.Bucket, each func(bolt.Item)) (whole bool)

func walk(t *testing.T, tree *bolt.Tree, b bolt.Bucket, each func(bolt.Item)) bool {
	whole, err := tree.Walk(b, each)
	must(t, err)
	return whole
}

func scan(t *testing.T, tree *bolt.Tree, b bolt.Bucket, each func(bolt.Item)) bool {
	leaves, err := tree.Leaves(b)
	must(t, err)
	var mu sync.Mutex
	whole := true
	visit := func(_ int, items []bolt.Item, sound bool) {
		mu.Lock()
		defer mu.Unlock()
		whole = whole && sound
		for i := 0; sound && i < len(items); i++ {
			each(items[i])
		}
	}
	must(t, leaves.Scan(t.Context(), func() bolt.Visitor { return visit }, func(int64) {}))
	return whole
}

func readers() map[string]reader { return map[string]reader{"Walk": walk, "Scan": scan} }

func readAll(t *testing.T, data []byte, read reader) (c contents, whole bool, damage []bolt.Damage) {
	f := open(t, data)
	tree := f.Tree(f.Commits()[0])
	buckets, whole, err := tree.Buckets()
	must(t, err)
	c = contents{}
	for _, b := range buckets {
		c[b.Name] = map[string]string{}
		// The value is taken from where the item says that it lies, as those who copy it later do.
		each := func(item bolt.Item) { c[b.Name][string(item.Key)] = string(data[item.Offset:][:len(item.Value)]) }
		whole = read(t, tree, b, each) && whole
	}
	must(t, tree.CheckFreelist())
	return c, whole, tree.Damage()
}

func TestReadsWhatBboltWrote(t *testing.T) {
	want := sample(3000)
	for _, options := range []bbolt.Options{{PageSize: 4096}, {PageSize: 4096, NoFreelistSync: true}, {PageSize: 1024}, {PageSize: 65536}} {
		data := writeWithBbolt(t, want, options)
		if f := open(t, data); f.PageSize != options.PageSize || f.StoresFreelist() == options.NoFreelistSync {
			t.Errorf("%v: pages of %d, with a freelist: %v", &options, f.PageSize, f.StoresFreelist())
		}
		for name, read := range readers() {
			if got, whole, damage := readAll(t, data, read); !got.equal(want) || !whole || damage != nil {
				t.Errorf("%s, pages of %d: equal %v, whole %v, damage %v", name, options.PageSize, got.equal(want), whole, damage)
			}
		}
	}
}

const pageSize = 4096

func TestDamagedLeafCostsOnlyItsOwnRows(t *testing.T) {
	want := sample(300)
	sound := writeWithBbolt(t, want, bbolt.Options{PageSize: pageSize})
	// Row 150 is not the first of its leaf, or it would be found in a branch too.
	row := []byte(fmt.Sprintf("%0100d", 150) + "v")
	id := bytes.Index(sound, row) / pageSize
	onPage := int(binary.LittleEndian.Uint16(sound[id*pageSize+10:]))
	for fault, spoil := range map[bolt.DamageKind]func(page []byte){
		bolt.Zeroed:     func(page []byte) { clear(page) },
		bolt.WrongID:    func(page []byte) { page[0]++ },
		bolt.WrongType:  func(page []byte) { page[8] = 0x10 },
		bolt.Unbounded:  func(page []byte) { page[11] = 0x7f },
		bolt.OutOfRange: func(page []byte) { page[15] = 0x7f },
		bolt.Disordered: func(page []byte) { page[bytes.Index(page, row)] = '9' },
		bolt.Misshapen:  func(page []byte) { page[10]-- },
	} {
		data := bytes.Clone(sound)
		spoil(data[id*pageSize:][:pageSize])
		for name, read := range readers() {
			got, whole, damage := readAll(t, data, read)
			wantDamage := []bolt.Damage{{Page: bolt.PageID(id), Offset: int64(id * pageSize), Bucket: "key", Kind: fault}}
			if whole || !slices.Equal(damage, wantDamage) || len(got["key"]) != len(want["key"])-onPage {
				t.Errorf("%s, a page that %s: whole %v, %d rows, damage %v", name, fault, whole, len(got["key"]), damage)
			}
		}
	}
}

func TestFileThatIsCutShortIsNotWhole(t *testing.T) {
	data := writeWithBbolt(t, sample(300), bbolt.Options{PageSize: pageSize, NoFreelistSync: true})
	root := open(t, data).Commits()[0].Root
	_, whole, damage := readAll(t, data[:root*pageSize], walk)
	if whole || len(damage) != 1 || damage[0].Kind != bolt.Missing {
		t.Errorf("whole %v, damage %v", whole, damage)
	}
}

func TestLostMetaPages(t *testing.T) {
	const size = 16384
	sound := writeWithBbolt(t, sample(3000), bbolt.Options{PageSize: size})
	// bbolt makes a file with commits 0 and 1, and puts commit 2 in the place of the first.
	for _, c := range []struct {
		spoilt []int
		want   []uint64
	}{{nil, []uint64{2, 1}}, {[]int{0}, []uint64{1}}, {[]int{1}, []uint64{2}}, {[]int{0, 1}, nil}} {
		data := bytes.Clone(sound)
		for _, page := range c.spoilt {
			data[page*size+32] ^= 1
		}
		f := open(t, data)
		var got []uint64
		for _, m := range f.Commits() {
			got = append(got, m.Txid)
		}
		if !slices.Equal(got, c.want) || f.PageSize != size {
			t.Errorf("without metas %v: commits %v, pages of %d", c.spoilt, got, f.PageSize)
		}
	}
}

func TestCarveNeedsNoTree(t *testing.T) {
	want := sample(300)
	data := writeWithBbolt(t, want, bbolt.Options{PageSize: pageSize})
	clear(data[:2*pageSize])
	found := map[string]string{}
	must(t, open(t, data).Carve(t.Context(), func(_ bolt.PageID, leaf bool, items []bolt.Item) {
		for _, item := range items {
			if leaf && len(item.Key) == 100 {
				found[string(item.Key)] = string(item.Value)
			}
		}
	}))
	if !maps.Equal(found, want["key"]) {
		t.Errorf("found %d rows of %d", len(found), len(want["key"]))
	}
}

func TestFreelistIsHeldToTheTree(t *testing.T) {
	sound := writeWithBbolt(t, sample(300), bbolt.Options{PageSize: pageSize})
	meta := open(t, sound).Commits()[0]
	for fault, spoil := range map[bolt.DamageKind]func(list []byte){
		bolt.BadFreelist: func(list []byte) { clear(list) },
		bolt.Leaked:      func(list []byte) { list[10]-- },
		bolt.FreeButUsed: func(list []byte) { binary.LittleEndian.PutUint64(list[16:], uint64(meta.Root)) },
	} {
		data := bytes.Clone(sound)
		spoil(data[meta.Freelist*pageSize:][:pageSize])
		if _, whole, damage := readAll(t, data, walk); !whole || len(damage) != 1 || damage[0].Kind != fault {
			t.Errorf("want a page that %s; whole %v, damage %v", fault, whole, damage)
		}
	}
}

func TestBigEndianFileIsNamed(t *testing.T) {
	data := make([]byte, 4*pageSize)
	copy(data[16:], "\xed\x0c\xda\xed\x00\x00\x00\x02")
	if _, err := bolt.Open(bytes.NewReader(data), int64(len(data))); !errors.Is(err, bolt.ErrBigEndian) || !bolt.HasMagic(data) {
		t.Errorf("got %v", err)
	}
}

func tableOf(name string, rows map[string]string) bolt.Table {
	keys := slices.Sorted(maps.Keys(rows))
	return bolt.Table{
		Name: name, Len: len(keys),
		Size: func(i int) int { return len(keys[i]) + len(rows[keys[i]]) },
		Key:  func(buf []byte, i int) []byte { return append(buf, keys[i]...) },
		Values: func(from, to int, each func([]byte)) error {
			for _, key := range keys[from:to] {
				each([]byte(rows[key]))
			}
			return nil
		},
	}
}

func TestBboltReadsAndChangesWhatWeLayOut(t *testing.T) {
	for _, rows := range []int{0, 1, 8, 9, 33, 3000} {
		want := sample(rows)
		var tables []bolt.Table
		for name, rows := range want {
			tables = append(tables, tableOf(name, rows))
		}
		layout := bolt.Lay(tables)
		var data []byte
		for n := range layout.Parts() {
			part, err := layout.Part(nil, n)
			must(t, err)
			data = append(data, part...)
		}
		path := filepath.Join(t.TempDir(), "db")
		must(t, os.WriteFile(path, data, 0o600))
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
		must(t, err)
		must(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("key")).Put([]byte("new"), []byte("row")) }))
		want["key"]["new"] = "row"
		got := contents{}
		must(t, db.View(func(tx *bbolt.Tx) error {
			for err := range tx.Check() {
				t.Errorf("%d rows: %v", rows, err)
			}
			return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
				got[string(name)] = map[string]string{}
				return b.ForEach(func(k, v []byte) error { got[string(name)][string(k)] = string(v); return nil })
			})
		}))
		must(t, db.Close())
		if !got.equal(want) || layout.Size() != int64(len(data)) {
			t.Errorf("%d rows: equal %v; %d bytes were planned, and %d made", rows, got.equal(want), layout.Size(), len(data))
		}
	}
}

package kine_test

import (
	"bytes"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/kine"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/workload"
)

var cases = flag.Int("cases", 150, "how many faults TestLostPages injects")

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// mend returns nil for a file that is refused as not kine's.
func mend(t *testing.T, db, wal []byte) *kine.Mended {
	file, err := sqlite.Open(section(db), section(wal), section(nil))
	if err != nil {
		return nil
	}
	table, err := kine.Read(t.Context(), mvcc.NewPool(""), "state.db", file, mvcc.Everything, true)
	if err != nil {
		return nil
	}
	m, err := table.Mend(t.Context(), kine.Options{})
	fixtures.Must(t, err)
	return m
}

func read(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return data
}

// Whichever pages or frames a disk loses, every key that comes out wrong is covered by a declared loss, and the new
// file passes SQLite's check.
func TestLostPages(t *testing.T) {
	incident := fixtures.Incident(t, "kine-vanished")
	path, folded := incident.Path("before/state.db"), fixtures.CopyKine(t, incident.Path("before/state.db"))
	fixtures.SQL(t, folded, "PRAGMA wal_checkpoint")
	want, whole, parts := fixtures.LiveInSQL(t, path), read(t, folded), [2][]byte{read(t, path), read(t, path+"-wal")}
	const page, frame, frames = 4096, 4096 + 24, 339
	var lossless, named int
	for seed := range uint64(*cases) {
		random := rand.New(rand.NewPCG(seed, 0))
		db, wal := slices.Clone(whole), []byte(nil)
		if seed%3 == 0 {
			db, wal = slices.Clone(parts[0]), slices.Clone(parts[1])
		}
		for range 1 + random.IntN(3) {
			target := db[random.IntN(len(db)/page)*page:][:page]
			if wal != nil && random.IntN(2) == 0 {
				target = wal[32+random.IntN(frames-20)*frame:][:frame] // a torn last commit was never acknowledged
			}
			switch random.IntN(8) {
			case 0:
				db = db[:max(2, random.IntN(len(db)/page))*page]
			case 1, 2, 3:
				for i := range target {
					target[i] = byte(random.Uint32())
				}
			default:
				clear(target)
			}
		}
		m := mend(t, db, wal)
		if m == nil {
			t.Fatalf("seed %d: the file is refused", seed)
		}
		wrong := want.Diff(written(t, m))
		switch {
		case len(m.Losses) == 0:
			lossless++
		case slices.ContainsFunc(m.Losses, func(l kine.Loss) bool { return l.Keys == nil && l.Cause != kine.MissingOwner }):
			continue
		default:
			named++
		}
		for _, key := range wrong {
			if !slices.ContainsFunc(m.Losses, func(l kine.Loss) bool { return slices.Contains(l.Keys, key) }) {
				t.Errorf("seed %d: %s is wrong, and the losses are %v", seed, key, m.Losses)
			}
		}
	}
	if t.Logf("of %d cases, %d lose nothing and %d name every key that they lose", *cases, lossless, named); lossless < *cases/10 || named < *cases/10 {
		t.Error("too few cases are put to the test")
	}
}

// written is what SQLite finds in the new file.
func written(t *testing.T, m *kine.Mended) workload.Keys {
	f, err := os.Create(filepath.Join(t.TempDir(), "state.db"))
	fixtures.Must(t, err)
	defer os.RemoveAll(filepath.Dir(f.Name()))
	defer f.Close()
	fixtures.Must(t, m.Write(t.Context(), f))
	if verdict := fixtures.Query[string](t, f.Name(), "PRAGMA integrity_check"); verdict[0] != "ok" {
		t.Fatal(verdict)
	}
	return fixtures.LiveInSQL(t, f.Name())
}

// FuzzTable holds that any file is refused or mended, and that a mended one reads back sound and the same.
func FuzzTable(f *testing.F) {
	path := fixtures.CopyKine(f, fixtures.Incident(f, "kine-vanished").Path("before/state.db"))
	fixtures.SQL(f, path, "DELETE FROM kine WHERE id > 1 AND name NOT LIKE '%deployments/shop/%-1'",
		"UPDATE kine SET value = substr(value, 1, id*3), old_value = substr(old_value, 1, 20)", "PRAGMA journal_mode=DELETE", "PRAGMA page_size=512", "VACUUM", "PRAGMA journal_mode=WAL")
	db := fixtures.OpenSQL(f, path)
	_, err := db.Exec("INSERT INTO kine VALUES (291, '/new', 1, 0, 0, 0, 60, x'00', NULL)")
	fixtures.Must(f, err)
	f.Add(read(f, path), read(f, path+"-wal"))
	fixtures.Must(f, db.Close())
	f.Add(read(f, path), []byte{})
	f.Fuzz(func(t *testing.T, db, wal []byte) {
		var m *kine.Mended
		fuzzing.Within(t, fuzzing.Base, len(db)+len(wal), func() { m = mend(t, db, wal) })
		if m == nil {
			return
		}
		out, err := os.Create(filepath.Join(t.TempDir(), "state.db"))
		fixtures.Must(t, err)
		defer out.Close()
		fixtures.Must(t, m.Write(t.Context(), out))
		file, err := sqlite.Open(section(read(t, out.Name())), section(nil), section(nil))
		fixtures.Must(t, err)
		back, err := kine.Read(t.Context(), mvcc.NewPool(""), "new", file, mvcc.Everything, true)
		fixtures.Must(t, err)
		if !back.Sound() || back.Marked != "" || back.Image.Summary() != m.Image.Summary() {
			t.Fatalf("the new file reads back as %+v", back.Facts)
		}
	})
}

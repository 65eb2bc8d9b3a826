package kine_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

var cases = flag.Int("cases", 150, "how many faults TestLostPages injects")

func contents(t testing.TB, path string) []byte {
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
	want, whole, parts := fixtures.LiveInSQL(t, path), contents(t, folded), [2][]byte{contents(t, path), contents(t, path+"-wal")}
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
		table, err := read(t, mvcc.NewPool(""), db, wal)
		fixtures.Must(t, err)
		m, err := table.Mend(t.Context(), kine.Options{})
		fixtures.Must(t, err)
		path := write(t, m)
		if verdict := fixtures.Query[string](t, path, "PRAGMA integrity_check"); verdict[0] != "ok" {
			t.Fatal(seed, verdict)
		}
		wrong := want.Diff(fixtures.LiveInSQL(t, path))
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

func write(t *testing.T, m *kine.Mended) (path string) {
	f, err := os.Create(filepath.Join(t.TempDir(), "state.db"))
	fixtures.Must(t, err)
	defer f.Close()
	fixtures.Must(t, m.Write(t.Context(), f))
	return f.Name()
}

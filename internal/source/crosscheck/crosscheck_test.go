package crosscheck_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/source/crosscheck"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const pageSize = fixtures.PageSize

// life is a stopped member's db and log, and its db as it was at earlier times.
type life struct {
	pool    *mvcc.Pool
	log     *wal.Log
	path    string
	db      []byte
	earlier [][]byte
}

func live(t *testing.T, version string, history func(c *fixtures.Cluster, keep func())) *life {
	c, l := fixtures.NewCluster(t, version, 1, 1, "--unsafe-no-fsync").Start(), &life{pool: mvcc.NewPool("")}
	t.Cleanup(func() { l.pool.Close() })
	history(c, func() {
		backup := read(t, c.Backup()) // it has each page where the db has it
		l.earlier = append(l.earlier, backup[:len(backup)/pageSize*pageSize])
	})
	c.Stop()
	s, err := source.Open(t.Context(), c.Members[0].Dir, source.Options{})
	fixtures.Must(t, err)
	t.Cleanup(s.Close)
	contents, err := s.Read(t.Context(), l.pool, source.Whole)
	fixtures.Must(t, err)
	l.log, l.path = contents.Log, fixtures.DB(c.Members[0].Dir)
	l.db = read(t, l.path)
	return l
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return data
}

// check reads a db as every command does. passes is set if nothing calls for a closer look.
func (l *life) check(t *testing.T, data []byte, log *wal.Log) (db *mvcc.DB, passes bool) {
	r := bytes.NewReader(data)
	file, err := bolt.Open(r, r.Size())
	fixtures.Must(t, err)
	db, err = mvcc.Load(t.Context(), l.pool, r, file, file.Commits()[0], mvcc.Everything)
	fixtures.Must(t, err)
	atOdds, err := crosscheck.Run(t.Context(), db, log)
	fixtures.Must(t, err)
	return db, db.Whole() && len(db.Damage) == 0 && !atOdds
}

// serves is what etcd would, once it has applied the rest of the log.
func (l *life) serves(t *testing.T, db *mvcc.DB) mvcc.Summary {
	machine := replay.New(db.Image)
	defer machine.Close()
	fixtures.Must(t, machine.Apply(t.Context(), l.log, l.log.Between(db.Index(), l.log.Last().Index), func(replay.Effect) {}))
	return machine.Image().Summary()
}

func compact(t *testing.T, c *fixtures.Cluster, behind int64) {
	_, err := c.Client().Compact(t.Context(), c.Members[0].Status().Header.Revision-behind, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
}

// controlPlane writes as an API server does: objects that stay, heartbeats, and compactions.
func controlPlane(t *testing.T) func(*fixtures.Cluster, func()) {
	return func(c *fixtures.Cluster, keep func()) {
		for i := range 120 {
			c.Swap(fmt.Sprint("/fixed/", i), strings.Repeat(fmt.Sprint(i, ","), 200))
		}
		c.Swap("/large", strings.Repeat("large", 2*pageSize))
		for beat := range 240 {
			c.Swap(fmt.Sprint("/beats/", beat%7), strings.Repeat(fmt.Sprint(beat, ","), 100))
			if beat%100 == 99 {
				compact(t, c, 30)
			}
			if beat%12 == 0 {
				keep()
			}
		}
	}
}

func TestLostPageWritesNeverPass(t *testing.T) {
	t.Parallel()
	l := live(t, fixtures.V35, controlPlane(t))
	sound, passes := l.check(t, l.db, l.log)
	if !passes {
		t.Fatalf("the sound db is accused: %+v", sound.Condition)
	}
	t.Run("some pages keep their earlier bytes", func(t *testing.T) {
		caught := 0
		for seed := range uint64(400) {
			r := rand.New(rand.NewPCG(seed, 0))
			old, data, share := l.earlier[r.IntN(len(l.earlier))], bytes.Clone(l.db), r.Float64()*r.Float64()
			for at := 2 * pageSize; at < min(len(old), len(data)); at += pageSize {
				if r.Float64() < share {
					copy(data[at:], old[at:at+pageSize])
				}
			}
			db, passes := l.check(t, data, l.log)
			if !passes {
				caught++
			} else if served := l.serves(t, db); served != sound.Summary() {
				t.Errorf("seed %d passes, and etcd would serve %+v, not %+v", seed, served, sound.Summary())
			}
		}
		if caught < 40 {
			t.Errorf("only %d of the cases were damaged", caught)
		}
	})
	t.Run("a page in the middle of a value is another's", func(t *testing.T) {
		large := sound.Select(sound.Rows, mvcc.Match{Key: []byte("/large")})
		data := bytes.Clone(l.db)
		for at := 0; at < len(data); at += pageSize {
			if page := data[at:][:pageSize]; bytes.Count(page, []byte("large")) >= pageSize/len("large")-1 {
				copy(page, strings.Repeat("stale", pageSize))
			}
		}
		if _, passes := l.check(t, data, l.log); passes || len(large) != 1 || large[0].Main > sound.Compacted() {
			t.Errorf("passes: %v, with the rows %v", passes, large)
		}
	})
	t.Run("a leaf passes for the whole tree", func(t *testing.T) {
		var root int
		fixtures.ViewDB(t, l.path, func(tx *bbolt.Tx) error {
			root = int(tx.Bucket([]byte(mvcc.KeyBucket)).Root()) * pageSize
			return nil
		})
		tried := 0
		for _, page := range fixtures.Pages(t, l.path) {
			data := bytes.Clone(l.db)
			leaf := data[page.Offset:][:pageSize]
			if page.Type != "leaf" || leaf[12] != 0 || !bytes.Contains(leaf, []byte("/fixed/")) && !bytes.Contains(leaf, []byte("/beats/")) {
				continue
			}
			tried++
			copy(data[root+8:], leaf[8:])
			db, _ := l.check(t, data, l.log)
			salvaged, err := db.Salvage(t.Context())
			fixtures.Must(t, err)
			if db.Whole() || salvaged.Summary() != sound.Summary() {
				t.Errorf("with the leaf at %d: holes %v, and salvage gives %+v, not %+v", page.Offset, db.Holes, salvaged.Summary(), sound.Summary())
			}
		}
		if tried < 10 {
			t.Errorf("only %d leaves were tried", tried)
		}
	})
}

func TestNoSoundDBIsAccused(t *testing.T) {
	t.Parallel()
	for _, version := range []string{fixtures.V35, fixtures.V37} {
		l := live(t, version, func(c *fixtures.Cluster, keep func()) {
			for round := range 12 {
				c.Write(40)
				keep()
				if round%4 == 3 {
					_, err := c.Client().Defragment(t.Context(), c.Members[0].ClientURL)
					fixtures.Must(t, err)
					keep()
				}
			}
		})
		for i, data := range append(l.earlier, l.db) {
			for _, log := range []*wal.Log{l.log, nil} {
				if db, _ := l.check(t, data, log); !db.Whole() || len(db.Damage) > 0 {
					t.Errorf("etcd %s, db %d: %+v", version, i, db.Condition)
				}
			}
		}
	}
}

func TestTheFreelistIsJudgedAsBboltDoes(t *testing.T) {
	t.Parallel()
	l := live(t, fixtures.V37, controlPlane(t))
	db, err := bbolt.Open(l.path, 0o600, nil) // this stores a freelist
	fixtures.Must(t, err)
	fixtures.Must(t, db.Close())
	stored := read(t, l.path)
	if db, passes := l.check(t, stored, l.log); !passes {
		t.Fatalf("a sound freelist is accused: %+v", db.Damage)
	}
	var list int64
	for _, page := range fixtures.Pages(t, l.path) {
		if page.Type == "freelist" {
			list = page.Offset
		}
	}
	for want, damage := range map[bolt.DamageKind]func(page []byte){
		bolt.Leaked:      func(page []byte) { page[10]-- },
		bolt.FreeButUsed: func(page []byte) { copy(page[24:32], page[16:]) },
	} {
		data := bytes.Clone(stored)
		damage(data[list:])
		fixtures.Must(t, os.WriteFile(l.path, data, 0o600))
		rejected := false
		fixtures.ViewDB(t, l.path, func(tx *bbolt.Tx) error {
			for range tx.Check() {
				rejected = true
			}
			return nil
		})
		if db, _ := l.check(t, data, l.log); !rejected || !db.Whole() || len(db.Damage) != 1 || db.Damage[0].Kind != want {
			t.Errorf("want %q: bbolt rejects it: %v, and we find %v", want, rejected, db.Damage)
		}
	}
}

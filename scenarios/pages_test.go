package scenarios

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
)

func bytesOf(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return data
}

func topOfKeys(t *testing.T, dir string) (page int64) {
	fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error { page = int64(tx.Bucket([]byte("key")).Root()); return nil })
	return page
}

// After a power cut, some pages hold what they did before, under the newest meta pages.
func TestLostPageWrites(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 1, "--snapshot-count=50", "--unsafe-no-fsync").Start()
	for i := range 80 {
		c.Swap(fmt.Sprint("/fixed/", i), c.Ledger.Value(700))
	}
	c.CutSegment()
	var earlier [][]byte
	for beat := range 150 {
		c.Swap(fmt.Sprint("/beats/", beat%7), c.Ledger.Value(400))
		if beat == 20 {
			fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
		}
		if beat > 60 && beat%20 == 0 {
			earlier = append(earlier, bytesOf(t, c.Backup()))
		}
	}
	c.Stop()
	sound := c.Members[0].Dir
	fixtures.Remove(t, fixtures.Segments(t, sound)[0])

	t.Run("the top of the key tree is still a leaf", func(t *testing.T) {
		dir := fixtures.Copy(t, sound)
		leaf := fixtures.ReadAt(t, fixtures.DB(dir), firstLeaf(t, dir), fixtures.PageSize)
		fixtures.Overwrite(t, fixtures.DB(dir), topOfKeys(t, dir)*fixtures.PageSize+8, leaf[8:])
		tool := in(t, filepath.Dir(dir))
		same(t, "starts", *tool.diagnose("bolt-tree-damage", "m1").Members[0].Starts, fixtures.Try(t, c.Version, dir).Starts)
		tool.ok("repair", "m1", "--apply", "--accept-data-loss")
		fixtures.Judge(t, c.Version, dir, c.Ledger.Keys)
	})
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dir, r := fixtures.Copy(t, sound), rand.New(rand.NewPCG(seed, 0))
			old, data := earlier[r.IntN(len(earlier))], bytesOf(t, fixtures.DB(dir))
			for at := 2 * fixtures.PageSize; at+fixtures.PageSize <= min(len(old), len(data)); at += fixtures.PageSize {
				if r.IntN(3) == 0 {
					copy(data[at:], old[at:at+fixtures.PageSize])
				}
			}
			fixtures.Overwrite(t, fixtures.DB(dir), 0, data)
			tool := in(t, filepath.Dir(dir))
			o := tool.run("diagnose", "m1", "-o", "json")
			report := decode[inspect.Report](o)
			if *report.Members[0].Starts && !fixtures.Try(t, c.Version, dir).Starts {
				t.Fatalf("etcd dies, against %s", o)
			}
			atRisk := slices.ContainsFunc(report.Findings, func(f inspect.Finding) bool {
				return f.Severity != "info" && !strings.HasPrefix(f.Risk, "Nothing is lost")
			})
			if atRisk {
				return
			}
			if o.exit != exitOK {
				tool.ok("repair", "m1", "--apply")
			}
			fixtures.Judge(t, c.Version, dir, c.Ledger.Keys)
		})
	}
}

func TestSalvageAtLargerPages(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start().Write(300)
	c.Stop()
	for _, size := range []int{16 << 10, 64 << 10} {
		dir := fixtures.Copy(t, c.Members[0].Dir)
		fixtures.Remove(t, fixtures.DB(dir), filepath.Join(dir, "member", "wal"))
		from, err := bbolt.Open(fixtures.DB(c.Members[0].Dir), 0o600, &bbolt.Options{ReadOnly: true})
		fixtures.Must(t, err)
		to, err := bbolt.Open(fixtures.DB(dir), 0o600, &bbolt.Options{PageSize: size})
		fixtures.Must(t, err)
		fixtures.Must(t, errors.Join(bbolt.Compact(to, from, 0), to.Close(), from.Close()))
		fixtures.Overwrite(t, fixtures.DB(dir), 0, make([]byte, 2*size))
		tool := in(t, filepath.Dir(dir))
		tool.expect(exitFound, "diagnose", fixtures.DB(dir)).says("neither meta page is valid")
		tool.ok("repair", "m1", "--apply", "--accept-data-loss")
		fixtures.Judge(t, c.Version, dir, c.Ledger.Keys)
	}
}

func TestABigEndianDBIsRefused(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.5.37")
	db, tool := fixtures.DB(r.Path("m1")), in(t, r.Dir)
	for page := range int64(2) {
		meta := fixtures.ReadAt(t, db, page*fixtures.PageSize, 80)
		fields := bytes.NewBuffer(meta)
		for _, size := range []int{8, 2, 2, 4, 4, 4, 4, 4, 8, 8, 8, 8, 8, 8} {
			slices.Reverse(fields.Next(size))
		}
		fixtures.Overwrite(t, db, page*fixtures.PageSize, meta)
	}
	tool.refuses("diagnose", "m1").says("big-endian")
	tool.refuses("repair", "m1", "--apply", "--accept-data-loss").says("big-endian")
	tool.refuses("export", db, "--to", "out.db", "--skip-hash-check").says("big-endian")
}

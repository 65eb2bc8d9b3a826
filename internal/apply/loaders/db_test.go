package loaders_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func read(t *testing.T, dataDir string) *source.Contents {
	t.Helper()
	s, err := source.OpenMember(filepath.Join(dataDir, "member"), "")
	fixtures.Must(t, err)
	t.Cleanup(func() { s.Close() })
	c, err := s.Read(t.Context(), mvcc.NewPool(""), source.Whole)
	fixtures.Must(t, err)
	return c
}

// expect fails unless err is a refusal with this phrase, or is nil if there is none.
func expect(t *testing.T, err error, refusal string) {
	t.Helper()
	switch {
	case refusal == "" && err != nil:
		t.Fatalf("a sound result was stopped: %v", err)
	case refusal != "" && (!errs.IsRefusal(err) || !strings.Contains(err.Error(), refusal)):
		t.Fatalf("want a refusal that says %q, not: %v", refusal, err)
	}
}

func writeDB(t *testing.T, im *mvcc.Image) string {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "db"))
	fixtures.Must(t, err)
	defer f.Close()
	fixtures.Must(t, im.Write(t.Context(), f))
	return f.Name()
}

func TestCheckDB(t *testing.T) {
	im := read(t, fixtures.Incident(t, "healthy-3.6.18").Path("m1")).DB.Image
	im.Grant(7, 60)
	im.Bucket("authUsers")["alice"] = []byte("\x0a\x05alice\x12\x04hash")
	want := loaders.Describe(im)

	edit := func(change func(*bbolt.Tx) error) func(*testing.T, string) {
		return func(t *testing.T, path string) { fixtures.EditDB(t, path, change) }
	}
	put := func(bucket, key, value string) func(*testing.T, string) {
		return edit(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(bucket)).Put([]byte(key), []byte(value)) })
	}
	firstPage := func(t *testing.T, path, kind string) int64 {
		for _, page := range fixtures.Pages(t, path) {
			if page.Type == kind {
				return page.Offset
			}
		}
		t.Fatalf("the db has no %s page", kind)
		return 0
	}
	live := im.Live(im.Revision())
	for _, c := range []struct {
		name    string
		plant   func(t *testing.T, path string)
		refusal string
	}{
		{"as written", func(*testing.T, string) {}, ""},
		{"a lease's TTL", put("lease", "\x00\x00\x00\x00\x00\x00\x00\x07", "\x08\x07\x10\x01"), "new db: lease"},
		{"a user's password", put("authUsers", "alice", "\x0a\x05alice\x12\x04else"), "new db: authUsers"},
		{"a further role", put("authRoles", "root", "\x0a\x04root"), "new db: authRoles"},
		{"a further member", put("members", "1", `{"id":1}`), "new db: members"},
		{"an alarm", put("alarm", "\x08\x01\x10\x01", ""), "new db: alarm"},
		{"the consistent index", put("meta", "consistent_index", "\x00\x00\x00\x00\x00\x00\x00\x01"), "new db: meta"},
		{"an empty bucket is missing", edit(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("alarm")) }), "new db: alarm"},
		{"the last row is missing", edit(func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("key")).Delete(im.Rows[len(im.Rows)-1].AppendKey(nil))
		}), "were meant"},
		{"a key is missing", edit(func(tx *bbolt.Tx) error {
			for _, row := range im.Rows {
				if row.Key != live[0].Key {
					continue
				}
				if err := tx.Bucket([]byte("key")).Delete(row.AppendKey(nil)); err != nil {
					return err
				}
			}
			return nil
		}), "were meant"},
		{"a row does not decode", put("key", string(live[0].AppendKey(nil)), "\xff"), "cannot unmarshal"},
		{"a zeroed page", func(t *testing.T, path string) {
			fixtures.Overwrite(t, path, firstPage(t, path, "leaf"), make([]byte, fixtures.PageSize))
		}, "integrity check failed"},
		// Only Tx.Check finds this one, so it shows that Status still runs that.
		{"a live page on the freelist", func(t *testing.T, path string) {
			freelist, leaf := firstPage(t, path, "freelist"), firstPage(t, path, "leaf")
			fixtures.Overwrite(t, path, freelist+10, []byte{1, 0})
			fixtures.Overwrite(t, path, freelist+16, binary.LittleEndian.AppendUint64(nil, uint64(leaf/fixtures.PageSize)))
		}, "reachable freed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := writeDB(t, im)
			c.plant(t, path)
			before := fixtures.Tree(t, path)
			expect(t, loaders.CheckDB(t.Context(), path, want), c.refusal)
			if fixtures.Tree(t, path) != before {
				t.Fatal("the check changed the file")
			}
		})
	}
}

func TestCheckDBWithNoKeysOrABumpedRevision(t *testing.T) {
	im := mvcc.Empty(mvcc.NewPool(""))
	expect(t, loaders.CheckDB(t.Context(), writeDB(t, im), loaders.Describe(im)), "")
	for _, revision := range []mvcc.Row{{Main: 1000}, {Main: 2000}} {
		row, err := im.Pool.Put(revision, nil, nil)
		fixtures.Must(t, err)
		im.Rows = append(im.Rows, row)
		expect(t, loaders.CheckDB(t.Context(), writeDB(t, im), loaders.Describe(im)), "")
	}
}

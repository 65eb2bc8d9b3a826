package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// The cases share a cluster whose log is purged, since that takes long to make.
func TestWhoHasASayWhenTheLogCannotDecide(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 65, "--snapshot-count=50").Start().Write(40)
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	put := func(key, value string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0)) }
	fixtures.CopyTo(t, c.Backup(), at("before.db"))
	put("/old", "an old value")
	fixtures.CopyTo(t, c.Write(10).Backup(), at("after.db"))
	c.Write(10).CutSegment()
	c.Write(120).Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}

	// m1 rots, and is then backed up. m3 later skips a write, and compaction leaves its db no way back.
	rot(t, c.Members[0].Dir, "an old value")
	fixtures.CopyTo(t, c.Start().Backup(), at("rotten.db"))
	c.Write(5).Stop()
	for _, m := range c.Members {
		fixtures.CopyTo(t, m.Dir, at(m.Name))
	}
	c.Start()
	put("/skipped", "a value")
	c.Stop()
	db := fixtures.DB(c.Members[2].Dir)
	index := fixtures.ConsistentIndex(t, db)
	fixtures.CopyTo(t, fixtures.DB(at("m3")), db)
	fixtures.SetConsistentIndex(t, db, index)
	c.Start().Write(20)
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision-5))
	c.Write(5).Stop()
	fixtures.CopyTo(t, c.Members[2].Dir, at("skipper"))
	fixtures.CopyTo(t, c.Members[1].Dir, at("later"))
	fixtures.CopyTo(t, at("m1"), at("twin"))

	// judged holds compare to one answer, in this order of the sources and in the reverse.
	judged := func(t *testing.T, diverged string, sources ...string) {
		t.Helper()
		for range 2 {
			r := in(t, root).compare(exitFound, diverged, sources...)
			same(t, "whether there is a best source", r.BestSource != nil, diverged != "")
			slices.Reverse(sources)
		}
	}
	t.Run("a member and its copy have one vote", func(t *testing.T) {
		judged(t, "", "m1", "twin", "m2")
	})
	t.Run("a spare db from before the fork has none", func(t *testing.T) {
		fixtures.CopyTo(t, at("m2"), at("spare"))
		fixtures.CopyTo(t, at("before.db"), at("spare/member/snap/0000000000000030.snap.db"))
		judged(t, "", "m1", "spare")
	})
	t.Run("a backup does not outweigh two members", func(t *testing.T) {
		judged(t, "rotten.db", "rotten.db", "m2", "m3")
		tool := in(t, root)
		tool.compare(exitFound, "m1 rotten.db", "m1", "m2", "m3", "rotten.db")
		tool.ok("export", "m1", "m2", "m3", "rotten.db", "--to", "voted.db")
		same(t, "the value", tool.ok("get", "voted.db", "/old", "--raw").stdout, "an old value")
	})
	t.Run("neither a backup nor copies of a db overrule one member", func(t *testing.T) {
		judged(t, "", "after.db", "m1")
		judged(t, "", "rotten.db", "m2")
		fixtures.CopyTo(t, fixtures.DB(at("m1")), at("one.db"))
		fixtures.CopyTo(t, fixtures.DB(at("m1")), at("two.db"))
		tool := in(t, root)
		tool.refuses("repair", "m2", "--with", "rotten.db", "--apply", "--accept-data-loss").says("/old", "--trust")
		tool.refuses("repair", "m2", "--with", "one.db", "--with", "two.db", "--apply", "--accept-data-loss").says("/old", "--trust")
	})
	t.Run("local, remote and bundled sources get one verdict", func(t *testing.T) {
		tool, ssh, out := in(t, root), localSSH(t), t.TempDir()
		remote := func(name string) string { return "ssh://" + name + at(name) }
		for _, sources := range [][]string{{"m1", "m2"}, {"m1", "m2", "m3"}, {"m2", "m3"}, {"m2", "rotten.db"}} {
			states := func(args ...string) string {
				c := decode[inspect.Comparison](tool.run(append([]string{"compare", "-o", "json"}, args...)...))
				return fmt.Sprint(xslices.Map(c.Sources, func(s inspect.Standing) string { return s.State }), c.BestSource != nil)
			}
			want := states(sources...)
			same(t, fmt.Sprint(sources, " over SSH"), states(append(xslices.Map(sources, remote), "--ssh-command", ssh)...), want)
			same(t, fmt.Sprint(sources, " in bundles"), states(xslices.Map(sources, func(name string) string { return tool.bundleTo(out, name) })...), want)
		}
	})
	t.Run("a later backup is held against a member across a gap", func(t *testing.T) {
		in(t, root).ok("export", "later", "--to", "later.db", "--accept-data-loss")
		judged(t, "", "m1", "later.db")
		in(t, root).expect(exitFound, "compare", "m1", "later.db").says("different bytes for /old")
	})
	t.Run("an old backup does not hide what the log shows", func(t *testing.T) {
		judged(t, "skipper", "before.db", "skipper", "later")
	})
	t.Run("trust holds against a later db", func(t *testing.T) {
		tool := in(t, root)
		command := []string{"export", "after.db", "rotten.db", "--trust", "after.db", "--to", "trusted.db"}
		tool.refuses(command...).says("--accept-data-loss")
		tool.ok(append(command, "--accept-data-loss")...)
		same(t, "the value", tool.ok("get", "trusted.db", "/old", "--raw").stdout, "an old value")
	})
	t.Run("dbs at one revision agree only in the same keys", func(t *testing.T) {
		db := at("short.db")
		fixtures.CopyTo(t, fixtures.DB(at("later")), db)
		fixtures.CopyTo(t, db, at("whole.db"))
		fixtures.SetConsistentIndex(t, db, fixtures.ConsistentIndex(t, db)+1)
		in(t, root).compare(exitOK, "", "whole.db", "short.db")
		fixtures.EditDB(t, db, func(tx *bbolt.Tx) error {
			rows := tx.Bucket([]byte("key")).Cursor()
			for _, row := rows.First(); !bytes.Contains(row, []byte("an old value")); _, row = rows.Next() {
			}
			return rows.Delete()
		})
		judged(t, "", "whole.db", "short.db")
	})
	t.Run("what is left of a damaged db is heard against one peer", func(t *testing.T) {
		fixtures.CopyTo(t, at("m2"), at("holed"))
		db, tool := fixtures.DB(at("holed")), in(t, root)
		leaves := slices.DeleteFunc(pagesOfType(t, at("holed"), "leaf"), func(page fixtures.Page) bool {
			data := fixtures.ReadAt(t, db, page.Offset, page.Size)
			return bytes.Contains(data, []byte("an old value")) || !bytes.Contains(data, []byte("/app/"))
		})
		fixtures.Overwrite(t, db, leaves[0].Offset, make([]byte, fixtures.PageSize))
		tool.refuses("export", "m1", "holed", "--to", "heard.db").says("hold different bytes", "/old", "--trust")
		tool.refuses("repair", "holed", "--with", "m1", "--apply").says("hold different bytes")
		tool.ok("export", "m1", "holed", "--to", "heard.db", "--trust", "m1")
		tool.ok("repair", "holed", "--with", "m3", "--apply")
	})
	t.Run("a log whose last segment is blank is no witness", func(t *testing.T) {
		fixtures.CopyTo(t, at("m3"), at("blank"))
		fixtures.Must(t, os.WriteFile(at("blank/member/wal/0000000000000002-0000000000001000.wal"), make([]byte, 4096), 0o600))
		in(t, root).refuses("export", "later", "blank", "--to", "few.db").says("only 1 of 3 voters")
	})
}

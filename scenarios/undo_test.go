package scenarios

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestUndoChecksTheOriginalFirst(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	tool, old := in(t, r.Dir), r.Path("m1/etcd-rescue/0001/old")
	undo := []string{"undo", "m1", "--apply"}
	without := func(path string) {
		fixtures.Must(t, os.Rename(path, r.Path("aside")))
		tool.refuses(append(undo, "--accept-data-loss")...).says("is gone or has changed")
		fixtures.Must(t, os.Rename(r.Path("aside"), path))
	}

	tool.ok("repair", "m1", "--apply", "--keep-originals-in", "usb")
	without(r.Path("usb"))
	dbs, _ := filepath.Glob(r.Path("usb/*/member/snap/db"))
	without(dbs[0])
	tool.ok(undo...)

	tool.ok("repair", "m1", "--apply")
	repaired := fixtures.Tree(t, r.Path("m1/member/snap"))
	without(old)
	fixtures.Must(t, os.RemoveAll(filepath.Join(old, "wal")))
	tool.refuses(undo...).says("is not as the repair left it", "--accept-data-loss")
	tool.ok(append(undo, "--accept-data-loss")...)
	same(t, "what undo displaced", fixtures.Tree(t, r.Path("m1/etcd-rescue/0001/new/snap")), repaired)
}

func TestAStrayFileInASeparateWALFolderIsNoPartOfTheMember(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	fixtures.Must(t, os.Rename(r.Path("m1/member/wal"), r.Path("wal")))
	fixtures.Must(t, os.WriteFile(r.Path("wal/README"), []byte("do not touch"), 0o600))
	tool, before := in(t, r.Dir), fixtures.Tree(t, r.Path("wal"))
	tool.ok("restore", "m1", "--wal-dir", "wal", "--apply", "--keep-originals-in", "usb")
	tool.ok("undo", "m1", "--wal-dir", "wal", "--apply")
	same(t, "the WAL folder after undo", fixtures.Tree(t, r.Path("wal")), before)
}

func TestRestoreWithOtherNamesOrUndoOfSomePlacesSaysSo(t *testing.T) {
	t.Parallel()
	tool := in(t, fixtures.Incident(t, "stale-db").Dir)
	restore := strings.Fields("restore --from m1 --initial-cluster a=http://127.0.0.1:1,b=http://127.0.0.1:2 --apply")
	tool.ok(slices.Concat(restore, []string{"a=x", "b=y"})...)
	tool.ok(slices.Concat(restore, []string{"b=y", "a=x"})...).says("already been done")
	tool.refuses(slices.Concat(restore, []string{"b=x", "a=y"})...).says("put a in x, not b", "undo x y --apply")

	tool.with(faultVariable+"=kill 1 exchange").run("undo", "x", "y", "--apply").says(faultMark)
	tool.ok("undo", "x", "--apply").says("also covered other places")
}

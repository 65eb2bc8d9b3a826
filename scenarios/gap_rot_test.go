package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// Each row here is the last that the log writes before a gap, and the db is compacted past all of them.
func TestRotJustBeforeAGap(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 155).Start()
	long := func(name string) string { return "the value of " + name + " " + strings.Repeat("x", 200) + " ends" }
	put := func(key, value string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0)) }
	write := func(gap string, do func()) {
		put("/tie"+gap, "a tie before "+gap)
		do()
		c.Swap("/gap"+gap, "lost in "+gap)
		beat(c, 8)
	}
	put("/first", "the first") // so that the next tie is firm
	write("-long", func() { c.Swap("/long/one", long("one")) })
	early := c.Backup()
	write("-short", func() { c.Swap("/short", "a short value") })
	write("-pair", func() {
		_, err := c.Client().Txn(t.Context()).Then(clientv3.OpPut("/pair/a", long("a")), clientv3.OpPut("/pair/b", long("b"))).Commit()
		fixtures.Must(t, err)
	})
	// A compare that fails, and then the same value with a field cleared.
	cleared := strings.Replace(long("retried"), strings.Repeat("x", 40), strings.Repeat("\x00", 40), 1)
	put("/tie-retried", "a tie before the retry")
	_, err := c.Client().Txn(t.Context()).If(clientv3.Compare(clientv3.Value("/first"), "=", "another")).Then(clientv3.OpPut("/retried", long("retried"))).Commit()
	fixtures.Must(t, err)
	c.Swap("/retried", cleared)
	_, err = c.Client().Delete(t.Context(), "/absent")
	fixtures.Must(t, err)
	beat(c, 8)
	_, err = c.Client().Compact(t.Context(), c.Members[0].Status().Header.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	beat(c, 8)
	want := c.Members[0].Served()
	c.Stop()

	// broken loses the entry that has some text, and changes each copy of a row.
	broken := func(t *testing.T, lost, old, now string) (tool, string) {
		dir := fixtures.Copy(t, c.Members[0].Dir)
		segment := fixtures.LastSegment(t, dir)
		frames := fixtures.Frames(t, segment)
		frame := frames[slices.IndexFunc(frames, func(f fixtures.Frame) bool {
			return bytes.Contains(fixtures.ReadAt(t, segment, f.Offset, f.End-f.Offset), []byte(lost))
		})]
		fixtures.Overwrite(t, segment, frame.Offset, bytes.Repeat([]byte{0xa5}, int(frame.End-frame.Offset)))
		content, err := os.ReadFile(fixtures.DB(dir))
		fixtures.Must(t, err)
		if !bytes.Contains(content, []byte(old)) {
			t.Fatalf("the db lacks %q", old)
		}
		fixtures.Must(t, os.WriteFile(fixtures.DB(dir), bytes.ReplaceAll(content, []byte(old), []byte(now)), 0o600))
		return in(t, filepath.Dir(dir)), dir
	}
	wrongKeys := func(t *testing.T, dir string) string {
		return strings.Join(fixtures.On(t, c.Version, []string{dir}).Start().Members[0].Served().Diff(want), " ")
	}
	for name, fault := range map[string][3]string{
		"a bit of the value":       {"lost in -long", "value of one", "value of ond"},
		"a bit of the key":         {"lost in -long", "/long/one", "/long/ond"},
		"a few zeros":              {"lost in -long", "the value of one", strings.Repeat("\x00", 16)},
		"one row of a transaction": {"lost in -pair", "value of a ", "value of c "},
	} {
		t.Run(name+" is set right", func(t *testing.T) {
			tool, dir := broken(t, fault[0], fault[1], fault[2])
			tool.ok("repair", "m1", "--apply")
			fixtures.Judge(t, c.Version, dir, want)
		})
	}
	for key, fault := range map[string][3]string{
		"/long/one": {"lost in -long", "the value of one", "uhe value of ond"},
		"/short":    {"lost in -short", "a short value", "a short valud"},
	} {
		t.Run("with no telling likeness, consent sets right "+key, func(t *testing.T) {
			tool, dir := broken(t, fault[0], fault[1], fault[2])
			tool.refuses("repair", "m1", "--apply").says(key)
			tool.ok("repair", "m1", "--apply", "--accept-data-loss")
			same(t, "the wrong keys", wrongKeys(t, dir), "")
		})
	}
	for name, with := range map[string][]string{"alone": nil, "beside an older backup": {"--with", early}} {
		t.Run("a row that cannot be set right costs no other, "+name, func(t *testing.T) {
			tool, dir := broken(t, "lost in -short", "\x20\x01\x2a\x0da short", "\x20\x02\x2a\x0da short") // its version, which no entry has
			tool.refuses(append([]string{"repair", "m1", "--apply"}, with...)...).says("does not match the log", "/short")
			tool.ok(append([]string{"repair", "m1", "--apply", "--accept-data-loss"}, with...)...)
			same(t, "the wrong keys", wrongKeys(t, dir), "/short")
		})
	}
	t.Run("a field of zeros does not prove rot", func(t *testing.T) {
		tool, _ := broken(t, cleared, cleared, cleared)
		tool.refuses("repair", "m1", "--apply").says("may instead have failed", "/retried")
	})
}

// No count of revisions shows that the log wrote this row, and its two changed bytes are no likeness. Later rows are tied.
func TestRotAmongTheLastTiesOfAPurgedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 159, "--snapshot-count=20").Start()
	c.CutSegment()
	for i := range 30 {
		c.Swap(fmt.Sprint("/filler/", i%10), fmt.Sprint("filler ", i))
	}
	idle(t, c, 3)
	c.Swap("/rots", padded("the value of one"))
	c.Swap("/tie", "the last before the gap")
	c.Stop()
	purgeLogs(t, c.Members...)
	early := fixtures.Copy(t, c.Members[0].Dir)
	first := c.Start().Members[0].Status().RaftIndex
	idle(t, c, 20)
	last := c.Members[0].Status().RaftIndex
	settle(t, c)
	want := c.Members[0].Served()
	c.Stop()
	db, root := fixtures.DB(c.Members[0].Dir), rootOf(c)
	content, err := os.ReadFile(db)
	fixtures.Must(t, err)
	fixtures.Must(t, os.WriteFile(db, bytes.ReplaceAll(content, []byte("the value of one"), []byte("uhe value of ond")), 0o600))

	t.Run("a db from outside that has gone on is mended, whoever is trusted", func(t *testing.T) {
		later := filepath.Join(t.TempDir(), "later.db")
		fixtures.CopyTo(t, db, later)
		exportIs(t, root, c.Version, want, early, later, "--accept-data-loss", "--skip-hash-check")
		exportIs(t, root, c.Version, want, early, later, "--accept-data-loss", "--skip-hash-check", "--trust", early)
	})
	t.Run("before a gap it is named, and mended with consent", func(t *testing.T) {
		destroyEntries(t, c.Members[0].Dir, first, last)
		in(t, root).refuses("repair", "m1", "--apply").says("/rots")
		in(t, root).ok("repair", "m1", "--apply", "--accept-data-loss")
		fixtures.Judge(t, c.Version, c.Members[0].Dir, want)
	})
}

package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

const sectorSize = 4096

// failing makes every read fail that touches the sectors of a file from one offset through another.
func (c tool) failing(path string, from, through int64) tool {
	var stat syscall.Stat_t
	fixtures.Must(c.t, syscall.Stat(path, &stat))
	from -= from % sectorSize
	return c.with(fmt.Sprintf("%s=%d:%d+%d", badSectorsVariable, stat.Ino, from, through-through%sectorSize+sectorSize-from))
}

// diskScene is a stopped lone member, m1, beside backup.db, which holds all that m1 does.
type diskScene struct {
	root string
	want workload.Keys
}

var largeValue = strings.Repeat("large value ", 2000)

func newDiskScene(t *testing.T) diskScene {
	c := fixtures.NewCluster(t, fixtures.V36, 1, 9, "--snapshot-count=40").Start().Write(120)
	_, err := c.Client().Put(t.Context(), "/large", largeValue)
	fixtures.Must(t, err)
	putKeys(t, c.Members[0], "/last/", 60)
	s := diskScene{rootOf(c), c.Members[0].Served()}
	fixtures.CopyTo(t, c.Backup(), filepath.Join(s.root, "backup.db"))
	c.Stop()
	return s
}

func (s diskScene) copy(t *testing.T) (_ tool, dir string) {
	t.Parallel()
	root := fixtures.Copy(t, s.root)
	return in(t, root), filepath.Join(root, "m1")
}

// insideLargeValue is the offset of a page of the db that holds nothing but part of one value, and so has no header.
func insideLargeValue(t *testing.T, db string) int64 {
	for _, page := range fixtures.Pages(t, db) {
		if at := bytes.Index(fixtures.ReadAt(t, db, page.Offset, page.Size), []byte(largeValue)); at >= 0 {
			return page.Offset + int64(at) + 2*sectorSize
		}
	}
	t.Fatal("no page holds the large value")
	return 0
}

func endOfLog(t *testing.T, dir string) (segment string, lastEntry, end int64) {
	segment = fixtures.LastSegment(t, dir)
	for _, frame := range fixtures.Frames(t, segment) {
		if end = frame.End; frame.Index != 0 {
			lastEntry = frame.Offset
		}
	}
	return segment, lastEntry, end
}

// badSectors are places in a member whose loss costs no data. Whether etcd starts was seen on a FUSE mount that fails the
// same reads.
var badSectors = []struct {
	name   string
	at     func(t *testing.T, dir string) (path string, offset int64)
	starts bool
}{
	{"a leaf", func(t *testing.T, dir string) (string, int64) { return fixtures.DB(dir), firstLeaf(t, dir) }, false},
	{"a meta page", func(_ *testing.T, dir string) (string, int64) { return fixtures.DB(dir), sectorSize }, false},
	{"the middle of a value", func(t *testing.T, dir string) (string, int64) {
		return fixtures.DB(dir), insideLargeValue(t, fixtures.DB(dir))
	}, false},
	{"a page that is not in use", func(t *testing.T, dir string) (string, int64) {
		_, size := fixtures.ReadData(t, fixtures.DB(dir))
		fixtures.Overwrite(t, fixtures.DB(dir), size-sectorSize, []byte("old")) // a hole is never read
		return fixtures.DB(dir), size - sectorSize
	}, false},
	{"an old record", func(t *testing.T, dir string) (string, int64) { return fixtures.LastSegment(t, dir), sectorSize }, false},
	{"the zeros behind the log", func(t *testing.T, dir string) (string, int64) {
		segment, _, end := endOfLog(t, dir)
		fixtures.Overwrite(t, segment, end, make([]byte, 4*sectorSize)) // a hole is never read
		return segment, end + 2*sectorSize
	}, true},
	{"an old .snap", func(t *testing.T, dir string) (string, int64) { return fixtures.Snaps(t, dir)[0], 0 }, true},
}

func TestFailingDisk(t *testing.T) {
	t.Parallel()
	s := newDiskScene(t)
	for _, bad := range badSectors {
		t.Run(bad.name, func(t *testing.T) {
			sound, dir := s.copy(t)
			path, offset := bad.at(t, dir)
			tool, original := sound.failing(path, offset, offset), fixtures.Tree(t, sound.dir)

			r := tool.diagnose("disk-unreadable", "m1")
			f := r.Findings[0]
			same(t, "whether etcd starts", *r.Members[0].Starts, bad.starts)
			same(t, "the evidence", f.Evidence[0], fmt.Sprintf("unreadable: 4.0 KiB at offset %d of %s",
				offset-offset%sectorSize, strings.TrimPrefix(path, dir+"/member/")))
			same(t, "the first command", strings.Fields(f.Next[0])[0], "ddrescue")
			same(t, "the other commands", strings.Join(f.Next[1:], "; "), "etcd-rescue repair m1")

			// One read may fail for each core that comes upon the sector, and one more finds out which sector it is.
			o := tool.with("GOMAXPROCS=2").ok("repair", "m1", "--apply").says("Data lost: none", "is failing")
			if n := strings.Count(o.stderr, faultMark); n > 3 {
				t.Errorf("%d reads failed in %s", n, o)
			}
			tool.diagnose("", "m1")
			fixtures.Judge(t, fixtures.V36, fixtures.Copy(t, dir), s.want)
			tool.ok("undo", "m1", "--apply")
			same(t, "the files after undo", fixtures.Tree(t, sound.dir), original)
		})
	}
	for name, test := range map[string]func(*testing.T){
		"the end of the log": s.testEndOfLog, "all of the log": s.testWholeLog, "a saved plan": s.testSavedPlan,
		"another disk": s.testKeptElsewhere, "another host": s.testOverSSH, "backups": s.testBackups, "a bundle": s.testBundle,
	} {
		t.Run(name, test)
	}
}

// The same sectors as zeros would pass for a write that was never finished.
func (s diskScene) testEndOfLog(t *testing.T) {
	sound, dir := s.copy(t)
	segment, lastEntry, end := endOfLog(t, dir)
	tool := sound.failing(segment, lastEntry, end)
	tool.expect(exitFound, "diagnose", "m1").says("will not start", "Data may be lost", "nothing shows where the log ends")
	tool.refuses("repair", "m1", "--apply").says("--accept-data-loss")
	tool.refuses("restore", "m1", "--from", "backup.db", "--apply").says("--accept-data-loss")

	// Without the db and the raft snapshots, only the disk's word shows that there may be more. A copy's filler repeats it.
	const doubt = "the disk could not read the end of the log"
	fixtures.Remove(t, append(fixtures.Snaps(t, dir), fixtures.DB(dir))...)
	tool.ok("repair", "m1", "--apply", "--accept-data-loss", "--keep-originals-in", "kept").says(doubt)
	kept, _ := filepath.Glob(filepath.Join(tool.dir, "kept", "*"))
	tool.refuses("export", kept[0], "--to", "out.db").says(doubt)
}

func (s diskScene) testWholeLog(t *testing.T) {
	sound, dir := s.copy(t)
	fixtures.Remove(t, append(fixtures.Snaps(t, dir), fixtures.DB(dir))...)
	const written = 2 << 20
	segment, _, end := endOfLog(t, dir)
	fixtures.Overwrite(t, segment, end, make([]byte, written-end))
	tool := sound.failing(segment, 0, written-1)
	if o := tool.expect(exitFound, "diagnose", "m1").says("will not start"); o.has("Nothing is lost") {
		t.Fatalf("nothing is known, and yet %s", o)
	}
	restore := []string{"restore", "m1", "--from", "backup.db", "--apply"}
	tool.refuses(restore...).says("cannot be shown to be part of the result")
	if o := tool.ok(append(restore, "--accept-data-loss")...); strings.Count(o.stderr, faultMark) > 100 {
		t.Errorf("%d reads failed", strings.Count(o.stderr, faultMark))
	}
	fixtures.Judge(t, fixtures.V36, dir, s.want)
}

func (s diskScene) testSavedPlan(t *testing.T) {
	sound, dir := s.copy(t)
	db, leaf := fixtures.DB(dir), firstLeaf(t, dir)
	tool := sound.failing(db, leaf, leaf)
	tool.ok("restore", "m1", "--from", "backup.db", "--save-plan", "plan.json").says("Data lost: none", "is failing")
	sound.failing(db, leaf, leaf+sectorSize).refuses("apply", "plan.json").says("has changed since the plan was made")
	tool.ok("apply", "plan.json")
	fixtures.Judge(t, fixtures.V36, dir, s.want)
}

func (s diskScene) testKeptElsewhere(t *testing.T) {
	sound, dir := s.copy(t)
	db := fixtures.DB(dir)
	at := insideLargeValue(t, db)
	want, _ := fixtures.ReadData(t, db)
	copy(want[at-at%sectorSize:], bytes.Repeat([]byte("UNREADABLESECTOR"), sectorSize/16))
	tool, original := sound.failing(db, at, at), fixtures.Tree(t, dir)

	tool.ok("repair", "m1", "--apply", "--keep-originals-in", "kept").says("stays on its disk")
	kept, _ := filepath.Glob(filepath.Join(tool.dir, "kept", "*"))
	got, _ := fixtures.ReadData(t, fixtures.DB(kept[0]))
	same(t, "whether the copy has all that could be read", bytes.Equal(got, want), true)
	tool.ok("undo", "m1", "--apply")
	same(t, "the files after undo", fixtures.Tree(t, dir), original)
}

// Filler in the middle of a value looks like data, so its place must cross the wire with it.
func (s diskScene) testOverSSH(t *testing.T) {
	sound, dir := s.copy(t)
	at := insideLargeValue(t, fixtures.DB(dir))
	tool, ssh := sound.failing(fixtures.DB(dir), at, at), filepath.Join(sound.dir, "ssh")
	runShell(t, sound.dir, `printf '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n' > ssh; chmod +x ssh`)
	tool.refuses("export", "ssh://a"+fixtures.DB(dir), "--to", "out.db", "--ssh-command", ssh).says("--accept-data-loss", "salvage")
	tool.ok("repair", "ssh://a"+dir, "--apply", "--ssh-command", ssh).says("Data lost: none")
	fixtures.Judge(t, fixtures.V36, dir, s.want)
}

func (s diskScene) testBackups(t *testing.T) {
	sound, dir := s.copy(t)
	backup := filepath.Join(sound.dir, "backup.db")
	at := insideLargeValue(t, backup)
	tool := sound.failing(backup, at, at)
	tool.diagnose("disk-unreadable", "backup.db")
	tool.refuses("export", "backup.db", "--to", "out.db").says("the disk cannot read all of it")
	tool.expect(exitFailed, "hashkv", "backup.db")
	p := decode[repair.Plan](tool.ok("export", "backup.db", "--to", "out.db", "--skip-hash-check", "--accept-data-loss", "-o", "json"))
	same(t, "the keys, without the one that was hit", p.Data.Keys, len(s.want)-1)

	// A plain tar is read round. A compressed one ends at the bad sector.
	runShell(t, sound.dir, "truncate -s 1M m1/member/wal/*.wal; tar -cf m1.tar m1/member/snap/db m1/member/wal; gzip -k m1.tar")
	archive := filepath.Join(sound.dir, "m1.tar")
	at = 512 + insideLargeValue(t, fixtures.DB(dir))
	sound.failing(archive, at, at).ok("export", "m1.tar", "--to", "tar.db").says("Data lost: none", "of the archive")
	judgeSnapshot(t, fixtures.V36, filepath.Join(sound.dir, "tar.db"), s.want)
	info, err := os.Stat(archive + ".gz")
	fixtures.Must(t, err)
	tool = sound.failing(archive+".gz", info.Size()-1, info.Size()-1)
	tool.diagnose("disk-unreadable", "m1.tar.gz")
	tool.refuses("export", "m1.tar.gz", "--to", "gz.db").says("cut short or damaged: the disk cannot read")
}

func (s diskScene) testBundle(t *testing.T) {
	sound, dir := s.copy(t)
	tool := sound.failing(fixtures.LastSegment(t, dir), sectorSize, sectorSize)
	want := tool.diagnose("disk-unreadable", "m1").Findings[0].Evidence
	tool.ok("bundle", "m1", "--to", "bundle.tar.gz")
	r := sound.diagnose("disk-unreadable", "bundle.tar.gz")
	same(t, "the bundle's evidence", slices.Equal(r.Findings[0].Evidence, want), true)
	same(t, "whether etcd starts", *r.Members[0].Starts, false)
}

// One member of several must not forget entries that only its unreadable sectors hold.
func TestFailingDiskUnderAMemberWithPeers(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "quorum-lost")
	segment, lastEntry, end := endOfLog(t, r.Path("m3"))
	in(t, r.Dir).failing(segment, lastEntry, end).refuses("repair", "m3", "--apply", "--accept-data-loss").says("may hide an entry or a vote")
}

func TestFailingDiskUnderKine(t *testing.T) {
	t.Parallel()
	t.Run("the middle of a value", func(t *testing.T) {
		t.Parallel()
		s := newKineScene(t)
		s.sql("UPDATE kine SET value = '" + largeValue + "' WHERE name = '/last'")
		s.settle()
		data, _ := fixtures.ReadData(t, s.path)
		at := int64(bytes.LastIndex(data, []byte(largeValue[:4000])))
		tool := s.failing(s.path, at, at)
		same(t, "whether kine is said to start", tool.diagnose("disk-unreadable", "state.db").Members[0].Starts, nil)
		tool.refuses("repair", "state.db", "--apply").says("/last")
		tool.ok("repair", "state.db", "--apply", "--with", "backup.db").says("Data lost: none")
		sameKeys(t, fixtures.LiveInSQL(t, s.path), s.want)
	})
	t.Run("the last commit in the -wal", func(t *testing.T) {
		t.Parallel()
		s := newKineScene(t)
		s.leaveInWAL(updateRows("/a"), updateRows("/a"))
		fixtures.Remove(t, s.path+"-shm") // it would give the loss away
		_, size := fixtures.ReadData(t, s.path+"-wal")
		tool := s.failing(s.path+"-wal", size-1, size-1)
		tool.diagnose("disk-unreadable", "state.db")
		tool.refuses("repair", "state.db", "--apply").says("any write after revision")
	})
}

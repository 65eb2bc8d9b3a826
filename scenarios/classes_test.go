package scenarios

import (
	"bytes"
	"crypto/sha256"
	enc "encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// Each class of failure is made here on a lone member, and real etcd confirms what diagnose says of it.

// class is one way to break a sound member.
type class struct {
	name   string
	damage func(t *testing.T, dir string)
	// findings are those above info, and info is one that must be there besides.
	findings, info string
	// dies is part of what etcd logs, or "" if it starts.
	dies string
	// lossy repairs need --accept-data-loss, and manual classes are not for repair at all.
	lossy, manual bool
}

func putRow(t *testing.T, dir, bucket string, key, value []byte) {
	fixtures.EditDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error { return tx.Bucket([]byte(bucket)).Put(key, value) })
}

func lastRow(t *testing.T, dir string) (key, value []byte) {
	fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error {
		key, value = tx.Bucket([]byte("key")).Cursor().Last()
		key, value = bytes.Clone(key), bytes.Clone(value)
		return nil
	})
	return key, value
}

func pagesOfType(t *testing.T, dir, kind string) []fixtures.Page {
	return slices.DeleteFunc(fixtures.Pages(t, fixtures.DB(dir)), func(p fixtures.Page) bool { return p.Type != kind })
}

// firstLeaf is the offset of the leaf with the oldest rows, in a db that has one branch page.
func firstLeaf(t *testing.T, dir string) int64 {
	return int64(enc.LittleEndian.Uint64(fixtures.ReadAt(t, fixtures.DB(dir), pagesOfType(t, dir, "branch")[0].Offset+24, 8))) * fixtures.PageSize
}

// storeFreelist has bbolt write a freelist, as etcd 3.2 does, and returns its offset.
func storeFreelist(t *testing.T, dir string) int64 {
	db, err := bbolt.Open(fixtures.DB(dir), 0o600, nil)
	fixtures.Must(t, err)
	fixtures.Must(t, db.Close())
	return pagesOfType(t, dir, "freelist")[0].Offset
}

// asSnapDB makes the db look like one that the leader has sent with the newest raft snapshot.
func asSnapDB(t *testing.T, dir string) {
	snaps := fixtures.Snaps(t, dir)
	_, index, _ := strings.Cut(filepath.Base(snaps[len(snaps)-1]), "-")
	fixtures.Must(t, os.Rename(fixtures.DB(dir), filepath.Join(dir, "member", "snap", index+".db")))
}

var classes = []class{
	{name: "two branch entries with one child", findings: "bolt-tree-damage", dies: "multiple references",
		damage: func(t *testing.T, dir string) {
			branch := pagesOfType(t, dir, "branch")[0].Offset
			fixtures.Overwrite(t, fixtures.DB(dir), branch+40, fixtures.ReadAt(t, fixtures.DB(dir), branch+24, 8))
		}},
	{name: "a leaf that has lost count of its rows", findings: "bolt-tree-damage", damage: func(t *testing.T, dir string) {
		fixtures.Overwrite(t, fixtures.DB(dir), firstLeaf(t, dir)+10, []byte{1, 0})
	}},
	{name: "the newer meta page zeroed", findings: "bolt-tree-damage", damage: func(t *testing.T, dir string) {
		var newer int
		fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error { newer = tx.ID() % 2; return nil })
		fixtures.Overwrite(t, fixtures.DB(dir), int64(newer)*fixtures.PageSize, make([]byte, 512))
	}},
	{name: "both meta pages zeroed", findings: "db-missing-or-blank", dies: "invalid database", damage: loseMetaPages},
	{name: "an empty db", findings: "db-missing-or-blank", dies: "failed to find database snapshot file",
		damage: func(t *testing.T, dir string) {
			fixtures.Must(t, os.Truncate(fixtures.DB(dir), 0))
		}},
	{name: "only a .snap.db", findings: "db-missing-or-blank", dies: "of the backend is missing", damage: asSnapDB},
	{name: "a .snap.db beside an empty db", info: "db-behind-snapshot", manual: true, damage: func(t *testing.T, dir string) {
		asSnapDB(t, dir)
		fixtures.Must(t, os.WriteFile(fixtures.DB(dir), nil, 0o600))
	}},
	{name: "a freelist that is none", findings: "bolt-freelist", dies: "invalid freelist page", damage: func(t *testing.T, dir string) {
		fixtures.Overwrite(t, fixtures.DB(dir), storeFreelist(t, dir)+8, []byte{2})
	}},
	{name: "a row under a short key", findings: "mvcc-invalid", dies: "panic", damage: func(t *testing.T, dir string) {
		key, value := lastRow(t, dir)
		putRow(t, dir, "key", key[:8], value)
	}},
	{name: "a row that does not decode", findings: "mvcc-invalid", dies: "failed to unmarshal mvccpb.KeyValue",
		damage: func(t *testing.T, dir string) {
			key, value := lastRow(t, dir)
			putRow(t, dir, "key", key, make([]byte, len(value)))
		}},
	{name: "a consistent index too low", findings: "member-divergence", damage: func(t *testing.T, dir string) {
		fixtures.SetConsistentIndex(t, fixtures.DB(dir), fixtures.ConsistentIndex(t, fixtures.DB(dir))-20)
	}},
	{name: "a consistent index past the log", findings: "db-ahead-of-log", lossy: true, damage: func(t *testing.T, dir string) {
		fixtures.SetConsistentIndex(t, fixtures.DB(dir), fixtures.ConsistentIndex(t, fixtures.DB(dir))+500)
	}},
	{name: "a lease gone from under its keys", findings: "lease-divergence", damage: func(t *testing.T, dir string) {
		fixtures.EditDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error {
			err := tx.DeleteBucket([]byte("lease"))
			_, err2 := tx.CreateBucket([]byte("lease"))
			return errors.Join(err, err2)
		})
	}},
	{name: "a commit index past the log", findings: "commit-out-of-range", dies: "is out of range", lossy: true,
		damage: func(t *testing.T, dir string) {
			fixtures.AppendToLog(t, dir, func(s *raftpb.HardState) []*raftpb.Entry { s.Commit = new(s.GetCommit() + 100); return nil })
		}},
	{name: "a zeroed sector in the middle of the log", findings: "wal-crc", damage: func(t *testing.T, dir string) {
		frames := fixtures.Frames(t, fixtures.LastSegment(t, dir))
		fixtures.Overwrite(t, fixtures.LastSegment(t, dir), frames[len(frames)/2].Offset, make([]byte, 512))
	}},
	{name: "a record with a flipped type", findings: "wal-crc", dies: "unexpected block type", damage: func(t *testing.T, dir string) {
		frames := slices.DeleteFunc(fixtures.Frames(t, fixtures.LastSegment(t, dir)), func(f fixtures.Frame) bool { return f.Index == 0 })
		fixtures.FlipBit(t, fixtures.LastSegment(t, dir), frames[len(frames)-3].Offset+9, 2)
	}},
	{name: "a log cut inside its last record", findings: "wal-torn-tail", lossy: true, damage: func(t *testing.T, dir string) {
		frames := fixtures.Frames(t, fixtures.LastSegment(t, dir))
		fixtures.Must(t, os.Truncate(fixtures.LastSegment(t, dir), frames[len(frames)-1].End-9))
	}},
	{name: "no wal folder", findings: "wal-missing", lossy: true, damage: func(t *testing.T, dir string) {
		fixtures.Remove(t, filepath.Join(dir, "member", "wal"))
	}},
	{name: "debris", info: "disk-full-debris", manual: true, damage: func(t *testing.T, dir string) {
		fixtures.CopyTo(t, fixtures.LastSegment(t, dir), fixtures.LastSegment(t, dir)+".broken")
	}},
	{name: "a defrag's output", info: "defrag-crash", manual: true, damage: func(t *testing.T, dir string) {
		fixtures.CopyTo(t, fixtures.DB(dir), fixtures.DB(dir)+".tmp.1234")
	}},
	{name: "no .snap files, and a whole log", manual: true, damage: func(t *testing.T, dir string) { fixtures.Remove(t, fixtures.Snaps(t, dir)...) }},
	{name: "a stored freelist", manual: true, damage: func(t *testing.T, dir string) { storeFreelist(t, dir) }},
}

func TestClassesOnALoneMember(t *testing.T) {
	forEachVersion(t, fixtures.Current, func(t *testing.T, version string, seed uint64) {
		c := fixtures.NewCluster(t, version, 1, seed, "--snapshot-count=100").Start().Write(450)
		c.Stop()
		for _, class := range classes {
			t.Run(class.name, func(t *testing.T) {
				dir := fixtures.Copy(t, c.Members[0].Dir)
				class.damage(t, dir)
				tool := in(t, filepath.Dir(dir))
				report := tool.diagnose(class.findings, "m1", "--deep")
				if class.info != "" {
					finding(t, report, class.info)
				}
				fate := confirm(t, tool, report, version, dir, class.dies)
				if class.manual {
					same(t, "etcd serves", fate.Serves, true)
					tool.ok("repair", "m1", "--apply").says("needs no repair")
				} else if class.lossy {
					tool.refuses("repair", "m1", "--apply")
					tool.ok("repair", "m1", "--apply", "--accept-data-loss")
				} else {
					tool.ok("repair", "m1", "--apply")
					finding(t, tool.diagnose("", "m1", "--deep"), "kept-originals")
				}
				fixtures.Judge(t, version, dir, c.Ledger.Keys)
			})
		}
	})
}

// confirm starts real etcd, holds the forecast to it, and checks that --log ties its last words to a finding.
func confirm(t *testing.T, tool tool, report inspect.Report, version, dir, dies string) fixtures.Fate {
	t.Helper()
	fate := fixtures.Try(t, version, dir)
	if fate.Starts != (dies == "") || !strings.Contains(fate.Log, dies) || fate.Starts != *report.Members[0].Starts {
		t.Fatalf("want %q, and the forecast is %v %q, but etcd %s", dies, *report.Members[0].Starts, report.Members[0].DiesWith, fate)
	}
	if !fate.Starts {
		log := filepath.Join(t.TempDir(), "etcd.log")
		fixtures.Must(t, os.WriteFile(log, []byte(fate.Log), 0o600))
		tool.expect(exitFound, "diagnose", dir, "--etcd-version", version, "--log", log).says("this explains the last fatal line")
	}
	return fate
}

func TestOlderCommitCarriesAPurgedMember(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 20, "--snapshot-count=100").Start().Write(300)
	c.CutSegment()
	c.Write(250).Stop()
	dir := c.Members[0].Dir
	fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	var root int64
	fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error { root = int64(tx.Cursor().Bucket().Root()); return nil })
	fixtures.Overwrite(t, fixtures.DB(dir), root*fixtures.PageSize, make([]byte, fixtures.PageSize))
	in(t, rootOf(c)).ok("repair", "m1").says("older commit", "Data lost: none")
	in(t, rootOf(c)).ok("repair", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
}

// rot flips a bit in the db's live copy of a key's value.
func rot(t *testing.T, dir, value string) {
	for _, page := range pagesOfType(t, dir, "leaf") {
		if at := bytes.Index(fixtures.ReadAt(t, fixtures.DB(dir), page.Offset, page.Size), []byte(value)); at >= 0 {
			fixtures.FlipBit(t, fixtures.DB(dir), page.Offset+int64(at), 0)
			return
		}
	}
	t.Fatal("the value is not in the db")
}

func TestRotAndLostPagesWithAPurgedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 21, "--snapshot-count=100").Start()
	put := func(key string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, "the value of "+key, 0)) }
	put("/before-the-log")
	c.Write(200).CutSegment()
	put("/first-in-the-log")
	c.Write(20)
	put("/in-the-log")
	backup := c.Write(200).Backup()
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	c.Write(50).Stop()
	fixtures.Remove(t, fixtures.Segments(t, c.Members[0].Dir)[0])
	broken := func(damage func(dir string)) tool {
		dir := fixtures.Copy(t, c.Members[0].Dir)
		damage(dir)
		return in(t, filepath.Dir(dir))
	}
	exact := func(tool tool, with ...string) {
		t.Helper()
		tool.ok(append([]string{"repair", "m1", "--apply"}, with...)...).says("Repaired")
		fixtures.Judge(t, c.Version, filepath.Join(tool.dir, "m1"), c.Ledger.Keys)
	}

	tool := broken(func(dir string) { rot(t, dir, "the value of /in-the-log") })
	tool.diagnose("mvcc-invalid", "m1")
	tool.expect(exitFound, "diagnose", "m1", "--deep").says("mvcc-invalid", "1 key changed: /in-the-log")
	exact(tool)

	exact(broken(func(dir string) { rot(t, dir, "the value of /first-in-the-log") }))

	tool = broken(func(dir string) { rot(t, dir, "the value of /before-the-log") })
	from := *tool.diagnose("", "m1", "--deep").Members[0].VerifiedFrom
	if from <= c.Ledger.Keys["/in-the-log"].Mod-25 || from > c.Ledger.Keys["/in-the-log"].Mod {
		t.Fatalf("it claims to have checked from revision %d", from)
	}
	// The backup's checksum shows only that it is true to the member, which may have been wrong then.
	tool.expect(exitFound, "diagnose", "m1", backup).says("nothing proves which is right", "/before-the-log")
	tool.refuses("repair", "m1", "--with", backup, "--apply", "--accept-data-loss").says("--trust")
	exact(tool, "--with", backup, "--trust", backup)

	tool = broken(func(dir string) {
		fixtures.Overwrite(t, fixtures.DB(dir), firstLeaf(t, dir), make([]byte, fixtures.PageSize))
	})
	tool.refuses("repair", "m1", "--apply").says("salvaged", "may be missing")
	exact(tool, "--with", backup)
}

func TestSalvageNamesWhatItMayHaveBroughtBack(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 22).Start().Write(600)
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/app/orders/"))
	c.Write(20)
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	c.Stop()
	for i, leaf := range pagesOfType(t, c.Members[0].Dir, "leaf") {
		if i%4 != 0 {
			continue
		}
		dir := fixtures.Copy(t, c.Members[0].Dir)
		fixtures.Remove(t, filepath.Join(dir, "member", "wal"))
		fixtures.Overwrite(t, fixtures.DB(dir), leaf.Offset, make([]byte, fixtures.PageSize))
		var announced []string
		for _, loss := range decode[repair.Plan](in(t, dir).ok("repair", dir, "--apply", "--accept-data-loss", "-o", "json")).Losses {
			announced = append(announced, loss.Keys...)
		}
		judge := fixtures.On(t, c.Version, []string{dir}).Start()
		for key, record := range judge.Members[0].Served() {
			if record != c.Ledger.Keys[key] && !slices.Contains(announced, key) {
				t.Errorf("without the leaf at %d, %s came back unannounced", leaf.Offset, key)
			}
		}
		judge.Kill()
	}
}

func TestSalvageWithoutMetaPagesRootOrLog(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*salvageSeeds) {
		c := fixtures.NewCluster(t, fixtures.Current[seed%3], 1, 60+seed, "--backend-batch-limit=20").Start().Write(1500)
		c.Stop()
		dir := c.Members[0].Dir
		var top int64
		fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error { top = int64(tx.Bucket([]byte("key")).Root()); return nil })
		for _, page := range []int64{0, 1, top} {
			fixtures.Overwrite(t, fixtures.DB(dir), page*fixtures.PageSize, make([]byte, fixtures.PageSize))
		}
		fixtures.Remove(t, filepath.Join(dir, "member", "wal"))
		in(t, rootOf(c)).ok("repair", "m1", "--apply", "--accept-data-loss")
		if wrong := c.Ledger.Keys.Diff(c.Start().Members[0].Served()); len(wrong)*1000 > len(c.Ledger.Keys)*5 {
			t.Errorf("seed %d: %d of %d keys are wrong: %q", seed, len(wrong), len(c.Ledger.Keys), wrong)
		}
		c.Kill()
	}
}

var salvageSeeds = flag.Int("salvage-seeds", 3, "how many workloads to salvage")

func TestMissingSegmentInTheMiddle(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 23, "--snapshot-count=100").Start().Write(50)
	c.CutSegment()
	c.Write(50).CutSegment()
	c.Write(150).Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	fixtures.Remove(t, fixtures.Segments(t, dir)[1])
	confirm(t, tool, tool.diagnose("snap-file-lost", "m1"), c.Version, dir, "crc mismatch")
	tool.ok("repair", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestHalfBootstrapped(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "m1")
	fixtures.Must(t, os.MkdirAll(filepath.Join(dir, "member", "wal"), 0o700))
	fixtures.Must(t, os.WriteFile(filepath.Join(dir, "member", "wal", "0000000000000000-0000000000000000.wal"), nil, 0o600))
	tool := in(t, dir)
	confirm(t, tool, tool.diagnose("half-bootstrapped", dir), fixtures.V35, dir, "cannot use none as id")
}

func TestVersionSkew(t *testing.T) {
	t.Parallel()
	for data, binaries := range map[string]map[string]string{
		"3.7.4":  {fixtures.V36: "invalid downgrade", fixtures.V35: "invalid downgrade"},
		"3.6.18": {fixtures.V35: "invalid downgrade", fixtures.V37: ""},
		"3.5.37": {fixtures.V36: "", fixtures.V37: ""},
	} {
		r := fixtures.Incident(t, "healthy-"+data)
		for version, dies := range binaries {
			tool, findings := in(t, r.Dir), ""
			if dies != "" {
				findings = "version-skew"
			}
			confirm(t, tool, tool.diagnose(findings, "m1", "--etcd-version", version), version, r.Path("m1"), dies)
		}
	}
	in(t, "").expect(exitUsage, "diagnose", "x", "--etcd-version", "3.9").says("3.2 to 3.7")
}

func TestOversizeEntryAndOldLoneMember(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V354, 1, 24, "--max-request-bytes=20000000").Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/large", c.Ledger.Value(11<<20), 0))
	c.Stop()
	tool := in(t, rootOf(c))
	report := tool.diagnose("wal-oversize-entry", "m1", "--etcd-version", c.Version)
	finding(t, report, "acked-write-lost")
	confirm(t, tool, report, c.Version, c.Members[0].Dir, "max entry size limit exceeded")
	tool.diagnose("", "m1", "--deep")
	c.Version = fixtures.V35
	c.Judge(c.Ledger.Keys)
}

func TestCompactionThatLowersTheRevision(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V354, 1, 25).Start().Write(30)
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/app/users/"))
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	c.Stop()
	fixtures.EditDB(t, fixtures.DB(c.Members[0].Dir), func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("meta")).Delete([]byte("finishedCompactRev"))
	})
	for version, findings := range map[string]string{fixtures.V354: "compaction-bugs", fixtures.V35: ""} {
		in(t, rootOf(c)).diagnose(findings, "m1", "--etcd-version", version)
		reply, err := fixtures.On(t, version, []string{fixtures.Copy(t, c.Members[0].Dir)}).Start().Client().Get(t.Context(), "k")
		fixtures.Must(t, err)
		same(t, "the revision fell on "+version, reply.Header.Revision < c.Ledger.Revision, findings != "")
	}
}

func TestEmptyRestartAndRegressedRevision(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 26).Start().Write(100)
	backup := c.Backup()
	fixtures.Must(t, c.Write(200).Ledger.DeletePrefix(t.Context(), c.Client(), "/app/"))
	c.Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	same(t, "the advice", finding(t, tool.diagnose("", "m1"), "accidental-delete").Next[0],
		fmt.Sprint("etcd-rescue restore m1 --at-revision ", c.Ledger.Revision-1))
	fixtures.Must(t, os.Rename(dir, dir+"-old-1"))
	same(t, "keys after an empty start", len(c.Start().Members[0].Served()), 0)
	c.Stop()
	tool.diagnose("empty-restart", "m1")
	fixtures.Remove(t, dir)
	etcdutl(t, "snapshot", "restore", backup, "--data-dir", dir)
	tool.diagnose("revision-regressed", "m1")
}

func TestBackupWithAGoodChecksumOnADamagedDB(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "db-leaf-zeroed")
	db, err := os.ReadFile(fixtures.DB(r.Path("m1")))
	fixtures.Must(t, err)
	sum := sha256.Sum256(db)
	fixtures.Must(t, os.WriteFile(r.Path("backup.db"), append(db, sum[:]...), 0o600))
	in(t, r.Dir).diagnose("backup-already-corrupt", "backup.db")
	in(t, r.Dir).refuses("restore", "new", "--from", "backup.db", "--apply")
	if out, err := exec.Command(fixtures.Etcdutl(t), "snapshot", "status", r.Path("backup.db")).CombinedOutput(); err == nil {
		t.Fatalf("etcdutl takes it for sound: %s", out)
	}
}

func TestWALOfAnotherMember(t *testing.T) {
	t.Parallel()
	ours := fixtures.NewCluster(t, fixtures.V35, 1, 27).Start().Write(20)
	theirs := fixtures.NewCluster(t, fixtures.V35, 1, 28).Start().Write(20)
	theirs.CutSegment()
	theirs.Write(5).Stop()
	ours.Stop()
	dir, stray := ours.Members[0].Dir, fixtures.LastSegment(t, theirs.Members[0].Dir)
	fixtures.CopyTo(t, stray, filepath.Join(dir, "member", "wal", filepath.Base(stray)))
	tool := in(t, rootOf(ours))
	confirm(t, tool, tool.diagnose("restore-mixed", "m1"), ours.Version, dir, "crc mismatch")
	tool.refuses("repair", "m1", "--apply", "--accept-data-loss")
	tool.refuses("export", "m1", "--to", "out.db", "--accept-data-loss")
}

// A member whose WAL was deleted, and that was then left to run, has a log from entry 1 that knows nothing of its data.
func TestNewLogBesideAnOldDBNeverReplacesIt(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 29).Start().Write(12)
	c.Stop()
	fixtures.Remove(t, filepath.Join(c.Members[0].Dir, "member", "wal"))
	c.Start()
	// Each attempt adds an entry, and etcd answers none until the log has passed the db.
	fixtures.Eventually(t, "a write", func() error { return c.Members[0].TakesWrite(50 * time.Millisecond) })
	for n := range 60 {
		_, err := c.Client().Put(t.Context(), fmt.Sprint("/later/", n), fmt.Sprint(n))
		fixtures.Must(t, err)
	}
	want := c.Members[0].Served()
	c.Stop()
	tool := in(t, rootOf(c))
	tool.diagnose("restore-mixed", "m1", "--deep")
	tool.refuses("restore", "m1", "--apply", "--accept-data-loss").says("the log does not explain", "--trust")
	tool.ok("restore", "m1", "--apply", "--trust", "m1")
	c.Judge(want)
}

func TestStaleMembersInTheDB(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 30, "--snapshot-count=20").Start().Write(50)
	c.Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	putRow(t, dir, "members", []byte("abc"), etcd.Member{ID: 0xabc, Name: "gone", PeerURLs: []string{fixtures.FreeURL(t)}}.Encode())
	same(t, "the zombie", finding(t, tool.diagnose("zombie-members", "m1"), "zombie-members").Evidence[0][:4], "gone")
	upgraded := fixtures.On(t, fixtures.V36, []string{fixtures.Copy(t, dir)}).Start()
	list, err := upgraded.Client().MemberList(t.Context(), clientv3.WithSerializable())
	fixtures.Must(t, err)
	same(t, "members on 3.6", len(list.Members), 2)
	tool.ok("restore", "m1", "--apply")
	c.Version = fixtures.V37
	c.Judge(c.Ledger.Keys)
}

func TestVoterThatNeverStarted(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 31).Start().Write(50)
	_, err := c.Client().MemberAdd(t.Context(), []string{fixtures.FreeURL(t)})
	fixtures.Must(t, err)
	c.Members[0].Stop()
	tool := in(t, rootOf(c))
	report := tool.diagnose("quorum-lost", "m1")
	same(t, "etcd serves", confirm(t, tool, report, c.Version, c.Members[0].Dir, "").Serves, false)
	tool.ok(append(strings.Fields(finding(t, report, "quorum-lost").Next[0])[1:], "--apply")...)
	c.Judge(c.Ledger.Keys)
}

func TestWhatTheNodesConfigurationShows(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 32).Start().Write(50)
	c.Kill()
	m, root := c.Members[0], rootOf(c)
	recorded := m.PeerURL
	m.PeerURL = fixtures.FreeURL(t)
	fixtures.Must(t, os.MkdirAll(filepath.Join(root, "etc", "etcd"), 0o700))
	config := "data-dir: /m1\nforce-new-cluster: true\ninitial-advertise-peer-urls: " + m.PeerURL
	fixtures.Must(t, os.WriteFile(filepath.Join(root, "etc", "etcd", "etcd.conf.yml"), []byte(config), 0o600))
	in(t, root).diagnose("force-new-cluster peer-url-changed", "--root", root)
	list, err := c.Start().Client().MemberList(t.Context())
	fixtures.Must(t, err)
	same(t, "the URL that etcd keeps", list.Members[0].PeerURLs[0], recorded)
}

func TestFilesThatEtcdsUserCannotWrite(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.5.37")
	c := fixtures.On(t, r.Judging(), []string{r.Path("m1")})
	m := c.Members[0]
	if m.Unprivileged(); m.UID != 0 {
		fixtures.Must(t, os.Chown(fixtures.DB(m.Dir), 0, 0)) // as a restore by root leaves it
	} else {
		fixtures.Must(t, os.Chmod(fixtures.DB(m.Dir), 0o400))
	}
	next := finding(t, in(t, r.Dir).diagnose("permissions", "m1"), "permissions").Next
	if m.Launch(); m.Await(20*time.Second) || !strings.Contains(m.Log(), "permission denied") {
		t.Fatalf("etcd should be denied:\n%s", m.Log())
	}
	m.Kill()
	fix := exec.Command("sh", "-ec", strings.Join(next, "\n"))
	fix.Dir = r.Dir
	fixtures.Must(t, fix.Run())
	c.Judge(r.Acknowledged)
}

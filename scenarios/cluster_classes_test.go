package scenarios

import (
	"bytes"
	enc "encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// These are the classes of failure that take several members.

func raiseCorrupt(t *testing.T, c *fixtures.Cluster, member uint64) {
	t.Helper()
	_, err := pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: member, Alarm: pb.AlarmType_CORRUPT})
	fixtures.Must(t, err)
}

// skipEntries makes a member miss a run of entries, and lets the cluster run on.
func skipEntries(t *testing.T, c *fixtures.Cluster, m *fixtures.Member) {
	c.Stop()
	older := fixtures.Copy(t, fixtures.DB(m.Dir))
	c.Start().Write(25).Stop()
	index := fixtures.ConsistentIndex(t, fixtures.DB(m.Dir))
	fixtures.CopyTo(t, older, fixtures.DB(m.Dir))
	fixtures.SetConsistentIndex(t, fixtures.DB(m.Dir), index)
	c.Start().Write(150)
}

func TestDivergedMemberWithAPurgedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 40, "--snapshot-count=100").Start().Write(150)
	c.CutSegment()
	skipEntries(t, c.Write(50), c.Members[2])
	if len(c.Ledger.Keys.Diff(c.Members[2].Served())) == 0 {
		t.Fatal("m3 has not diverged")
	}
	raiseCorrupt(t, c, 1)
	c.Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}
	tool := in(t, rootOf(c))
	f := finding(t, tool.diagnose("alarm-stuck member-divergence", "m1", "m3"), "member-divergence")
	same(t, "the wrong member", f.Source, "m3")
	tool.refuses("export", "m1", "--to", "out.db", "--accept-data-loss").says("CORRUPT")
	repaired := fixtures.Copy(t, c.Members[2].Dir)
	tool.ok("repair", repaired, "--with", "m1", "--apply").says("CORRUPT alarm stays")
	same(t, "the repaired member's hash", tool.ok("hashkv", repaired, "--replay").stdout, tool.ok("hashkv", "m1", "--replay").stdout)
	tool.ok("restore", "m3", "m2", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestDifferenceOlderThanTheLogNeedsAMajorityOrTrust(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 3, 41, "--snapshot-count=50").Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/old", "an old value", 0))
	c.Write(50).CutSegment()
	c.Write(120).Stop()
	for _, dir := range c.Dirs() {
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	}
	rot(t, c.Members[0].Dir, "an old value")
	tool := in(t, rootOf(c))
	tool.expect(exitFound, "diagnose", "m1", "m2").says("nothing proves which is right")
	tool.refuses("export", "m1", "m2", "--to", "out.db", "--accept-data-loss").says("--trust")
	tool.ok("export", "m1", "m2", "--to", "out.db", "--trust", "m2")
	same(t, "the trusted value", tool.ok("get", "out.db", "/old", "--raw").stdout, "an old value")
	same(t, "the wrong member", finding(t, tool.diagnose("member-divergence", "m1", "m2", "m3"), "member-divergence").Source, "m1")
	tool.ok("repair", "m1", "--with", "m2", "--with", "m3", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestSalvageIsNeverInstalledInOneMemberOfThree(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 47, "--snapshot-count=50").Start().Write(200)
	c.CutSegment()
	c.Write(120).Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	fixtures.Overwrite(t, fixtures.DB(dir), firstLeaf(t, dir), make([]byte, fixtures.PageSize))
	tool.refuses("repair", "m1", "--apply", "--accept-data-loss").says("whatever the flags", "salvaged")
	tool.refuses("export", "m1", "--to", "out.db", "--at-revision", fmt.Sprint(c.Ledger.Revision)).says("salvaged")
	tool.ok("repair", "m1", "--with", "m2", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestFollowerThatCaughtUpBySnapshot(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 42, "--snapshot-count=20", "--snapshot-catchup-entries=5").Start().Write(30)
	late := c.Members[2]
	late.Stop()
	c.Members[0].Await(30 * time.Second)
	c.Write(300).Start()
	late.AwaitLog("applied snapshot")
	c.Write(10).Stop()
	tool := in(t, rootOf(c))
	tool.diagnose("", "m3", "--deep")
	tool.diagnose("", "m1", "m2", "m3")
	fixtures.Remove(t, fixtures.Snaps(t, late.Dir)...)
	report := tool.diagnose("snap-file-lost", "m3")
	if !slices.ContainsFunc(report.Findings[0].Consequences, func(s string) bool { return strings.Contains(s, "wal-gap") }) {
		t.Fatalf("the gap should be listed under its cause: %+v", report.Findings)
	}
	confirm(t, tool, report, c.Version, late.Dir, "slice bounds out of range")
	tool.ok("repair", "m3", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestWipedMemberAndOddClusterID(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 43).Start().Write(50)
	c.Stop()
	tool, odd := in(t, rootOf(c)), c.Members[2]
	alone := func(flags ...string) {
		fixtures.Remove(t, odd.Dir)
		odd.Flags = flags
		odd.Launch()
		odd.AwaitLog("is starting a new election")
		odd.Kill()
	}
	alone()
	f := finding(t, tool.diagnose("lost-log-rejoin", "m1", "m2", "m3"), "lost-log-rejoin")
	same(t, "the wiped member", f.Source, "m3")

	alone("--initial-cluster-token=another")
	same(t, "the odd member", finding(t, tool.diagnose("cluster-id-mismatch", "m1", "m2", "m3"), "cluster-id-mismatch").Source, "m3")
	tool.refuses("restore", "m1", "m2", "m3", "--apply", "--accept-data-loss").says("belongs to cluster")
	for _, m := range c.Members {
		m.Launch()
	}
	odd.AwaitLog("cluster ID mismatch")
}

func TestAuthRevisionOfOneMember(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 44).Start().Write(20)
	c.EnableAuth()
	c.Write(20).Stop()
	tool, odd := in(t, rootOf(c)), c.Members[2]
	putRow(t, odd.Dir, "auth", []byte("authRevision"), enc.BigEndian.AppendUint64(nil, 100))
	same(t, "the odd member", finding(t, tool.diagnose("auth-divergence", "m1", "m2", "m3"), "auth-divergence").Source, "m3")
	finding(t, tool.diagnose("", "m1"), "auth-lockout")
	c.Start().Write(20)
	odd.AwaitLog("revision in header is old")
	c.Stop()
	tool.ok("repair", "m3", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestACorruptValueIsNamedBesideADifferenceInAuth(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 46).Start().Write(20)
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/precious", "a precious value", 0))
	c.Write(20).Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	putRow(t, dir, "authRoles", []byte("extra"), []byte("\n\x05extra"))
	content, err := os.ReadFile(fixtures.DB(dir))
	fixtures.Must(t, err)
	fixtures.Must(t, os.WriteFile(fixtures.DB(dir), bytes.ReplaceAll(content, []byte("a precious value"), []byte("a specious value")), 0o600))
	tool.expect(exitFound, "diagnose", "m1", "--deep").says("/precious", "auth")
	tool.ok("repair", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestVotersMarkedAsLearners(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 45, "--snapshot-count=20").Start().Write(50)
	c.Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	fixtures.EditDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error {
		members, marked := tx.Bucket([]byte("members")), map[string][]byte{}
		fixtures.Must(t, members.ForEach(func(k, v []byte) error {
			m, err := etcd.DecodeMember(v)
			m.Learner = m.Name != "m1"
			marked[string(k)] = m.Encode()
			return err
		}))
		for k, v := range marked {
			fixtures.Must(t, members.Put([]byte(k), v))
		}
		return nil
	})
	for version, dies := range map[string]string{fixtures.V36: "", fixtures.V37: "too many learner members"} {
		confirm(t, tool, tool.diagnose("learner-flag-stale", "m1", "--etcd-version", version), version, dir, dies)
	}
	tool.ok("restore", "m1", "m2", "m3", "--apply")
	c.Version = fixtures.V36
	c.Judge(c.Ledger.Keys)
}

func TestTransactionWithACompactedRead(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 46).Start().Write(50)
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	_, err := c.Client().Txn(t.Context()).Then(clientv3.OpPut("/half", "x"), clientv3.OpGet("k", clientv3.WithRev(2))).Commit()
	if err == nil {
		t.Fatal("the read should fail")
	}
	same(t, "who has the write", fmt.Sprint(c.Members[0].Served()["/half"].Mod != 0, c.Members[1].Served()["/half"].Mod != 0), "false true")
	c.Stop()
	tool := in(t, filepath.Dir(c.Members[0].Dir))
	same(t, "the odd member", finding(t, tool.diagnose("member-divergence", "m1", "m2", "m3"), "member-divergence").Source, "m1")
	finding(t, tool.diagnose("", "m2", "--deep"), "txn-range-divergence")
}

package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// halfAlive is a cluster that serves, with the tool in the folder of its data dirs.
type halfAlive struct {
	*fixtures.Cluster
	t    *testing.T
	tool tool
}

func serving(t *testing.T, version string, size int, flags ...string) halfAlive {
	c := fixtures.NewCluster(t, version, size, 16, flags...).Start().Write(60)
	return halfAlive{c, t, in(t, filepath.Dir(c.Members[0].Dir))}
}

// loseLog kills a member, and leaves it a log that no repair can mend.
func (h halfAlive) loseLog(m *fixtures.Member) {
	h.CatchUp(m)
	m.Stop()
	fixtures.Remove(h.t, fixtures.Segments(h.t, m.Dir)...)
}

// startAsPrinted starts a member with the flags of the first command that a plan has printed.
func (h halfAlive) startAsPrinted(m *fixtures.Member, p repair.Plan) {
	h.t.Helper()
	words, err := shell.Split(p.Next[0])
	fixtures.Must(h.t, err)
	same(h.t, "the program to start", words[0], "etcd")
	m.Flags = words[1:]
	m.Launch()
}

// replace does the whole job for an etcd that nothing supervises.
func (h halfAlive) replace(m *fixtures.Member, args ...string) outcome {
	h.t.Helper()
	args = slices.Concat([]string{"replace", m.Name, "--apply", "--wait=1m"}, args)
	h.startAsPrinted(m, decode[repair.Plan](h.tool.ok(append(args, "-o", "json")...)))
	return h.tool.ok(args...).says("Replaced " + m.Name)
}

// requireVoters holds real etcd's member list to the fixture's, and every member to what was acknowledged.
func (h halfAlive) requireVoters() {
	h.t.Helper()
	var got, want []string
	fixtures.Retry(h.t, "the member list", func(ctx context.Context) error {
		list, err := h.Client().MemberList(ctx)
		for i := 0; err == nil && i < len(list.Members); i++ {
			got = append(got, fmt.Sprint(list.Members[i].Name, list.Members[i].PeerURLs, list.Members[i].IsLearner))
		}
		return err
	})
	for _, m := range h.Members {
		want = append(want, fmt.Sprint(m.Name, []string{m.PeerURL}, false))
	}
	slices.Sort(got)
	same(h.t, "the members", strings.Join(got, " "), strings.Join(want, " "))
	h.Judge(h.Ledger.Acknowledged())
}

func TestReplaceWhileTheOthersServe(t *testing.T) {
	t.Parallel()
	for _, version := range []string{fixtures.V35, fixtures.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			h := serving(t, version, 3)
			m3 := h.Members[2]
			old := m3.Status().Header.MemberId
			h.loseLog(m3)
			original := fixtures.Tree(t, m3.Dir+"/member/snap")

			r := h.tool.diagnose("wal-missing", "m1", "m2", "m3")
			same(t, "the way out", fmt.Sprint(r.Findings[0].Next), "[etcd-rescue replace m3 --peer m1 --peer m2 --apply]")
			h.tool.ok("replace", "m3").says(fmt.Sprintf("Remove member m3 %x", old), "as a learner", "To go ahead")
			same(t, "the files after a plan", fixtures.Tree(t, m3.Dir+"/member/snap"), original)

			half := decode[repair.Plan](h.tool.ok("replace", "m3", "--apply", "-o", "json"))
			h.tool.diagnose("unfinished-job", "m1", "m2", "m3")
			h.tool.expect(exitRefused, "replace", "m3", "--apply").says("has not been started", "--initial-cluster-state=existing")
			h.tool.expect(exitRefused, "cleanup", "m3", "--apply").says("yet to be promoted")
			h.Write(20)
			h.startAsPrinted(m3, half)
			h.tool.ok("replace", "m3", "--apply").says("Replaced m3", "has the same hash as the others")
			h.requireVoters()
			same(t, "the kept files", fixtures.Tree(t, half.Places[0].Kept+"/snap"), original)

			id := m3.Status().Header.MemberId
			h.tool.ok("replace", "m3", "--apply").says("has already been replaced")
			h.tool.ok("replace", "m3", "--remove-only").says(fmt.Sprintf("Remove member m3 %x", id))
			h.tool.diagnose("", "m1", "m2", "m3")
			m3.Stop()
			h.tool.expect(exitRefused, "undo", "m3", "--apply", "--accept-data-loss").says("must never forget")
			h.tool.ok("cleanup", "m3", "--apply")
			m3.Launch()
			same(t, "the member's ID", m3.Status().Header.MemberId, id)
		})
	}
}

func TestReplaceRefusals(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m2, m3 := h.Members[1], h.Members[2]
	fixtures.CopyTo(t, m2.Dir, filepath.Join(h.tool.dir, "copy"))
	h.tool.expect(exitRefused, "replace", "copy", "--peer", "m1", "--apply").says("m2 is serving, and not from copy")
	h.tool.expect(exitUsage, "replace", "new", "--peer", "m1", "--apply").says("nothing says which member new is to hold", "--name")
	h.tool.expect(exitUsage, "replace", "m3", "--offline")

	m3.Stop()
	h.tool.expect(exitUsage, "replace", "mistyped", "--peer", "m1", "--apply").says("nothing says which member", "--name")
	fixtures.Must(t, os.Mkdir(filepath.Join(h.tool.dir, "emptied"), 0o700))
	h.tool.ok("replace", "emptied", "--peer", "m1").says("Remove member m3")
	h.tool.expect(exitRefused, "replace", "m2", "--apply").says("no quorum without this one")
	if plan := h.tool.ok("replace", "m2"); plan.has("kill") || plan.has("To go ahead") {
		t.Errorf("it offers to stop a member that the quorum needs: %s", plan)
	}
	fixtures.Must(t, h.Members[0].TakesWrite(10*time.Second))

	h.Kill()
	h.tool.refuses("replace", "m3", "--apply").says("no other member is shown to serve", "etcd-rescue restore m3 --initial-cluster m3=")
}

func TestReplaceAWipedMemberUnderAuth(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	h.EnableAuth()
	m3 := h.Members[2]
	m3.Stop()
	fixtures.Must(t, os.RemoveAll(m3.Dir))
	r := h.tool.diagnose("source-unreadable", "m1", "m2", "m3")
	same(t, "the verdict", r.Verdict, "m3 has lost its data dir. m1 and m2 are serving.")
	same(t, "the way out", fmt.Sprint(r.Findings[0].Next), "[etcd-rescue replace m3 --peer m1 --peer m2 --apply]")
	h.tool.expect(exitFailed, "replace", "m3", "--peer", "m1", "--apply").says("ETCDCTL_USER", "Nothing was changed")
	h.tool.with("ETCDCTL_USER=app:app").expect(exitFailed, "replace", "m3", "--peer", "m1", "--apply").says("root role")
	h.tool = h.tool.with("ETCDCTL_USER=root:root")
	h.replace(m3, "--peer", "m1").says("has the same hash")
	h.requireVoters()
}

// etcd deletes its WAL folder when it makes a first log.
func TestReplaceKeepsASeparateWAL(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 16)
	m3, walDir := c.Members[2], filepath.Join(t.TempDir(), "wal")
	m3.Flags = []string{"--wal-dir=" + walDir}
	h := halfAlive{c.Start().Write(30), t, in(t, filepath.Dir(m3.Dir))}
	m3.Stop()
	segments, _ := filepath.Glob(walDir + "/*.wal")
	want, _ := fixtures.ReadData(t, segments[0])
	h.replace(m3, "--wal-dir", walDir, "--peer", "m1")
	h.requireVoters()
	kept, _ := filepath.Glob(m3.Dir + "/etcd-rescue/kept/*/wal/*.wal")
	same(t, "the kept segments", len(kept), 1)
	if got, _ := fixtures.ReadData(t, kept[0]); !slices.Equal(got, want) {
		t.Error("the kept segment is not the original")
	}
}

// Up to 3.5.29, etcd takes no new member while another is down.
func TestReplaceTwoOfFive(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V3516, 5)
	m4, m5 := h.Members[3], h.Members[4]
	h.loseLog(m4)
	h.loseLog(m5)
	h.tool.expect(exitRefused, "replace", "m4", "--peer", "m1", "--apply").says("while these are down: m5", "--remove-only")
	const peers = " --peer m1 --peer m2 --peer m3"
	r := h.tool.diagnose("wal-missing", "m1", "m2", "m3", "m4", "m5")
	same(t, "the way out", r.Findings[0].Next[0], "etcd-rescue replace m5"+peers+" --remove-only --apply &&\n"+
		"etcd-rescue replace m4"+peers+" --apply &&\netcd-rescue replace m5"+peers)
	h.tool.ok("replace", "m5", "--peer", "m1", "--remove-only", "--apply")
	h.replace(m4, "--peer", "m1")
	h.replace(m5)
	h.requireVoters()
}

func TestReplaceKeepsTheOnlyCopyOfTheData(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	h.Stop()
	for _, m := range h.Members[:2] {
		fixtures.Must(t, os.RemoveAll(m.Dir))
		m.Launch()
	}
	h.Members[0].Served()
	r := h.tool.diagnose("other-history", "m1", "m2", "m3")
	same(t, "the way out", fmt.Sprint(r.Findings[0].Next), "[etcd-rescue inspect m3 etcd-rescue restore m1 m2 m3 --from SOURCE]")
	h.tool.expect(exitRefused, "replace", "m3", "--apply").says("is later than the running cluster's", "--accept-data-loss")

	// The empty cluster overtakes the old one in term, index and revision.
	for range 3 {
		h.MoveLeader(h.Members[0])
		h.MoveLeader(h.Members[1])
	}
	for range 200 {
		fixtures.Must(t, h.Members[0].TakesWrite(time.Minute))
	}
	h.tool.expect(exitFound, "diagnose", "m1", "m2", "m3").says("other-history", "committed another entry", "Do not start it")
	h.tool.expect(exitRefused, "replace", "m3", "--peer", "m1", "--apply").says("another history", "--accept-data-loss")
}

func TestReplaceKeepsWritesThatAForcedMemberLacks(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m2 := h.Members[1]
	h.CatchUp(m2)
	m2.Stop()
	h.Write(10)
	h.Stop()
	m2.Flags = []string{"--force-new-cluster"}
	m2.Launch()
	for range 50 {
		fixtures.Must(t, m2.TakesWrite(time.Minute))
	}
	r := h.tool.diagnose("other-history", "m1", "m2", "m3")
	if next := fmt.Sprint(r.Findings[0].Next); strings.Contains(next, "--apply") {
		t.Errorf("it acts without consent: %s", next)
	}
	h.tool.expect(exitRefused, "replace", "m1", "--peer", "m2", "--apply").says("another history", "--accept-data-loss")
}

// The members that made the compaction have its hash in a cache, and the new one has not.
func TestReplaceInAClusterCompactedAtItsRevision(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V35, 3)
	fixtures.Must(t, h.Ledger.Put(t.Context(), h.Client(), "/last", "write", 0))
	fixtures.Must(t, h.Ledger.Compact(t.Context(), h.Client(), h.Ledger.Revision))
	h.loseLog(h.Members[2])
	h.replace(h.Members[2], "--peer", "m1").says("has the same hash")
	h.tool.diagnose("", "m1", "m2", "m3")
	h.requireVoters()
}

func TestAnOldHostDoesNotDisplaceItsSuccessor(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m3 := h.Members[2]
	m3.Stop()
	m3.Dir, m3.PeerURL = filepath.Join(h.tool.dir, "new"), fixtures.FreeURL(t)
	move := []string{"replace", "new", "--peer", "m1", "--name", "m3", "--initial-advertise-peer-urls", m3.PeerURL, "--apply"}
	h.startAsPrinted(m3, decode[repair.Plan](h.tool.ok(append(move, "-o", "json")...)))
	h.tool.ok(move...).says("Replaced new")
	h.requireVoters()

	m3.Stop()
	f := finding(t, h.tool.diagnose("member-removed", "m1", "m2", "m3"), "member-removed")
	same(t, "the severity and the commands", fmt.Sprint(f.Severity, f.Next), "warning[]")
	h.tool.expect(exitUsage, "replace", "m3", "--peer", "m1", "--apply").says("is now at "+m3.PeerURL, "--name m3")
}

func TestALoneSurvivorIsRestoredAndGrowsAgain(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m1, m2 := h.Members[0], h.Members[1]
	h.CatchUp(m1)
	m2.Kill()
	h.Members[2].Kill()
	r := h.tool.diagnose("quorum-lost", "m1")
	same(t, "the way out", fmt.Sprint(r.Findings[0].Next), "[etcd-rescue restore m1 --initial-cluster m1="+m1.PeerURL+"]")
	if advice := r.Findings[0].Advice; !strings.Contains(advice, "etcd-rescue replace PLACE --peer m1") {
		t.Errorf("it does not say how to grow again: %s", advice)
	}
	m1.Kill()
	h.tool.ok("restore", "m1", "--initial-cluster", "m1="+m1.PeerURL, "--apply", "--accept-data-loss", "--old-members-stopped")
	m1.Launch()
	m1.Served()

	r = h.tool.diagnose("cluster-id-mismatch", "m1", "m2")
	same(t, "the way out", fmt.Sprint(r.Findings[0].Next), "[etcd-rescue replace m2 --peer m1]")
	h.replace(m2, "--peer", "m1", "--accept-data-loss")
	h.Members = h.Members[:2]
	h.requireVoters()
}

func TestReplaceCarriesOnAfterAKill(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V37, 3)
	m3 := h.Members[2]
	h.loseLog(m3)
	original := fixtures.Tree(t, m3.Dir+"/member/snap")
	// Each run is killed one operation later than the last, and takes up what that has left.
	kills := 0
	for ; ; kills++ {
		o := h.tool.with(fmt.Sprint(faultVariable, "=kill ", kills+1)).run("replace", "m3", "--apply", "-o", "json")
		if o.exit == exitOK || o.has("has not been started") {
			break
		} else if o.exit != -1 {
			t.Fatalf("after %d kills: %s", kills, o)
		}
		if _, err := os.Stat(filepath.Join(m3.Dir, "member")); err != nil {
			t.Fatalf("after %d kills etcd would found a cluster: %v", kills, err)
		}
	}
	if kills < 10 {
		t.Fatalf("it was killed only %d times", kills)
	}
	m3.Flags = []string{"--initial-cluster-state=existing"}
	m3.Launch()
	m3.AwaitLog("ready to serve client requests")
	h.tool.with(faultVariable+"=kill 1 promote").expect(-1, "replace", "m3", "--apply")
	done := decode[repair.Plan](h.tool.ok("replace", "m3", "--apply", "-o", "json"))
	h.requireVoters()
	same(t, "the kept files", fixtures.Tree(t, done.Places[0].Kept+"/snap"), original)
}

func TestUndoOfAHalfDoneReplace(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m3 := h.Members[2]
	m3.Stop()
	original := fixtures.Tree(t, m3.Dir+"/member")
	h.tool.ok("replace", "m3", "--apply").says("is ready to join")
	h.tool.ok("undo", "m3", "--apply").says("can never rejoin", "etcd-rescue replace m3")
	same(t, "the files", fixtures.Tree(t, m3.Dir+"/member"), original)
	h.replace(m3, "--peer", "m1")
	h.requireVoters()
}

func TestALearnerStaysOne(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 1)
	learner := h.Join("m2", true)
	h.CatchUp(learner)
	learner.Stop()
	h.replace(learner, "--peer", "m1")
	list, err := h.Client().MemberList(t.Context(), clientv3.WithSerializable())
	fixtures.Must(t, err)
	same(t, "the members, and whether it is a learner", fmt.Sprint(len(list.Members), learner.Status().IsLearner), "2 true")
}

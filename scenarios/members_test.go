package scenarios

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// grownByLearners is a running cluster of three voters on 3.5.16, whose dbs mark two of them as nameless learners.
func grownByLearners(t *testing.T, seed uint64, flags ...string) *fixtures.Cluster {
	t.Helper()
	c := fixtures.NewCluster(t, fixtures.V3516, 1, seed, append(flags, "--strict-reconfig-check=false")...).Start().Write(10)
	c.Promote(c.Join("m2", true))
	c.Promote(c.Join("m3", true))
	return c
}

// voterNames is what a running cluster answers to `member list`, learners marked.
func voterNames(t *testing.T, c *fixtures.Cluster) string {
	t.Helper()
	var names []string
	fixtures.Retry(t, "listing the members", func(ctx context.Context) error {
		reply, err := c.Client().MemberList(ctx)
		if err != nil {
			return err
		}
		for _, m := range reply.Members {
			if m.IsLearner {
				m.Name += "(learner)"
			}
			names = append(names, m.Name)
		}
		return nil
	})
	slices.Sort(names)
	return strings.Join(names, " ")
}

// allAgree requires that compare finds the sources equal, and has nothing to say but one kind of warning.
func (c tool) allAgree(warning string, sources ...string) {
	c.t.Helper()
	comparison := c.compare(exitFound, "", sources...)
	for _, s := range comparison.Sources {
		same(c.t, "the state of "+s.Source, s.State, "agrees")
	}
	for _, f := range comparison.Findings {
		same(c.t, "the finding on "+f.Source, fmt.Sprint(f.ID, " ", f.Severity), warning+" warning")
	}
}

// follow applies the command that a finding prints first.
func (c tool) follow(f inspect.Finding) {
	c.t.Helper()
	c.ok(append(strings.Fields(f.Next[0])[1:], "--apply")...)
}

// withoutConfState copies a backup as one that has only its members bucket to go by, as after a restore by etcdutl.
func withoutConfState(t *testing.T, backup string) string {
	t.Helper()
	bare := fixtures.Copy(t, backup)
	fixtures.EditDB(t, bare, func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Delete([]byte("confState")) })
	return bare
}

func TestClusterThatGrewByLearners(t *testing.T) {
	t.Parallel()
	c := grownByLearners(t, 130).Write(30)
	backup := c.Backup()
	c.Stop()
	tool := in(t, rootOf(c))
	tool.allAgree("learner-flag-stale", "m1", "m2", "m3", backup)
	report := tool.diagnose("learner-flag-stale", "m1", "m2", "m3")
	same(t, "the evidence", len(finding(t, report, "learner-flag-stale").Evidence), 2)

	// No file names the two that joined, and empty places cannot.
	bare := withoutConfState(t, fixtures.DB(c.Members[0].Dir))
	for _, from := range []string{backup, bare} {
		for _, places := range [][]string{{"m1=new1"}, {"m1=new1", "m2=new2", "m3=new3"}} {
			args := slices.Concat([]string{"restore", "--skip-hash-check", "--from", from}, places)
			tool.expect(exitUsage, args...).says(c.Members[1].PeerURL, c.Members[2].PeerURL, "--initial-cluster")
		}
		tool.ok("restore", "m1", "m2", "m3", "--from", from, "--skip-hash-check", "--accept-data-loss").says("cluster of 3 members")
	}

	// The second time, the places hold other IDs than the backup, at the same URLs.
	for _, token := range []string{"first", "second"} {
		tool.ok("restore", "m1", "m2", "m3", "--from", backup, "--initial-cluster-token", token, "--accept-data-loss", "--apply")
	}
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1 m2 m3")
}

func TestMemberAfterForceNewCluster(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V3516, 3, 131).Start().Write(30)
	c.Stop()
	gone := c.Members[1:]
	c.Members = c.Members[:1]
	m := c.Members[0]
	rows := map[string][]byte{}
	fixtures.ViewDB(t, fixtures.DB(m.Dir), func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("members")).ForEach(func(k, v []byte) error {
			rows[string(k)] = slices.Clone(v)
			return nil
		})
	})
	m.Flags = []string{"--force-new-cluster"}
	c.Start().Write(10).Stop()
	m.Flags = nil
	// Whether 3.5.16 leaves these rows depends on how far the commit index on disk lagged, so put them back for certain.
	for id, row := range rows {
		putRow(t, m.Dir, "members", []byte(id), row)
	}

	tool := in(t, rootOf(c))
	zombies := finding(t, tool.diagnose("zombie-members", "m1", "--deep"), "zombie-members")
	same(t, "the zombies", len(zombies.Evidence), len(gone))
	tool.ok("export", "m1", "--to", filepath.Join(t.TempDir(), "x.db"))
	tool.ok("repair", "m1")

	// The db alone shows that its list is in doubt, but not who is right.
	backup := fixtures.Copy(t, fixtures.DB(m.Dir))
	tool.expect(exitUsage, "restore", "m1=new", "--from", backup, "--skip-hash-check", "--save-plan", "plan").
		says(gone[0].PeerURL, gone[1].PeerURL, "--initial-cluster", "data dir")
	tool.ok("restore", "m1=new", "--from", backup, "--from", "m1", "--skip-hash-check").says("cluster of 1 member")
	tool.ok("restore", "m1", "--from", backup, "--skip-hash-check", "--accept-data-loss").says("cluster of 1 member")

	tool.follow(zombies)
	c.Version = fixtures.V36
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1")
}

func TestForceNewClusterOverAWriteThatWasApplied(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			c := fixtures.NewCluster(t, fixtures.V3516, size, 138).Start()
			put := func(key string) {
				_, err := c.Client().Put(t.Context(), key, "value")
				fixtures.Must(t, err)
			}
			put("first")
			_, err := c.Client().Put(t.Context(), "dropped from the log", "earlier")
			fixtures.Must(t, err)
			put("dropped from the log")
			c.Stop()
			c.Members = c.Members[:1]
			m := c.Members[0]
			dropped := lastPut(t, m.Dir)
			// As after a crash, the commit index on disk has not reached the last write.
			fixtures.AppendToLog(t, m.Dir, func(state *raftpb.HardState) []*raftpb.Entry {
				state.Commit = new(dropped - 1)
				return nil
			})
			m.Flags = []string{"--force-new-cluster"}
			c.Start()
			put("later")
			backup := c.Backup()
			put("last")
			served := m.Served()
			same(t, "the keys that etcd serves", len(served), 4)
			c.Stop()
			m.Flags = nil

			tool := in(t, rootOf(c))
			lost := fixtures.Copy(t, m.Dir)
			fixtures.Remove(t, fixtures.DB(lost))
			tool.expect(exitRefused, "repair", lost, "--apply").says("--force-new-cluster")
			tool.ok("export", "m1", backup, "--to", filepath.Join(t.TempDir(), "x.db")).says("4 keys")
			for _, args := range [][]string{{"m1"}, {"m1", "--deep"}} {
				for _, f := range decode[inspect.Report](tool.run(append([]string{"diagnose", "-o", "json"}, args...)...)).Findings {
					if f.Severity != "info" && f.ID != "zombie-members" {
						t.Errorf("diagnose %v blames a healthy member: %+v", args, f)
					}
				}
			}
			tool.ok("restore", "m1", "--apply")
			c.Judge(served)
		})
	}
}

// lastPut is the index of the last put in a member's log.
func lastPut(t *testing.T, dir string) (index uint64) {
	t.Helper()
	for line := range strings.Lines(in(t, dir).ok("inspect", "wal", dir).stdout) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] == "put" {
			_, err := fmt.Sscan(fields[0], &index)
			fixtures.Must(t, err)
		}
	}
	return index
}

func TestZombiesThatAnUpgradeRevived(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V3516, 1, 132, "--snapshot-count=20").Start().Write(30)
	c.Stop()
	m, tool := c.Members[0], in(t, rootOf(c))
	// An old etcdctl's restore leaves the member's former self in the bucket.
	putRow(t, m.Dir, "members", []byte("abc"), etcd.Member{ID: 0xabc, Name: m.Name, PeerURLs: []string{m.PeerURL}}.Encode())
	c.Version = fixtures.V36
	c.Start().Write(60)
	same(t, "the members on 3.6", voterNames(t, c), "m1 m1")
	backup := c.Backup()
	c.Stop()

	tool.ok("restore", "new", "--from", backup).says("cluster of 1 member")
	moved := fixtures.Copy(t, fixtures.DB(m.Dir))
	fixtures.EditDB(t, moved, func(tx *bbolt.Tx) error {
		zombie := etcd.Member{ID: 0xabc, Name: m.Name, PeerURLs: []string{"http://127.0.0.1:1"}}
		return tx.Bucket([]byte("members")).Put([]byte("abc"), zombie.Encode())
	})
	tool.expect(exitUsage, "restore", "new", "--from", moved, "--skip-hash-check").says("share a name", "--initial-cluster")
	tool.ok("restore", "m1", "--from", moved, "--skip-hash-check", "--accept-data-loss").says("cluster of 1 member")

	zombies := finding(t, tool.diagnose("zombie-members", "m1"), "zombie-members")
	tool.follow(zombies)
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1")
}

func TestMemberMissingFromTheDB(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V3516, 3, 133).Start().Write(20)
	second := etcd.ID(c.Members[1].Status().Header.MemberId)
	c.Stop()
	// One db lacks a peer, and one its own member.
	for _, m := range c.Members[:2] {
		fixtures.EditDB(t, fixtures.DB(m.Dir), func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("members")).Delete([]byte(second.String()))
		})
	}
	tool := in(t, rootOf(c))
	tool.allAgree("member-list-stale", "m1", "m2", "m3")
	var f inspect.Finding
	for version, severity := range map[string]string{fixtures.V3516: "warning", fixtures.V36: "error"} {
		f = finding(t, tool.diagnose("member-list-stale", "m1", "m2", "m3", "--etcd-version", version), "member-list-stale")
		same(t, "the finding for "+version, fmt.Sprint(f.Source, " ", f.Severity), "m1 "+severity)
	}
	tool.follow(f)
	c.Version = fixtures.V36
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1 m2 m3")
}

func TestPeerURLThatTheDBNeverStored(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V3516, 1, 134).Start().Write(10)
	m, tool := c.Members[0], in(t, rootOf(c))
	former := m.PeerURL
	m.PeerURL = fixtures.FreeURL(t)
	_, err := c.Client().MemberUpdate(t.Context(), m.Status().Header.MemberId, []string{m.PeerURL})
	fixtures.Must(t, err)
	c.Stop()
	fixtures.CopyTo(t, m.Dir, filepath.Join(rootOf(c), "behind"))
	backup := c.Start().Write(10).Backup()
	c.Stop()

	f := finding(t, tool.diagnose("member-list-stale", "m1", "--deep"), "member-list-stale")
	same(t, "the evidence", f.Evidence[0], fmt.Sprintf("m1 (%s) is listed at %s", m.PeerURL, former))
	tool.expect(exitUsage, "restore", "behind", "--from", backup).says(former, m.PeerURL, "--initial-cluster")
	tool.ok("restore", "m1", "--from", backup, "--accept-data-loss", "--apply")
	c.Version = fixtures.V36
	c.Judge(c.Ledger.Keys)
	reply, err := c.Start().Client().MemberList(t.Context())
	fixtures.Must(t, err)
	same(t, "the peer URL", reply.Members[0].PeerURLs[0], m.PeerURL)
}

func TestJoinedMembersWithoutALog(t *testing.T) {
	t.Parallel()
	c := grownByLearners(t, 135, "--snapshot-count=20").Write(60)
	c.Stop()
	tool := in(t, rootOf(c))
	tool.allAgree("learner-flag-stale", "m1", "m2", "m3")

	// A raft snapshot names the two that joined. Without one, the db's nameless learners are all that is left of them.
	fixtures.Remove(t, filepath.Join(c.Members[0].Dir, "member", "wal"))
	tool.ok("restore", "m1=new1", "m2=new2", "m3=new3", "--from", "m1", "--accept-data-loss").says("cluster of 3 members")
	snaps, err := filepath.Glob(filepath.Join(c.Members[0].Dir, "member", "snap", "*.snap"))
	fixtures.Must(t, err)
	for _, snap := range snaps {
		fixtures.Remove(t, snap)
	}
	tool.expect(exitUsage, "restore", "new", "--from", "m1").says(c.Members[1].PeerURL, c.Members[2].PeerURL, "data dir")

	tool.ok("restore", "m1=m1", "m2", "m3", "--apply")
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1 m2 m3")
}

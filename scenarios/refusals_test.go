package scenarios

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// etcd logs a request before it decides on it, so a log holds changes that never happened.

// addLearners asks for two, of which etcd by default refuses the second. It returns the ID of the first and the URL of
// the second.
func addLearners(t *testing.T, c *fixtures.Cluster, want error) (first uint64, second []string) {
	t.Helper()
	reply, err := c.Client().MemberAddAsLearner(t.Context(), []string{fixtures.FreeURL(t)})
	fixtures.Must(t, err)
	second = []string{fixtures.FreeURL(t)}
	if _, err := c.Client().MemberAddAsLearner(t.Context(), second); !errors.Is(err, want) {
		t.Fatalf("adding a second learner gave %v, want %v", err, want)
	}
	return reply.Member.ID, second
}

func listMembers(t *testing.T, c *fixtures.Cluster) string {
	t.Helper()
	list, err := c.Client().MemberList(t.Context())
	fixtures.Must(t, err)
	var lines []string
	for _, m := range list.Members {
		lines = append(lines, fmt.Sprint(m.ID, m.PeerURLs, m.IsLearner))
	}
	slices.Sort(lines)
	return fmt.Sprint(lines)
}

func TestSecondLearner(t *testing.T) {
	t.Parallel()
	for limit, second := range map[string]error{"1": rpctypes.ErrTooManyLearners, "2": nil} {
		t.Run("limit "+limit, func(t *testing.T) {
			t.Parallel()
			c := fixtures.NewCluster(t, fixtures.V36, 1, 40, "--max-learners="+limit, "--snapshot-count=50").Start().Write(5)
			addLearners(t, c, second)
			want := listMembers(t, c)
			c.Write(5).Stop()
			dir, tool := c.Members[0].Dir, in(t, rootOf(c))
			tool.run("repair", "m1").says(map[string]string{"1": "needs no repair", "2": "repair cannot change that"}[limit])

			// Without the db, nothing says what the limit was.
			lost := fixtures.Copy(t, dir)
			fixtures.Remove(t, fixtures.DB(lost))
			tool.refuses("repair", lost, "--apply").says("--max-learners")

			// A raft snapshot does.
			c.Start().Write(60).Stop()
			fixtures.Remove(t, fixtures.DB(dir))
			tool.ok("repair", "m1", "--apply")
			c.Judge(c.Ledger.Keys)
			same(t, "the members", listMembers(t, c), want)
		})
	}
}

func TestNewRaftSnapshotLeavesOutRefusedChanges(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 41, "--snapshot-count=50").Start().Write(60)
	first, second := addLearners(t, c, rpctypes.ErrTooManyLearners)
	_, err := c.Client().MemberRemove(t.Context(), first)
	fixtures.Must(t, err)
	// The retry needs an ID of its own, which etcd makes from the URL and the time in seconds (computeMemberID in
	// server/etcdserver/api/membership/member.go).
	refusedAt := time.Now().Unix()
	fixtures.Until(t, "the next second", func() bool { return time.Now().Unix() > refusedAt })
	retry, err := c.Client().MemberAddAsLearner(t.Context(), second)
	fixtures.Must(t, err)
	_, err = c.Client().MemberUpdate(t.Context(), retry.Member.ID, []string{c.Members[0].PeerURL})
	if !errors.Is(err, rpctypes.ErrPeerURLExist) {
		t.Fatalf("taking another member's URL gave %v", err)
	}
	want := listMembers(t, c)
	c.Write(5).Stop()
	segment := fixtures.LastSegment(t, c.Members[0].Dir)
	frames := fixtures.Frames(t, segment)
	fixtures.FlipBit(t, segment, frames[slices.IndexFunc(frames, func(f fixtures.Frame) bool { return f.Index == 20 })].End-12, 0)
	in(t, rootOf(c)).ok("repair", "m1", "--apply").says("Repaired")
	c.Judge(c.Ledger.Keys)
	same(t, "the members", listMembers(t, c), want)
}

// Early patch releases of 3.4 and 3.5 store this permission, and count it in the auth revision.
func TestPermissionOnAnEmptyRange(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 42).Start()
	_, err := c.Client().RoleAdd(t.Context(), "app")
	fixtures.Must(t, err)
	_, err = c.Client().RoleGrantPermission(t.Context(), "app", "b", "a", clientv3.PermissionType(clientv3.PermRead))
	if !errors.Is(err, rpctypes.ErrInvalidAuthMgmt) {
		t.Fatalf("the grant gave %v", err)
	}
	c.Write(5).Stop()
	tool := in(t, rootOf(c))
	tool.diagnose("", "m1", "--deep")
	fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
	tool.refuses("repair", "m1", "--apply").says("an empty range of keys")
}

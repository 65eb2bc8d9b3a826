package scenarios

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// A table that is used after it was freed crashes the program only when it is in scratch space.
func TestTablesInScratchSpaceGiveTheSameResults(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"db-leaf-zeroed", "db-root-lost-no-wal", "db-value-rot", "stale-db-purged-wal", "diverged-member", "kubernetes"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fixtures.Incident(t, name)
			onHeap := in(t, r.Dir)
			spilled, out := onHeap.with("RESCUE_TEST_SPILL=1"), filepath.Join(t.TempDir(), "out.db")
			for _, args := range [][]string{{"diagnose", "--deep"}, {"deletions"}, {"export", "--to", out, "--accept-data-loss"}} {
				var results [2]string
				for i, tool := range []tool{onHeap, spilled} {
					o := tool.run(append(args, r.Names()...)...)
					written, _ := os.ReadFile(out) // only an export leaves one
					fixtures.Must(t, os.RemoveAll(out))
					results[i] = fmt.Sprintf("exit %d, file %x\n%s", o.exit, sha256.Sum256(written), o.stdout)
				}
				same(t, args[0]+" with its tables in scratch space", results[1], results[0])
			}
		})
	}
	t.Run("restore", func(t *testing.T) {
		t.Parallel()
		r := fixtures.Incident(t, "db-missing")
		in(t, r.Dir).with("RESCUE_TEST_SPILL=1").ok("restore", "m1", "--apply")
		fixtures.Judge(t, r.Version, r.Path("m1"), r.Acknowledged)
	})
}

// committed makes the next entry of a log, and commits it.
func committed(t *testing.T, state *raftpb.HardState, request *pb.InternalRaftRequest) *raftpb.Entry {
	data, err := proto.Marshal(request)
	fixtures.Must(t, err)
	*state.Commit++
	return &raftpb.Entry{Term: state.Term, Index: new(state.GetCommit()), Data: data}
}

func TestTooLittleMemoryIsSaidBeforeAnythingChanges(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 1).Start().Write(20)
	c.Stop()
	dir := c.Members[0].Dir
	const leases = 60_000
	fixtures.AppendToLog(t, dir, func(state *raftpb.HardState) (grants []*raftpb.Entry) {
		for id := range int64(leases) {
			grants = append(grants, committed(t, state, &pb.InternalRaftRequest{LeaseGrant: &pb.LeaseGrantRequest{ID: id + 1, TTL: 3600}}))
		}
		return grants
	})
	// Only a replay shows that this server's token does not open the record.
	server := filepath.Join(t.TempDir(), "server")
	k3sDir := filepath.Join(server, "db", "etcd")
	fixtures.Must(t, os.MkdirAll(filepath.Dir(k3sDir), 0o700))
	fixtures.CopyTo(t, dir, k3sDir)
	fixtures.Must(t, os.WriteFile(filepath.Join(server, "token"), []byte("K10abc::server:secret\n"), 0o600))
	fixtures.AppendToLog(t, k3sDir, func(state *raftpb.HardState) []*raftpb.Entry {
		return []*raftpb.Entry{committed(t, state, &pb.InternalRaftRequest{Put: &pb.PutRequest{Key: []byte("/bootstrap/abcdef012345"), Value: []byte("aa:bbbb")}})}
	})
	in(t, server).expect(exitFound, "diagnose", k3sDir, "--offline").says("k3s-token")
	in(t, server).expect(exitFailed, "diagnose", k3sDir, "--offline", "--max-memory", "48MiB").says("too little memory to replay")

	fixtures.Remove(t, fixtures.DB(dir))
	before, tool := fixtures.Tree(t, dir), in(t, dir)
	tool.expect(exitUsage, "diagnose", dir, "--max-memory", "plenty").says(`--max-memory takes a size such as 256MiB, not "plenty"`)
	tool.expect(exitFailed, "diagnose", dir, "--max-memory", "10 MB").says("too little memory to start: at least 33554432 bytes")
	// It is no fact about the source, so diagnose may not turn it into a finding.
	for _, command := range [][]string{{"diagnose"}, {"repair", "--apply"}} {
		tool.expect(exitFailed, append(command, dir, "--max-memory", "48MiB")...).says("too little memory to replay a log with 600", "bytes")
	}
	same(t, "the data dir", fixtures.Tree(t, dir), before)
	tool.ok("repair", dir, "--apply", "--max-memory", "256MiB")
}

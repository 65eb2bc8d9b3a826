package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Query is a question for the etcd that runs on a data dir.
type Query struct {
	DataDir string
	// Node may be nil. Member is the ID in the dir's WAL, or 0.
	Node   *distro.Node
	Member etcd.ID
	Asking
}

// Asking is what to ask, wherever the member is.
type Asking struct {
	// HashAt is the revision to hash at, or 0 for no hash.
	HashAt etcd.Revision
	Login  Login
}

// A read that meets an election waits for its end, so patience must outlast one. A hash reads the whole db.
const (
	patience     = 5 * time.Second
	hashPatience = 2 * time.Minute
)

var askOp = remote.Define("health", func(ctx context.Context, _ *remote.Session, q Query) (Status, error) { return Ask(ctx, q), nil })

// AskOn is Ask on any host. It fails only if the host does.
func AskOn(ctx context.Context, h *remote.Host, q Query) (Status, error) {
	return askOp.Call(ctx, h, q)
}

// Ask puts a query to a member on this host. It goes by the settings of the process that holds the db, and failing that by
// the node's. No address in the member's own files is used.
func Ask(ctx context.Context, q Query) Status {
	if q.Node.InPod() != nil {
		return askPod(ctx, q)
	}
	pid := holderOf(q.DataDir)
	p, isEtcd := distro.OfProcess(pid)
	if !isEtcd && q.Node != nil && q.Node.Live && len(q.Node.Flags) > 0 {
		p, isEtcd = distro.Process{Flags: q.Node.Flags, TLS: q.Node.TLS}, true
	}
	door := ownDoor(p.Flags, p.TLS)
	switch container := q.Node.Container(); {
	case pid == 0 && container.HasOwnNetwork(): // the host's port of that number is some other program's
		return Status{Silence: NoProcess}
	case !isEtcd || inOtherNetwork(pid) && container == nil:
		return Status{Silence: NoAddress}
	case inOtherNetwork(pid):
		door.Network = pid
	}
	s := door.Ask(ctx, q.Asking)
	if s.Member != 0 && q.Member != 0 && s.Member != q.Member {
		return Status{Door: s.Door, Silence: Stranger}
	}
	quota, _ := strconv.ParseInt(p.Flags["quota-backend-bytes"], 0, 64) // etcd has accepted it
	s.Quota, s.Etcdctl = cmp.Or(s.Quota, quota, etcd.DefaultQuota), findEtcdctl(p.Folder)
	return s
}

// holderOf is the process that has a data dir's db open, or 0.
func holderOf(dataDir string) int {
	s, err := source.OpenMember(filepath.Join(dataDir, "member"), "")
	if err != nil {
		return 0
	}
	defer s.Close()
	return cmp.Or(s.Holder(), &source.Holder{}).PID
}

// ownNetwork is the calling thread's, since another may be in a container's for a moment.
const ownNetwork = "/proc/thread-self/ns/net"

// inOtherNetwork reports whether a process's loopback is not ours, on which some other etcd may listen.
func inOtherNetwork(pid int) bool {
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	ours, _ := os.Readlink(ownNetwork) // if theirs can be read, so can this
	return err == nil && theirs != ours
}

// findEtcdctl also looks beside etcd, which finds the one in its image. That is a static binary, and runs on the host.
func findEtcdctl(folder string) string {
	for _, name := range []string{"etcdctl", filepath.Join(folder, "etcdctl")} {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return ""
}

// Ask asks the member behind the door.
func (d Door) Ask(ctx context.Context, a Asking) Status {
	s := Status{Door: d}
	switch err := s.fill(ctx, a); {
	case err == nil:
		return s
	case errors.Is(err, context.DeadlineExceeded):
		return Status{Door: d, Silence: NotReady}
	case errors.Is(err, syscall.ECONNREFUSED):
		return Status{Door: d, Silence: NotListening, Detail: syscall.ECONNREFUSED.Error()}
	default:
		return Status{Door: d, Silence: Failed, Detail: err.Error()}
	}
}

func (s *Status) fill(ctx context.Context, a Asking) error {
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := s.Door.Open(brief, a.Login)
	if isForVoters(err) { // a learner lets nobody log in
		s.Learner, s.NeedsAuth = true, true
		return nil
	} else if err != nil {
		return err
	}
	defer client.Close()
	if err := s.fillStatus(brief, client); err != nil {
		return err
	}
	s.readThroughQuorum(ctx, client)
	brief, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	// The read has waited for any election, and for the member to catch up, so the first answer may be out of date.
	if err := s.fillStatus(brief, client); err != nil || s.Learner {
		return err
	}
	if list, err := client.MemberList(brief, clientv3.WithSerializable()); !s.isDenied(err) && err == nil {
		s.Members = Members(list.Members)
	}
	if a.HashAt != 0 {
		s.fillHash(ctx, client, a.HashAt)
	}
	return nil
}

func isForVoters(err error) bool {
	return err != nil && rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(rpctypes.ErrGRPCNotSupportedForLearner)
}

// isDenied reports whether an error is auth's, and notes that.
func (s *Status) isDenied(err error) bool {
	known := rpctypes.Error(err)
	denied := errors.Is(known, rpctypes.ErrUserEmpty) || errors.Is(known, rpctypes.ErrPermissionDenied)
	s.NeedsAuth = s.NeedsAuth || denied
	return denied
}

// Asking for the alarms makes a raft entry. From 3.4 on, the status lists them too, in protobuf's text form.
var alarmText = regexp.MustCompile(`memberID:\s*(\d+)\s+alarm:\s*(` + etcd.NoSpace + `|` + etcd.Corrupt + `)`)

func (s *Status) fillStatus(ctx context.Context, client *clientv3.Client) error {
	answer, err := client.Status(ctx, s.Door.URL)
	if s.isDenied(err) {
		return nil
	} else if err != nil {
		return err
	}
	s.Cluster, s.Member, s.Leader = etcd.ID(answer.Header.ClusterId), etcd.ID(answer.Header.MemberId), etcd.ID(answer.Leader)
	s.Term, s.Commit, s.Applied = answer.RaftTerm, etcd.Index(answer.RaftIndex), etcd.Index(answer.RaftAppliedIndex)
	s.Revision, s.Learner, s.Quota, s.Alarms = etcd.Revision(answer.Header.Revision), answer.IsLearner, answer.DbSizeQuota, nil
	s.DBSize = answer.DbSize
	s.Version, _ = etcd.ParseVersion(answer.Version) // one that does not parse stays unknown
	for _, text := range answer.Errors {
		if alarm := alarmText.FindStringSubmatch(text); alarm != nil {
			member, _ := strconv.ParseUint(alarm[1], 10, 64) // the pattern has only digits
			s.Alarms = append(s.Alarms, etcd.Alarm{Member: etcd.ID(member), Type: alarm[2]})
		}
	}
	return nil
}

// readThroughQuorum counts a refusal by auth or by the CORRUPT alarm as success, since etcd gives those only once the
// quorum has answered (Range in server/etcdserver/v3_server.go).
func (s *Status) readThroughQuorum(ctx context.Context, client *clientv3.Client) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// The client repeats a request whose token is refused, and in the end reports only a timeout.
	var rejected atomic.Bool
	eachAttempt := grpc.OnFinish(func(err error) {
		if err != nil && rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(rpctypes.ErrGRPCInvalidAuthToken) {
			rejected.Store(true)
		}
	})
	defer func() { s.RejectsTokens = rejected.Load() && !s.Quorum }()
	for ctx.Err() == nil {
		_, err := pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true}, eachAttempt)
		switch {
		case err == nil, s.isDenied(err), errors.Is(rpctypes.Error(err), rpctypes.ErrCorrupt):
			s.Quorum = true
			return
		case isForVoters(err):
			s.Learner = true
			return
		}
		time.Sleep(patience / 50) // as when the leader has changed
	}
}

// fillHash leaves the hash out if the member cannot give it: 3.2 has none, and the revision may have been compacted.
func (s *Status) fillHash(ctx context.Context, client *clientv3.Client, at etcd.Revision) {
	ctx, cancel := context.WithTimeout(ctx, hashPatience)
	defer cancel()
	// The current revision is asked for as 0. If it is also the compact revision, early patches of 3.5 would otherwise refuse
	// it, and later releases would give the hash that they took while compacting, which a member that has restarted lacks
	// (HashByRev in server/storage/mvcc/hash.go).
	var hash *clientv3.HashKVResponse
	var err error
	if at == s.Revision {
		hash, err = client.HashKV(ctx, s.Door.URL, 0)
	}
	if err == nil && (hash == nil || etcd.Revision(hash.Header.Revision) != at) {
		hash, err = client.HashKV(ctx, s.Door.URL, int64(at))
	}
	if !s.isDenied(err) && err == nil {
		s.Hash = &Hash{Revision: at, Compacted: etcd.Revision(hash.CompactRevision), Value: hash.Hash}
	}
}

// Members converts a member list.
func Members(list []*pb.Member) []etcd.Member {
	return xslices.Map(list, func(m *pb.Member) etcd.Member {
		return etcd.Member{ID: etcd.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.IsLearner}
	})
}

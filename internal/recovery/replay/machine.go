// Package replay applies log entries to an Image with etcd's own applier.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/coreos/go-semver/semver"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/etcdserver/cindex"
	"go.etcd.io/etcd/server/v3/lease"
	etcdmvcc "go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"golang.org/x/crypto/bcrypt"

	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Effect is what one entry did.
type Effect struct {
	Entry wal.Entry
	// Payload and Rows are valid until the next entry is applied.
	Payload []byte
	Rows    []mvcc.Row
	// Revision is the store's revision afterwards.
	Revision etcd.Revision
	// Refusal is the error that the client was given, if any.
	Refusal error
	// Doubt says why the etcd that first applied the entry may have decided otherwise, or is empty.
	Doubt verdict.Quirk
	// Forced is set when the doubt is about entries that --force-new-cluster dropped here.
	Forced bool
}

// Denied reports whether the request was refused for who sent it.
func (e Effect) Denied() bool { return byAuth(e.Refusal) }

// Machine is etcd's state machine, without raft or a network.
type Machine struct {
	guard   *guard.Guard
	backend *overlay
	cluster *membership.RaftCluster
	lessor  lease.Lessor
	kv      etcdmvcc.KV
	auth    auth.AuthStore
	applier apply.UberApplier
	rows    []mvcc.Row
	broken  bool
	// admitted is nil until changeMembers needs it.
	admitted map[etcd.ID]bool
	// compactions is nil until doubtRecreated needs it.
	compactions map[etcd.Revision]etcd.Index
	bothAlarms  bool
}

// New makes a machine that starts from a copy of base. etcd's stores are built when an entry first needs them.
func New(base *mvcc.Image) *Machine {
	m := &Machine{guard: guard.New()}
	m.backend = &overlay{image: base.Clone(), fail: m.guard.Abort, added: func(row mvcc.Row) { m.rows = append(m.rows, row) }}
	m.watchAlarms()
	return m
}

// start builds the stores in the order of etcdserver.NewServer.
func (m *Machine) start(s *scope) error {
	m.Close()
	lg, be := m.guard.Logger, m.backend
	be.scope = s
	m.cluster = membership.NewCluster(lg)
	m.cluster.SetBackend(schema.NewMembershipBackend(lg, be))
	m.cluster.Recover(func(*zap.Logger, *semver.Version) {})
	// The lessor is never promoted, so leases end only where the log says so.
	m.lessor = lease.NewLessor(lg, be, m.cluster, lease.LessorConfig{MinLeaseTTL: 2})
	m.kv = etcdmvcc.NewStore(lg, be, m.lessor, etcdmvcc.StoreConfig{CompactionBatchLimit: 10_000, CompactionSleepInterval: time.Nanosecond})
	// A compaction that is already done only waits for one that the store has resumed.
	if resumed, _ := m.kv.Compact(traceutil.TODO(), -1); resumed != nil {
		<-resumed
		be.sweep()
	}
	tokens, err := auth.NewTokenProvider(lg, "", nil, 0)
	if err != nil {
		return err
	}
	m.auth = auth.NewAuthStore(lg, schema.NewAuthBackend(lg, be), tokens, bcrypt.DefaultCost)
	alarms, err := v3alarm.NewAlarmStore(lg, schema.NewAlarmBackend(lg, be))
	if err != nil {
		return err
	}
	m.applier = apply.NewUberApplier(apply.ApplierOptions{
		Logger: lg, KV: m.kv, AlarmStore: alarms, AuthStore: m.auth, Lessor: m.lessor, Cluster: m.cluster,
		RaftStatus: noRaft{}, SnapshotServer: noRaft{}, ConsistentIndex: cindex.NewFakeConsistentIndex(0), Backend: be,
		QuotaBackendBytesCfg: -1, // going over the quota changes only the reply; the log holds the alarm
		WarningApplyDuration: math.MaxInt64,
	})
	return nil
}

type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }
func (noRaft) ForceSnapshot()         {}

// Close stops the stores' goroutines.
func (m *Machine) Close() {
	if m.applier != nil && !m.broken {
		m.lessor.Stop()
		_ = m.kv.Close() // neither of these has anything to flush
		_ = m.auth.Close()
		m.applier = nil
	}
}

// Image returns the state so far. Its consistent index is still the base's.
func (m *Machine) Image() *mvcc.Image { return m.backend.snapshot() }

// Apply applies entries in order, and tells observe what each did.
func (m *Machine) Apply(ctx context.Context, log *wal.Log, entries []wal.Entry, observe func(Effect)) error {
	add, done := progress.Start(ctx, "replaying the log", int64(len(entries)))
	defer done()
	var at etcd.Index
	ahead, stop := readAhead(m.backend.image.Pool, log, entries)
	defer stop()
	err := m.guard.Run(func() error {
		m.backend.expected = len(entries)
		for b := range ahead {
			for _, s := range b.steps {
				at, m.rows = s.Entry.Index, m.rows[:0]
				if err := cmp.Or(ctx.Err(), s.err); err != nil {
					return err
				}
				if err := m.apply(ctx, log, &s); err != nil {
					return err
				}
				s.Rows, s.Revision = m.rows, m.backend.image.Revision()
				observe(s.Effect)
				m.backend.expected--
			}
			add(int64(len(b.steps)))
			b.recycle()
		}
		return nil
	})
	if err != nil {
		m.broken = ctx.Err() == nil
		return fmt.Errorf("replay entry %d: %w", at, err)
	}
	return nil
}

func (m *Machine) apply(ctx context.Context, log *wal.Log, s *step) error {
	effect, op := &s.Effect, s.Entry.Op
	if s.Entry.Displaces && m.isForced(effect) {
		effect.Doubt, effect.Forced = verdict.ForcedEntry, true
	}
	if op.Inert() {
		return nil
	}
	if m.applier == nil {
		foreseen, err := foresee(ctx, m.backend.image, log, log.Between(s.Entry.Index-1, math.MaxUint64))
		if err != nil {
			return err
		}
		if err := m.start(foreseen); err != nil {
			return err
		}
	}
	switch op {
	case wal.OpUnknown:
		return errors.New("it is of a kind that etcd 3.7 does not know")
	case wal.OpConfChange:
		return m.changeMembers(log, effect)
	case wal.OpMemberAttributes:
		return m.publish(effect.Payload)
	case wal.OpClusterVersion:
		return m.setVersion(effect.Payload)
	default:
		file, offset := log.Locate(s.Entry)
		m.backend.loan = mvcc.ValueRef{File: file, Offset: offset, Bytes: s.Payload}
		if err := m.request(effect, s.request, s.reach); err != nil {
			return err
		}
		return m.doubtRecreated(log, s)
	}
}

func (m *Machine) request(effect *Effect, request *pb.InternalRaftRequest, needs reach) error {
	m.backend.values = needs.values
	if !m.backend.scope.admits(needs) {
		if err := m.start(nil); err != nil {
			return err
		}
	}
	t := request.Txn
	reads := slices.ContainsFunc(t.GetSuccess(), isRead) || slices.ContainsFunc(t.GetFailure(), isRead)
	if reads && !m.version().AtLeast(7, 0) && len(m.cluster.MemberIDs()) > 1 {
		// Up to 3.6, members with no client waiting drop a transaction's reads, so a read that fails does not stop it.
		t.Success, t.Failure = slices.DeleteFunc(t.Success, isRead), slices.DeleteFunc(t.Failure, isRead)
	}
	result := m.applier.Apply(&apply.InternalRaftRequestWrapper{InternalRaftRequest: request, SkipRangeExecution: true}, membership.ApplyBoth)
	if result.Physc != nil {
		<-result.Physc
		m.backend.sweep()
	}
	if request.Alarm != nil {
		m.watchAlarms()
	}
	effect.Refusal = m.revokeUnchecked(request, result.Err)
	if effect.Refusal != nil {
		effect.Doubt = m.doubt(effect)
	}
	return nil
}

func (m *Machine) version() etcd.Version {
	if v := m.cluster.Version(); v != nil {
		return etcd.Latest(int(v.Minor))
	}
	return etcd.Version{}
}

func isRead(op *pb.RequestOp) bool { return op.GetRequestRange() != nil }

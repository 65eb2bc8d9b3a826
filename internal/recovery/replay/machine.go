// Package replay applies log entries to an Image. The applier, the lessor and the stores of users, alarms and members are
// etcd's own. The store of keys under them is this package's, and plain writes go to that directly.
package replay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/coreos/go-semver/semver"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/etcdserver/cindex"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"golang.org/x/crypto/bcrypt"

	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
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
	store   *store
	auth    auth.AuthStore
	applier apply.UberApplier
	broken  bool
	// alwaysApplier is set by the test that holds plain writes to the applier.
	alwaysApplier bool
	// admitted is nil until changeMembers needs it.
	admitted map[etcd.ID]bool
	// compactions is nil until doubtRecreated needs it.
	compactions         map[etcd.Revision]etcd.Index
	alarmed, bothAlarms bool
}

// New makes a machine that starts from a copy of base. etcd's stores are built when an entry first needs them.
func New(base *mvcc.Image) *Machine {
	m := &Machine{guard: guard.New()}
	parts := base.Clone()
	m.backend = &overlay{image: parts, fail: m.guard.Abort}
	m.store = &store{
		keyspace: &keyspace{pool: base.Pool, rows: parts.Rows}, backend: m.backend, pointer: base.Pool.Pointer(), revision: base.Revision(),
	}
	parts.Rows = nil
	m.watchAlarms()
	return m
}

// start builds the stores in the order of etcdserver.NewServer.
func (m *Machine) start() error {
	lg, be := m.guard.Logger, m.backend
	m.cluster = membership.NewCluster(lg)
	m.cluster.SetBackend(schema.NewMembershipBackend(lg, be))
	m.cluster.Recover(func(*zap.Logger, *semver.Version) {})
	// The lessor is never promoted, so leases end only where the log says so.
	m.lessor = lease.NewLessor(lg, be, m.cluster, lease.LessorConfig{MinLeaseTTL: 2})
	m.store.lessor = m.lessor
	m.store.restore()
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
		Logger: lg, KV: kv{ReadView: m.store, store: m.store}, AlarmStore: alarms, AuthStore: m.auth, Lessor: m.lessor, Cluster: m.cluster,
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
	if m.broken {
		return
	}
	if m.applier != nil {
		m.lessor.Stop()
		_ = m.auth.Close() // it has nothing to flush
		m.applier = nil
	}
	m.store.free()
}

// Follow names a db that the entries to come should lead to. As far as they do, the state shares its rows.
func (m *Machine) Follow(db *mvcc.Image) { m.store.follow(db.Rows) }

// Image returns the state so far. Its consistent index is still the base's.
func (m *Machine) Image() *mvcc.Image {
	im := m.backend.snapshot()
	im.Rows = m.store.share()
	return im
}

// Apply applies entries in order, and tells observe what each did. They are read and decoded on all cores.
func (m *Machine) Apply(ctx context.Context, log *wal.Log, entries []wal.Entry, observe func(Effect)) error {
	if err := m.needLeases(entries); err != nil {
		return err
	}
	add, done := progress.Start(ctx, "replaying the log", int64(len(entries)))
	defer done()
	m.store.expected = len(entries)
	return log.Batches(ctx, entries, func() (work func(*wal.Batch), finish func(*wal.Batch) error) {
		decoder := &plainDecoder{names: m.store.pool.Names()}
		var extents []extent
		work = func(b *wal.Batch) {
			decoder.reset(b)
			extents = extents[:0]
			for i, e := range b.Entries {
				_, offset := log.Locate(e)
				extents = append(extents, decoder.decode(b.Payloads[i], offset))
			}
			decoder.intern()
		}
		return work, func(b *wal.Batch) error {
			defer add(int64(len(b.Entries)))
			return m.applyBatch(log, b, decoder, extents, observe)
		}
	})
}

// leaseBytes is what etcd's lessor takes for a lease with one key, and leasedKeyBytes for each key besides.
const leaseBytes, leasedKeyBytes = 600, 150

// needLeases asks for the memory that the lessor will take.
func (m *Machine) needLeases(entries []wal.Entry) error {
	leases, keys := 0, 0
	if m.applier == nil {
		leases = len(m.backend.image.Buckets[mvcc.LeaseBucket])
		for i := range m.store.rows {
			if row := &m.store.rows[i]; row.Lease != 0 && m.store.row(row.Key) == row {
				keys++
			}
		}
	}
	most := leases
	for _, e := range entries {
		switch e.Op {
		case wal.OpGrant:
			leases++
			most = max(most, leases)
		case wal.OpRevoke:
			leases--
		}
	}
	return memory.Need("to replay a log with "+prose.Count(most, "lease"), int64(most)*leaseBytes+int64(max(keys-most, 0))*leasedKeyBytes)
}

func (m *Machine) applyBatch(log *wal.Log, b *wal.Batch, decoder *plainDecoder, extents []extent, observe func(Effect)) error {
	var at etcd.Index
	err := m.guard.Run(func() error {
		for i, e := range b.Entries {
			at, m.store.written = e.Index, m.store.written[:0]
			var p *plain
			if extents[i].plain {
				p = new(decoder.at(extents[i]))
			}
			effect := Effect{Entry: e, Payload: b.Payloads[i]}
			if err := m.apply(log, &effect, p); err != nil {
				return err
			}
			effect.Rows, effect.Revision = m.store.written, m.store.revision
			observe(effect)
			m.store.expected--
		}
		return nil
	})
	if err != nil {
		m.broken = true
		return fmt.Errorf("replay entry %d: %w", at, err)
	}
	return nil
}

// apply takes p for an entry that is a plain write, and otherwise nil.
func (m *Machine) apply(log *wal.Log, effect *Effect, p *plain) error {
	e := effect.Entry
	if e.Displaces && m.isForced(effect) {
		effect.Doubt, effect.Forced = verdict.ForcedEntry, true
	}
	if e.Op.Inert() {
		return nil
	}
	if m.applier == nil {
		if err := m.start(); err != nil {
			return err
		}
	}
	switch e.Op {
	case wal.OpUnknown:
		return errors.New("it is of a kind that etcd 3.7 does not know")
	case wal.OpConfChange:
		return m.changeMembers(log, effect)
	case wal.OpMemberAttributes:
		return m.publish(effect.Payload)
	case wal.OpClusterVersion:
		return m.setVersion(effect.Payload)
	}
	file, offset := log.Locate(e)
	m.store.pointer.Into(file)
	if p != nil && !m.alwaysApplier && !m.alarmed && !m.auth.IsAuthEnabled() && m.store.applyPlain(p) {
		return m.doubtRecreated(log, effect, m.store.written)
	}
	r, err := decodeRequest(effect.Payload, offset)
	if err != nil {
		return err
	}
	m.request(effect, r)
	rows := m.store.written
	if r.Compaction != nil && effect.Refusal == nil {
		rows = mvcc.Through(m.store.rows, m.store.compacted)
		rows = rows[mvcc.Search(rows, mvcc.RevKey{Main: m.store.compacted}):]
	}
	return m.doubtRecreated(log, effect, rows)
}

// request gives a request to etcd's applier.
func (m *Machine) request(effect *Effect, r *request) {
	m.store.request = r
	t := r.Txn
	reads := slices.ContainsFunc(t.GetSuccess(), isRead) || slices.ContainsFunc(t.GetFailure(), isRead)
	if reads && !m.version().AtLeast(7, 0) && len(m.cluster.MemberIDs()) > 1 {
		// Up to 3.6, members with no client waiting drop a transaction's reads, so a read that fails does not stop it.
		t.Success, t.Failure = slices.DeleteFunc(t.Success, isRead), slices.DeleteFunc(t.Failure, isRead)
	}
	result := m.applier.Apply(&apply.InternalRaftRequestWrapper{InternalRaftRequest: r.InternalRaftRequest, SkipRangeExecution: true}, membership.ApplyBoth)
	if r.Alarm != nil {
		m.watchAlarms()
	}
	effect.Refusal = m.revokeUnchecked(r.InternalRaftRequest, result.Err)
	if effect.Refusal != nil {
		effect.Doubt = m.doubt(effect)
	}
}

func (m *Machine) version() etcd.Version {
	if v := m.cluster.Version(); v != nil {
		return etcd.Latest(int(v.Minor))
	}
	return etcd.Version{}
}

func isRead(op *pb.RequestOp) bool { return op.GetRequestRange() != nil }

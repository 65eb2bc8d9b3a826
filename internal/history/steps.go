package history

import (
	"cmp"
	"context"
	"hash/crc32"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// form is how an entry's writes depend on the state that it meets.
type form uint8

const (
	// plain entries have no compare.
	plain form = iota
	// swap is Kubernetes' one kind of write: if the key's mod revision is compare, put or delete that key.
	swap
	// branch is any other transaction whose writes stand or fall together, and opaque one where they do not.
	branch
	opaque
	revoke
	// mark writes nothing. It carries a revision that a db or a replay shows.
	mark
)

// fate says whether an entry made a revision.
type fate uint8

const (
	open fate = iota
	made
	failed
)

const unbounded = etcd.Revision(math.MaxInt64 / 2)

// step is an entry that was not replayed.
type step struct {
	index   etcd.Index
	form    form
	writes  []attempt
	compare etcd.Revision
	// fromAPIServer is set for a swap on a Kubernetes key, whose compare is then a revision that the key once had.
	fromAPIServer bool
	// refusable is set when an alarm, auth or a missing lease may have stopped it.
	refusable bool
	// lease is the one revoked, and fresh is set if its grant is among the steps.
	lease int64
	fresh bool

	fate fate
	// The store's revision after the step is in [lo, hi].
	lo, hi etcd.Revision
}

// attempt is one write that a step asks for.
type attempt struct {
	end             []byte
	lease           int64
	key             mvcc.KeyID
	sum, uid        uint32
	remove, inherit bool
}

func (s *step) revision() etcd.Revision {
	if s.fate == made && s.lo == s.hi {
		return s.lo
	}
	return 0
}

// isUpdate reports whether the step is an API server's write to a key that it had read.
func (s *step) isUpdate() bool { return s.fromAPIServer && s.compare != 0 }

// madeEveryWrite reports whether the step made a revision, and its writes stand or fall together.
func (s *step) madeEveryWrite() bool { return s.fate == made && s.form != opaque }

// unconditional reports whether nothing can have kept the step from being carried out.
func (s *step) unconditional() bool { return s.form == plain && !s.refusable }

func mayRefuse(result *recovery.Result) bool {
	return result.Image.AuthEnabled() || len(result.Image.Alarms()) > 0 ||
		slices.ContainsFunc(result.Log.Entries, func(e wal.Entry) bool { return e.Op == wal.OpAlarm || e.Op == wal.OpAuth })
}

// readSteps reads consecutive entries. The first step stands for the state before them.
func (b *builder) readSteps(ctx context.Context, indices etcd.Span) ([]step, error) {
	steps := []step{{form: mark}}
	markAt := func(index etcd.Index) {
		if _, ok := b.marks[index]; ok {
			steps = append(steps, step{index: index, form: mark})
		}
	}
	markAt(indices.First - 1)
	granted := map[int64]bool{}
	for _, e := range b.log.Between(indices.First-1, indices.Last) {
		if e.Op == wal.OpGrant || e.Op.Writes() {
			_, r := b.request(e.Index)
			if err := cmp.Or(b.err, ctx.Err()); err != nil {
				return nil, err
			}
			switch e.Op {
			case wal.OpGrant:
				granted[r.Number()] = true
			case wal.OpRevoke:
				steps = append(steps, step{
					index: e.Index, form: revoke, lease: r.Number(), fresh: granted[r.Number()], refusable: b.refusalsPossible,
				})
				delete(granted, r.Number())
			default:
				steps = append(steps, b.stepOf(e, r, granted))
			}
		}
		markAt(e.Index)
	}
	return steps, nil
}

func (b *builder) stepOf(e wal.Entry, r wal.Request, granted map[int64]bool) step {
	s := step{index: e.Index, refusable: b.refusalsPossible || r.ReadsHistory}
	if e.Op == wal.OpTxn {
		s.form, s.compare = formOf(r)
	}
	for _, w := range r.Writes {
		a := attempt{
			end:     slices.Clone(w.End),
			lease:   w.Lease,
			key:     b.pool.Intern(w.Key),
			sum:     mvcc.Sum(w.Value),
			remove:  w.Delete,
			inherit: w.Inherits,
		}
		s.refusable = s.refusable || w.Inherits || w.Lease != 0 && !granted[w.Lease]
		s.fromAPIServer = s.form == swap && kube.IsKey(w.Key)
		if s.fromAPIServer && !w.Delete {
			if o, err := b.ring.Open(w.Key, w.Value); err == nil {
				a.uid = crc32.ChecksumIEEE([]byte(o.UID))
			}
		}
		s.writes = append(s.writes, a)
	}
	return s
}

func formOf(r wal.Request) (form, etcd.Revision) {
	var txn pb.TxnRequest
	if proto.Unmarshal(r.Body, &txn) != nil || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Nested }) {
		return opaque, 0
	}
	writes := func(ops []*pb.RequestOp) bool {
		return slices.ContainsFunc(ops, func(op *pb.RequestOp) bool { return op.GetRequestRange() == nil })
	}
	switch {
	case writes(txn.Failure) && writes(txn.Success):
		return opaque, 0
	case writes(txn.Failure):
		return branch, 0
	case len(txn.Compare) == 0:
		return plain, 0
	}
	c, w := txn.Compare[0], r.Writes[0]
	single := len(txn.Compare) == 1 && len(r.Writes) == 1
	sameKey := len(w.End) == 0 && len(c.RangeEnd) == 0 && string(c.Key) == string(w.Key)
	if !single || !sameKey || c.Result != pb.Compare_EQUAL {
		return branch, 0
	}
	absent := c.Target == pb.Compare_CREATE && c.GetCreateRevision() == 0 || c.Target == pb.Compare_VERSION && c.GetVersion() == 0
	if c.Target == pb.Compare_MOD && c.GetModRevision() >= 0 || absent {
		return swap, etcd.Revision(c.GetModRevision())
	}
	return branch, 0
}

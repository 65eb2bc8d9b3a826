package solve

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Form is how an entry's writes depend on the state that it meets.
type Form uint8

// The forms.
const (
	// Plain entries have no compare.
	Plain Form = iota
	// Swap is Kubernetes' one kind of write: if the key's mod revision is Compare, put or delete that key.
	Swap
	// Branch is any other transaction whose writes stand or fall together, and Opaque one where they do not.
	Branch
	Opaque
	Revoke
	// Marker writes nothing. It carries a Mark.
	Marker
)

// Fate says whether an entry made a revision.
type Fate uint8

// The fates.
const (
	Open Fate = iota
	Made
	Failed
)

// Step is an entry that may write.
type Step struct {
	Index   etcd.Index
	Compare etcd.Revision
	// Lease is the one revoked.
	Lease int64
	// Bounds holds the store's revision after the step.
	Bounds
	// Its attempts are those of the solution from first to end.
	first, end uint32

	Form Form
	Fate Fate

	// fromAPIServer is set for a swap on a Kubernetes key.
	fromAPIServer bool
	// trusted is set for a swap whose compare is taken for a revision that the key once had.
	trusted bool
	// refusable is set when an alarm, auth or a missing lease may have stopped it.
	refusable bool
	// fresh is set for a revoke whose grant is among the steps.
	fresh bool
}

// Attempt is one write that a step asks for.
type Attempt struct {
	Lease int64
	Key   mvcc.KeyID
	// end is the number, plus one, of the end of a range.
	end mvcc.KeyID
	// Sum is the value's checksum, and uid that of the object's UID, or 0.
	Sum, uid         uint32
	Remove, Inherits bool
	// AfterDelete is set if its step has a delete before it.
	AfterDelete bool
}

// IsRange reports whether the write deletes a range, which starts at Key.
func (a Attempt) IsRange() bool { return a.end != 0 }

// Revision is the one that the step made, or 0 if it made none or that is not known.
func (s *Step) Revision() etcd.Revision {
	if s.Fate == Made && s.Lo == s.Hi {
		return s.Lo
	}
	return 0
}

// isUpdate reports whether the step is a write to a key that its client had read.
func (s *Step) isUpdate() bool { return s.trusted && s.Compare != 0 }

// MadeEveryWrite reports whether the step made a revision, and its writes stand or fall together.
func (s *Step) MadeEveryWrite() bool { return s.Fate == Made && s.Form != Opaque }

// Unconditional reports whether nothing can have kept the step from being carried out.
func (s *Step) Unconditional() bool { return s.Form == Plain && !s.refusable }

// reading is an entry on its way to becoming a step.
type reading struct {
	Step
	op           wal.Op
	authRevision uint64
	writes       []Attempt
}

// bytesPerLease is what a map takes for each.
const bytesPerLease = 48

// read adds the steps of consecutive entries. The first stands for the state before them. marked has, in order, the
// indices from there on that have a mark.
func (s *Solution) read(ctx context.Context, k Known, stretch *Stretch, marked []etcd.Index) error {
	indices := stretch.Indices
	entries, writes, grants := k.Log.Between(indices.First-1, indices.Last), 0, int64(0)
	for i := range entries {
		if op := entries[i].Op; op.Writes() {
			writes++
		} else if op == wal.OpGrant {
			grants++
		}
	}
	if err := memory.Need("to follow the log's leases", grants*bytesPerLease); err != nil {
		return err
	}
	s.Steps, s.attempts = memory.Grow(s.Steps, writes+len(marked)+1), memory.Grow(s.attempts, writes)
	s.add(Step{Index: indices.First - 1, Form: Marker}, nil)
	markBefore := func(index etcd.Index) {
		for ; len(marked) > 0 && marked[0] < index; marked = marked[1:] {
			s.add(Step{Index: marked[0], Form: Marker}, nil)
		}
	}
	granted, authRevision := map[int64]bool{}, uint64(0)
	decode := func(e wal.Entry, payload []byte) reading { return s.decode(k, e, payload) }
	err := wal.Decode(ctx, k.Log, entries, decode, func(r reading) {
		markBefore(r.Index)
		if r.authRevision > authRevision {
			authRevision, stretch.AuthRevisions = r.authRevision, append(stretch.AuthRevisions, AuthRevision{r.Index, r.authRevision})
		}
		if r.op == wal.OpGrant {
			granted[r.Lease] = true
		}
		if r.op == wal.OpRevoke {
			r.fresh = granted[r.Lease]
			delete(granted, r.Lease)
		}
		if r.op.Writes() {
			r.refusable = r.refusable || slices.ContainsFunc(r.writes, func(a Attempt) bool { return a.Lease != 0 && !granted[a.Lease] })
			s.add(r.Step, r.writes)
		}
	})
	markBefore(indices.Last + 1)
	return err
}

func (s *Solution) add(st Step, writes []Attempt) {
	st.first = uint32(len(s.attempts))
	s.attempts = memory.Append(s.attempts, writes...)
	st.end = uint32(len(s.attempts))
	s.Steps = memory.Append(s.Steps, st)
}

// decode is called from several goroutines.
func (s *Solution) decode(k Known, e wal.Entry, payload []byte) reading {
	r := wal.DecodeRequest(payload)
	out := reading{Step: Step{Index: e.Index, refusable: k.RefusalsPossible}, op: e.Op, authRevision: r.AuthRevision}
	if e.Op == wal.OpGrant || e.Op == wal.OpRevoke {
		out.Form, out.Lease = Revoke, r.Number()
		return out
	}
	if e.Op == wal.OpTxn {
		out.Form, out.Compare = formOf(r)
	}
	out.refusable, out.writes = out.refusable || r.ReadsHistory, make([]Attempt, len(r.Writes))
	for i, w := range r.Writes {
		a := Attempt{Lease: w.Lease, Key: k.Pool.Intern(w.Key), Sum: mvcc.Sum(w.Value), Remove: w.Delete, Inherits: w.Inherits}
		a.AfterDelete = i > 0 && (out.writes[i-1].Remove || out.writes[i-1].AfterDelete)
		if len(w.End) > 0 {
			a.end = s.ends.Intern(w.End) + 1
		}
		out.refusable = out.refusable || w.Inherits
		out.fromAPIServer = out.Form == Swap && kube.IsKey(w.Key)
		if out.fromAPIServer && !w.Delete {
			a.uid = k.Ring.UIDSum(w.Key, w.Value)
		}
		out.writes[i] = a
	}
	return out
}

func formOf(r wal.Request) (Form, etcd.Revision) {
	var txn pb.TxnRequest
	if proto.Unmarshal(r.Body, &txn) != nil || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Nested }) {
		return Opaque, 0
	}
	writes := func(ops []*pb.RequestOp) bool {
		return slices.ContainsFunc(ops, func(op *pb.RequestOp) bool { return op.GetRequestRange() == nil })
	}
	switch {
	case writes(txn.Failure) && writes(txn.Success):
		return Opaque, 0
	case writes(txn.Failure):
		return Branch, 0
	case len(txn.Compare) == 0:
		return Plain, 0
	}
	c, w := txn.Compare[0], r.Writes[0]
	single := len(txn.Compare) == 1 && len(r.Writes) == 1
	sameKey := len(w.End) == 0 && len(c.RangeEnd) == 0 && string(c.Key) == string(w.Key)
	if !single || !sameKey || c.Result != pb.Compare_EQUAL {
		return Branch, 0
	}
	absent := c.Target == pb.Compare_CREATE && c.GetCreateRevision() == 0 || c.Target == pb.Compare_VERSION && c.GetVersion() == 0
	if c.Target == pb.Compare_MOD && c.GetModRevision() >= 0 || absent {
		return Swap, etcd.Revision(c.GetModRevision())
	}
	return Branch, 0
}

package solve

import (
	"cmp"
	"context"
	"hash/crc32"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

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
	Form    Form
	Writes  []Attempt
	Compare etcd.Revision
	// Lease is the one revoked.
	Lease int64

	Fate Fate
	// Bounds holds the store's revision after the step.
	Bounds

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
	// End is set for the delete of a range.
	End   []byte
	Lease int64
	Key   mvcc.KeyID
	// Sum is the value's checksum, and uid that of the object's UID, or 0.
	Sum, uid         uint32
	Remove, Inherits bool
}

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

// readSteps reads consecutive entries. The first step stands for the state before them.
func (k Known) readSteps(ctx context.Context, indices etcd.Span) ([]Step, error) {
	steps := []Step{{Index: indices.First - 1, Form: Marker}}
	markAt := func(index etcd.Index) {
		if _, ok := k.Marks[index]; ok {
			steps = append(steps, Step{Index: index, Form: Marker})
		}
	}
	markAt(indices.First - 1)
	granted, reader := map[int64]bool{}, k.Log.Reader()
	for _, e := range k.Log.Between(indices.First-1, indices.Last) {
		if e.Op == wal.OpGrant || e.Op.Writes() {
			payload, err := reader.Payload(e)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			switch r := wal.DecodeRequest(payload); e.Op {
			case wal.OpGrant:
				granted[r.Number()] = true
			case wal.OpRevoke:
				steps = append(steps, Step{
					Index: e.Index, Form: Revoke, Lease: r.Number(), fresh: granted[r.Number()], refusable: k.RefusalsPossible,
				})
				delete(granted, r.Number())
			default:
				steps = append(steps, k.stepOf(e, r, granted))
			}
		}
		markAt(e.Index)
	}
	return steps, nil
}

func (k Known) stepOf(e wal.Entry, r wal.Request, granted map[int64]bool) Step {
	s := Step{Index: e.Index, refusable: k.RefusalsPossible || r.ReadsHistory}
	if e.Op == wal.OpTxn {
		s.Form, s.Compare = formOf(r)
	}
	for _, w := range r.Writes {
		a := Attempt{
			End:      slices.Clone(w.End),
			Lease:    w.Lease,
			Key:      k.Pool.Intern(w.Key),
			Sum:      mvcc.Sum(w.Value),
			Remove:   w.Delete,
			Inherits: w.Inherits,
		}
		s.refusable = s.refusable || w.Inherits || w.Lease != 0 && !granted[w.Lease]
		s.fromAPIServer = s.Form == Swap && kube.IsKey(w.Key)
		if s.fromAPIServer && !w.Delete {
			if o, err := k.Ring.Open(w.Key, w.Value); err == nil {
				a.uid = crc32.ChecksumIEEE([]byte(o.UID))
			}
		}
		s.Writes = append(s.Writes, a)
	}
	return s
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

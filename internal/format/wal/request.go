package wal

import (
	"bytes"
	"cmp"
	"fmt"
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Write is one put or delete that a request holds. Its slices point into the payload.
type Write struct {
	Delete          bool
	Key, End, Value []byte
	Lease           int64
	// Inherits is set for a put that keeps the key's value or lease. KeepsValue and KeepsLease say which.
	Inherits, KeepsValue, KeepsLease bool
	// Conditional is set when a compare decides whether the write happens.
	Conditional bool
	// IfGuardHolds is set when the request's Guard alone decides that, and the write is in the branch for success.
	IfGuardHolds bool
	// Nested is set inside a transaction within a transaction.
	Nested bool
	PrevKV bool
}

// Covers reports whether the write touches key.
func (w Write) Covers(key []byte) bool {
	if len(w.End) == 0 {
		return bytes.Equal(key, w.Key)
	}
	return bytes.Compare(key, w.Key) >= 0 && (string(w.End) == "\x00" || bytes.Compare(key, w.End) < 0)
}

// Request is the part of a v3 request that can be read without applying it.
type Request struct {
	ID           uint64
	User         string
	AuthRevision uint64
	// Field and Body are the number and contents of the request's own field in InternalRaftRequest.
	Field  int
	Body   []byte
	Writes []Write
	// ReadsHistory is set for a transaction that also reads at a fixed revision.
	ReadsHistory bool
	// Guard is set for a compare-and-swap on a mod revision, which is how an API server makes every write.
	Guard *Guard
	spare *Guard
}

// Guard is a transaction's only compare, where that asks for one key's mod revision to be equal to a number.
type Guard struct {
	Key []byte
	// Mod is 0 to ask that the key not exist.
	Mod etcd.Revision
}

// decodeGuard reads Compare{1 result, 2 target, 3 key, 6 mod_revision, 64 range_end}.
func (r *Request) decodeGuard(compare []byte) {
	const equal, modRevision = 0, 2
	var guard Guard
	var result, target uint64
	for m := protoscan.Read(compare); m.Next(); {
		switch m.Field {
		case 1:
			result = m.Uint()
		case 2:
			target = m.Uint()
		case 3:
			guard.Key = m.Bytes()
		case 6:
			guard.Mod = etcd.Revision(m.Uint())
		case 64:
			if len(m.Bytes()) > 0 {
				return
			}
		}
	}
	if result != equal || target != modRevision {
		return
	}
	if r.Guard = r.spare; r.Guard == nil {
		r.Guard = new(Guard)
	}
	*r.Guard = guard
}

// decodeHeader reads RequestHeader{1 ID, 2 username, 3 auth_revision}.
func (r *Request) decodeHeader(header []byte) {
	r.ID = 0
	for m := protoscan.Read(header); m.Next(); {
		switch m.Field {
		case 1:
			r.ID = m.Uint()
		case 2:
			r.User = string(m.Bytes())
		case 3:
			r.AuthRevision = m.Uint()
		}
	}
}

// RequestID returns the ID that the proposing member gave an entry's request, or 0. Its top 16 bits are from that
// member's ID. The rest counts up from the time at which its process started (pkg/idutil/id.go).
func RequestID(payload []byte) uint64 {
	for m := protoscan.Read(payload); m.Next(); {
		switch {
		case m.Field == 100:
			return protoscan.Uint(m.Bytes(), 1)
		case m.Field == 1 && !m.IsBytes() && m.Uint() != 0:
			return m.Uint()
		}
	}
	return 0
}

// DecodeRequest reads a v3 request.
func DecodeRequest(payload []byte) (r Request) {
	r.Decode(payload)
	return r
}

// Decode reads a v3 request in place of the last one, whose Writes and Guard it writes over.
func (r *Request) Decode(payload []byte) {
	*r = Request{Writes: r.Writes[:0], spare: cmp.Or(r.Guard, r.spare)}
	op, named := OpEmpty, false
	for m := protoscan.Read(payload); m.Next(); {
		switch m.Field {
		case 1:
			r.ID = m.Uint()
		case 100:
			r.decodeHeader(m.Bytes())
		default:
			// The first field that names a request counts, as in classify.
			if !named {
				r.Field, r.Body = m.Field, m.Bytes()
				op, named = fieldOps[m.Field]
			}
		}
	}
	switch op {
	case OpPut:
		r.add().decodePut(r.Body)
	case OpDelete:
		r.add().decodeDelete(r.Body)
	case OpTxn:
		r.txn(r.Body, false, 0)
	default:
	}
}

// Number is the first field of the body: a lease's ID, a compaction's revision or an alarm's action.
func (r Request) Number() int64 {
	if fieldOps[r.Field] == OpGrant {
		return int64(protoscan.Uint(r.Body, 2))
	}
	return int64(protoscan.Uint(r.Body, 1))
}

// TTL is the life, in seconds, that a grant asks for.
func (r Request) TTL() int64 { return int64(protoscan.Uint(r.Body, 1)) }

// Raises reports whether an alarm request raises its alarm, as opposed to clearing it.
func (r Request) Raises() bool { return r.Number() == 1 }

// Alarm is the one that an alarm request raises or clears.
func (r Request) Alarm() etcd.Alarm {
	return etcd.Alarm{Member: etcd.ID(protoscan.Uint(r.Body, 2)), Type: etcd.AlarmName(protoscan.Uint(r.Body, 3))}
}

// SwitchesAuth reports whether the request turns auth on or off.
func (r Request) SwitchesAuth() bool { return r.Field == 1000 || r.Field == 1011 }

func (r *Request) add() *Write {
	r.Writes = append(r.Writes, Write{})
	return &r.Writes[len(r.Writes)-1]
}

func (w *Write) decodePut(body []byte) {
	for m := protoscan.Read(body); m.Next(); {
		switch m.Field {
		case 1:
			w.Key = m.Bytes()
		case 2:
			w.Value = m.Bytes()
		case 3:
			w.Lease = int64(m.Uint())
		case 4:
			w.PrevKV = m.Uint() != 0
		case 5:
			w.KeepsValue = m.Uint() != 0
		case 6:
			w.KeepsLease = m.Uint() != 0
		}
	}
	w.Inherits = w.KeepsValue || w.KeepsLease
}

func (w *Write) decodeDelete(body []byte) {
	w.Delete, w.Key, w.End = true, protoscan.Bytes(body, 1), protoscan.Bytes(body, 2)
}

func (r *Request) txn(body []byte, conditional bool, depth int) {
	compares, compare := 0, []byte(nil)
	for m := protoscan.Read(body); m.Next(); {
		if m.Field == 1 {
			compares, compare = compares+1, m.Bytes()
		}
	}
	if compares == 1 && depth == 0 {
		r.decodeGuard(compare)
	}
	for m := protoscan.Read(body); m.Next() && depth <= maxNesting; {
		if m.Field != 2 && m.Field != 3 {
			continue
		}
		maybe := conditional || compares > 0 || m.Field == 3
		for op := protoscan.Read(m.Bytes()); op.Next(); {
			switch op.Field {
			case 1:
				r.ReadsHistory = r.ReadsHistory || protoscan.Uint(op.Bytes(), 4) != 0
				continue
			case 2:
				r.add().decodePut(op.Bytes())
			case 3:
				r.add().decodeDelete(op.Bytes())
			default:
				r.txn(op.Bytes(), maybe, depth+1)
				continue
			}
			w := &r.Writes[len(r.Writes)-1]
			w.Conditional, w.Nested = maybe, depth > 0
			w.IfGuardHolds = r.Guard != nil && depth == 0 && m.Field == 2
		}
	}
}

// Change is what a conf change does.
type Change string

// The conf changes.
const (
	AddMember     Change = "add"
	RemoveMember  Change = "remove"
	UpdateMember  Change = "update"
	PromoteMember Change = "promote"
)

// ConfChange is a change of membership.
type ConfChange struct {
	Index  etcd.Index  `json:"index"`
	Change Change      `json:"change"`
	Member etcd.Member `json:"member"`
}

// DecodeConfChange reads ConfChange{1 id, 2 type, 3 node, 4 member JSON}.
func DecodeConfChange(index etcd.Index, payload []byte) ConfChange {
	context := protoscan.Bytes(payload, 4)
	cc := ConfChange{Index: index, Change: AddMember}
	cc.Member, _ = etcd.DecodeMember(context) // a removal has no JSON
	cc.Member.ID = etcd.ID(protoscan.Uint(payload, 3))
	switch kind := protoscan.Uint(payload, 2); {
	case kind == 1:
		cc.Change = RemoveMember
	case kind == 2:
		cc.Change = UpdateMember
	case bytes.Contains(context, []byte(`"isPromote":true`)):
		cc.Change = PromoteMember
	}
	return cc
}

// DecodeAttributes reads the name and client URLs that a member publishes, in the v2 or the v3 form.
func DecodeAttributes(payload []byte) (etcd.Member, error) {
	if v2, ok := DecodeV2(payload); ok {
		m, err := etcd.DecodeMember([]byte(v2.Value))
		if err != nil {
			return m, fmt.Errorf("member attributes do not decode: %w", err)
		}
		return m, m.ID.UnmarshalText([]byte(path.Base(path.Dir(v2.Path))))
	}
	body := DecodeRequest(payload).Body
	m := etcd.Member{ID: etcd.ID(protoscan.Uint(body, 1))}
	for f := protoscan.Read(protoscan.Bytes(body, 2)); f.Next(); {
		if f.Field == 1 {
			m.Name = string(f.Bytes())
		} else {
			m.ClientURLs = append(m.ClientURLs, string(f.Bytes()))
		}
	}
	return m, nil
}

// DecodeClusterVersion reads the version that an OpClusterVersion entry sets.
func DecodeClusterVersion(payload []byte) string {
	if v2, ok := DecodeV2(payload); ok {
		return v2.Value
	}
	return string(protoscan.Bytes(DecodeRequest(payload).Body, 1))
}

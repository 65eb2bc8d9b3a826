package wal

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// Op is the kind of request that an entry holds.
type Op uint8

// The kinds of entry. Those before OpPut change nothing in the db.
const (
	OpEmpty Op = iota
	OpRange
	OpReadTxn
	OpAlarmList
	OpAuthRead
	OpV2Sync
	OpV2Key
	OpPut
	OpDelete
	OpTxn
	OpRevoke
	OpGrant
	OpCheckpoint
	OpCompact
	OpAlarm
	OpAuth
	OpConfChange
	OpMemberAttributes
	OpClusterVersion
	OpDowngrade
	OpUnknown
)

// OpNames are the names of the ops, in order.
var OpNames = []string{
	"empty", "range", "read-txn", "alarm-list", "auth-read", "v2-sync", "v2-key", "put", "delete", "txn", "lease-revoke",
	"lease-grant", "lease-checkpoint", "compact", "alarm", "auth", "conf-change", "member-attributes", "cluster-version",
	"downgrade", "unknown",
}

func (o Op) String() string { return OpNames[o] }

// Inert reports whether the entry leaves the db as it was, whatever state it meets.
func (o Op) Inert() bool { return o < OpPut }

// Writes reports whether the entry can make a revision.
func (o Op) Writes() bool { return o >= OpPut && o <= OpRevoke }

// fieldOps maps the fields of InternalRaftRequest.
var fieldOps = map[int]Op{
	3: OpRange, 4: OpPut, 5: OpDelete, 6: OpTxn, 7: OpCompact, 8: OpGrant, 9: OpRevoke, 10: OpAlarm, 11: OpCheckpoint,
	1000: OpAuth, 1011: OpAuth, 1012: OpAuthRead, 1013: OpAuthRead,
	1100: OpAuth, 1101: OpAuthRead, 1102: OpAuth, 1103: OpAuth, 1104: OpAuth, 1105: OpAuth, 1106: OpAuthRead, 1107: OpAuthRead,
	1200: OpAuth, 1201: OpAuth, 1202: OpAuthRead, 1203: OpAuth, 1204: OpAuth,
	1300: OpClusterVersion, 1301: OpMemberAttributes, 1302: OpDowngrade, 9900: OpEmpty,
}

func classify(entryKind uint64, payload []byte) Op {
	switch {
	case entryKind == 1:
		return OpConfChange
	case entryKind != 0:
		return OpUnknown
	case len(payload) == 0:
		return OpEmpty
	}
	if v2, ok := DecodeV2(payload); ok {
		return v2.op()
	}
	for m := protoscan.Read(payload); m.Next(); {
		switch op, ok := fieldOps[m.Field]; {
		case !ok:
		case op == OpTxn && !txnWrites(m.Bytes(), 0):
			return OpReadTxn
		case op == OpAlarm && protoscan.Uint(m.Bytes(), 1) == 0:
			return OpAlarmList
		default:
			return op
		}
	}
	return OpUnknown
}

// maxNesting bounds transactions inside transactions. etcd's own limit on operations keeps them under 128.
const maxNesting = 256

// txnWrites reads TxnRequest{2 success, 3 failure}, each a RequestOp{2 put, 3 delete, 4 txn}. One that is nested too
// deeply to tell counts as writing.
func txnWrites(txn []byte, depth int) bool {
	for m := protoscan.Read(txn); m.Next(); {
		if m.Field != 2 && m.Field != 3 {
			continue
		}
		for op := protoscan.Read(m.Bytes()); op.Next(); {
			if op.Field == 2 || op.Field == 3 {
				return true
			}
			if op.Field == 4 && (depth > maxNesting || txnWrites(op.Bytes(), depth+1)) {
				return true
			}
		}
	}
	return false
}

// V2Request is a request to the v2 store. Up to 3.5, members publish their names and the cluster version this way
// (publish and updateClusterVersionV2 in server/etcdserver/server.go; 3.6 has publishV3).
type V2Request struct{ Method, Path, Value string }

const v2Put = "PUT"

var v2Methods = []string{v2Put, "POST", "DELETE", "QGET", "SYNC", "GET"}

// DecodeV2 reads a v2 request, bare or wrapped in field 2 of a v3 one.
func DecodeV2(payload []byte) (V2Request, bool) {
	for range 2 {
		second := protoscan.Bytes(payload, 2)
		if len(second) <= len("DELETE") && slices.Contains(v2Methods, string(second)) {
			return V2Request{string(second), string(protoscan.Bytes(payload, 3)), string(protoscan.Bytes(payload, 4))}, true
		}
		payload = second
	}
	return V2Request{}, false
}

func (r V2Request) op() Op {
	switch {
	case r.Method == "SYNC":
		return OpV2Sync
	case r.Method == v2Put && r.Path == "/0/version":
		return OpClusterVersion
	case r.Method == v2Put && strings.HasPrefix(r.Path, "/0/members/") && strings.HasSuffix(r.Path, "/attributes"):
		return OpMemberAttributes
	}
	return OpV2Key
}

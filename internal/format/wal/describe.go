package wal

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

var authRequests = map[int]string{
	1000: "enable", 1011: "disable", 1012: "authenticate", 1013: "status",
	1100: "user add", 1101: "user get", 1102: "user delete", 1103: "user passwd", 1104: "user grant-role",
	1105: "user revoke-role", 1106: "user list", 1107: "role list",
	1200: "role add", 1201: "role grant-permission", 1202: "role get", 1203: "role revoke-permission", 1204: "role delete",
}

// Describe says in one line what an entry asks for. It never shows a value or a password.
func Describe(e Entry, payload []byte) string { return prose.Safe(describe(e, payload)) }

func describe(e Entry, payload []byte) string {
	switch e.Op {
	case OpEmpty:
		return "a new leader's first entry"
	case OpConfChange:
		cc := DecodeConfChange(e.Index, payload)
		return strings.TrimSpace(fmt.Sprintf("%s member %s %s", cc.Change, cc.Member.ID, strings.Join(cc.Member.PeerURLs, ",")))
	case OpMemberAttributes:
		m, _ := DecodeAttributes(payload) // an empty name shows that it does not decode
		return fmt.Sprintf("member %s is %q at %s", m.ID, m.Name, strings.Join(m.ClientURLs, ","))
	case OpClusterVersion:
		return "cluster version " + DecodeClusterVersion(payload)
	case OpV2Key, OpV2Sync:
		v2, _ := DecodeV2(payload)
		return "v2 " + v2.Method + " " + v2.Path
	default:
	}
	r := DecodeRequest(payload)
	if r.User != "" {
		return r.describe(e.Op) + " (user " + r.User + ")"
	}
	return r.describe(e.Op)
}

func (r Request) describe(op Op) string {
	switch op {
	case OpPut, OpDelete:
		return r.Writes[0].String()
	case OpTxn:
		return "txn: " + prose.List(xslices.Map(r.Writes, Write.String), 4)
	case OpGrant:
		return fmt.Sprintf("grant lease %x for %d s", r.Number(), protoscan.Uint(r.Body, 1))
	case OpRevoke:
		return fmt.Sprintf("revoke lease %x", r.Number())
	case OpCompact:
		return fmt.Sprintf("compact at revision %d", r.Number())
	case OpAlarmList:
		return "list alarms (a health check)"
	case OpAlarm:
		verb, kind := "clear", etcd.NoSpace
		if r.Raises() {
			verb = "raise"
		}
		if protoscan.Uint(r.Body, 3) == 2 {
			kind = etcd.Corrupt
		}
		return fmt.Sprintf("%s %s for member %s", verb, kind, etcd.ID(protoscan.Uint(r.Body, 2)))
	case OpAuth, OpAuthRead:
		return strings.TrimSpace("auth " + authRequests[r.Field] + " " + string(protoscan.Bytes(r.Body, 1)))
	default:
		return op.String()
	}
}

func (w Write) String() string {
	var s string
	switch {
	case w.Delete && len(w.End) > 0:
		s = fmt.Sprintf("delete [%s, %s)", w.Key, w.End)
	case w.Delete:
		s = fmt.Sprintf("delete %s", w.Key)
	case w.Lease != 0:
		s = fmt.Sprintf("put %s (%s, lease %x)", w.Key, prose.Size(int64(len(w.Value))), w.Lease)
	default:
		s = fmt.Sprintf("put %s (%s)", w.Key, prose.Size(int64(len(w.Value))))
	}
	if w.Conditional {
		return "maybe " + s
	}
	return s
}

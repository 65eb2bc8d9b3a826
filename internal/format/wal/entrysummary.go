package wal

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// authRequests names the auth fields of InternalRaftRequest as etcdctl does.
var authRequests = map[int]string{
	1000: "enable", 1011: "disable", 1012: "authenticate", 1013: "status",
	1100: "user add", 1101: "user get", 1102: "user delete", 1103: "user passwd", 1104: "user grant-role",
	1105: "user revoke-role", 1106: "user list", 1107: "role list",
	1200: "role add", 1201: "role grant-permission", 1202: "role get", 1203: "role revoke-permission", 1204: "role delete",
}

// EntrySummary is what an entry asks for. It never holds a value or a password, and each field holds one class of text,
// so that redaction can treat it by its name. Op says which fields are set. The zero value stands for no entry.
type EntrySummary struct {
	// Decoded is set when the fields are from an entry. Otherwise there is at most Told, the sentence read from JSON.
	Decoded bool
	Told    string

	Op Op
	// User is who made the request.
	User string
	// Writes holds the first puts and deletes, and MoreWrites counts the rest.
	Writes     []WriteSummary
	MoreWrites int
	// Lease is the one granted or revoked, and TTL its life in seconds.
	Lease int64
	TTL   uint64
	// Revision is that of a compaction.
	Revision etcd.Revision

	// Member is the one that a conf change, a member's attributes or an alarm is about.
	Member     etcd.ID
	MemberName string
	// URLs are its peer URLs in a conf change, and its client URLs in its attributes.
	URLs   []string
	Change Change
	// Alarm is etcd.NoSpace or etcd.Corrupt. Raises is false if it is cleared.
	Alarm  string
	Raises bool

	ClusterVersion string
	// V2Method is one of the v2 store's methods, such as PUT.
	V2Method, V2Key string
	// AuthRequest is one of etcdctl's names, such as "role add". AuthSubject is the user or role that it names.
	AuthRequest, AuthSubject string
}

// WriteSummary is a put or a delete, without its value.
type WriteSummary struct {
	Delete, Conditional bool
	Key, End            string
	// Size is that of the value.
	Size, Lease int64
}

const writesInSummary = 4

// Describe says in one line what an entry asks for.
func Describe(e Entry, payload []byte) string { return Summarize(e, payload).String() }

// Summarize reads what an entry asks for. The result does not point into the payload.
func Summarize(e Entry, payload []byte) EntrySummary {
	s := EntrySummary{Decoded: true, Op: e.Op}
	switch e.Op {
	case OpEmpty:
	case OpConfChange:
		cc := DecodeConfChange(e.Index, payload)
		s.Change, s.Member, s.URLs = cc.Change, cc.Member.ID, cc.Member.PeerURLs
	case OpMemberAttributes:
		m, _ := DecodeAttributes(payload) // an empty name shows that it does not decode
		s.Member, s.MemberName, s.URLs = m.ID, m.Name, m.ClientURLs
	case OpClusterVersion:
		s.ClusterVersion = DecodeClusterVersion(payload)
	case OpV2Key, OpV2Sync:
		v2, _ := DecodeV2(payload)
		s.V2Method, s.V2Key = v2.Method, v2.Path
	default:
		s.addRequest(DecodeRequest(payload))
	}
	return s
}

func (s *EntrySummary) addRequest(r Request) {
	s.User = r.User
	switch s.Op {
	case OpPut, OpDelete, OpTxn:
		shown := min(len(r.Writes), writesInSummary)
		s.Writes, s.MoreWrites = xslices.Map(r.Writes[:shown], summarizeWrite), len(r.Writes)-shown
	case OpGrant:
		s.Lease, s.TTL = r.Number(), uint64(r.TTL())
	case OpRevoke:
		s.Lease = r.Number()
	case OpCompact:
		s.Revision = etcd.Revision(r.Number())
	case OpAlarm: // AlarmRequest{1 action, 2 member, 3 type}
		s.Raises, s.Member, s.Alarm = r.Raises(), etcd.ID(protoscan.Uint(r.Body, 2)), etcd.NoSpace
		if etcd.AlarmName(protoscan.Uint(r.Body, 3)) == etcd.Corrupt {
			s.Alarm = etcd.Corrupt
		}
	case OpAuth, OpAuthRead:
		s.AuthRequest, s.AuthSubject = authRequests[r.Field], string(protoscan.Bytes(r.Body, 1))
	default:
	}
}

func summarizeWrite(w Write) WriteSummary {
	return WriteSummary{
		Delete: w.Delete, Conditional: w.Conditional,
		Key: string(w.Key), End: string(w.End), Size: int64(len(w.Value)), Lease: w.Lease,
	}
}

func (w Write) String() string { return summarizeWrite(w).String() }

// IsZero reports whether the summary is of no entry.
func (s EntrySummary) IsZero() bool { return !s.Decoded && s.Told == "" }

// String is one line that is safe to print.
func (s EntrySummary) String() string {
	switch {
	case !s.Decoded:
		return prose.Safe(s.Told)
	case s.User != "":
		return prose.Safe(s.request() + " (user " + s.User + ")")
	}
	return prose.Safe(s.request())
}

// MarshalJSON writes the sentence, which is what reports and bundles hold.
func (s EntrySummary) MarshalJSON() ([]byte, error) { return json.Marshal(s.String()) }

// UnmarshalJSON keeps the sentence in Told.
func (s *EntrySummary) UnmarshalJSON(data []byte) error {
	*s = EntrySummary{}
	return json.Unmarshal(data, &s.Told)
}

func (s EntrySummary) request() string {
	urls := strings.Join(s.URLs, ",")
	switch s.Op {
	case OpEmpty:
		return "a new leader's first entry"
	case OpConfChange:
		return strings.TrimSpace(fmt.Sprintf("%s member %s %s", s.Change, s.Member, urls))
	case OpMemberAttributes:
		return fmt.Sprintf("member %s is %q at %s", s.Member, s.MemberName, urls)
	case OpClusterVersion:
		return "cluster version " + s.ClusterVersion
	case OpV2Key, OpV2Sync:
		return "v2 " + s.V2Method + " " + s.V2Key
	case OpPut, OpDelete:
		return s.writes()
	case OpTxn:
		return "txn: " + s.writes()
	case OpGrant:
		return fmt.Sprintf("grant lease %x for %d s", s.Lease, s.TTL)
	case OpRevoke:
		return fmt.Sprintf("revoke lease %x", s.Lease)
	case OpCompact:
		return fmt.Sprintf("compact at revision %d", s.Revision)
	case OpAlarmList:
		return "list alarms (a health check)"
	case OpAlarm:
		verb := "clear"
		if s.Raises {
			verb = "raise"
		}
		return fmt.Sprintf("%s %s for member %s", verb, s.Alarm, s.Member)
	case OpAuth, OpAuthRead:
		return strings.TrimSpace("auth " + s.AuthRequest + " " + s.AuthSubject)
	default:
		return s.Op.String()
	}
}

func (s EntrySummary) writes() string {
	items := xslices.Map(s.Writes, WriteSummary.String)
	if s.MoreWrites > 0 {
		items = append(items, fmt.Sprintf("%d more", s.MoreWrites))
	}
	return prose.List(items, len(items))
}

func (w WriteSummary) String() string {
	var s string
	switch {
	case w.Delete && len(w.End) > 0:
		s = fmt.Sprintf("delete [%s, %s)", w.Key, w.End)
	case w.Delete:
		s = fmt.Sprintf("delete %s", w.Key)
	case w.Lease != 0:
		s = fmt.Sprintf("put %s (%s, lease %x)", w.Key, prose.Size(w.Size), w.Lease)
	default:
		s = fmt.Sprintf("put %s (%s)", w.Key, prose.Size(w.Size))
	}
	if w.Conditional {
		return "maybe " + s
	}
	return s
}

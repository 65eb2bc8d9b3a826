// Package etcd holds the small value types that every layer shares.
package etcd

import (
	"cmp"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Index is a position in the raft log.
type Index uint64

// Revision is a position in the key store's history.
type Revision int64

// Span is the indices First to Last, both included.
type Span struct {
	First Index `json:"first"`
	Last  Index `json:"last"`
}

// Len is the number of indices in the span.
func (s Span) Len() int {
	if s.Last < s.First {
		return 0
	}
	return int(s.Last-s.First) + 1
}

func (s Span) String() string {
	if s.First == s.Last {
		return fmt.Sprint(s.First)
	}
	return fmt.Sprintf("%d to %d", s.First, s.Last)
}

// ID names a member or a cluster. It prints in hex, as etcd logs it.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes the ID in hex.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads a hex ID.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = ID(n)
	return err
}

// Numbers returns IDs as raft takes them.
func Numbers(ids []ID) []uint64 {
	out := make([]uint64, len(ids))
	for i, id := range ids {
		out[i] = uint64(id)
	}
	return out
}

// ConfState is raft's view of the membership.
type ConfState struct {
	Voters   []ID `json:"voters"`
	Learners []ID `json:"learners,omitempty"`
}

// IDs lists the voters and the learners, in order.
func (cs ConfState) IDs() []ID { return sorted(slices.Concat(cs.Voters, cs.Learners)) }

// Equal reports whether both have the same voters and the same learners, in any order.
func (cs ConfState) Equal(other ConfState) bool {
	return slices.Equal(sorted(cs.Voters), sorted(other.Voters)) && slices.Equal(sorted(cs.Learners), sorted(other.Learners))
}

func sorted(ids []ID) []ID { return slices.Sorted(slices.Values(ids)) }

// Member is one member of a cluster.
type Member struct {
	ID         ID       `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls,omitempty"`
	Learner    bool     `json:"learner,omitempty"`
}

// Label is the member's name, or its ID if it never started and so has none.
func (m Member) Label() string { return cmp.Or(m.Name, m.ID.String()) }

// Host is that of the member's first peer URL, or "".
func (m Member) Host() string {
	for _, peerURL := range m.PeerURLs {
		if u, err := url.Parse(peerURL); err == nil {
			return u.Hostname()
		}
	}
	return ""
}

// Clashes reports whether two different members claim one peer URL.
func (m Member) Clashes(other Member) bool {
	return m.ID != other.ID && slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(other.PeerURLs, url) })
}

// IsOn reports whether one of the member's peer URLs is on the host of that name or address, in whatever domain.
func (m Member) IsOn(host string) bool {
	return host != "" && slices.ContainsFunc(m.PeerURLs, func(peer string) bool {
		u, err := url.Parse(peer)
		return err == nil && (u.Hostname() == host || strings.HasPrefix(u.Hostname(), host+"."))
	})
}

// IsIn reports whether a data dir is named after the member, or lies on a volume that is, as the claim data-etcd-0 is.
func (m Member) IsIn(dir string) bool {
	name := path.Base(dir)
	if volume := path.Base(path.Dir(dir)); name == "data" && m.Name != "" && (volume == m.Name || strings.HasSuffix(volume, "data-"+m.Name)) {
		return true
	}
	return m.Name == strings.TrimSuffix(name, ".etcd")
}

// Membership is the members of a cluster, in ID order, and those it has removed.
type Membership struct {
	Members []Member `json:"members"`
	Removed []ID     `json:"removed,omitempty"`
}

// Find returns the member with this ID.
func (m Membership) Find(id ID) (Member, bool) {
	for _, member := range m.Members {
		if member.ID == id {
			return member, true
		}
	}
	return Member{}, false
}

// ConfState splits the members into voters and learners.
func (m Membership) ConfState() ConfState {
	var cs ConfState
	for _, member := range m.Members {
		if member.Learner {
			cs.Learners = append(cs.Learners, member.ID)
		} else {
			cs.Voters = append(cs.Voters, member.ID)
		}
	}
	return cs
}

// Quorum is how many of the voters make a majority.
func (m Membership) Quorum() int { return Quorum(len(m.ConfState().Voters)) }

// OtherVoters lists the voters besides one.
func (m Membership) OtherVoters(id ID) []Member {
	return slices.DeleteFunc(slices.Clone(m.Members), func(other Member) bool { return other.Learner || other.ID == id })
}

// HasPeerURLs reports whether every member has one. A raft snapshot's record in the WAL gives only their IDs.
func (m Membership) HasPeerURLs() bool {
	return !slices.ContainsFunc(m.Members, func(member Member) bool { return len(member.PeerURLs) == 0 })
}

// HasClash reports whether two members claim one peer URL. etcd never admits that, so one of them had been removed.
func (m Membership) HasClash() bool {
	return slices.ContainsFunc(m.Members, func(member Member) bool { return slices.ContainsFunc(m.Members, member.Clashes) })
}

// Beyond lists the members that a ConfState lacks. It lists none if the ConfState is empty or has a stranger, as when
// it is from before a restore.
func (m Membership) Beyond(cs ConfState) []ID {
	listed, known := m.ConfState().IDs(), cs.IDs()
	if len(cs.Voters) == 0 || slices.ContainsFunc(known, func(id ID) bool { return !slices.Contains(listed, id) }) {
		return nil
	}
	return slices.DeleteFunc(listed, func(id ID) bool { return slices.Contains(known, id) })
}

// Clone copies both lists. The members' URLs stay shared.
func (m Membership) Clone() Membership {
	return Membership{Members: slices.Clone(m.Members), Removed: slices.Clone(m.Removed)}
}

// Sort puts both lists in ID order.
func (m *Membership) Sort() {
	slices.SortFunc(m.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	slices.Sort(m.Removed)
}

// Quorum is the smallest majority of this many voters.
func Quorum(voters int) int { return voters/2 + 1 }

// The names of etcd's alarms.
const (
	NoSpace = "NOSPACE"
	Corrupt = "CORRUPT"
)

// AlarmName names an alarm type as etcd numbers it, or returns "".
func AlarmName(number uint64) string {
	switch number {
	case 1:
		return NoSpace
	case 2:
		return Corrupt
	}
	return ""
}

// Alarm is an alarm that a member raised.
type Alarm struct {
	Member ID     `json:"member"`
	Type   string `json:"type"`
}

// HasAlarm reports whether any member has raised an alarm of this type.
func HasAlarm(alarms []Alarm, kind string) bool {
	return slices.ContainsFunc(alarms, func(a Alarm) bool { return a.Type == kind })
}

// DefaultQuota is etcd's --quota-backend-bytes when the flag is not given (server/storage/quota.go).
const DefaultQuota = 2 << 30

// ClusterID derives a cluster's ID from those of its first members, as etcd does (genID in
// server/etcdserver/api/membership/cluster.go).
func ClusterID(members []ID) ID {
	var data []byte
	for _, id := range slices.Sorted(slices.Values(members)) {
		data = binary.BigEndian.AppendUint64(data, uint64(id))
	}
	sum := sha1.Sum(data)
	return ID(binary.BigEndian.Uint64(sum[:]))
}

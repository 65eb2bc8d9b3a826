package etcd

import (
	"encoding/json"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// storedMember is a member as the db, the v2 store and conf changes spell it.
type storedMember struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	IsLearner  bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// DecodeMember reads etcd's JSON for a member. Later parts add to earlier ones, since the v2 store splits a member in two.
func DecodeMember(parts ...[]byte) (Member, error) {
	var s storedMember
	for _, part := range parts {
		if err := json.Unmarshal(part, &s); err != nil {
			return Member{}, err
		}
	}
	return Member{ID: ID(s.ID), Name: s.Name, PeerURLs: s.PeerURLs, ClientURLs: s.ClientURLs, Learner: s.IsLearner}, nil
}

// Encode writes the member as etcd stores it.
func (m Member) Encode() []byte {
	data, _ := json.Marshal(storedMember{uint64(m.ID), m.PeerURLs, m.Learner, m.Name, m.ClientURLs}) // plain fields cannot fail
	return data
}

// DecodeConfState reads raft's ConfState{1 voters, 2 learners}.
func DecodeConfState(data []byte) (ConfState, bool) {
	var cs ConfState
	m := protoscan.Read(data)
	for m.Next() {
		switch m.Field {
		case 1:
			cs.Voters = append(cs.Voters, ID(m.Uint()))
		case 2:
			cs.Learners = append(cs.Learners, ID(m.Uint()))
		}
	}
	return cs, m.OK()
}

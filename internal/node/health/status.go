// Package health asks running members how they are, each from its own host and with its own TLS files. It only reads:
// no question that it puts makes a raft entry, though logging in does.
package health

import "github.com/etcdrescue/etcd-rescue/internal/etcd"

// Status is one member's answer. Its methods take nil for a member that was not asked.
type Status struct {
	Door Door `json:"door"`
	// Etcdctl is that program on the member's host, or empty if none was found.
	Etcdctl string `json:"etcdctl,omitempty"`
	// Silence says why there is no answer, and Detail is the error. None of the fields after them is set then.
	Silence Silence `json:"silence,omitempty"`
	Detail  string  `json:"detail,omitempty"`

	// Quorum is set if it has completed a linearizable read, which takes a leader and a majority.
	Quorum  bool `json:"quorum"`
	Learner bool `json:"learner,omitempty"`
	// NeedsAuth is set when auth keeps some of the rest from us.
	NeedsAuth bool `json:"needs_auth,omitempty"`
	// RejectsTokens is set if it refuses the token that it has just given us. Older releases of 3.4 do that until they are
	// restarted, if they have learnt from a leader's snapshot that auth is on.
	RejectsTokens bool `json:"rejects_tokens,omitempty"`

	Cluster  etcd.ID       `json:"cluster"`
	Member   etcd.ID       `json:"member"`
	Leader   etcd.ID       `json:"leader"`
	Version  etcd.Version  `json:"version"`
	Term     uint64        `json:"term"`
	Commit   etcd.Index    `json:"commit"`
	Applied  etcd.Index    `json:"applied"`
	Revision etcd.Revision `json:"revision"`
	DBSize   int64         `json:"db_size"`
	// Quota is --quota-backend-bytes, or 0 if it is not known.
	Quota   int64         `json:"quota"`
	Members []etcd.Member `json:"members,omitempty"`
	Alarms  []etcd.Alarm  `json:"alarms,omitempty"`
	Hash    *Hash         `json:"hash,omitempty"`
	// Idle is set if it applied nothing between two questions, so that Applied and Revision belong together.
	Idle bool `json:"idle,omitempty"`
	// Earlier is its revision just before it was asked for its hash, or 0. Every member had given that before any was asked again.
	Earlier etcd.Revision `json:"earlier,omitempty"`
}

// Hash is a member's hash of its keys from Compacted to Revision.
type Hash struct {
	Revision  etcd.Revision `json:"revision"`
	Compacted etcd.Revision `json:"compacted"`
	Value     uint32        `json:"value"`
}

// Comparable reports whether two hashes are of the same revisions. Either may be nil.
func (h *Hash) Comparable(other *Hash) bool {
	return h != nil && other != nil && h.Revision == other.Revision && h.Compacted == other.Compacted
}

// Contradicts reports whether two hashes are of the same revisions, and differ. Either may be nil.
func (h *Hash) Contradicts(other *Hash) bool { return h.Comparable(other) && h.Value != other.Value }

// Silence is why a member gave no answer.
type Silence string

// The silences. The first two show that the member serves no client. The others show nothing about it.
const (
	// NotListening: the connection was refused.
	NotListening Silence = "not-listening"
	// NotReady: the question timed out. etcd accepts connections at once, and answers none until it has had a quorum.
	NotReady Silence = "not-ready"
	// NoAddress: nothing says where it listens, or it is in another network namespace.
	NoAddress Silence = "no-address"
	// NoProcess: no etcd is seen in its container, and it can be reached only from there.
	NoProcess Silence = "no-process"
	// Stranger: another member answers at its address.
	Stranger Silence = "stranger"
	// Failed is any other error, such as a certificate that is refused.
	Failed Silence = "failed"
)

// Answered reports whether the member replied.
func (s *Status) Answered() bool { return s != nil && s.Silence == "" }

// Serves reports whether the member is shown to be part of a working cluster. A learner takes no linearizable read, so
// its having a leader must do.
func (s *Status) Serves() bool {
	return s.Answered() && (s.Quorum || s.Learner && (s.Leader != 0 || s.NeedsAuth))
}

// Stuck reports whether the member is shown not to serve. One that could not be asked neither serves nor is stuck.
func (s *Status) Stuck() bool {
	return s != nil && (s.Silence == NotListening || s.Silence == NotReady || s.Answered() && !s.Serves())
}

// Problem says in a few words why the member is not shown to serve, or returns "".
func (s *Status) Problem() string {
	switch {
	case s.Serves():
		return ""
	case s == nil:
		return "it was not asked"
	case s.RejectsTokens:
		return "it rejects its own auth tokens, and must be restarted"
	case s.Answered() && s.Leader == 0:
		return "it has no leader"
	case s.Answered():
		return "it has a leader, but completes no read through a quorum"
	case s.Silence == NotReady:
		return s.Door.URL + " does not serve clients yet, as when it cannot reach enough of its peers"
	case s.Silence == NoAddress:
		return "nothing says how to reach it from its host"
	case s.Silence == NoProcess:
		return "no etcd is seen to run in its container"
	case s.Silence == Stranger:
		return "another member answers at " + s.Door.URL + ", so that etcd uses another data dir"
	}
	return s.Door.URL + ": " + s.Detail
}

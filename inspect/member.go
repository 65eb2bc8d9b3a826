package inspect

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Member is one source in brief. A value that could not be read, or that a backup does not have, is nil.
type Member struct {
	// Source is as the caller named it.
	Source string `json:"source"`
	// Kind is "data-dir", "backup", "kine" or "loose-files", or "unread" for a source that could not be opened.
	Kind string `json:"kind"`
	// Starts says whether etcd's process stays up on this data, and DiesWith what it logs if the data is why not.
	Starts   *bool  `json:"starts"`
	DiesWith string `json:"dies_with,omitempty"`
	// TakesWrites is false for a member that starts and never completes a write.
	TakesWrites *bool `json:"takes_writes"`
	// EtcdVersion is the one whose start was forecast, or else the one that wrote the data.
	EtcdVersion *string `json:"etcd_version"`
	Name        *string `json:"name"`
	// MemberID and ClusterID are in hex, as etcd logs them.
	MemberID  *string `json:"member_id"`
	ClusterID *string `json:"cluster_id"`
	// ConsistentIndex is the last entry that the db has applied. The other three are the raft snapshot's and the WAL's.
	ConsistentIndex *uint64 `json:"consistent_index"`
	SnapshotIndex   *uint64 `json:"snapshot_index"`
	CommitIndex     *uint64 `json:"commit_index"`
	LastIndex       *uint64 `json:"last_index"`
	// Revision is the db's own, without what only the WAL holds.
	Revision *int64 `json:"revision"`
	// VerifiedFrom is the first revision whose rows were checked against the log. Older ones are in no log at hand.
	VerifiedFrom *int64 `json:"verified_from_revision"`
	// Live is set if etcd or kine is running on the source.
	Live *Live `json:"live,omitempty"`
}

// Live is what a running member says of itself. What it was not asked, or did not say, is nil.
type Live struct {
	// Serves says whether it has a quorum, and Problem why not, or why that is not known.
	Serves  *bool  `json:"serves"`
	Problem string `json:"problem,omitempty"`
	// Leader is a member ID.
	Leader *string `json:"leader"`
	// Members has their names, and Alarms the types of those that are raised.
	Members []string `json:"members"`
	Alarms  []string `json:"alarms"`
	// Hash is that of its keys at HashRevision, which is the same for all the members of a cluster that were asked.
	Hash         *uint32 `json:"hash"`
	HashRevision *int64  `json:"hash_revision"`
}

func newLive(s *health.Status) *Live {
	live := &Live{Serves: jsonout.If(s.Serves() || s.Stuck(), s.Serves()), Problem: s.Problem()}
	if !s.Answered() || s.Member == 0 {
		return live
	}
	live.Leader = jsonout.If(s.Leader != 0, s.Leader.String())
	if s.Members != nil {
		live.Members = xslices.Map(s.Members, etcd.Member.Label)
	}
	if s.Version.AtLeast(4, 0) {
		live.Alarms = slices.Compact(slices.Sorted(slices.Values(xslices.Map(s.Alarms, func(a etcd.Alarm) string { return a.Type }))))
		live.Alarms = append([]string{}, live.Alarms...)
	}
	if s.Hash != nil {
		live.Hash, live.HashRevision = &s.Hash.Value, new(int64(s.Hash.Revision))
	}
	return live
}

func newMember(c *diagnose.Case, findings []diagnose.Finding) Member {
	self, _ := c.Self()
	starts, startKnown := forecast.Starts(c.Source, c.Boot.Version)
	revision, revisionKnown := c.StoreRevision()
	snapshot, snapshotKnown := c.SnapshotIndex()
	checkedFrom := c.Verdict().CheckedFrom
	m := Member{
		Source:        c.Name,
		Kind:          string(c.Kind),
		Starts:        jsonout.If(startKnown, starts),
		EtcdVersion:   jsonout.If(c.Version.Known(), c.Version.String()),
		Name:          jsonout.If(self.Name != "" && c.Kind.OfMember(), self.Name),
		SnapshotIndex: jsonout.If(snapshotKnown, uint64(snapshot)),
		Revision:      jsonout.If(revisionKnown, int64(revision)),
		VerifiedFrom:  jsonout.If(checkedFrom != 0, int64(checkedFrom)),
	}
	if c.Kind == source.DataDir && c.Holder == nil {
		m.DiesWith, m.EtcdVersion = c.Boot.Message, new(c.Boot.Version.String())
		m.TakesWrites = new(c.Boot.Serves() && len(c.Alarms) == 0)
	}
	if c.Kind == source.DataDir && c.HeldBack(findings) {
		m.Starts, m.TakesWrites = new(false), new(false)
	}
	if c.Holder != nil {
		m.Live = newLive(c.Live)
	}
	if c.DB.IndexKnown() {
		m.ConsistentIndex = new(uint64(c.DB.Index))
	}
	if w := c.WAL; w.HasRecords() {
		m.MemberID, m.ClusterID = jsonout.If(w.Member != 0, w.Member.String()), jsonout.If(w.Cluster != 0, w.Cluster.String())
		m.CommitIndex, m.LastIndex = new(uint64(w.State.Commit)), new(uint64(w.End.Index))
	}
	return m
}

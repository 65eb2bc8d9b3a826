package replace

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// Losses is what a place holds that a cluster lacks, or is not shown to hold. The cluster that serves is not always the
// right one: two wiped members can found a new one under the old IDs.
func Losses(in Input) []plan.LossCause {
	place, c, peers := in.Place, in.Cluster, in.Peers
	w, revision := place.WAL, place.TopRevision()
	if place.Proof != nil && place.Proof.Refusal() == nil && len(place.Proof.Losses) == 0 {
		revision = place.Proof.Revision // its db may have applied some writes twice
	}
	holdsData := revision > 1 || w != nil && w.LastWrite > 0
	follows := place.Live.Serves() && c.Serves(place.ID())
	switch copies := decidingCopies(in); {
	case holdsData && copies != nil && (in.Differs || place.DB != nil && place.DB.Contradicted):
		return []plan.LossCause{plan.OutvotedByCopies{Place: place.Name, Copies: copies}}
	case !holdsData || follows:
		return nil
	case w.HasRecords() && (w.Cluster != 0 && w.Cluster != c.ID || w.Contradicted), place.Live.Serves(), WrittenPastRemoval(place, peers) != nil:
		return []plan.LossCause{plan.OnlyCopy{Place: place.Name, Sign: plan.OtherHistory}}
	case c.IsBehind(w):
		return []plan.LossCause{plan.OnlyCopy{Place: place.Name, Sign: plan.LaterWrites, Index: w.End.Index, ResultIndex: c.Commit}}
	case revision > c.Revision:
		return []plan.LossCause{plan.OnlyCopy{Place: place.Name, Sign: plan.HigherRevision, Revision: revision, ResultRevision: c.Revision}}
	}
	return nil
}

// decidingCopies names the peers whose logs show that they took a leader's db, if the other voters are no quorum without
// them. Such a peer has any fault that the leader had, so it is no second witness (safety rule 11).
func decidingCopies(in Input) (names []string) {
	others := in.Cluster.Membership.OtherVoters(in.Place.ID())
	witnesses := slices.DeleteFunc(slices.Clone(others), func(m etcd.Member) bool {
		at := slices.IndexFunc(in.Peers, func(peer *facts.Source) bool { return peer.ID() == m.ID && peer.WAL.TookSnapshot() })
		if at >= 0 {
			names = append(names, in.Peers[at].Name)
		}
		return at >= 0 || !in.Cluster.Serves(m.ID)
	})
	if len(witnesses) >= etcd.Quorum(len(others)+1) {
		return nil
	}
	return names
}

// WrittenPastRemoval returns a peer in whose log the place's member had been removed by the index of the place's last write, or
// nil. --force-new-cluster leaves that: it puts the removal where the other members may hold acknowledged writes.
func WrittenPastRemoval(place *facts.Source, peers []*facts.Source) *facts.Source {
	if !place.WAL.HasRecords() {
		return nil
	}
	lists := func(m *facts.Source) (listed, known bool) {
		members, known := m.Eras.At(place.WAL.LastWrite)
		_, listed = members.Find(place.ID())
		return listed, known
	}
	if listed, _ := lists(place); !listed {
		return nil
	}
	for _, peer := range peers {
		if listed, known := lists(peer); known && !listed && peer.WAL.HasRecords() && peer.WAL.Cluster == place.WAL.Cluster {
			return peer
		}
	}
	return nil
}

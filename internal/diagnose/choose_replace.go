package diagnose

import (
	"cmp"
	"math"
	"slices"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
)

// replaceLost replaces the members that cannot be mended, one at a time, and returns what that puts at risk.
func (w *wayBuilder) replaceLost() (risk string) {
	var down, up []*seat
	for _, s := range w.those(lost) {
		if w.live.Serves(s.member.ID) {
			up = append(up, s)
		} else {
			down = append(down, s)
		}
	}
	// Older releases take no new member while another is down, so all that are down go first.
	for i, s := range down {
		if i > 0 && s.member.ID != 0 && !w.byHand && !s.Node.JoinsByItself() {
			risk = cmp.Or(w.replace(s, true), risk)
		}
	}
	for _, s := range slices.Concat(down, up) {
		if risk == "" { // one that needs consent ends the chain
			risk = w.replace(s, false)
		}
	}
	return risk
}

func (w *wayBuilder) replace(s *seat, removeOnly bool) (risk string) {
	peers := sourcesOf(slices.DeleteFunc(w.those(able...), func(p *seat) bool { return p.member.Learner || p.member.ID == s.member.ID }))
	if s.Node.JoinsByItself() || s.Node == nil && len(peers) > 0 && peers[0].Node.JoinsByItself() {
		w.rejoinThroughDistro(s, peers)
		return ""
	}
	way := advice.Replacement{Member: s.Source, Flags: s.flags(), RemoveOnly: removeOnly}
	way.Peers = xslices.Map(peers, func(m *facts.Source) string { return m.Name })
	if s.wholeSet() != nil { // replace finds them itself
		way.Peers = nil
	} else if len(peers) == 0 && advice.ClientURLs(w.members.OtherVoters(s.member.ID)) == nil && !s.LastJob().Joining {
		way.Peers = []string{s.likelyPeer()}
	}
	if _, seated := replace.Seat(s.Source, w.members, etcd.Member{}); !seated && s.member.Name != "" {
		way.Flags = append(way.Flags, "--name", s.member.Name)
	}
	way.NeedsLogin = slices.ContainsFunc(w.seats, func(p *seat) bool { return p.DB != nil && p.DB.AuthEnabled })
	differs := s.Live.Serves() && slices.ContainsFunc(w.those(serving), func(p *seat) bool { return s.differsLive(p.Case) })
	if losses := replace.Losses(replace.Input{Place: s.Source, Differs: differs, Cluster: w.expected(), Peers: peers}); len(losses) > 0 {
		risk = riskOf(nil, losses)
	}
	// With nothing else in sight, a removed member may be the last copy.
	mayBeLast := s.member.ID == 0 && len(peers) == 0 && len(w.members.Members) > 0
	ready := !w.byHand && risk == "" && !mayBeLast && !slices.Contains(way.Peers, advice.AnyPeer)
	// A member is stopped ahead of replace only if it does not serve, since only replace checks the quorum at that moment.
	if joining := s.LastJob().Joining && !s.LastJob().Unfinished; joining {
		ready = ready && (s.Holder != nil || advice.Manageable(s.Source)) // otherwise its plan says how to start it
	} else if (s.Holder != nil || s.Supervised()) && !advice.Manageable(s.Source) && ready {
		stop := advice.Stop{Members: []*facts.Source{s.Source}}
		if ready = !stop.ByHand() && (!w.serves() || w.live.KeepsQuorumWithout(s.member.ID)); ready && !removeOnly {
			w.add(stop, false)
		}
	}
	way.Apply = ready
	w.add(way, !ready || !advice.Manageable(s.Source) && !removeOnly)
	w.unchecked = w.alarmed
	if mayBeLast {
		w.add(advice.NewCluster{Sources: []*facts.Source{s.Source}, Cluster: w.members, Flags: s.flags()}, true)
	}
	return risk
}

func (w *wayBuilder) rejoinThroughDistro(s *seat, peers []*facts.Source) {
	actsOnMembers := func(part advice.WayOut) bool { _, outside := part.(advice.Prerequisite); return !outside }
	if w.byHand || slices.ContainsFunc(w.parts, actsOnMembers) {
		w.add(advice.Do("After that, diagnose gives the steps for "+s.Name+"."), false)
		return
	}
	way := advice.DistroReplacement{Member: s.Source, Self: s.member}
	way.Peers = w.members.OtherVoters(s.member.ID)
	if len(peers) > 0 {
		way.Peer = peers[0]
	}
	w.add(way, len(way.Spell().Commands) == 0)
}

// expected is the cluster as it runs, or as it will once its members are up. Of one that is out of sight, only the ID is known.
func (r *roster) expected() replace.Cluster {
	if r.serves() {
		return r.live
	}
	c := replace.Cluster{ID: r.anchor.clusterID()}
	for _, s := range r.those(able...) {
		if s.WAL != nil {
			c.Term, c.Commit = max(c.Term, s.WAL.State.Term+1), max(c.Commit, s.WAL.End.Index)
		}
		c.Revision = max(c.Revision, plan.Ceiling([]*facts.Source{s.Source}))
	}
	if len(r.unseen()) > 0 || len(r.members.Members) == 0 {
		c.Term, c.Commit, c.Revision = math.MaxUint64, math.MaxUint64, math.MaxInt64
	}
	return c
}

// likelyPeer names the data dir on the host of another member, by the files or the node's --initial-cluster, or is a placeholder.
func (s *seat) likelyPeer() string {
	peers := s.membership().OtherVoters(s.member.ID)
	if s.Node != nil {
		urls, _ := types.NewURLsMap(s.Node.Flags["initial-cluster"]) // one that does not parse names no peer
		delete(urls, s.Node.Name)
		peers = append(peers, xslices.Map(urls.URLs(), func(url string) etcd.Member { return etcd.Member{PeerURLs: []string{url}} })...)
	}
	for _, peer := range peers {
		if advice.PeerHost(peer) != "" {
			return advice.LikelyPlace(peer, s.Source)
		}
	}
	return advice.AnyPeer
}

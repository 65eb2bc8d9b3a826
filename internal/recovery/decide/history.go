package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// history is the logs that are taken as one, and what it cost to leave the others out.
type history struct {
	evidence.Scope
	conflict *verdict.Conflict
	// strangers holds the sources that are shown, or taken, to be of another history.
	strangers map[string]verdict.Era
	// losses bear on every result, and clusterLosses only on one that is to found a new cluster.
	losses, clusterLosses []verdict.Loss
	assumptions           []verdict.Assumption
}

// sortHistories keeps the logs of one history. Equal flags give equal IDs, so a cluster that was restored, reset or
// wiped has the ID of its own past, and may have lower indices. Of two histories it keeps the trusted one, or else the
// one that an operator began on purpose. Any other two are a conflict.
func sortHistories(e evidence.Evidence, p Policy) history {
	h := history{Scope: evidence.Scope{Trusted: p.Trust}, strangers: map[string]verdict.Era{}}
	logs := slices.DeleteFunc(slices.Clone(e.Sources), func(s evidence.Source) bool { return s.Log == nil })
	slices.SortStableFunc(logs, func(a, b evidence.Source) int { return b.Log.End.Compare(a.Log.End) })
	h.refuseMixedStores(e.Sources)

	if trusted := e.Source(p.Trust); trusted.Log != nil {
		for _, s := range logs {
			if clash(e, trusted, s) != nil {
				h.leaveOut(s.Name, "")
				h.assume(verdict.Assumption{Premise: verdict.Trusted, Of: verdict.ReplicaID{Source: s.Name}})
			}
		}
	}
	logs = h.kept(logs)
	for _, old := range logs {
		if at := slices.IndexFunc(logs, func(s evidence.Source) bool { return supersedes(e, s, old) }); at >= 0 {
			h.leaveOut(old.Name, verdict.BeforeRestore)
			h.clusterLosses = append(h.clusterLosses, verdict.Loss{
				Cause: verdict.Superseded, Of: verdict.ReplicaID{Source: old.Name}, Other: mainDB(logs[at].Name),
			})
		}
	}
	logs = h.kept(logs)
	for i, a := range logs {
		if a.Log.StraySegment != "" {
			h.refuse(verdict.Conflict{Dispute: verdict.StraySegment, A: mainDB(a.Name), Segment: a.Log.StraySegment})
		}
		for _, b := range logs[i+1:] {
			h.refuseClash(clash(e, a, b), a.Store)
		}
	}
	h.rank(logs)
	h.doubtOrder(e, p, logs)
	return h
}

func (h *history) refuseMixedStores(sources []evidence.Source) {
	withoutRaft := func(s evidence.Source) bool { return !s.Store.HasRaft() }
	for _, s := range sources {
		if !withoutRaft(s) && slices.ContainsFunc(sources, withoutRaft) {
			h.refuse(verdict.Conflict{Dispute: verdict.TwoStores, A: mainDB(s.Name)})
		}
	}
}

func (h *history) refuseClash(c *verdict.Conflict, kind store.Kind) {
	if c == nil {
		return
	}
	h.refuse(*c)
	if c.Dispute == verdict.Emptied {
		h.strangers[c.A.Source] = verdict.StartedEmpty
	} else if !kind.HasRaft() {
		h.strangers[c.B.Source] = ""
	}
}

func (h *history) leaveOut(source string, era verdict.Era) {
	if !slices.Contains(h.LeftOut, source) {
		h.LeftOut, h.strangers[source] = append(h.LeftOut, source), era
	}
}

func (h *history) kept(logs []evidence.Source) []evidence.Source {
	return slices.DeleteFunc(slices.Clone(logs), func(s evidence.Source) bool { return slices.Contains(h.LeftOut, s.Name) })
}

// clash says why two logs cannot be one history, or returns nil.
func clash(e evidence.Evidence, a, b evidence.Source) *verdict.Conflict {
	if a.Name == b.Name {
		return nil
	}
	pair := e.LogPair(a.Name, b.Name)
	c := &verdict.Conflict{A: mainDB(a.Name), B: mainDB(b.Name), At: verdict.Point{Index: pair.ForkAt}, Entry: pair.Entry, Store: a.Store}
	lower, higher := a, b
	if b.Log.End.Index < a.Log.End.Index {
		lower, higher = b, a
	}
	switch later := e.Source(pair.Later); {
	case !a.Store.HasRaft() && pair.ForkAt != 0:
		c.Dispute, c.At = verdict.Fork, verdict.Point{Revision: etcd.Revision(pair.ForkAt)}
	case !a.Store.HasRaft() && pair.SharedThrough == 0:
		c.Dispute = verdict.Strangers
	case a.Log.Cluster != b.Log.Cluster && a.Log.Cluster != 0 && b.Log.Cluster != 0:
		c.Dispute, c.Clusters = verdict.TwoClusters, [2]etcd.ID{a.Log.Cluster, b.Log.Cluster}
	case later.Log != nil && later.Log.Birth == evidence.BornEmpty && pair.SharedThrough == 0:
		c.Dispute = verdict.Emptied
		if later.Name == b.Name {
			c.A, c.B = c.B, c.A
		}
	case pair.ForkAt != 0:
		c.Dispute = verdict.Fork
	case pair.SharedThrough == 0 && lower.Log.End.Index < higher.Log.First() && !canPrecede(pair, lower, higher):
		c.Dispute, c.A, c.B = verdict.OutOfOrder, mainDB(lower.Name), mainDB(higher.Name)
	default:
		return nil
	}
	return c
}

// canPrecede reports whether a log that ends before another starts can be an earlier part of it. Along one history,
// neither terms nor clocks go back, and a member that was removed gets no more entries.
func canPrecede(pair evidence.LogPair, lower, higher evidence.Source) bool {
	first, known := higher.TermAt(higher.Log.First())
	return (!known || lower.Log.End.Term <= first) && pair.Later != lower.Name && !hasRemoved(lower, higher.Log.Member)
}

func hasRemoved(s evidence.Source, member etcd.ID) bool {
	members, _ := s.Eras.At(s.Log.State.Commit)
	return slices.Contains(members.Removed, member)
}

// supersedes reports whether a restore, or --force-new-cluster, began one log in place of another.
func supersedes(e evidence.Evidence, s, old evidence.Source) bool {
	c := clash(e, s, old)
	if c == nil {
		return false
	}
	pair, restored := e.LogPair(s.Name, old.Name), s.Log.Birth == evidence.Restored
	switch {
	case c.Dispute == verdict.Fork && pair.SharedThrough > 0:
		return slices.Contains(s.Log.Resets, pair.ForkAt) && !slices.Contains(old.Log.Resets, pair.ForkAt)
	case c.Dispute == verdict.Fork:
		return restored && pair.Later == s.Name
	case c.Dispute == verdict.OutOfOrder && c.A.Source == s.Name:
		return restored && pair.Later != old.Name || len(s.Log.Resets) > 0 && hasRemoved(s, old.Log.Member)
	}
	return false
}

// rank puts first the log that would win an election, unless it lacks an entry that another knows to be committed.
func (h *history) rank(logs []evidence.Source) {
	deposed := func(s evidence.Source) bool {
		return slices.ContainsFunc(logs, func(other evidence.Source) bool { return differAt(s, other, other.Log.State.Commit) })
	}
	for _, last := range []bool{false, true} {
		for _, s := range logs {
			if deposed(s) == last {
				h.Logs = append(h.Logs, s.Name)
			}
		}
	}
	for _, s := range logs {
		h.Committed = max(h.Committed, min(s.Log.State.Commit, s.Log.End.Index))
	}
}

// differAt reports whether two sources are known to have entries of different terms at an index.
func differAt(a, b evidence.Source, index etcd.Index) bool {
	ours, known := a.TermAt(index)
	theirs, alsoKnown := b.TermAt(index)
	return known && alsoKnown && ours != theirs
}

// doubtOrder names each log that ends before the leading one starts. One that begins with a restore, and that no clock
// puts first, may be the later of the two.
func (h *history) doubtOrder(e evidence.Evidence, p Policy, logs []evidence.Source) {
	for _, s := range logs {
		pair := e.LogPair(h.Logs[0], s.Name)
		lead := e.Source(h.Logs[0])
		apart := s.Log.End.Index < lead.Log.First() && pair.SharedThrough == 0
		switch {
		case !apart || s.Log.LastWrite == 0 || p.Trust == lead.Name:
		case s.Log.Birth == evidence.Restored && pair.Later == "":
			h.losses = append(h.losses, verdict.Loss{Cause: verdict.Unordered, Of: mainDB(s.Name), Other: mainDB(lead.Name)})
		default:
			h.assume(verdict.Assumption{Premise: verdict.OnlyLags, Of: verdict.ReplicaID{Source: s.Name}})
		}
	}
}

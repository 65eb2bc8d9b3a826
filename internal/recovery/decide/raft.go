package decide

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// termAt returns the term of the entry at an index of the history that leads through a replica. Where no source shows
// it, it reports false, and returns the least that it can be.
func (d *decider) termAt(index etcd.Index, through verdict.ReplicaID) (term uint64, known bool) {
	r := d.e.Replica(through)
	if r.PastCommit && r.Index <= index {
		return max(r.Term, d.lead().Log.End.Term), r.Term != 0
	}
	below, above := uint64(1), uint64(0)
	for i, name := range d.Logs {
		s := d.e.Source(name)
		for _, t := range s.Terms {
			if i > 0 { // past its commit index, it may be a deposed leader's
				t.Last = min(t.Last, max(s.Log.State.Commit, d.e.LogPair(d.Logs[0], name).SharedThrough))
			}
			switch {
			case t.Len() == 0:
			case t.Last < index:
				below = max(below, t.Term)
			case t.First > index && (above == 0 || t.Term < above):
				above = t.Term
			case t.First <= index:
				return t.Term, true
			}
		}
	}
	if r.Index == index && r.Term != 0 {
		return r.Term, true
	}
	for _, t := range d.e.Source(through.Source).Terms {
		if t.Last <= index && !d.logged(through.Source) {
			below = max(below, t.Term)
		}
	}
	return below, below == above
}

// membersAt returns raft's view at an index, from the first of some sources that proves it.
func (d *decider) membersAt(index etcd.Index, sources []string) (etcd.Membership, bool) {
	for _, name := range sources {
		s := d.e.Source(name)
		uncommitted := s.Log != nil && name != d.lead().Name && index > s.Log.State.Commit && differAt(s, d.lead(), index)
		if members, known := s.Eras.At(index); known && !uncommitted {
			return members, true
		}
	}
	return etcd.Membership{}, false
}

// latestMembers is the membership as the sources last knew it.
func (d *decider) latestMembers(r verdict.Result) etcd.Membership {
	lead, base := d.lead(), d.e.Source(r.Replica.Source)
	ledByLog := lead.Log != nil && lead.Log.End.Index >= r.End.Index && !d.e.Replica(r.Replica).PastCommit
	if ledByLog && len(lead.Members.Members) > 0 {
		return lead.Members
	}
	if members, known := base.Eras.At(r.End.Index); known {
		return members
	}
	if len(base.Members.Members) > 0 {
		return base.Members
	}
	return lead.Members
}

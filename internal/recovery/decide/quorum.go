package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// An entry is acknowledged once a majority of the voters hold it. If the voters whose logs are not at hand make no
// majority, then every acknowledged entry is in some log that is, and so in the one that is furthest ahead.

// fewLogs returns a loss if the voters with no whole log at hand could have acknowledged writes by themselves.
func (d *decider) fewLogs() []verdict.Loss {
	if lead := d.lead(); lead.Log == nil || !lead.Store.HasRaft() {
		return nil
	}
	for _, members := range d.lastMemberships() {
		voters := members.ConfState().Voters
		if len(voters) == 1 && voters[0] == d.lead().Log.Member {
			continue // what is wrong with the end of its log is a loss of its own
		}
		if absent := d.absentVoters(members, ""); len(voters) > 0 && len(absent) >= etcd.Quorum(len(voters)) {
			return []verdict.Loss{{Cause: verdict.FewLogs, Count: len(voters), Voters: absent}}
		}
	}
	return nil
}

// othersMeetEveryMajority reports whether the logs would be enough without one of them.
func (d *decider) othersMeetEveryMajority(without evidence.Source) bool {
	return !slices.ContainsFunc(d.lastMemberships(), func(members etcd.Membership) bool {
		return len(d.absentVoters(members, without.Name)) >= etcd.Quorum(len(members.ConfState().Voters)) || len(members.Members) == 0
	})
}

// lastMemberships lists those under which an entry past the logs could have been committed. A member acts on a change
// only once it has applied it, so they start with the one before the last committed entry.
func (d *decider) lastMemberships() []etcd.Membership {
	lead := d.lead()
	all := []etcd.Membership{lead.Members}
	for _, era := range lead.Eras {
		if era.Last+1 >= d.Committed {
			all = append(all, era.Membership)
		}
	}
	return all
}

// absentVoters names the voters that have no whole log at hand, leaving one source out. One that seems never to have
// started may have started since.
func (d *decider) absentVoters(members etcd.Membership, without string) (names []string) {
	for _, m := range members.Members {
		present := slices.ContainsFunc(d.Logs, func(name string) bool {
			return name != without && d.memberOf(name) == m.ID && d.endsWhereItsMemberDid(d.e.Source(name), m)
		})
		if !m.Learner && !present {
			names = append(names, m.Label())
		}
	}
	slices.Sort(names)
	return names
}

// endsWhereItsMemberDid reports whether nothing shows that a member held more entries than its log does.
func (d *decider) endsWhereItsMemberDid(s evidence.Source, member etcd.Member) bool {
	log, db := s.Log, d.verdictOn(d.e.Replica(mainDB(s.Name)))
	intact := log.Ending == wal.CleanEnd || log.Ending == wal.TornWrite
	dbAhead := s.DB != nil && s.DB.Index > log.End.Index && db.State != verdict.Misindexed
	if !intact || dbAhead || log.State.Commit > log.End.Index {
		return false
	}
	// A member publishes its client URLs through the log, so one that has them and only a first term has been wiped.
	wiped := log.End.Term <= 1 && d.lead().Log.End.Term > 1 && len(member.ClientURLs) > 0
	// A db that others overrule may be of another history, and so may its log, unless that shares an entry with theirs.
	otherHistory := d.isOverruled(s.Name) && !slices.ContainsFunc(d.Logs, func(name string) bool {
		return !d.isOverruled(name) && d.e.LogPair(name, s.Name).SharedThrough > 0
	})
	oldCopy := slices.ContainsFunc(d.Logs, func(name string) bool {
		state := d.e.Source(name).Log.State
		stoodLater := state.Vote == log.Member && state.Term > log.State.Term
		return stoodLater || d.e.LogPair(name, s.Name).Outlived == s.Name
	})
	return !wiped && !otherHistory && !oldCopy
}

func (d *decider) isOverruled(source string) bool {
	grounds := d.verdictOn(d.e.Replica(mainDB(source))).Grounds
	return grounds == verdict.ByMajority || grounds == verdict.ByTrust
}

package loaders

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// KeepsPromisesOf refuses a log that would make one member of several forget what it has told its peers, or count
// votes in another way than they do. files are those of the member that it replaces, with the whole WAL read.
func (l *Log) KeepsPromisesOf(files *source.Contents) error {
	old, err := readOriginal(files)
	if err != nil {
		return err
	}
	self := l.member
	if old.log.Member != 0 {
		self = old.log.Member
	}
	peers := old.peersOf(self)
	if len(peers.members) == 0 && !l.addsOtherVoters() {
		return nil // it has no one to keep a promise to
	}
	if err := l.keepsState(old.log); err != nil {
		return err
	}
	if err := l.keepsEntries(old.log); err != nil {
		return err
	}
	if l.staged.NewLog {
		return l.keepsVoters(old, peers.voters())
	}
	return l.dbKnowsVoters(old)
}

// addsOtherVoters tells a member of several whose own files are too damaged to show it.
func (l *Log) addsOtherVoters() bool {
	return l.staged.NewLog && slices.ContainsFunc(votersOf(l.start.GetConfState()), func(id etcd.ID) bool { return id != l.member })
}

func (l *Log) keepsState(old *wal.Log) error {
	was, now := old.State, l.state
	switch {
	case old.Member == 0:
		return errs.Refusef(errs.CheckFailed, "it is one of several, and no old WAL says what it has acknowledged to its peers")
	case l.member != old.Member || l.cluster != old.Cluster:
		return errs.Refusef(errs.CheckFailed, "it would be member %s of cluster %s, and was member %s of cluster %s", l.member, l.cluster, old.Member, old.Cluster)
	case now.Term < was.Term:
		return errs.Refusef(errs.CheckFailed, "its term would go back from %d to %d", was.Term, now.Term)
	case now.Term == was.Term && now.Vote != was.Vote:
		return errs.Refusef(errs.CheckFailed, "its vote in term %d would change from %s to %s", was.Term, was.Vote, now.Vote)
	case now.Commit < was.Commit:
		return errs.Refusef(errs.CheckFailed, "its commit index would go back from %d to %d", was.Commit, now.Commit)
	case l.staged.NewLog && now.Term < l.start.GetTerm():
		return errs.Refusef(errs.CheckFailed, "its term, %d, would be below that of its raft snapshot, %d", now.Term, l.start.GetTerm())
	}
	return nil
}

func (l *Log) keepsEntries(old *wal.Log) error {
	index, term := l.snapshotIndex(), l.start.GetTerm()
	if l.staged.NewLog {
		// Terms never fall along a log, so the snapshot's is at least that of any committed entry that it covers.
		if covered := old.Between(0, min(index, old.State.Commit)); len(covered) > 0 && term < covered[len(covered)-1].Term {
			last := covered[len(covered)-1]
			return errs.Refusef(errs.CheckFailed, "the new raft snapshot has term %d, and covers entry %d, committed in term %d", term, last.Index, last.Term)
		}
		if own, ok := old.At(index); ok && own.Term != term {
			if index > old.State.Commit && term > own.Term {
				return nil // raft too drops a whole log that does not match a leader's snapshot (restore in raft.go)
			}
			return errs.Refusef(errs.CheckFailed, "the new raft snapshot has term %d at index %d, where the member's log has term %d", term, index, own.Term)
		}
	}
	for _, was := range old.Between(index, old.Last().Index) {
		if was.Index > l.lastIndex() {
			return errs.Refusef(errs.CheckFailed, "it would forget entries %d to %d, which it may have acknowledged", was.Index, old.Last().Index)
		}
		if !sameEntry(was, l.entries[was.Index-index-1]) {
			return errs.Refusef(errs.CheckFailed, "entry %d would differ from the one that it may have acknowledged", was.Index)
		}
	}
	return nil
}

func sameEntry(was wal.Entry, now entry) bool {
	return now == entry{was.Term, was.Size, was.Sum, was.Op != wal.OpConfChange}
}

// keepsVoters checks the voters of a new raft snapshot.
func (l *Log) keepsVoters(old *original, peers []etcd.ID) error {
	index, state := l.snapshotIndex(), l.start.GetConfState()
	voters := votersOf(state)
	// Past the commit index, the old entries count only if they lead to the new snapshot.
	own, held := old.log.At(index)
	sameHistory := index <= old.log.State.Commit || held && own.Term == l.start.GetTerm()
	if known, ok := old.membersAt(index); ok && sameHistory {
		if !known.allows(voters) {
			return errs.Refusef(errs.CheckFailed, "the voters at index %d would be %v, and by its own log they are %v", index, voters, known.voters())
		}
		return nil
	}
	switch {
	case !slices.Contains(voters, l.member) && !slices.Contains(state.GetLearners(), uint64(l.member)):
		return errs.Refusef(errs.CheckFailed, "it would not be among the members of its own raft snapshot")
	case len(peers) > 0 && slices.Equal(voters, []etcd.ID{l.member}):
		return errs.Refusef(errs.CheckFailed, "it would be the only voter, and take writes without %v", peers)
	}
	return nil
}

// dbKnowsVoters checks a new db under the old log. From 3.6, the db says which peers the member talks to.
func (l *Log) dbKnowsVoters(old *original) error {
	known, ok := old.membersAt(l.staged.DBIndex)
	if !ok || !l.staged.Version.AtLeast(6, 0) {
		return nil
	}
	for _, id := range known.voters() {
		if _, found := l.staged.DBMembers.Find(id); !found {
			return errs.Refusef(errs.CheckFailed, "the new db lacks member %s, which by its own log is a voter at index %d", id, l.staged.DBIndex)
		}
	}
	return nil
}

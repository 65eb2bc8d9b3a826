package backups

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// This file settles which cluster is meant: that of the members, or else the one that most of the backups are of. That is
// only a choice of what to try. The engine still holds a backup to the members that it is joined with.

// owns reports whether a backup is of the cluster. Each one that is becomes a witness for the others, since two that are
// far apart may have no row in common.
func (s *survey) owns(b *Backup) bool {
	if owned, settled := s.owned[b.Source]; settled {
		return owned
	}
	k := s.cluster.kinship(b.Lineage)
	owned := k != strangers
	if k == alike && s.byMembers && s.err == nil {
		if owned = s.others.kinship(b.Lineage) != kin; owned {
			owned, s.err = s.Reader.Joins(b)
		}
		if !owned {
			s.others = append(s.others, b.Lineage)
		}
	}
	if owned {
		s.cluster = append(s.cluster, b.Lineage)
		// A stranger to the witnesses so far may be kin to this one.
		for name, was := range s.owned {
			if !was && b.Lineage.kinship(s.read[name].Lineage) == kin {
				delete(s.owned, name)
			}
		}
	}
	s.owned[b.Source] = owned
	return owned
}

// vote finds the cluster that most of the backups are of. A cluster's backups follow each other, so that is the one of
// the middle backup. It reads until that has a second, and more than any other. An emptied cluster whose backups have gone
// on is thus not taken for the one that it replaced.
func (s *survey) vote() error {
	s.cluster, s.byMembers, s.owned = nil, false, map[string]bool{}
	all := s.sequence()
	middle, found := s.firstWitness(slices.Concat(all[len(all)/2:], all[:len(all)/2]))
	if !found {
		return s.err
	}
	// The oldest comes third, so that a few strays among the newest cost one more read, and not as many again.
	turns, witnesses := slices.Clone(all), 0
	for at := 0; at < len(turns) && s.err == nil; at++ {
		if _, ok := s.witness(turns[at]); !ok {
			continue
		}
		if witnesses++; witnesses == 2 {
			turns = slices.Insert(turns, at+1, all[len(all)-1])
		}
		if clusters := s.tally(); len(clusters[0]) > 1 && leads(clusters) && clusters[0].kinship(middle) != strangers {
			break
		}
	}
	clusters := s.tally()
	if s.err == nil && !leads(clusters) {
		return errs.Refusef(errs.SourcesConflict, "%s holds as many backups of one cluster as of another", s.Name).
			Because("Nothing says which is meant. Name one backup, or give a member's data dir too.").Try(shell.Rescue("backups", s.Name))
	}
	s.cluster = clusters[0]
	return s.err
}

func leads(clusters []family) bool { return len(clusters) == 1 || len(clusters[0]) > len(clusters[1]) }

func (s *survey) firstWitness(entries []Entry) (Lineage, bool) {
	for _, e := range entries {
		if l, ok := s.witness(e); ok && !l.Partial {
			return l, true
		}
	}
	return Lineage{}, false
}

// witness says whose an entry is, and reads it only if a glance does not tell.
func (s *survey) witness(e Entry) (Lineage, bool) {
	if !s.isRead(e) && s.glance(e).UID == "" {
		s.backup(e)
	}
	return s.knownLineage(e)
}

func (s *survey) knownLineage(e Entry) (Lineage, bool) {
	if !s.isRead(e) {
		return Lineage{UID: s.glances[e.Source].UID}, s.glances[e.Source].UID != ""
	}
	if b := s.read[e.Source]; b != nil && b.Status != Empty && (b.Lineage.UID != "" || len(b.Lineage.Rows) > 0) {
		return b.Lineage, true
	}
	return Lineage{}, false
}

func (s *survey) tally() []family {
	var lineages []Lineage
	for _, e := range s.sequence() {
		if l, ok := s.knownLineage(e); ok {
			lineages = append(lineages, l)
		}
	}
	return families(lineages)
}

// refuseEmptied stops a restore from following its places to the backups of a cluster that has started empty.
func (s *survey) refuseEmptied(taken *Backup) error {
	all := s.sequence()
	middle := s.backup(all[len(all)/2])
	if middle == nil || middle.Status != Sound || s.owns(middle) || 2*taken.Lasting >= middle.Lasting {
		return s.err
	}
	return errs.Refusef(errs.SourcesConflict, "%s holds backups of two clusters, and those of the one that is in place now are far smaller", s.Name).
		Because(taken.Source+" is of the cluster that is there now, and "+middle.Source+" is of the other.",
			"If etcd has started empty, the other's are the ones to restore. Name the backup that you mean.", "Nothing was changed.").
		Try(shell.Rescue("backups", s.Name))
}

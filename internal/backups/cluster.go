package backups

import (
	"fmt"
	"iter"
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

// mostSeries is how many series are told apart. Beyond that the names are taken to differ by chance.
const mostSeries = 8

// allSeries groups the entries by the job that saved them, each the newest first.
func (s *survey) allSeries() (all [][]Entry) {
	at := map[string]int{}
	for _, e := range s.sequence() {
		name := e.series()
		if _, seen := at[name]; !seen {
			at[name], all = len(all), append(all, nil)
		}
		all[at[name]] = append(all[at[name]], e)
	}
	if len(all) > mostSeries {
		return [][]Entry{s.sequence()}
	}
	return all
}

// vote finds the cluster that most of the backups are of. Another cluster has a series of its own, or has come before or
// after in the same one. So the newest of each series and the oldest of all show whether there is any. If it has more than
// one stray backup, all are counted.
func (s *survey) vote() error {
	s.cluster, s.byMembers, s.owned = nil, false, map[string]bool{}
	series := s.allSeries()
	for _, entries := range series {
		s.hearFirst(slices.All(entries))
	}
	s.hearFirst(slices.Backward(s.placed))
	clusters := s.tally()
	for len(clusters) == 2 && len(clusters[1]) == 1 && s.hearBesideStray(series, clusters[0]) {
		clusters = s.tally()
	}
	if len(clusters) > 2 || len(clusters) == 2 && len(clusters[1]) > 1 {
		s.hearAll()
		clusters = s.tally()
	}
	switch {
	case s.err != nil || clusters == nil:
	case !leads(clusters):
		return errs.Refusef(errs.SourcesConflict, "%s holds as many backups of one cluster as of another", s.Name).
			Because("Nothing says which is meant. Name one backup, or give a member's data dir too.").Try(shell.Rescue("backups", s.Name))
	default:
		s.cluster = clusters[0]
	}
	return s.err
}

// hearBesideStray reads the neighbours of a backup that is the only one of its cluster so far, and reports whether it has
// learned anything.
func (s *survey) hearBesideStray(series [][]Entry, largest family) bool {
	heard := len(s.read) + len(s.uids)
	for _, entries := range series {
		for i, e := range entries {
			if l, known := s.knownLineage(e); known && (len(largest) == 1 || largest.kinship(l) == strangers) {
				s.hearFirst(slices.All(entries[i+1:]))
				s.hearFirst(slices.Backward(entries[:i]))
			}
			if len(s.read)+len(s.uids) > heard {
				return true
			}
		}
	}
	return false
}

func leads(clusters []family) bool { return len(clusters) == 1 || len(clusters[0]) > len(clusters[1]) }

// hearFirst reads entries until a whole one says whose it is.
func (s *survey) hearFirst(entries iter.Seq2[int, Entry]) {
	for _, e := range entries {
		if l, ok := s.witness(e); ok && !l.Partial {
			return
		}
	}
}

func (s *survey) hearAll() {
	for _, e := range s.sequence() {
		s.witness(e)
	}
}

// witness says whose an entry is, and reads it only if its metadata does not tell.
func (s *survey) witness(e Entry) (Lineage, bool) {
	if !s.isRead(e) && s.uid(e) == "" {
		s.backup(e)
	}
	return s.knownLineage(e)
}

func (s *survey) knownLineage(e Entry) (Lineage, bool) {
	if !s.isRead(e) {
		return Lineage{UID: s.uids[e.Source]}, s.uids[e.Source] != ""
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

// predecessor returns the last backup of a far larger cluster, if the backups of the one that is meant begin only after
// that. etcd has then most likely started empty, and the job has gone on.
func (s *survey) predecessor(newest *Backup) *Backup {
	isLarger := func(b *Backup) bool {
		return b != nil && b.Status == Sound && !s.owns(b) && 2*newest.Lasting < b.Lasting
	}
	var oldest *Backup
	for _, e := range slices.Backward(s.placed) {
		if s.sound(e) != nil {
			return nil
		}
		if b := s.backup(e); b != nil && b.Status == Sound {
			oldest = b
			break
		}
	}
	if !isLarger(oldest) {
		return nil
	}
	var last *Backup
	for _, e := range s.placed {
		b := s.backup(e)
		switch {
		case last == nil && isLarger(b) && b.Lineage.kinship(oldest.Lineage) != strangers:
			last = b
		case last != nil && s.sound(e) != nil: // the two have run side by side
			return nil
		}
	}
	return last
}

func (s *survey) refuseEmptied(taken, predecessor *Backup) error {
	return errs.Refusef(errs.SourcesConflict, "%s holds backups of two clusters, and those of the later one are far smaller", s.Name).
		Because(fmt.Sprintf("The last of the earlier one is %s: %s.", predecessor.Source, predecessor.Describe()),
			fmt.Sprintf("The later one has %s: %s.", taken.Source, taken.Describe()),
			"If etcd has started empty, the earlier one has the data. Name the backup that you mean.").
		Try(shell.Rescue("backups", s.Name))
}

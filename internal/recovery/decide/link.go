package decide

import (
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// link is what shows a state to be of the history, for a rebuild key by key (safety rule 9).
type link int

const (
	unlinked link = iota
	// byRows: it is a member's own, the log wrote some of its rows, or it has rows in common with a member's db.
	byRows
	// byLineage: the log goes on to update its keys.
	byLineage
)

// linkOf weighs what speaks against a link before what speaks for one. Two new Kubernetes clusters write a few equal rows
// at equal revisions, so one row in common shows little.
func (d *decider) linkOf(c evidence.Candidate) link {
	r := d.e.Replica(c.ID.Replica)
	if c.ID.Replica == (verdict.ReplicaID{}) || d.logged(r.ID.Source) || r.Audit.Tied {
		return byRows
	}
	overlap, lineage := d.overlapWith(r.ID), r.Lineage
	otherObjects := lineage.OtherUID > 0 && lineage.SameUID == 0
	switch {
	case otherObjects, overlap.Differing > 0 && overlap.Differing >= overlap.Equal:
		return unlinked
	case overlap.Equal > 0, d.joined(c):
		return byRows
	case sameLineage(lineage):
		return byLineage
	}
	return unlinked
}

// leadsByIndexAlone reports whether a db from outside is past the logs, and has no row and no object in common with
// them. A higher index means nothing in another history.
func (d *decider) leadsByIndexAlone(c evidence.Candidate) bool {
	r := d.e.Replica(c.ID.Replica)
	return votable(c) && r.Reported == nil && d.pastLogs(r) && d.linkOf(c) == unlinked && r.Lineage.SameUID == 0
}

// overlapWith sums how a replica overlaps with the salvaged dbs of the history. With no log, any other db stands for that.
func (d *decider) overlapWith(id verdict.ReplicaID) (sum evidence.Overlap) {
	for _, c := range d.e.Candidates {
		if c.ID.Replica.SameFile(id) || len(d.Logs) > 0 && !d.logged(c.ID.Replica.Source) {
			continue
		}
		for _, overlap := range c.Overlaps {
			if overlap.Replica == id {
				sum.Equal += overlap.Equal
				sum.Differing += overlap.Differing
				sum.Overtaken += overlap.Overtaken
			}
		}
	}
	return sum
}

// sameLineage reports whether a db that has no row of the log's is shown to be an earlier state of its cluster. UIDs are
// random, so one in common shows that, unless the revisions show that the two have parted since. Revisions are small
// numbers, and one can be equal by chance.
func sameLineage(l evidence.Lineage) bool {
	if l.SameUID > 0 {
		return !hasParted(l)
	}
	return l.SameRevision > max(1, l.Clashes+l.Behind)
}

// hasParted reports whether the log's clients had seen other revisions than the db has, more often than stale reads explain.
func hasParted(l evidence.Lineage) bool { return l.Clashes > 0 || l.Behind > l.SameRevision }

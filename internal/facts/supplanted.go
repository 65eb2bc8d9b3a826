package facts

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Supplanted is a member that does not descend from the one that the last job installed.
type Supplanted struct {
	Job Job
	// Cluster is the member's, if that is not the job's. Otherwise Revision is its db's, which is below the job's.
	Cluster  etcd.ID
	Revision etcd.Revision
}

// Evidence says what shows it.
func (s Supplanted) Evidence() string {
	if s.Cluster != 0 {
		return fmt.Sprintf("%s %s left it in cluster %s, and it is in cluster %s", s.Job.Command, s.Job.ID, s.Job.Cluster, s.Cluster)
	}
	return fmt.Sprintf("%s %s left it at revision %d, and it is at %d", s.Job.Command, s.Job.ID, s.Job.Revision, s.Revision)
}

// Supplanted returns nil unless another cluster, or an older state, is shown to have taken the place of a job's result.
// A new member ID alone is no sign, since a supervisor may have had the member rejoin.
func (m *Source) Supplanted() *Supplanted {
	for _, job := range slices.Backward(m.Jobs) {
		switch {
		case job.Unfinished:
			return nil
		case !job.Stands:
			continue
		case m.WAL != nil && m.WAL.Cluster != 0 && job.Cluster != 0 && m.WAL.Cluster != job.Cluster:
			return &Supplanted{Job: job, Cluster: m.WAL.Cluster}
		case m.cannotReach(job.Revision):
			return &Supplanted{Job: job, Revision: m.DB.Revision}
		}
		break
	}
	return nil
}

// cannotReach reports whether a sound db stays below a revision even if each entry that it has yet to apply makes one.
func (m *Source) cannotReach(revision etcd.Revision) bool {
	if m.DB.Blank() || !m.DB.Sound() || !m.DB.RevisionKnown() {
		return false
	}
	reach := m.DB.Revision
	if m.WAL != nil && m.WAL.End.Index > m.DB.Index {
		reach += etcd.Revision(m.WAL.End.Index - m.DB.Index)
	}
	return reach < revision
}

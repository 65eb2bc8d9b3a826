package plan

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// BumpMargin is how far past every known revision a bump goes. It is the one that etcd's own documentation suggests.
const BumpMargin = 1_000_000_000

// Ceiling is a revision that none of the sources can have passed. Each entry that a db has not applied makes one at most.
func Ceiling(sources []*facts.Source) (ceiling etcd.Revision) {
	for _, m := range sources {
		revision := m.TopRevision()
		for _, job := range m.Jobs { // with the db lost, nothing else may show an earlier bump
			revision = max(revision, job.Revision)
		}
		if m.WAL != nil && m.WAL.End.Index > m.DB.IndexOrZero() {
			revision += etcd.Revision(m.WAL.End.Index - m.DB.IndexOrZero())
		}
		if m.Proof != nil {
			revision = max(revision, m.Proof.Revision)
		}
		ceiling = max(ceiling, revision)
	}
	return ceiling
}

// BumpPastLosses returns the step that a result at a revision needs if it may lack writes, or none. Clients have seen
// the revisions of those writes. If they were used again, a watcher would miss what they then stand for.
func BumpPastLosses(losses []LossCause, revision etcd.Revision, sources []*facts.Source) []step.Step {
	if !slices.ContainsFunc(losses, func(c LossCause) bool { return c.Loss().Kind != verdict.V2Loss }) {
		return nil
	}
	return []step.Step{step.BumpRevision{From: revision, To: max(revision, Ceiling(sources)) + BumpMargin}}
}

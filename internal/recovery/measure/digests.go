package measure

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Report is a source that was measured by itself somewhere else, and is known here by its digests.
type Report struct {
	evidence.Source
	// Verdict is on its db, or nil if it has none.
	Verdict *verdict.Verdict
	// End, Revision, Lacks and Parts describe the state that its own files lead to.
	End      wal.Position
	Revision etcd.Revision
	Lacks    []verdict.Loss
	Parts    map[string]uint32
	// Trail is some of the states on the way there, and Hashes are of some rows of its db. Each is empty where it cannot
	// be relied on.
	Trail  []Checkpoint
	Hashes map[Rows]mvcc.Digest
}

// Rows names the rows of some revisions, or with One set, the row at one place in the revision First.
type Rows struct {
	First, Last etcd.Revision
	One         bool
	Sub         int64
}

// committed is the index through which the source knows the history for certain.
func (r Report) committed() (index etcd.Index) {
	if r.DB != nil {
		index = r.DB.Index
	}
	if r.Log != nil {
		index = max(index, r.Log.State.Commit)
	}
	return index
}

func (r Report) id() evidence.CandidateID {
	return evidence.CandidateID{Replica: verdict.ReplicaID{Source: r.Name, File: verdict.MainDB}, Base: verdict.Reported}
}

// Digests makes evidence of some reports. The source named local, if any, is left to be measured from its files, and
// gets only its links to the others' logs.
func Digests(reports []Report, local string) (e evidence.Evidence) {
	for i, r := range reports {
		for _, other := range reports[i+1:] {
			edge, through := compareDigests(r, other)
			if r.Log != nil && other.Log != nil {
				e.LogPairs = append(e.LogPairs, evidence.LogPair{A: r.Name, B: other.Name, SharedThrough: through})
			}
			if r.Name != local && other.Name != local {
				e.Edges = append(e.Edges, edge)
			}
		}
		if r.Name == local {
			continue
		}
		end := verdict.Point{Index: r.End.Index, Revision: r.Revision}
		r.Terms = []evidence.TermSpan{{Span: etcd.Span{First: end.Index, Last: end.Index}, Term: r.End.Term}}
		e.Sources = append(e.Sources, r.Source)
		c := evidence.Candidate{ID: r.id(), End: end, Lacks: r.Lacks}
		if v := r.Verdict; v != nil && r.DB != nil {
			e.Replicas = append(e.Replicas, evidence.Replica{
				ID: c.ID.Replica, Index: r.DB.Index, Revision: r.DB.Revision, Damaged: v.State == verdict.Damaged, Reported: v,
			})
			c.Faults = len(v.Keys) + len(v.Parts)
		}
		e.Candidates = append(e.Candidates, c)
	}
	return e
}

// compareDigests also returns the last index at which both have one state, if that covers all that the one behind knows.
func compareDigests(a, b Report) (e evidence.Edge, through etcd.Index) {
	e = evidence.Edge{A: a.id(), B: b.id(), How: evidence.Digests}
	theirs := map[etcd.Index]Checkpoint{}
	for _, c := range b.Trail {
		theirs[c.Index] = c
	}
	// A later leader may replace the entries after this.
	committed := min(a.committed(), b.committed())
	for _, here := range a.Trail {
		switch there, shared := theirs[here.Index]; {
		case !shared:
		case here == there && here.Index >= committed:
			e.Shared, through = e.Shared+1, here.Index
		case here != there && here.Index <= committed && !e.Differ:
			e.Differ, e.FirstIndex = true, here.Index
			e.OfA.Revision, e.OfB.Revision = here.Revision, there.Revision
		}
	}
	for rows, hash := range a.Hashes {
		if other, shared := b.Hashes[rows]; shared && other != hash {
			e.Differ, e.FirstRevision = true, min(cmp.Or(e.FirstRevision, rows.Last), rows.Last)
		}
	}
	if len(a.Trail) > 0 && len(b.Trail) > 0 && a.End == b.End {
		e.Parts = mvcc.DifferingParts(a.Parts, b.Parts)
	}
	e.Differ = e.Differ || len(e.Parts) > 0
	return e, through
}

// Linked reports whether two sources are shown to hold one state, no earlier than all that the one behind knows.
func Linked(a, b Report) bool {
	e, _ := compareDigests(a, b)
	return e.Shared > 0 && !e.Differ
}

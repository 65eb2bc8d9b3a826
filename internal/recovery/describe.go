package recovery

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// proofOf describes a decision and one of its results. It leaves out what only the built image can say.
func proofOf(e evidence.Evidence, d verdict.Decision, r verdict.Result) Proof {
	p := Proof{
		Best:          d.Ranking[0].Source,
		Why:           verdict.Choice{Ranking: d.Ranking},
		Base:          verdict.Origin{Base: r.Base, Replica: named(e, r.Replica), Index: r.Start.Index},
		Replayed:      etcd.Span{First: r.Start.Index + 1, Last: r.End.Index},
		Index:         r.End.Index,
		Term:          r.End.Term,
		Verdicts:      d.Verdicts,
		Losses:        itemised(e, r.Losses),
		ClusterLosses: itemised(e, d.ClusterLosses),
		Members:       d.Members,
	}
	for _, a := range r.Assumptions {
		a.Of = named(e, a.Of)
		p.Assumptions = append(p.Assumptions, a)
	}
	for _, l := range r.Losses {
		if l.Salvage != nil {
			p.Salvage = &l.Salvage.Salvage
		}
	}
	for _, repair := range d.Repairs {
		p.Repairs = append(p.Repairs, Repair{
			Source: repair.Source, Lone: repair.Lone, Index: repair.End.Index, Losses: itemised(e, repair.Losses),
			TermKnown: repair.TermKnown, InOwnLog: repair.InOwnLog, Members: repair.Members, Tail: repair.Tail, V2Keys: repair.V2Keys,
		})
	}
	return p
}

// named drops the file from the ID of a replica whose source is that one file, so that it is called "nightly.db" and
// not "the db of nightly.db".
func named(e evidence.Evidence, id verdict.ReplicaID) verdict.ReplicaID {
	if !e.Source(id.Source).DataDir {
		id.File = ""
	}
	return id
}

// itemised returns the losses as a proof lists them. A salvage keeps its counts, and its details follow it.
func itemised(e evidence.Evidence, losses []verdict.Loss) (all []verdict.Loss) {
	for _, l := range losses {
		l.Of, l.Other = named(e, l.Of), named(e, l.Other)
		report := l.Salvage
		if report == nil {
			all = append(all, l)
			continue
		}
		l.Salvage = &verdict.SalvageReport{Salvage: mvcc.Salvage{Proven: report.Proven, Inferred: report.Inferred}}
		all = append(append(all, l), report.Details()...)
	}
	return all
}

// conflictOf is the result of sources that cannot be reconciled.
func conflictOf(e evidence.Evidence, d verdict.Decision) *Result {
	c := *d.Conflict
	c.A, c.B = named(e, c.A), named(e, c.B)
	r := &Result{Log: &wal.Log{}, Proof: Proof{Conflict: &c, Verdicts: d.Verdicts}}
	if (c.Dispute == verdict.Fork || c.Dispute == verdict.Emptied) && c.At.Index != 0 {
		r.Fork = &Fork{c.At.Index, c.Entry}
	}
	return r
}

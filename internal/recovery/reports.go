package recovery

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Report is a source that was measured by itself, on its own host or for a bundle.
type Report = measure.Report

// NewReport makes a report of a source, and of what the engine proved of it alone. v is the best-informed verdict on its
// db, or nil.
func NewReport(s evidence.Source, own *Proof, v *verdict.Verdict) Report {
	r := Report{Source: s, Verdict: v, End: wal.Position{Term: own.Term, Index: own.Index}, Revision: own.Revision, Parts: own.Parts}
	r.Lacks = own.Losses
	// A result that only ends early is exact as far as it goes. One that its peers outvoted has had its say.
	alone, _ := own.Verdict(s.Name, verdict.MainDB)
	outvoted := v != nil && v.State.Wrong() && !alone.State.Wrong()
	if !outvoted && !slices.ContainsFunc(own.Losses, func(l verdict.Loss) bool { return l.Kind() != verdict.TailLoss }) {
		r.Trail = own.Trail
	}
	return r
}

// Join holds reports against each other by their digests, through the same Decide as sources whose files are at hand.
// own holds each one's proof. It also names the sources that nothing ties to the best one.
func Join(reports []Report, own []*Proof) (joint *Proof, unlinked []string) {
	e := measure.Digests(reports, "")
	d := decide.Decide(e, decide.Policy{})
	if d.Conflict != nil {
		return &conflictOf(e, d.Decision).Proof, nil
	}
	best := slices.IndexFunc(reports, func(r Report) bool { return r.Name == d.Replica.Source })
	p, ownBest := proofOf(e, d.Decision, d.Result), own[best]
	p.Base, p.Replayed, p.Salvage, p.Trail = ownBest.Base, ownBest.Replayed, ownBest.Salvage, ownBest.Trail
	p.Summary, p.Version, p.Parts, p.Alarms = ownBest.Summary, ownBest.Version, ownBest.Parts, ownBest.Alarms
	for i, r := range reports {
		v, _ := p.Verdict(r.Name, verdict.MainDB)
		if repair, found := own[i].RepairOf(r.Name); found && len(repair.Losses) == 0 && v.Grounds != verdict.ByMajority {
			p.Repairs[slices.IndexFunc(p.Repairs, func(other Repair) bool { return other.Source == r.Name })] = repair
		}
		tied := slices.ContainsFunc(reports, func(via Report) bool {
			return (via.Name == reports[best].Name || measure.Linked(via, reports[best])) && measure.Linked(r, via)
		})
		if i != best && !tied && !v.State.Wrong() {
			unlinked = append(unlinked, r.Name)
		}
	}
	return &p, unlinked
}

// wholeLogs lists the members whose logs, as reported, end cleanly.
func wholeLogs(reports []Report) (members []etcd.ID) {
	for _, r := range reports {
		if r.Log != nil && !r.Log.Ending.MayHideEntries() {
			members = append(members, r.Log.Member)
		}
	}
	return members
}

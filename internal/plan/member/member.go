// Package member is the pure planner for one member. From Facts and what the engine can prove, Decide says what a repair
// would change, or why it would refuse. repair and diagnose both ask it, so diagnose can know every refusal of repair.
package member

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Input is all that the decision on a member depends on. Decide changes none of it.
type Input struct {
	Member *facts.Source
	// Proof may be nil when nothing suggested that a rebuild is needed.
	Proof    *recovery.Proof
	Forecast forecast.Forecast
	// Quota is the operator's --quota-backend-bytes, or 0. Trusted is set if they gave --trust.
	Quota   int64
	Trusted bool

	// Sources are those of the proof, and RestsOn names the ones that its result has rows from. They matter only if one
	// is a damaged copy, which takes --skip-hash-check.
	Sources []*facts.Source
	RestsOn []string
	// Space is that of the rebuilt db. It matters only under NOSPACE. If it is nil, the member's own db stands in.
	Space *Space
}

// Decision is what a repair of one member would do.
type Decision struct {
	// Refusal says why repair would not go ahead, or is Allowed.
	Refusal Refusal
	// Forbidden is set if raft's promises forbid a repair of this member alone, whatever else Refusal puts first.
	Forbidden *Forbidden

	DB  step.DBFault
	WAL step.WALFault
	// LeaveOut names the other files that the disk cannot read.
	LeaveOut []string
	// ClearNoSpace drops the history too. ClearCorrupt clears an alarm whose cause is mended.
	ClearNoSpace, ClearCorrupt bool
	// StaleSideFiles is set if the start script's files must go, as they do in any repair.
	StaleSideFiles bool
	Losses         []plan.LossCause

	// Lone is set if the member is, for certain, the only one of its cluster.
	Lone bool
	// Membership and Alarms are the cluster's: as the member's files have them, or else as the result does.
	Membership etcd.Membership
	Alarms     []etcd.Alarm
	// Quota is the one that applies, or 0. Space is set with ClearNoSpace, if the db's keys could be read.
	Quota int64
	Space *Space

	// newMembers and tail are what a new WAL is to hold.
	newMembers etcd.Membership
	tail       verdict.Tail
}

// Needed reports whether there is anything to do.
func (d Decision) Needed() bool {
	return d.DB != step.DBSound || d.WAL != step.WALSound || d.LeaveOut != nil || d.ClearNoSpace || d.ClearCorrupt || d.StaleSideFiles
}

// NeedsProof reports whether a member's files show anything whose repair depends on what a rebuild can prove.
func NeedsProof(m *facts.Source) bool {
	if m.Troubled() {
		return true
	}
	if m.Kind != source.DataDir {
		return false
	}
	return len(m.Alarms) > 0 || Decide(Input{Member: m, Forecast: forecast.Predict(m, etcd.Version{})}).Needed()
}

// planner is a Decision in the making.
type planner struct {
	Decision
	in      Input
	member  *facts.Source
	proof   *recovery.Proof
	verdict verdict.Verdict
	// result is the state that the engine says the member may be given. hasResult is false if it did not run on this
	// member, or ran in a release whose proofs held no such state.
	result    recovery.Repair
	hasResult bool
}

// Decide decides on a member.
func Decide(in Input) Decision {
	p := &planner{in: in, member: in.Member, proof: cmp.Or(in.Proof, &recovery.Proof{})}
	p.verdict, _ = p.proof.Verdict(p.member.Name, source.DBName)
	p.findResult()
	p.learnCluster()
	p.DB, p.WAL, p.LeaveOut = p.dbFault(), p.walFault(), unreadableExtras(p.member)
	p.StaleSideFiles = p.member.StaleSideFiles()
	if p.Lone {
		p.mendAlone()
	} else {
		p.keepPromises()
	}
	if p.hasResult && p.Needed() && !p.WAL.NeedsNewWAL() && p.resultOutrunsLog() {
		p.WAL = step.WALBehindResult
	}
	if p.WAL.NeedsNewWAL() {
		p.settleNewWAL()
	}
	p.requireEqualToPeers()
	p.keepIdentity()
	p.Refusal = p.refusal()
	return p.Decision
}

// findResult finds the state that the member would get, and what that loses.
func (p *planner) findResult() {
	p.result, p.hasResult = p.proof.RepairOf(p.member.Name)
	if !p.hasResult {
		p.Lone, p.Losses = p.member.SingleMember(), plan.LossesOf(p.proof.Losses)
		return
	}
	p.Lone, p.newMembers = p.result.Lone, p.result.Members
	// A member with peers is charged only for the copies that its own repair uses. What others hold is its peers' concern.
	copies := slices.DeleteFunc(slices.Clone(p.in.Sources), func(other *facts.Source) bool {
		return !p.Lone && !slices.Contains(p.in.RestsOn, other.Name)
	})
	p.Losses = slices.Concat(plan.CopyLosses(copies, p.in.RestsOn, p.result.Index), plan.LossesOf(p.result.Losses))
}

// learnCluster takes from the result what the member's own files lack, and a salvage or another source has supplied.
func (p *planner) learnCluster() {
	p.Membership, p.Alarms = p.member.Membership, p.member.Alarms
	p.Quota = plan.Quota(p.in.Quota, p.member.Node)
	onlyResultKnows := len(p.Membership.Members) == 0 && len(p.proof.Members.Members) > 0
	if onlyResultKnows || slices.Contains(p.proof.Members.Removed, p.member.ID()) {
		p.Membership = p.proof.Members
	}
	if onlyResultKnows || p.hasResult && p.Lone {
		p.Alarms = p.proof.Alarms
	}
}

// mendAlone adds what only a member without peers may do.
func (p *planner) mendAlone() {
	p.ClearNoSpace = etcd.HasAlarm(p.Alarms, etcd.NoSpace)
	p.ClearCorrupt = etcd.HasAlarm(p.Alarms, etcd.Corrupt)
	if p.ClearNoSpace {
		p.Space = p.space()
	}
	// The old log must not stay if it would lead a new member, or a later check, to another state than the db's.
	clearsAlarm := p.ClearNoSpace || p.ClearCorrupt
	lossy := len(p.Losses) > 0 && p.Needed()
	departsFromLog := clearsAlarm || lossy || p.verdict.Grounds == verdict.ByTrust
	if departsFromLog && !p.WAL.NeedsNewWAL() {
		p.WAL = step.WALLeadsElsewhere
	}
}

// resultOutrunsLog reports whether a peer or a backup has taken the result to an entry that the member's own log lacks.
func (p *planner) resultOutrunsLog() bool {
	m, index := p.member, p.result.Index
	if m.WAL == nil || index > m.WAL.End.Index {
		return true
	}
	return !p.result.InOwnLog && index != p.in.Forecast.Snapshot && index > m.DB.IndexOrZero()
}

// settleNewWAL decides what a new log holds. For one member of several, nothing in it may be a guess.
func (p *planner) settleNewWAL() {
	v2Keys := p.member.V2InLog
	if p.hasResult {
		v2Keys = p.result.V2Keys
	}
	if len(v2Keys) > 0 {
		p.Losses = append(p.Losses, plan.V2Writes{Keys: v2Keys})
	}
	switch {
	case p.Lone && len(p.newMembers.Members) != 1:
		p.newMembers = p.Membership
	case p.Lone, !p.hasResult:
	case p.Forbidden != nil, len(p.Losses) > 0: // the repair is forbidden on other grounds
	case !p.result.TermKnown:
		p.Forbidden = &Forbidden{Rule: TermUnknown, Index: p.result.Index}
	case len(p.result.Members.Members) == 0:
		p.Forbidden = &Forbidden{Rule: MembersUnproven, Index: p.result.Index}
	case p.result.Tail == verdict.LostTail:
		p.Forbidden = &Forbidden{Rule: TailUnreadable, Index: p.result.Index}
	default:
		p.tail = p.result.Tail
	}
}

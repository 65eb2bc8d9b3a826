package member

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

// Refusal is why repair would not go ahead on a member. Every such reason that lies in the data is here.
type Refusal int

// The refusals, in the order in which they take precedence.
const (
	Allowed Refusal = iota
	// AlarmUnexplained: the CORRUPT alarm is raised, and the sources do not show which member was wrong.
	AlarmUnexplained
	// BreaksPromise: Decision.Forbidden says which of raft's promises. No flag lifts it.
	BreaksPromise
	// OverQuota: live data alone would raise NOSPACE again.
	OverQuota
	// NoMember: there is neither a db nor a log.
	NoMember
	// AlarmOnAll: the files are sound, and an alarm must be cleared on all members at once.
	AlarmOnAll
	// WillNotServe: the files need no change, and yet etcd would not serve from them.
	WillNotServe
)

func (p *planner) refusal() Refusal {
	switch {
	case plan.AlarmUnexplained(p.proof, p.in.Trusted):
		return AlarmUnexplained
	case p.Forbidden != nil:
		return BreaksPromise
	case p.Quota != 0 && p.staysFull():
		return OverQuota
	case p.Needed():
		return Allowed
	case p.member.DB.Blank() && !p.member.WAL.HasRecords():
		return NoMember
	case len(p.Alarms) > 0:
		return AlarmOnAll
	case !p.in.Forecast.Serves():
		return WillNotServe
	}
	return Allowed
}

// Rule is a way in which repairing one member alone would break safety rule 7: a member of a larger cluster never
// forgets an entry or a vote that it may have acknowledged, and never differs from its peers.
type Rule int

// The rules. The comments name the fields of Forbidden.
const (
	Removed Rule = iota
	MembersUnknown
	LogGone
	IdentityLost
	LogEndDamaged
	// CommittedEntriesLost and AppliedEntriesLost: the log lacks Entries.
	CommittedEntriesLost
	AppliedEntriesLost
	// TermUnknown, MembersUnproven and TailUnreadable concern a new raft snapshot at Index.
	TermUnknown
	MembersUnproven
	TailUnreadable
	// UnequalToPeers: the result has Loss.
	UnequalToPeers
	// OtherMembers and PeerURLUnknown keep even a lone member from keeping its identity.
	OtherMembers
	PeerURLUnknown
)

// Forbidden says why no repair of this member alone is safe. Its Rule says which other fields are set.
type Forbidden struct {
	Rule    Rule
	Entries etcd.Span
	Index   etcd.Index
	Loss    plan.LossCause
}

func (f *Forbidden) String() string {
	const askPeer = " A peer's data dir would supply that: add it with --with"
	switch f.Rule {
	case Removed:
		return "it has been removed from its cluster"
	case MembersUnknown:
		return "no file says who its cluster's members are"
	case LogGone:
		return "its log is gone, and with it the entries and the vote that it has acknowledged to its peers"
	case IdentityLost:
		return "the record that says which member it is has been lost"
	case LogEndDamaged:
		return "the end of its log is damaged, and may hide an entry or a vote that it has acknowledged to its peers"
	case CommittedEntriesLost:
		return fmt.Sprintf("its log has lost entries %d to %d, which it knew to be committed", f.Entries.First, f.Entries.Last)
	case AppliedEntriesLost:
		return fmt.Sprintf("its log has lost entries %d to %d at least, which it has acknowledged to its peers", f.Entries.First, f.Entries.Last)
	case TermUnknown:
		return fmt.Sprintf("its new raft snapshot needs the term of entry %d, and no source shows it.", f.Index) +
			" A db from before etcd 3.5 holds no term." + askPeer
	case MembersUnproven:
		return fmt.Sprintf("its new raft snapshot needs the members at index %d, and no source proves who they were.", f.Index) +
			" A db's own list can be wrong." + askPeer
	case TailUnreadable:
		return fmt.Sprintf("entries after %d, which it may have acknowledged to its peers, cannot all be read", f.Index)
	case OtherMembers:
		return "the data that it would get is that of a cluster whose members do not include it"
	case PeerURLUnknown:
		return "no source shows its peer URL, which a new raft snapshot needs"
	default:
		return "its data cannot be shown to equal its peers': " + f.Loss.Loss().Text
	}
}

// keepPromises lets the log of a member with peers change only if all that it has acknowledged can still be read.
func (p *planner) keepPromises() {
	w := p.member.WAL
	switch {
	case p.WAL == step.WALSound:
	case len(p.Membership.Members) == 0:
		p.Forbidden = &Forbidden{Rule: MembersUnknown}
	case !w.HasRecords():
		p.Forbidden = &Forbidden{Rule: LogGone}
	case w.Member == 0:
		p.Forbidden = &Forbidden{Rule: IdentityLost}
	case p.WAL == step.WALBadTail && p.etcdDropsTail(w.Damage[0]):
		p.WAL = step.WALSound
	case w.StateInDoubt || !p.logEndsCleanly():
		p.Forbidden = &Forbidden{Rule: LogEndDamaged}
	case w.State.Commit > w.End.Index:
		p.Forbidden = &Forbidden{Rule: CommittedEntriesLost, Entries: etcd.Span{First: w.End.Index + 1, Last: w.State.Commit}}
	case p.dbPastLog():
		p.Forbidden = &Forbidden{Rule: AppliedEntriesLost, Entries: etcd.Span{First: w.End.Index + 1, Last: p.member.DB.Index}}
	}
}

// etcdDropsTail reports whether the damage is a torn write that etcd cuts off by itself. The forecast stops at a db
// that fails, so for one that is being replaced the reader's own verdict stands in.
func (p *planner) etcdDropsTail(d wal.Damage) bool {
	cutsOnceRepaired := p.DB != step.DBSound && d.Torn
	return d.Unchecked == 0 && !d.Unreadable && (p.in.Forecast.Cuts || cutsOnceRepaired)
}

func (p *planner) logEndsCleanly() bool {
	ending, _ := p.member.WAL.Ending(p.member.WAL.End)
	return ending == wal.CleanEnd
}

// requireEqualToPeers keeps a member that was removed, or that would get anything but the exact state, from serving.
func (p *planner) requireEqualToPeers() {
	lossy := len(p.Losses) > 0 && p.Needed()
	switch {
	case slices.Contains(p.Membership.Removed, p.member.ID()):
		p.Forbidden = &Forbidden{Rule: Removed}
	case lossy && !p.Lone && p.Forbidden == nil:
		p.Forbidden = &Forbidden{Rule: UnequalToPeers, Loss: p.Losses[0]}
	}
}

// keepIdentity forbids a result in which the member would not be itself.
func (p *planner) keepIdentity() {
	switch {
	case !p.hasResult:
	case p.resultLacksSelf():
		p.Forbidden = &Forbidden{Rule: OtherMembers}
	case p.Forbidden == nil && p.WAL.NeedsNewWAL() && !p.newMembers.HasPeerURLs():
		p.Forbidden = &Forbidden{Rule: PeerURLUnknown}
	}
}

// resultLacksSelf reports whether the member would have to keep its identity among members that do not include it. Where
// the repair is forbidden anyway, that matters only for a lone member, which has no peers to be replaced from.
func (p *planner) resultLacksSelf() bool {
	self, known := p.member.Self()
	members := p.newMembers
	switch {
	case !known:
		return false
	case p.Forbidden != nil && p.in.Trusted && p.member.SingleMember():
		members = p.proof.Members
	case p.Forbidden != nil, !p.WAL.NeedsNewWAL():
		return false
	}
	_, found := members.Find(self.ID)
	return len(members.Members) > 0 && !found
}

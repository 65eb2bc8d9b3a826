// Package member is the pure planner for one member: from Facts and what the engine can prove, it decides what a repair
// would change, or why raft's promises forbid one. diagnose bases its advice on the same decision.
package member

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// LogAction is what happens to the WAL.
type LogAction int

// The actions on a WAL.
const (
	KeepLog LogAction = iota
	// TrimLog zeroes an undecodable tail.
	TrimLog
	// RewriteLog starts a new WAL at a new raft snapshot of the rebuilt db.
	RewriteLog
)

// Remedy is what a repair would do.
type Remedy struct {
	// DB says why the db must be replaced, or is empty.
	DB  string
	Log LogAction
	// LogWhy says why the WAL must change.
	LogWhy string
	// Compact drops the history and clears NOSPACE. ClearCorrupt clears a CORRUPT alarm whose cause is mended.
	Compact, ClearCorrupt bool
	// Forbidden says why no repair of this member alone is safe, or is empty.
	Forbidden string
	Losses    []recovery.Loss

	// Member is the one to be repaired, with what only the result knows of its cluster.
	Member *facts.Source
	// Lone is set if it is, for certain, the only member of its cluster.
	Lone bool
	// Members and Tail are what a new log is to hold.
	Members etcd.Membership
	Tail    verdict.Tail
}

// Needed reports whether there is anything to do.
func (r Remedy) Needed() bool { return r.DB != "" || r.Log != KeepLog || r.Compact || r.ClearCorrupt }

// NeedsProof reports whether a member's files show anything whose remedy depends on what a rebuild can prove.
func NeedsProof(m *facts.Source) bool {
	return m.Troubled() || m.Kind == source.DataDir && (len(m.Alarms) > 0 || For(m, nil, forecast.Predict(m, etcd.Version{})).Needed())
}

// For decides on a member. proof may be nil when nothing suggested that a rebuild is needed.
func For(m *facts.Source, proof *recovery.Proof, f forecast.Forecast) Remedy {
	proof = cmp.Or(proof, &recovery.Proof{})
	v, _ := proof.Verdict(m.Name, source.DBName)
	repair, planned := proof.RepairOf(m.Name)
	if !planned {
		repair = recovery.Repair{Lone: m.SingleMember(), Losses: proof.Losses}
	}
	m = informed(m, proof, planned && repair.Lone)
	r := Remedy{Member: m, Lone: repair.Lone, Losses: slices.Clone(repair.Losses), Members: repair.Members, DB: dbTrouble(m, v, f)}
	r.Log, r.LogWhy = logTrouble(m, v, f)
	if r.Lone {
		r.mendAlone(v)
	} else {
		r.restrain(v, f)
	}
	if planned && r.Needed() && r.Log != RewriteLog && outrunsLog(m, repair, f) {
		r.Log, r.LogWhy = RewriteLog, "the rebuilt db is ahead of the old one"
	}
	if r.Log == RewriteLog {
		r.planNewLog(repair, planned)
	}
	if slices.Contains(m.Membership.Removed, m.ID()) {
		r.Forbidden = "it has been removed from its cluster"
	} else if !r.Lone && len(r.Losses) > 0 && r.Needed() && r.Forbidden == "" {
		r.Forbidden = "its data cannot be shown to equal its peers': " + r.Losses[0].Text
	}
	return r
}

// informed returns a member with what its own files lack, and a salvage or another source has supplied.
func informed(m *facts.Source, proof *recovery.Proof, lone bool) *facts.Source {
	m = new(*m)
	unknown := len(m.Membership.Members) == 0 && len(proof.Members.Members) > 0
	if unknown || slices.Contains(proof.Members.Removed, m.ID()) {
		m.Membership = proof.Members
	}
	if unknown || lone {
		m.Alarms = proof.Alarms
	}
	return m
}

// mendAlone adds what only a member without peers may do.
func (r *Remedy) mendAlone(v verdict.Verdict) {
	r.Compact = etcd.HasAlarm(r.Member.Alarms, etcd.NoSpace)
	r.ClearCorrupt = etcd.HasAlarm(r.Member.Alarms, etcd.Corrupt)
	// The old log would lead a new member, or a later check, to another state than the db's.
	edited := r.Compact || r.ClearCorrupt || len(r.Losses) > 0 && r.Needed() || v.Grounds == verdict.ByTrust
	if edited && r.Log != RewriteLog {
		r.Log, r.LogWhy = RewriteLog, "the db will no longer be what the old log leads to"
	}
}

// outrunsLog reports whether a peer or a backup has taken the result to an entry that the member's own log lacks.
func outrunsLog(m *facts.Source, repair recovery.Repair, f forecast.Forecast) bool {
	if m.WAL == nil || repair.Index > m.WAL.End.Index {
		return true
	}
	return !repair.InOwnLog && repair.Index != f.Snapshot && repair.Index > m.DB.IndexOrZero()
}

// planNewLog settles what a new log holds. For one member of several, nothing in it may be a guess.
func (r *Remedy) planNewLog(repair recovery.Repair, planned bool) {
	keys := r.Member.V2InLog
	if planned {
		keys = repair.V2Keys
	}
	if len(keys) > 0 {
		r.Losses = append(r.Losses, recovery.Loss{Kind: verdict.V2Loss, Text: "the v2 writes since the last raft snapshot are dropped", Keys: keys})
	}
	const askPeer = " A peer's data dir would supply that: add it with --with"
	switch {
	case r.Lone && len(r.Members.Members) != 1:
		r.Members = r.Member.Membership
	case r.Lone, !planned, r.Forbidden != "", len(r.Losses) > 0:
	case !repair.TermKnown:
		r.Forbidden = fmt.Sprintf("its new raft snapshot needs the term of entry %d, and no source shows it. A db from before etcd 3.5 holds no term.", repair.Index) + askPeer
	case len(repair.Members.Members) == 0:
		r.Forbidden = fmt.Sprintf("its new raft snapshot needs the members at index %d, and no source proves who they were. A db's own list can be wrong.", repair.Index) + askPeer
	case repair.Tail == verdict.LostTail:
		r.Forbidden = fmt.Sprintf("entries after %d, which it may have acknowledged to its peers, cannot all be read", repair.Index)
	default:
		r.Tail = repair.Tail
	}
}

func dbTrouble(m *facts.Source, v verdict.Verdict, f forecast.Forecast) string {
	db := m.DB
	switch {
	case db.Blank() && (len(m.Snaps) > 0 || m.WAL.HasRecords() && (m.WAL.LastWrite > 0 || f.Snapshot > 0)):
		if db != nil && f.Starts() && m.SnapDB(f.Snapshot) != nil {
			return "" // etcd installs that one by itself
		}
		return "it is missing or blank"
	case db.Blank():
		return ""
	case !db.Sound():
		return "it is damaged"
	case v.State == verdict.Corrupt:
		return "some of its values have rotted"
	case v.State == verdict.Misindexed:
		return "its consistent index is wrong"
	case v.State == verdict.Diverged:
		return "it has diverged from the log"
	case f.Fails == forecast.DBSnapshot:
		return "it is behind the raft snapshot"
	}
	return ""
}

func logTrouble(m *facts.Source, v verdict.Verdict, f forecast.Forecast) (LogAction, string) {
	w := m.WAL
	switch {
	case !w.HasRecords():
		if m.DB.Blank() && len(m.Snaps) == 0 {
			return KeepLog, ""
		}
		return RewriteLog, "there is none"
	case slices.ContainsFunc(w.Damage, func(d wal.Damage) bool { return !d.Tail || d.Segment != len(w.Segments)-1 }), w.Segments[len(w.Segments)-1].Used == 0:
		return RewriteLog, "the old one is damaged"
	case w.State.Commit > w.End.Index, f.Fails == forecast.CommitRange:
		return RewriteLog, "the old one's commit index is out of range"
	case m.DB.IndexKnown() && m.DB.Index > w.End.Index && !v.State.Wrong():
		return RewriteLog, "the old one ends before the db's consistent index"
	case len(wal.Missing(w.Runs, etcd.Span{First: f.Snapshot + 1, Last: w.End.Index})) > 0, w.Segments[0].From > f.Snapshot, f.Fails == forecast.FindSegment, f.Fails == forecast.EntryOrder:
		return RewriteLog, "the old one does not lead on from a raft snapshot that etcd can use"
	case f.Fails == forecast.BeforeDowngrade:
		return RewriteLog, "etcd would replay the old one from before the downgrade"
	case len(w.Damage) > 0:
		return TrimLog, "it ends in bytes that do not decode"
	}
	return KeepLog, ""
}

// restrain applies safety rule 7: one member of a larger cluster must not forget an entry or a vote.
func (r *Remedy) restrain(v verdict.Verdict, f forecast.Forecast) {
	m, w := r.Member, r.Member.WAL
	switch {
	case r.Log == KeepLog:
	case len(m.Membership.Members) == 0:
		r.Forbidden = "no file says who its cluster's members are"
	case !w.HasRecords():
		r.Forbidden = "its log is gone, and with it the entries and the vote that it has acknowledged to its peers"
	case w.Member == 0:
		r.Forbidden = "the record that says which member it is has been lost"
	case r.Log == TrimLog && w.Damage[0].Unchecked == 0 && (f.Cuts || r.DB != "" && w.Damage[0].Torn):
		r.Log, r.LogWhy = KeepLog, "" // etcd drops a torn write by itself
	case w.StateInDoubt || !endsCleanly(w):
		r.Forbidden = "the end of its log is damaged, and may hide an entry or a vote that it has acknowledged to its peers"
	case w.State.Commit > w.End.Index:
		r.Forbidden = fmt.Sprintf("its log has lost entries %d to %d, which it knew to be committed", w.End.Index+1, w.State.Commit)
	case m.DB.IndexKnown() && m.DB.Index > w.End.Index && !v.State.Wrong():
		r.Forbidden = fmt.Sprintf("its log has lost entries %d to %d at least, which it has acknowledged to its peers", w.End.Index+1, m.DB.Index)
	}
}

func endsCleanly(w *facts.WAL) bool {
	ending, _ := w.Ending(w.End)
	return ending == wal.CleanEnd
}

// LiveDataFills reports whether a db would be at its quota even when packed. The quota is a flag and is not on disk;
// when it is not known, the db's size stands in for it, which is too low after a defragmentation under the alarm.
func LiveDataFills(packed, allocated, quota int64) bool {
	if quota > 0 {
		return packed >= quota
	}
	return quota == 0 && packed >= allocated*8/10
}

// Largest orders prefixes by their live data.
func Largest(space []facts.Usage) []facts.Usage {
	return slices.SortedStableFunc(slices.Values(space), func(a, b facts.Usage) int { return cmp.Compare(b.Live, a.Live) })
}

// LargestPrefixes describes the few prefixes with the most live data.
func LargestPrefixes(space []facts.Usage) []string {
	return xslices.Map(Largest(space)[:min(len(space), 3)], func(u facts.Usage) string {
		return fmt.Sprintf("%s holds %s in %s", u.Prefix, prose.Size(u.Live), prose.Count(u.Keys, "key"))
	})
}

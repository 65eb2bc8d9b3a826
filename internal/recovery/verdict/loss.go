package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Cause is why a result lacks acknowledged data, or cannot be shown to hold it. The comments name a Loss's fields.
type Cause string

// The causes.
const (
	// Gap: no source holds the entries of Span. At is the exact state just before them, if there is one.
	Gap Cause = "gap"
	// NoBase: the log starts at entry 1 of a restored cluster, and no source has the keys that it was restored with.
	NoBase Cause = "no-base"
	// Seeded: the log starts at entry 1 of a restored cluster, and Of is taken for the backup that it was restored from.
	Seeded Cause = "seeded"
	// CutLog: etcd dropped the entries after At.Index from the log of Of.Source. Count writes are put back from Segment.
	CutLog Cause = "cut-log"
	// CommitAhead, SnapshotAhead: Of.Source has that at Span.Last, past the result At.
	CommitAhead   Cause = "commit-ahead"
	SnapshotAhead Cause = "snapshot-ahead"
	// AppliedAhead: Of has applied entries up to Span.Last, past the result At.
	AppliedAhead Cause = "applied-ahead"
	// NoLog: a data dir has a db, and no source has a log.
	NoLog Cause = "no-log"
	// DBAhead: the result At is past the end of the log, Span.Last.
	DBAhead Cause = "db-ahead"
	// BadEnding: the log of Of.Source has an Ending that may hide entries after At. Segment is its last one.
	BadEnding Cause = "bad-ending"
	// RevisionAhead: Of holds Revision, past the result At.
	RevisionAhead Cause = "revision-ahead"
	// TailReplaced: Of is past the commit index, Span.First-1, and the entries of Span are not shown to lead to it.
	TailReplaced Cause = "tail-replaced"
	// Doubt: the etcd that wrote entry At.Index may have applied it otherwise than replay does, through a Quirk.
	Doubt Cause = "doubt"
	// Contradicted: the log contradicts the base Of in Keys.
	Contradicted Cause = "contradicted"
	// Misplaced: entries past the consistent index of the base Of may have written its last rows, or only repeat them.
	Misplaced Cause = "misplaced"
	// Likeness: Keys of the base Of are set right from entries that only resemble their rows.
	Likeness Cause = "likeness"
	// Dissent: the base Of and the damaged Other hold different bytes for Keys.
	Dissent Cause = "dissent"
	// Unjoined: nothing shows that the base Of and the log of Other.Source share a history.
	Unjoined Cause = "unjoined"
	// Superseded: Of is left out, as being from before the restore that began the log of Other.Source.
	Superseded Cause = "superseded"
	// Unordered: the log of Of.Source begins with a restore, and may be later than that of Other.Source.
	Unordered Cause = "unordered"
	// Salvage: the base Of is damaged, and was salvaged. The next five give the details of its report.
	Salvage Cause = "salvage"
	// RevisionsLost: no row was found in Hole.
	RevisionsLost Cause = "revisions-lost"
	// MaybeMissing: Hole is below the compact revision, and a key's last row may have been in it.
	MaybeMissing Cause = "maybe-missing"
	// MaybeDeleted: Keys, Count of them, are kept, though they may have been deleted.
	MaybeDeleted Cause = "maybe-deleted"
	// Withheld: Keys, Count of them, are left out, since they had most likely been deleted.
	Withheld Cause = "withheld"
	// GuessedBuckets: Buckets come from their newest loose copy.
	GuessedBuckets Cause = "guessed-buckets"
	// Carved: the files of Of.Source were carved from a disk image.
	Carved Cause = "carved"
	// FewLogs: of Count voters, those named in Voters have no whole log at hand, and make a majority.
	FewLogs Cause = "few-logs"
	// V2Store: a snapshot has no v2 store, which held Keys.
	V2Store Cause = "v2-store"
	// InTable: mending kine's table has left the loss that Table describes, in Keys.
	InTable Cause = "in-table"
	// Told: the loss was read from a bundle, which keeps only its Keys and what Told holds.
	Told Cause = "told"
)

// Loss is acknowledged data that a result lacks, or cannot be shown to hold. Its Cause says which fields are set.
type Loss struct {
	Cause     Cause
	Of, Other ReplicaID
	At        Point
	Span      etcd.Span
	Revision  etcd.Revision
	Count     int
	Keys      []string
	Voters    []string
	Buckets   []string
	Hole      mvcc.Hole
	Ending    wal.Ending
	Segment   string
	Quirk     Quirk
	Salvage   *SalvageReport
	Table     *kine.Loss
	Told      Wording
}

// Wording is a loss as it was put into words.
type Wording struct {
	Kind LossKind `json:"kind"`
	Text string   `json:"text"`
}

// Kind sorts the loss for programs that read a plan.
func (l Loss) Kind() LossKind {
	switch l.Cause {
	case Gap, NoBase, CutLog:
		return GapLoss
	case CommitAhead, SnapshotAhead, AppliedAhead, NoLog, DBAhead, BadEnding, RevisionAhead, TailReplaced:
		return TailLoss
	case Salvage, RevisionsLost, MaybeMissing, MaybeDeleted, Withheld, GuessedBuckets, Carved:
		return SalvageLoss
	case Superseded:
		return NewerLoss
	case FewLogs:
		return QuorumLoss
	case V2Store:
		return V2Loss
	case InTable:
		if l.Table.Cause == kine.Damage {
			return SalvageLoss
		}
	case Told:
		return l.Told.Kind
	case Doubt, Contradicted, Misplaced, Likeness, Dissent, Unjoined, Unordered, Seeded:
	}
	return UnprovenLoss
}

// LossKind sorts losses for programs that read a plan.
type LossKind string

// The kinds of loss.
const (
	GapLoss      LossKind = "log-gap"
	TailLoss     LossKind = "log-ends-early"
	SalvageLoss  LossKind = "salvage"
	UnprovenLoss LossKind = "unproven"
	QuorumLoss   LossKind = "too-few-logs"
	NewerLoss    LossKind = "newer-data"
	V2Loss       LossKind = "v2-keys"
)

// SalvageReport is what came of scanning a damaged db for loose pages.
type SalvageReport struct {
	mvcc.Salvage
	// Uncertain lists the stretches below the compact revision in which a key's last row may be missing.
	Uncertain []mvcc.Hole
	// MaybeDeletedKeys and WithheldKeys are the report's, by name.
	MaybeDeletedKeys, WithheldKeys []string
}

// maxUncertain keeps the plan for a ruined file readable. The salvage's own loss covers the holes that are left out.
const maxUncertain = 10

// Details returns a loss for each thing that the salvage could not settle.
func (r *SalvageReport) Details() (all []Loss) {
	for _, hole := range r.Lost {
		all = append(all, Loss{Cause: RevisionsLost, Hole: hole})
	}
	for _, hole := range r.Uncertain[:min(len(r.Uncertain), maxUncertain)] {
		all = append(all, Loss{Cause: MaybeMissing, Hole: hole})
	}
	if keys := r.MaybeDeletedKeys; len(keys) > 0 {
		all = append(all, Loss{Cause: MaybeDeleted, Keys: keys, Count: len(keys)})
	}
	if keys := r.WithheldKeys; len(keys) > 0 {
		all = append(all, Loss{Cause: Withheld, Keys: keys, Count: len(keys)})
	}
	if len(r.Guessed) > 0 {
		all = append(all, Loss{Cause: GuessedBuckets, Buckets: r.Guessed})
	}
	return all
}

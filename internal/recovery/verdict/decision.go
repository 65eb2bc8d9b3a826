package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Decision is all that the engine concludes from some sources.
type Decision struct {
	// Conflict is set if the sources cannot be reconciled. Only Verdicts is filled in then.
	Conflict *Conflict
	// Logs names the sources whose logs are the result's, furthest ahead first. LeftOut names those of another history.
	Logs, LeftOut []string
	Verdicts      []Verdict
	Result
	// ClusterLosses is what else a new cluster would lack, or cannot be shown to hold, if it were made of the result.
	ClusterLosses []Loss
	// Members is the cluster's, as the sources last knew it.
	Members etcd.Membership
	// Ranking has the best source first.
	Ranking []Standing
	// Repairs has an entry for each member's data dir.
	Repairs []Repair
}

// Result is a state that the sources lead to.
type Result struct {
	Derivation
	// End is the last entry that it holds.
	End         wal.Position
	Losses      []Loss
	Assumptions []Assumption
}

// Standing is how far one source reaches.
type Standing struct {
	Source string
	Reach  wal.Position
	// Wrong is set if its db is wrong, and Foreign if it is of another history.
	Wrong, Foreign bool
}

// Repair is the state that a member may be given in place of its db. For one of several, that is the earliest that holds
// all it has applied or knows to be committed. Later entries stay in its log, since a new leader may yet replace them.
type Repair struct {
	Source string
	Lone   bool
	Result
	// TermKnown is false if no source shows the term of the result's last entry.
	TermKnown bool
	// InOwnLog is set if the member's log holds that entry.
	InOwnLog bool
	// Members is raft's view at that entry. It is empty if no source proves it.
	Members etcd.Membership
	Tail    Tail
	// V2Keys names the v2 keys that a new raft snapshot at that entry would drop.
	V2Keys []string
}

// Tail says where the entries that a member holds past a repair's result can be read.
type Tail string

// The places of a tail.
const (
	// NoTail is for a log that ends at or before the result, or whose later entries the result shows to have been replaced.
	NoTail     Tail = ""
	OwnTail    Tail = "own"
	MergedTail Tail = "merged"
	LostTail   Tail = "lost"
)

// Cause is why a result lacks acknowledged data, or cannot be shown to hold it. The comments name a Loss's fields.
type Cause string

// The causes.
const (
	// Gap: no source holds the entries of Span. At is the last exact state.
	Gap Cause = "gap"
	// NoBase: the log starts at entry 1 of a restored cluster, and no source has the keys that it was restored with.
	NoBase Cause = "no-base"
	// CommitAhead, SnapshotAhead: Of.Source has that at Span.Last, past the result At.
	CommitAhead   Cause = "commit-ahead"
	SnapshotAhead Cause = "snapshot-ahead"
	// AppliedAhead: Of has applied entries up to Span.Last, past the result At.
	AppliedAhead Cause = "applied-ahead"
	// NoLog: a data dir has a db, and no source has a log.
	NoLog Cause = "no-log"
	// DBAhead: the result At is past the end of the log, Span.Last.
	DBAhead Cause = "db-ahead"
	// BadEnding: the log of Of.Source has an Ending that may hide entries after At. Detail names its last segment.
	BadEnding Cause = "bad-ending"
	// RevisionAhead: Of holds Revision, past the result At.
	RevisionAhead Cause = "revision-ahead"
	// TailReplaced: Of is past the commit index, Span.First-1, and the entries of Span are not shown to lead to it.
	TailReplaced Cause = "tail-replaced"
	// Doubt: the etcd that wrote entry At.Index may have applied it otherwise than replay does. Detail says why.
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
	// Salvage: the base Of is damaged, and was salvaged.
	Salvage Cause = "salvage"
	// Rewritten: Keys got their last write in the log again, under new revisions.
	Rewritten Cause = "rewritten"
	// FewLogs: of Count voters, those named in Keys have no whole log at hand, and make a majority.
	FewLogs Cause = "few-logs"
	// V2Store: a snapshot has no v2 store, which held Keys.
	V2Store Cause = "v2-store"
	// Told: a result that was worked out elsewhere came with this loss, of a Kind and in the words of Detail.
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
	Ending    wal.Ending
	Salvage   *SalvageReport
	Kind      LossKind
	Detail    string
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

// Premise is something that a result rests on and that nothing proves. The comments name an Assumption's fields.
type Premise string

// The premises. None of them needs the operator's consent.
const (
	// Trusted: Of is overruled or left out, as --trust says.
	Trusted Premise = "trusted"
	// Outvoted: a quorum of the voters, Count of them, agree against Of.
	Outvoted Premise = "outvoted"
	// UnfinishedWrite: the last Count bytes of the log of Of.Source were never acknowledged.
	UnfinishedWrite Premise = "unfinished-write"
	// DBAtItsWord: the rows of Of before Revision are in no log at hand. With no Revision, that holds for all.
	DBAtItsWord Premise = "db-at-its-word"
	// DBStands: Of is not what replay gives, and the etcd that wrote it may have applied entry Index otherwise. Detail says why.
	DBStands Premise = "db-stands"
	// OnlyLags: the log of Of.Source shares no entry with the leading one, and is taken for an earlier part of it.
	OnlyLags Premise = "only-lags"
	// Ancestor: Of does not fit the log, holds an earlier state of the same keys, and is left out.
	Ancestor Premise = "ancestor"
	// LaterParts: the keys at Revision come from the history in Of, and its leases and users are those of Until.
	// With an Index, they come from a rewind, and leases are put back from the log.
	LaterParts Premise = "later-parts"
)

// Assumption is one premise, as it bears on one source.
type Assumption struct {
	Premise         Premise
	Of              ReplicaID
	Revision, Until etcd.Revision
	Index           etcd.Index
	Count           int
	Detail          string
}

// Dispute is a way in which sources cannot be reconciled. The comments name a Conflict's fields.
type Dispute string

// The disputes.
const (
	// TwoClusters: the logs of A and B have different Clusters.
	TwoClusters Dispute = "two-clusters"
	// StraySegment: the WAL of A has a segment of another member, named in Detail.
	StraySegment Dispute = "stray-segment"
	// Fork: the logs of A and B hold different entries At, described in Detail. For kine that is a revision.
	Fork Dispute = "fork"
	// OutOfOrder: the log of A has the lower indices, and cannot be an earlier part of that of B.
	OutOfOrder Dispute = "out-of-order"
	// Emptied: the log of A begins with an empty store, later than that of B was written.
	Emptied Dispute = "emptied"
	// RestoredUnderOldLog: a restore has just written A, and the log beside it is older.
	RestoredUnderOldLog Dispute = "restored-under-old-log"
	// Misfit: the log of B contradicts A, and wrote none of its rows.
	Misfit Dispute = "misfit"
	// Strangers: A and B have no row in common.
	Strangers Dispute = "strangers"
	// NoLink: A would be replayed with the log of B, and nothing shows that they share a history.
	NoLink Dispute = "no-link"
	// Unexplained: A is not what its log leads to, and holds Count rows that the log did not write.
	Unexplained Dispute = "unexplained"
	// Differ: A and B differ in Keys, and neither the log nor a quorum decides.
	Differ Dispute = "differ"
	// DigestsDiffer is Differ for sources that are known by their hashes alone. At or Parts says where.
	DigestsDiffer Dispute = "digests-differ"
	// TwoStores: A is etcd's, and another source is kine's.
	TwoStores Dispute = "two-stores"
)

// Conflict says why sources cannot be reconciled. Its Dispute says which fields are set.
type Conflict struct {
	Dispute  Dispute
	A, B     ReplicaID
	Clusters [2]etcd.ID
	At       Point
	Count    int
	Keys     []KeyDiff
	Parts    []string
	Detail   string
}

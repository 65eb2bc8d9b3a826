package verdict

import "github.com/etcdrescue/etcd-rescue/internal/etcd"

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
	// DBStands: Of is not what replay gives, and the etcd that wrote it may have applied entry Index otherwise, through a Quirk.
	DBStands Premise = "db-stands"
	// NotRotten: Count rows of Of, the first at Revision, only look like damaged copies of entries.
	NotRotten Premise = "not-rotten"
	// OnlyLags: the log of Of.Source shares no entry with the leading one, and is taken for an earlier part of it.
	OnlyLags Premise = "only-lags"
	// Ancestor: Of does not fit the log, holds an earlier state of the same keys, and is left out.
	Ancestor Premise = "ancestor"
	// SameLineage: Of is older than the log, and is taken for an earlier state of the cluster on the word of Count keys.
	SameLineage Premise = "same-lineage"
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
	Quirk           Quirk
	// Told is set in place of all but the Premise, if the assumption was read from a bundle.
	Told string
}

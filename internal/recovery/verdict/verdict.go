// Package verdict holds what the engine concludes, as values: a verdict on each db, the way to the result, and what that
// lacks or assumes. They become sentences only when they are printed or saved, through the files named *_text.go.
package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// State is the conclusion on one db.
type State string

// The states of a db.
const (
	// Verified dbs equal what replaying the log gives.
	Verified State = "verified"
	// Unverified dbs contradict nothing, but nothing at hand could confirm them.
	Unverified State = "unverified"
	Damaged    State = "damaged"
	// Corrupt dbs have the right rows in the right places, with some bytes changed.
	Corrupt State = "rotten"
	// Misindexed dbs hold a true state, under the wrong consistent index.
	Misindexed State = "misindexed"
	Diverged   State = "diverged"
	// Foreign dbs belong to another history.
	Foreign State = "foreign"
	// Disputed dbs differ from another, and nothing proves which is right.
	Disputed State = "disputed"
)

// Wrong reports whether a db in this state would serve other data than it should.
func (s State) Wrong() bool { return s == Corrupt || s == Misindexed || s == Diverged }

// Agrees reports whether nothing speaks against a db in this state.
func (s State) Agrees() bool { return s == Verified || s == Unverified }

// Grounds is what a verdict rests on.
type Grounds string

// The grounds for a verdict.
const (
	ByReplay   Grounds = "replaying the log"
	ByMajority Grounds = "the majority of the sources"
	ByTrust    Grounds = "--trust"
	ByCopy     Grounds = "another copy of the table"
	ByLikeness Grounds = "a likeness to an entry, which is no proof"
)

// Era says how a Foreign db's history stands to the cluster's, where the files show it.
type Era string

// The eras.
const (
	// BeforeRestore is the history that a restore, or --force-new-cluster, has since replaced.
	BeforeRestore Era = "before-restore"
	// StartedEmpty is the history that a member began when it started on an empty data dir under its old flags.
	StartedEmpty Era = "started-empty"
)

// KeyState says how a key in a wrong db differs from the truth.
type KeyState string

// The ways in which a key differs.
const (
	Extra   KeyState = "extra"
	Missing KeyState = "missing"
	Changed KeyState = "changed"
)

// KeyDiff is one key that differs.
type KeyDiff struct {
	Key   string   `json:"key"`
	State KeyState `json:"state"`
}

// Reversed restates differences from the other side.
func Reversed(keys []KeyDiff) []KeyDiff {
	var out []KeyDiff
	for _, k := range keys {
		switch k.State {
		case Extra:
			k.State = Missing
		case Missing:
			k.State = Extra
		case Changed:
		}
		out = append(out, k)
	}
	return out
}

// Names lists the keys that differ.
func Names(keys []KeyDiff) []string {
	var out []string
	for _, k := range keys {
		out = append(out, k.Key)
	}
	return out
}

// Verdict is the engine's finding on one db. Bundles store it, so its JSON is fixed.
type Verdict struct {
	Source  string     `json:"source"`
	File    string     `json:"file"`
	Index   etcd.Index `json:"index"`
	State   State      `json:"state"`
	Grounds Grounds    `json:"grounds,omitempty"`
	Era     Era        `json:"era,omitempty"`
	// CheckedFrom is the first revision whose rows were held against the log, or 0.
	CheckedFrom etcd.Revision `json:"checked_from,omitempty"`
	// Revision is the db's own, and Expected the one that it should have at its index.
	Revision etcd.Revision `json:"revision"`
	Expected etcd.Revision `json:"expected_revision,omitempty"`
	// FirstRevision and FirstIndex place the earliest difference that still shows. Entry describes that entry.
	FirstRevision etcd.Revision    `json:"first_revision,omitempty"`
	FirstIndex    etcd.Index       `json:"first_index,omitempty"`
	Entry         wal.EntrySummary `json:"entry,omitzero"`
	// Keys are those that the member would serve wrongly once it had applied the whole log.
	Keys  []KeyDiff `json:"keys,omitempty"`
	Parts []string  `json:"parts,omitempty"`
}

// KeyNames lists the keys that differ.
func (v Verdict) KeyNames() []string { return Names(v.Keys) }

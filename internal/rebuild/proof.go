package rebuild

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// State is what the engine concluded about one db.
type State string

// The states of a db.
const (
	// Verified dbs equal what replaying the log gives.
	Verified State = "verified"
	// Unverified dbs contradict nothing, but nothing at hand could confirm them.
	Unverified State = "unverified"
	Damaged    State = "damaged"
	// Rotten dbs have the right rows in the right places, with some bytes changed.
	Rotten State = "rotten"
	// Misindexed dbs hold a true state, under the wrong consistent index.
	Misindexed State = "misindexed"
	Diverged   State = "diverged"
	// Foreign dbs belong to another history.
	Foreign State = "foreign"
	// Disputed dbs differ from another, and nothing proves which is right.
	Disputed State = "disputed"
)

// Wrong reports whether a db in this state would serve other data than it should.
func (s State) Wrong() bool { return s == Rotten || s == Misindexed || s == Diverged }

// Grounds is what a verdict rests on.
type Grounds string

// The grounds for a verdict.
const (
	ByReplay   Grounds = "replaying the log"
	ByBackup   Grounds = "a backup with a good checksum"
	ByMajority Grounds = "the majority of the sources"
	ByTrust    Grounds = "--trust"
	ByCopy     Grounds = "another copy of the table"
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

// Verdict is the engine's finding on one db.
type Verdict struct {
	Source  string     `json:"source"`
	File    string     `json:"file"`
	Index   etcd.Index `json:"index"`
	State   State      `json:"state"`
	Grounds Grounds    `json:"grounds,omitempty"`
	// CheckedFrom is the first revision whose rows were held against the log, or 0.
	CheckedFrom etcd.Revision `json:"checked_from,omitempty"`
	// Revision is the db's own, and Expected the one that it should have at its index.
	Revision etcd.Revision `json:"revision"`
	Expected etcd.Revision `json:"expected_revision,omitempty"`
	// FirstRevision and FirstIndex place the earliest difference that still shows. Entry describes that entry.
	FirstRevision etcd.Revision `json:"first_revision,omitempty"`
	FirstIndex    etcd.Index    `json:"first_index,omitempty"`
	Entry         string        `json:"entry,omitempty"`
	Keys          []KeyDiff     `json:"keys,omitempty"`
	Parts         []string      `json:"parts,omitempty"`
}

// KeyNames lists the keys that differ.
func (v Verdict) KeyNames() []string {
	return text.Map(v.Keys, func(k KeyDiff) string { return k.Key })
}

// LossKind sorts the reasons for which a result may lack acknowledged data.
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

// Loss is acknowledged data that a result lacks, or cannot be shown to hold.
type Loss struct {
	Kind LossKind `json:"kind"`
	Text string   `json:"text"`
	// Keys names the keys concerned, where they are known.
	Keys []string `json:"keys,omitempty"`
}

// MarshalJSON adds the keys in base64 if any is not UTF-8.
func (l Loss) MarshalJSON() ([]byte, error) {
	type plain Loss
	return json.Marshal(struct {
		plain
		ExactKeys [][]byte `json:"keys_base64,omitempty"`
	}{plain(l), text.AllExact(l.Keys)})
}

// Lossf makes a Loss.
func Lossf(kind LossKind, format string, args ...any) Loss {
	return Loss{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

// Checkpoint is the live keys at one index, in brief.
type Checkpoint struct {
	Index    etcd.Index    `json:"index"`
	Revision etcd.Revision `json:"revision"`
	Digest   mvcc.Digest   `json:"digest"`
}

// Proof says where a result came from and how far it is known to be right. It holds no values.
type Proof struct {
	// Best is the source that is furthest ahead among those that are right, and Why says why.
	Best string `json:"best_source"`
	Why  string `json:"why"`
	// Base describes the state that the last replay started from.
	Base     string    `json:"base"`
	Replayed etcd.Span `json:"replayed"`
	// Index and Term are those of the last entry that the result holds.
	Index etcd.Index `json:"index"`
	Term  uint64     `json:"term"`
	mvcc.Summary
	Version  etcd.Version `json:"version"`
	Verdicts []Verdict    `json:"verdicts,omitempty"`
	Losses   []Loss       `json:"losses,omitempty"`
	Notes    []string     `json:"notes,omitempty"`
	// Conflict says why the sources cannot be reconciled. With one, there is no result.
	Conflict string        `json:"conflict,omitempty"`
	Salvage  *mvcc.Salvage `json:"salvage,omitempty"`
	// Trail lets members on different hosts be compared at one index without moving their data.
	Trail []Checkpoint `json:"trail,omitempty"`
	// Parts checksums the result's state besides keys.
	Parts map[string]uint32 `json:"parts,omitempty"`
}

// Verdict returns the verdict on a source's own db.
func (p *Proof) Verdict(source, file string) (Verdict, bool) {
	at := slices.IndexFunc(p.Verdicts, func(v Verdict) bool { return v.Source == source && v.File == file })
	if at < 0 {
		return Verdict{}, false
	}
	return p.Verdicts[at], true
}

// Refusal is the error for a conflict, or nil.
func (p *Proof) Refusal() error {
	if p.Conflict == "" {
		return nil
	}
	return fail.Refusef("%s", p.Conflict).
		Because("Nothing proves which is right. Leave out the source that does not belong, or name the one to believe with --trust SOURCE.")
}

// Claim is the one-line statement of what is proven.
func (p *Proof) Claim() string {
	state := fmt.Sprintf("revision %d, %s", p.Revision, text.Count(p.Keys, "key"))
	if p.Index != 0 { // kine has no log
		state = fmt.Sprintf("index %d: %s", p.Index, state)
	}
	if len(p.Losses) == 0 {
		return "complete through " + state
	}
	return "not proven complete; reaches " + state
}

const trailLength = 256

// thin keeps the last checkpoints, and before them ones at round indices, which other members' trails will share.
func thin(trail []Checkpoint) []Checkpoint {
	step := etcd.Index(1)
	for len(trail)/int(step) > trailLength {
		step *= 2
	}
	var out []Checkpoint
	for i, c := range trail {
		if c.Index%step == 0 || i >= len(trail)-trailLength {
			out = append(out, c)
		}
	}
	return out
}

func (l Loss) String() string {
	if len(l.Keys) == 0 {
		return l.Text
	}
	return l.Text + ": " + text.List(l.Keys, 5)
}

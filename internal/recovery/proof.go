package recovery

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Proof says where a result came from and how far it is known to be right. It holds no values. Bundles store it.
type Proof struct {
	// Best is the source that is furthest ahead among those that are right, and Why says why.
	Best string         `json:"best_source"`
	Why  verdict.Choice `json:"why"`
	// Base describes the state that the last replay started from.
	Base     verdict.Origin `json:"base"`
	Replayed etcd.Span      `json:"replayed"`
	// Index and Term are those of the last entry that the result holds.
	Index etcd.Index `json:"index"`
	Term  uint64     `json:"term"`
	mvcc.Summary
	Version     etcd.Version         `json:"version"`
	Verdicts    []verdict.Verdict    `json:"verdicts,omitempty"`
	Losses      []verdict.Loss       `json:"losses,omitempty"`
	Assumptions []verdict.Assumption `json:"assumptions,omitempty"`
	Notes       []verdict.Note       `json:"notes,omitempty"`
	// ClusterLosses is what else a snapshot or a new cluster would lack, if it were made of the result.
	ClusterLosses []verdict.Loss `json:"cluster_losses,omitempty"`
	// Members and Alarms are the cluster's, as the sources last knew them.
	Members etcd.Membership `json:"members,omitzero"`
	Alarms  []etcd.Alarm    `json:"alarms,omitempty"`
	// Repairs has an entry for each member's data dir.
	Repairs []Repair `json:"repairs,omitempty"`
	// Conflict says why the sources cannot be reconciled. With one, there is no result.
	Conflict *verdict.Conflict `json:"conflict,omitempty"`
	Salvage  *mvcc.Salvage     `json:"salvage,omitempty"`
	// ByKey is set if the result is rebuilt key by key.
	ByKey bool `json:"by_key,omitempty"`
	// Trail lets members on different hosts be compared at one index without moving their data.
	Trail []measure.Checkpoint `json:"trail,omitempty"`
	// Parts checksums the result's state besides keys.
	Parts map[string]uint32 `json:"parts,omitempty"`
}

// Repair is a verdict.Repair as a Proof holds it.
type Repair struct {
	Source    string          `json:"source"`
	Lone      bool            `json:"lone,omitempty"`
	Index     etcd.Index      `json:"index"`
	Losses    []verdict.Loss  `json:"losses,omitempty"`
	TermKnown bool            `json:"term_known,omitempty"`
	InOwnLog  bool            `json:"in_own_log,omitempty"`
	Members   etcd.Membership `json:"members,omitzero"`
	Tail      verdict.Tail    `json:"tail,omitempty"`
	V2Keys    []string        `json:"v2_keys,omitempty"`
}

// Verdict returns the verdict on one db of a source.
func (p *Proof) Verdict(source, file string) (verdict.Verdict, bool) {
	at := slices.IndexFunc(p.Verdicts, func(v verdict.Verdict) bool { return v.Source == source && v.File == file })
	if at < 0 {
		return verdict.Verdict{}, false
	}
	return p.Verdicts[at], true
}

// Source names the source that the result is from, and says why. That is the best one, unless a wrong db goes further.
func (p *Proof) Source() (name, why string) {
	base := p.Base.Replica.Source
	v, _ := p.Verdict(base, verdict.MainDB)
	if ranked := p.Why.Ranking; v.State.Wrong() && base != p.Best && len(ranked) > 0 && ranked[0].Reach.Index < p.Base.Index {
		return base, fmt.Sprintf("it has come furthest, though it holds wrong data; %s reaches %d", p.Best, ranked[0].Reach.Index)
	}
	return p.Best, p.Why.String()
}

// RepairOf returns the state that a member may be given. A proof in a bundle of an earlier release has none.
func (p *Proof) RepairOf(source string) (Repair, bool) {
	at := slices.IndexFunc(p.Repairs, func(r Repair) bool { return r.Source == source })
	if at < 0 {
		return Repair{}, false
	}
	return p.Repairs[at], true
}

// Refusal is the error for a conflict, or nil.
func (p *Proof) Refusal() error {
	if p.Conflict == nil {
		return nil
	}
	return errs.Refusef(errs.SourcesConflict, "%s", p.Conflict).
		Because("Nothing proves which is right. Leave out the source that does not belong, or name the one to believe with --trust SOURCE.")
}

// Claim is the one-line statement of what is proven, for a use of the result that has losses or has none.
func (p *Proof) Claim(lossy bool) string {
	state := fmt.Sprintf("revision %d, %s", p.Revision, prose.Count(p.Keys, "key"))
	if p.Index != 0 { // kine has no log
		state = fmt.Sprintf("index %d: %s", p.Index, state)
	}
	if !lossy {
		return "complete through " + state
	}
	return "not proven complete; reaches " + state
}

// trailLength is how many of the last checkpoints a proof keeps, and about how many earlier ones. Members that stop
// together end within that many entries of each other. One that is further behind is fetched and compared whole.
const trailLength = 256

// thin keeps the last checkpoints, and before them ones at round indices, which other members' trails will share.
func thin(trail []measure.Checkpoint) []measure.Checkpoint {
	step := etcd.Index(1)
	for len(trail)/int(step) > trailLength {
		step *= 2
	}
	var out []measure.Checkpoint
	for i, c := range trail {
		if c.Index%step == 0 || i >= len(trail)-trailLength {
			out = append(out, c)
		}
	}
	return out
}

// Package plan holds what a changing command will do, as values: its steps, its losses, and what stands in its way.
// The planners beneath it make those values, package apply carries them out, and Render turns them into words last.
// Nothing here reads or writes a file, apart from package planfile.
package plan

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Status says whether a plan has been carried out.
type Status string

// The statuses.
const (
	Planned Status = "planned"
	Done    Status = "done"
	// Unchanged means that there was nothing to do, or that it had been done before.
	Unchanged Status = "unchanged"
)

// Decisions are what a planner returns.
type Decisions struct {
	Steps     []step.Step
	Losses    []LossCause
	Obstacles []Obstacle
	// Notes are for the operator alone. No code acts on one.
	Notes []string
}

// Notef adds a note.
func (d *Decisions) Notef(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}

// Add appends further decisions.
func (d *Decisions) Add(more Decisions) {
	d.Steps = append(d.Steps, more.Steps...)
	d.Losses = append(d.Losses, more.Losses...)
	d.Obstacles = append(d.Obstacles, more.Obstacles...)
	d.Notes = append(d.Notes, more.Notes...)
}

// Plan is what a command would do, or has done. Report is its form for people and other programs.
type Plan struct {
	Command string
	Status  Status
	Summary string
	Decisions
	// Data is nil for undo and cleanup.
	Data *Data
	// AtTime is nil unless the state was chosen by time.
	AtTime      *clock.Point
	Backups     []Taken
	GivenUp     GivenUp
	Assumptions []Assumption
	Risks       Risks
	Places      []Place
	// Next holds the commands to run once the plan has been carried out.
	Next []shell.Command
	// Back reverses a job whose services were managed.
	Back []shell.Command

	// Started is set when the command has also started the services.
	Started   bool
	Token     string
	ClusterID etcd.ID

	// buckets is the digest of what the result holds besides keys, which Data's hash leaves out.
	buckets [sha256.Size]byte
}

// New starts a plan.
func New(command string) *Plan { return &Plan{Command: command, Status: Planned} }

// Data is the state that a plan installs or writes.
type Data struct {
	// Source is the source that is furthest ahead among those that are right, and Why says why.
	Source string `json:"best_source"`
	Why    string `json:"why"`
	// Claim says what is proven about the state that was rebuilt from the sources.
	Claim string `json:"claim"`
	// Index is the last raft entry that the state holds.
	Index etcd.Index `json:"index"`
	// Revision, Keys and Hash are those of the result, after any bump or edit.
	Revision etcd.Revision `json:"revision"`
	Keys     int           `json:"keys"`
	Hash     uint32        `json:"hash"`
	Version  etcd.Version  `json:"etcd_version"`
	Size     int64         `json:"db_size"`
	Salvage  *mvcc.Salvage `json:"salvage,omitempty"`
	// Census is set if the state was rebuilt key by key.
	Census *Census `json:"census,omitempty"`
}

// DataOf measures the image that will be written. It leaves out where that came from.
func DataOf(im *mvcc.Image) *Data {
	d := &Data{Revision: im.Revision()}
	parallel.Do(func() {
		hash, _ := im.HashKV(0) // the current revision can always be hashed
		d.Hash = hash.Hash
	}, func() { d.Keys, d.Size = im.Summary().Keys, im.Size() })
	return d
}

// Place is one target of a plan.
type Place struct {
	// Place is the data dir as it was named.
	Place string `json:"place"`
	// Name, MemberID and PeerURLs are those of the member that it is to hold.
	Name     string   `json:"name,omitempty"`
	MemberID etcd.ID  `json:"member_id,omitempty"`
	PeerURLs []string `json:"peer_urls,omitempty"`
	Needed   int64    `json:"bytes_needed"`
	Free     int64    `json:"bytes_free"`
	// Kept is where the replaced files are, or will be, kept.
	Kept string `json:"kept_in,omitempty"`
}

// Describe records a rebuilt state: where it came from, and the image that will be written. The plan must have all its
// losses by then, since a plan with any loss claims nothing complete.
func (p *Plan) Describe(proof *recovery.Proof, census *verdict.Census, im *mvcc.Image) {
	d := DataOf(im)
	d.Source, d.Why = proof.Source()
	d.Claim = proof.Claim(len(p.Losses) > 0)
	d.Index, d.Version, d.Salvage, d.Census = proof.Index, proof.Version, proof.Salvage, censusOf(census)
	p.Data, p.buckets = d, sha256.Sum256(fmt.Append(nil, im.Buckets))
	p.DescribeRebuild(proof, census)
}

// DescribeRebuild is the part of Describe that needs no image, and so can be had from Facts. Those have no census.
func (p *Plan) DescribeRebuild(proof *recovery.Proof, census *verdict.Census) {
	p.Steps = slices.Insert(p.Steps, 0, step.Step(step.Rebuild{Base: proof.Base, Replayed: proof.Replayed, ByKey: census != nil || proof.ByKey}))
	p.Notes = append(p.Notes, NotesOf(proof)...)
	if census != nil {
		p.Add(besidesKeys(census))
	}
	for _, a := range assumptionsOf(proof) {
		p.Assumptions = append(p.Assumptions, a)
		if a.Kind == verdict.UnfinishedWrite || a.Kind == verdict.Trusted || a.Kind == verdict.LaterParts {
			p.Notes = append(p.Notes, a.Text) // programs written for earlier releases look for these there
		}
	}
	for _, v := range proof.Verdicts {
		isSeed := func(l verdict.Loss) bool { return l.Cause == verdict.Seeded && l.Of.Source == v.Source }
		if !slices.ContainsFunc(proof.Losses, isSeed) {
			p.noteVerdict(v)
		}
	}
}

var wrongStates = map[verdict.State]string{
	verdict.Corrupt:    "is corrupt",
	verdict.Diverged:   "has diverged",
	verdict.Misindexed: "has a wrong consistent index",
}

// noteVerdict tells of a source that the result leaves out or overrules.
func (p *Plan) noteVerdict(v verdict.Verdict) {
	superseded := v.Era == verdict.BeforeRestore && v.File == verdict.MainDB
	if superseded && !hasLoss(p.Losses, verdict.NewerLoss) {
		p.Notef("%s is from before the cluster was restored or reset, and is not used", v.Source)
	}
	if v.State.Wrong() {
		items := append(v.KeyNames(), v.Parts...)
		p.Notef("the db of %s %s, as shown by %s. It is wrong in %s: %s",
			v.Source, wrongStates[v.State], v.Grounds, prose.Count(len(v.Keys)+len(v.Parts), "item"), prose.List(items, 5))
	}
}

// RequireConsent blocks a plan that has losses, unless the operator has accepted them.
func (p *Plan) RequireConsent(accepted bool) {
	if len(p.Losses) > 0 && !accepted {
		p.Obstacles = append(p.Obstacles, NoConsent{})
	}
}

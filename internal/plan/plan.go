// Package plan is what every changing command reports, before and after it acts, and the file that --save-plan writes.
package plan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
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

// Plan is what a command would do, or has done.
type Plan struct {
	SchemaVersion int    `json:"schema_version"`
	Command       string `json:"command"`
	Status        Status `json:"status"`
	Summary       string `json:"summary"`
	// Data describes the keys that result. It is null for undo and cleanup.
	Data   *Data           `json:"data"`
	Losses []recovery.Loss `json:"losses"`
	// Assumptions are what the result rests on, besides what is proven. They need no consent.
	Assumptions []recovery.Assumption `json:"assumptions"`
	Steps       []string              `json:"steps"`
	Places      []Place               `json:"places"`
	Notes       []string              `json:"notes"`
	// Blockers are what must be settled before --apply goes ahead.
	Blockers []Blocker `json:"blockers"`
	// Next holds the commands to run once the plan has been carried out.
	Next []string `json:"next"`

	// Started is set when the command has also started the services.
	Started   bool    `json:"started,omitempty"`
	Token     string  `json:"token,omitempty"`
	ClusterID etcd.ID `json:"cluster_id,omitempty"`
}

// New starts a plan.
func New(command string) *Plan {
	return &Plan{
		SchemaVersion: jsonout.SchemaVersion, Command: command, Status: Planned,
		Losses: []recovery.Loss{}, Assumptions: []recovery.Assumption{},
		Steps: []string{}, Places: []Place{}, Notes: []string{}, Blockers: []Blocker{}, Next: []string{},
	}
}

// Listed returns the plan with every list in place, since null in JSON stands for what could not be read.
func Listed(p *Plan) *Plan {
	out := *p
	out.Losses, out.Steps, out.Places = list(p.Losses), list(p.Steps), list(p.Places)
	out.Assumptions = list(p.Assumptions)
	out.Notes, out.Blockers, out.Next = list(p.Notes), list(p.Blockers), list(p.Next)
	return &out
}

func list[T any](items []T) []T { return append([]T{}, items...) }

// Data is the state that a plan installs or writes.
type Data struct {
	Source string `json:"best_source"`
	Why    string `json:"why"`
	// Claim says what is proven about the state that was rebuilt from the sources.
	Claim string     `json:"claim"`
	Index etcd.Index `json:"index"`
	// Revision, Keys and Hash are those of the result, after any bump or edit.
	Revision etcd.Revision `json:"revision"`
	Keys     int           `json:"keys"`
	Hash     uint32        `json:"hash"`
	Version  etcd.Version  `json:"etcd_version"`
	Size     int64         `json:"db_size"`
	Salvage  *mvcc.Salvage `json:"salvage,omitempty"`
}

// Place is one data dir that a plan touches.
type Place struct {
	Place    string   `json:"place"`
	Name     string   `json:"name,omitempty"`
	MemberID etcd.ID  `json:"member_id,omitempty"`
	PeerURLs []string `json:"peer_urls,omitempty"`
	Needed   int64    `json:"bytes_needed"`
	Free     int64    `json:"bytes_free"`
	// Kept is where the replaced files are, or will be, kept.
	Kept string `json:"kept_in,omitempty"`
}

// Blocker is one reason for which a plan cannot be applied as it stands.
type Blocker struct {
	Reason string `json:"reason"`
	// Flag lifts it, or else Commands do.
	Flag     string   `json:"flag,omitempty"`
	Commands []string `json:"commands,omitempty"`
	// Failure is set when the cause is no safety rule, such as a full disk.
	Failure bool `json:"-"`
}

// AcceptLoss is the flag that lets a plan with losses go ahead.
const AcceptLoss = "--accept-data-loss"

// Stepf adds a step.
func (p *Plan) Stepf(format string, args ...any) {
	p.Steps = append(p.Steps, fmt.Sprintf(format, args...))
}

// Notef adds a note.
func (p *Plan) Notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// Describe records a rebuilt state: where it came from, and the image that will be written. All of the plan's losses must
// be in it by then, since they decide what it claims.
func (p *Plan) Describe(proof *recovery.Proof, im *mvcc.Image) {
	hash, _ := im.HashKV(0) // the current revision can always be hashed
	p.Data = &Data{
		Source: proof.Best, Why: proof.Why, Claim: proof.Claim(p.Losses), Index: proof.Index, Revision: im.Revision(), Keys: im.Summary().Keys,
		Hash: hash.Hash, Version: proof.Version, Size: im.Size(), Salvage: proof.Salvage,
	}
	step := "Take " + proof.Base
	if n := proof.Replayed.Len(); n > 0 && proof.Replayed.Last > 0 {
		entries := fmt.Sprintf("%s (%s)", prose.Count(n, "entry"), proof.Replayed)
		if slices.ContainsFunc(proof.Losses, func(l recovery.Loss) bool { return l.Kind == verdict.GapLoss }) {
			entries = "what is left of " + entries
		}
		step += ", and replay " + entries + " through etcd's applier"
	}
	p.Steps, p.Notes = slices.Insert(p.Steps, 0, step+"."), append(p.Notes, proof.Notes...)
	p.Assumptions = append(p.Assumptions, proof.Assumptions...)
	for _, a := range proof.Assumptions {
		if a.Kind == verdict.UnfinishedWrite || a.Kind == verdict.Trusted || a.Kind == verdict.LaterParts {
			p.Notes = append(p.Notes, a.Text) // programs written for earlier releases look for these there
		}
	}
	for _, v := range proof.Verdicts {
		if v.Era == verdict.BeforeRestore && v.File == verdict.MainDB && !slices.ContainsFunc(p.Losses, func(l recovery.Loss) bool { return l.Kind == verdict.NewerLoss }) {
			p.Notef("%s is from before the cluster was restored or reset, and is not used", v.Source)
		}
		if v.State.Wrong() {
			p.Notef("the db of %s is %s, as shown by %s. It is wrong in %s: %s",
				v.Source, v.State, v.Grounds, prose.Count(len(v.Keys)+len(v.Parts), "item"), prose.List(append(v.KeyNames(), v.Parts...), 5))
		}
	}
}

// RequireConsent blocks a plan that has losses, unless the operator has accepted them.
func (p *Plan) RequireConsent(accepted bool) {
	if len(p.Losses) > 0 && !accepted {
		p.Blockers = append(p.Blockers, Blocker{Reason: "it loses acknowledged data, or cannot prove that it does not", Flag: AcceptLoss})
	}
}

// Refusal is the error for applying a plan that has blockers, or nil.
func (p *Plan) Refusal() error {
	if len(p.Blockers) == 0 {
		return nil
	}
	refusal := errs.Refusef(errs.DataLoss, "%s", p.Blockers[0].Reason)
	if !slices.ContainsFunc(p.Blockers, func(b Blocker) bool { return !b.Failure }) {
		refusal.Kind = errs.Failed
	}
	for i, b := range p.Blockers {
		if i > 0 {
			refusal.Because("Also, " + b.Reason + ".")
		}
		if b.Flag == AcceptLoss {
			refusal.Because(xslices.Map(p.Losses, func(l recovery.Loss) string { return "- " + l.String() })...)
		}
		if b.Flag != "" {
			refusal.Because("If that is what you want, add " + b.Flag + ".")
		}
		refusal.Try(xslices.Map(b.Commands, shell.Line)...)
	}
	return refusal.Because("Nothing was changed.")
}

// Signature tells whether two requests are the same.
func Signature[T any](request T) string {
	data, _ := json.Marshal(request) // requests are plain data
	return fmt.Sprintf("%x", sha256.Sum256(data))[:32]
}

// Format is the version of a saved plan.
const Format = 1

// Input is the fingerprint that a source or place had when a plan was made.
type Input struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
}

// Saved is a plan file. Request holds the command's options, with all that was random or derived filled in.
type Saved[Request any] struct {
	Format int `json:"format"`
	*Plan
	Request Request `json:"request"`
	Inputs  []Input `json:"inputs"`
	// Snapshot names a file beside the plan that holds the result, for hosts that cannot reach the sources.
	Snapshot string `json:"snapshot,omitempty"`
}

// Save writes the plan file.
func (s Saved[Request]) Save(path string) error {
	s.Format, s.Plan = Format, Listed(s.Plan)
	// JSON would change such a name, and the plan would then act on another folder.
	if request, err := json.Marshal(s.Request); err != nil || bytes.Contains(bytes.ReplaceAll(request, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return cmp.Or(err, error(errs.Usagef("a plan cannot record a path, name or prefix that is not UTF-8").Because("Rename it, or run the command with --apply and without --save-plan.")))
	}
	if old, err := Load[json.RawMessage](path); err == nil && old.Snapshot == "" {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return scratch.Output(path, func(f *os.File) error {
		out := json.NewEncoder(f)
		out.SetIndent("", "  ")
		return out.Encode(s)
	})
}

// maxSize leaves room for losses that list every key of a large cluster.
const maxSize = 256 << 20

// Load reads a plan file.
func Load[Request any](path string) (*Saved[Request], error) {
	content, err := textfile.ReadUpTo(path, maxSize)
	if err != nil {
		return nil, errs.New("cannot read the plan: %w", err)
	}
	return Parse[Request](path, []byte(content))
}

// Parse decodes a plan file.
func Parse[Request any](path string, content []byte) (*Saved[Request], error) {
	var s Saved[Request]
	switch err := json.Unmarshal(content, &s); {
	case s.Format > Format:
		return nil, errs.New("%s is a plan of format %d, from a later release of etcd-rescue", path, s.Format)
	case err != nil:
		return nil, errs.New("%s is not a plan: %s", path, describe(content, err))
	case s.Format < 1 || s.Plan == nil || s.Data == nil:
		return nil, errs.New("%s is not a plan that --save-plan wrote", path)
	}
	return &s, nil
}

func describe(content []byte, err error) string {
	cause := err.Error()
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		cause = fmt.Sprintf("line %d: %s", bytes.Count(content[:syntax.Offset], []byte("\n"))+1, cause)
		cause = cmp.Or(textfile.LikelyMistake(string(content)), cause)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		cause = fmt.Sprintf("%s cannot be a JSON %s", cmp.Or(strings.TrimPrefix(wrong.Field, "Plan."), "a plan"), wrong.Value)
	}
	return cause
}

// Changed is the refusal for a plan whose input is no longer as it was.
func Changed(name string) error {
	return errs.Refusef(errs.InputChanged, "%s has changed since the plan was made", name).Because("The plan may no longer be right, so nothing was written. Make a new one.")
}

// Check refuses unless each input, and the result, are as they were when the plan was saved.
func (s *Saved[Request]) Check(now []Input, result *Data) error {
	for _, in := range now {
		if at := slices.IndexFunc(s.Inputs, func(old Input) bool { return old.Name == in.Name }); at >= 0 && s.Inputs[at] != in {
			return Changed(in.Name)
		}
	}
	if result != nil && (result.Hash != s.Data.Hash || result.Revision != s.Data.Revision) {
		return errs.Refusef(errs.InputChanged, "the plan promised revision %d with hash %d, and its sources now give revision %d with hash %d", s.Data.Revision, s.Data.Hash, result.Revision, result.Hash).
			Because("Nothing was written. Make a new plan.")
	}
	return nil
}

package inspect

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/compare"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Comparison says which sources are right, and which is furthest ahead. What could not be determined is nil.
type Comparison struct {
	SchemaVersion int `json:"schema_version"`
	// Verdict says it all in a few sentences.
	Verdict string `json:"verdict"`
	// BestSource is the furthest ahead of those that are right.
	BestSource *string `json:"best_source"`
	// Diverged lists the sources that are shown to be wrong. It is empty when they differ and nothing decides between them.
	Diverged []string `json:"diverged"`
	// The first divergent entry is the earliest that still shows: compaction can hide earlier ones.
	FirstDivergentIndex    *uint64      `json:"first_divergent_index"`
	FirstDivergentRevision *int64       `json:"first_divergent_revision"`
	FirstDivergentEntry    *string      `json:"first_divergent_entry"`
	Sources                []Standing   `json:"sources"`
	Differences            []Difference `json:"differences"`
	Findings               []Finding    `json:"findings"`
	// Caveats is as in Report.
	Caveats []string `json:"caveats,omitempty"`
	// Diff is the shell command that says what changed between the earliest and the latest of the sources that are right. It
	// is empty unless those are at different revisions.
	Diff string `json:"diff,omitempty"`
}

// Standing is how one source came out.
type Standing struct {
	Member
	// State is one of the State constants, such as StateAgrees.
	State string `json:"state"`
	// Grounds is what shows it to be wrong.
	Grounds string `json:"grounds,omitempty"`
	// Parts names what differs besides keys: leases, auth, membership and the like.
	Parts []string `json:"differs_in,omitempty"`
}

// Difference is a key on which sources disagree, once they are brought to one index.
type Difference struct {
	Key string `json:"key"`
	// ExactKey is set when the key is not UTF-8, which JSON cannot hold.
	ExactKey []byte `json:"key_base64,omitempty"`
	// Resource is the Kubernetes resource, or else the key's folder.
	Resource  string   `json:"resource"`
	PresentOn []string `json:"present_on"`
	// On says, for each source that differs, whether the key is "extra", "missing" or "changed" there.
	On map[string]string `json:"on"`
}

// Healthy reports whether nothing above info was found.
func (c *Comparison) Healthy() bool { return healthy(c.Findings) }

// The values of Standing.State.
const (
	// StateAgrees means that the source holds what it should at its index. It may be behind the others.
	StateAgrees = string(compare.Agrees)
	// StateNotCompared means that the source is in use, or cannot be read.
	StateNotCompared = string(compare.NotCompared)
	// StateUnconfirmed means that nothing contradicts the source, but no log links it to the others.
	StateUnconfirmed = string(compare.Unconfirmed)
	// StateDamaged means that some of its db cannot be read.
	StateDamaged = string(verdict.Damaged)
	// StateCorrupt means that it has the right rows in the right places, with some bytes changed.
	StateCorrupt = string(verdict.Corrupt)
	// StateMisindexed means that it holds a true state under the wrong consistent index.
	StateMisindexed = string(verdict.Misindexed)
	// StateDiverged means that it has skipped or repeated writes.
	StateDiverged = string(verdict.Diverged)
	// StateForeign means that it belongs to another history.
	StateForeign = string(verdict.Foreign)
	// StateDisputed means that it differs from another source, and nothing proves which is right.
	StateDisputed = string(verdict.Disputed)
)

// Compare brings members and backups of one cluster to one index, and says which of them have diverged, where, and in
// which keys. A source that is merely behind agrees.
func Compare(ctx context.Context, sources []string, access Access) (*Comparison, error) {
	c, err := compareSources(ctx, sources, access)
	return c, Explain(err, access)
}

func compareSources(ctx context.Context, sources []string, access Access) (*Comparison, error) {
	s := session.Open(session.Options(access))
	defer s.Close()
	sites, err := s.Locate(ctx, sources...)
	if err == nil && !anyBundle(sites) {
		sites, err = s.TakeBackups(ctx, sites, backups.Need{AllowBare: true})
	}
	switch {
	case err != nil:
		return nil, err
	case anyBundle(sites):
		return compareBundles(ctx, sites, s.Remote())
	case len(sites) < 2:
		return nil, tooFewToCompare(sites[0].Name)
	}
	members, err := s.ExamineAll(ctx, sites, session.Check{ReadOptions: source.Whole})
	if err != nil {
		return nil, err
	}
	joint, err := join(ctx, s, sites, members)
	if err != nil {
		return nil, err
	}
	return newComparison(sources, members, joint, nil, s.Remote(), true)
}

func tooFewToCompare(name string) error {
	return errs.Usagef("compare takes at least two different sources, or a bundle that holds them").
		Try(shell.Rescue("diagnose", "--deep", name))
}

// join does the part of a comparison that needs the data.
func join(ctx context.Context, s *session.Session, sites []*session.Site, members []*facts.Source) (joint bundle.Joint, err error) {
	result, err := s.Judge(ctx, sites, members)
	if result == nil {
		return joint, err
	}
	joint.Proof = &result.Proof
	if result.Fork != nil {
		joint.Fork = &bundle.Fork{Index: result.Fork.Index, Entry: result.Fork.Entry}
	}
	return joint, nil
}

// newComparison does the rest. unlinked names the sources of which it is known only that nothing contradicts them.
// hasData is false for the sources of a bundle.
func newComparison(
	sources []string, members []*facts.Source, joint bundle.Joint, unlinked []string, remote shell.Remote, hasData bool,
) (*Comparison, error) {
	proof := joint.Proof
	if proof != nil && joint.Levelled != nil {
		proof.Verdicts = joint.Levelled
	}
	cases := diagnose.Cases(&facts.Survey{Members: members, Joint: proof}, diagnose.Options{})
	findings := compare.Findings(cases, proof)
	if proof == nil {
		failure := errs.New("fewer than two of the sources can be compared")
		for _, f := range findings {
			failure.Because(f.Source + ": " + f.Summary)
		}
		return nil, failure.Try(shell.Rescue("diagnose").With(sources...))
	}
	const bytesPerKey = 600
	differing := 0
	for _, v := range proof.Verdicts {
		differing += len(v.Keys)
	}
	if err := memory.Need("to list the keys that differ", int64(differing)*bytesPerKey); err != nil {
		return nil, err
	}
	in := compare.Input{Cases: cases, Proof: proof, Unlinked: unlinked}
	if fork := joint.Fork; fork != nil {
		in.Fork = compare.Divergence{Index: fork.Index, Entry: fork.Entry.String()}
	}
	r := compare.Run(in)
	c := &Comparison{
		SchemaVersion:          jsonout.SchemaVersion,
		Verdict:                report.ComparisonVerdict(r, proof),
		BestSource:             jsonout.If(r.Best != "", r.Best),
		Diverged:               append([]string{}, r.Wrong()...),
		FirstDivergentIndex:    jsonout.If(r.First.Index != 0, uint64(r.First.Index)),
		FirstDivergentRevision: jsonout.If(r.First.Revision != 0, int64(r.First.Revision)),
		FirstDivergentEntry:    jsonout.If(r.First.Entry != "", r.First.Entry),
		Differences:            xslices.Map(r.Differences, newDifference),
		Findings:               publicFindings(report.Findings(findings, remote)),
	}
	if lag := r.Lag; lag != nil && hasData {
		c.Diff = remote.Format(shell.Rescue("diff", lag.Earliest, lag.Latest))
	}
	for i, s := range r.Standings {
		c.Sources = append(c.Sources, Standing{
			Member: newMember(cases[i], findings), State: string(s.State), Grounds: string(s.Grounds), Parts: s.Parts,
		})
	}
	return c, nil
}

func newDifference(d compare.Difference) Difference {
	on := map[string]string{}
	for name, state := range d.On {
		on[name] = string(state)
	}
	return Difference{Key: d.Key, ExactKey: jsonout.Exact(d.Key), Resource: history.Resource(d.Key), PresentOn: d.PresentOn, On: on}
}

package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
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
}

// Standing is how one source came out.
type Standing struct {
	Member
	// State is "agrees", "not compared", "unconfirmed", "damaged", "rotten", "misindexed", "diverged", "foreign" or "disputed".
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

// The states that are not the engine's own.
const (
	agrees      = "agrees"
	notCompared = "not compared"
	unconfirmed = "unconfirmed"
)

// Compare brings members and backups of one cluster to one index, and says which of them have diverged, where, and in
// which keys. A source that is merely behind agrees.
func Compare(ctx context.Context, sources []string, reach Access) (*Comparison, error) {
	s := session.Open(session.Options(reach))
	defer s.Close()
	sites, err := s.Locate(ctx, sources...)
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
	return compare(sources, members, joint, nil, s.Remote())
}

func tooFewToCompare(name string) error {
	return errs.Usagef("compare takes at least two different sources, or a bundle that holds them").Try(shell.Rescue("diagnose", "--deep", name))
}

// join does the part of a comparison that needs the data.
func join(ctx context.Context, s *session.Session, sites []*session.Site, members []*facts.Source) (joint bundle.Joint, err error) {
	result, err := s.Judge(ctx, sites, members)
	if result == nil {
		return joint, err
	}
	if joint.Proof = &result.Proof; result.Fork != nil {
		joint.Fork = &bundle.Fork{Index: result.Fork.Index, Entry: result.Fork.Entry}
	}
	return joint, nil
}

// compare does the rest. unlinked names the sources of which it is known only that nothing contradicts them.
func compare(sources []string, members []*facts.Source, joint bundle.Joint, unlinked []string, remote shell.Remote) (*Comparison, error) {
	survey := &facts.Survey{Members: members, Joint: joint.Proof}
	if joint.Proof != nil && joint.Levelled != nil {
		survey.Joint.Verdicts = joint.Levelled
	}
	cases := diagnose.Cases(survey, diagnose.Options{Remote: remote})
	findings := slices.DeleteFunc(diagnose.Run(cases), func(f Finding) bool { return f.Severity == diagnose.Info && f.ID != "db-locked" })
	if survey.Joint == nil {
		failure := errs.New("fewer than two of the sources can be compared")
		for _, f := range findings {
			failure.Because(f.Source + ": " + f.Summary)
		}
		return nil, failure.Try(shell.Rescue(append([]string{"diagnose"}, sources...)...))
	}
	c := &Comparison{SchemaVersion: jsonout.SchemaVersion, Diverged: []string{}, Findings: findings}
	c.take(cases, survey.Joint)
	for i, s := range c.Sources {
		if s.State == agrees && slices.Contains(unlinked, s.Source) {
			c.Sources[i].State = unconfirmed
		}
	}
	if survey.Joint.Conflict != "" {
		c.adviseTrust(cases, remote)
	}
	if fork := joint.Fork; fork != nil && (c.FirstDivergentIndex == nil || uint64(fork.Index) < *c.FirstDivergentIndex) {
		c.FirstDivergentIndex, c.FirstDivergentEntry = new(uint64(fork.Index)), &fork.Entry
	}
	c.Verdict = c.sumUp(survey.Joint)
	return c, nil
}

func (c *Comparison) take(cases []*diagnose.Case, proof *recovery.Proof) {
	c.BestSource = jsonout.If(proof.Conflict == "", proof.Best)
	var first verdict.Verdict
	states := map[string]map[string]string{}
	for _, one := range cases {
		v, judged := proof.Verdict(one.Name, source.DBName)
		standing := Standing{Member: summarise(one), State: string(v.State), Grounds: string(v.Grounds), Parts: v.Parts}
		switch {
		case !judged:
			standing.State = notCompared
		case v.State.Wrong():
			c.Diverged = append(c.Diverged, one.Name)
		case v.State != verdict.Verified && v.State != verdict.Unverified:
		case proof.Conflict != "":
			standing.State = string(verdict.Disputed)
		default:
			standing.State = agrees
		}
		if v.FirstRevision != 0 && (first.FirstRevision == 0 || v.FirstRevision < first.FirstRevision) || first.FirstRevision == 0 && v.FirstIndex != 0 {
			first = v
		}
		for _, k := range v.Keys {
			if states[k.Key] == nil {
				states[k.Key] = map[string]string{}
			}
			states[k.Key][one.Name] = string(k.State)
		}
		c.Sources = append(c.Sources, standing)
	}
	c.FirstDivergentIndex, c.FirstDivergentEntry = jsonout.If(first.FirstIndex != 0, uint64(first.FirstIndex)), jsonout.If(first.Entry != "", first.Entry)
	c.FirstDivergentRevision = jsonout.If(first.FirstRevision != 0, int64(first.FirstRevision))
	c.Differences = xslices.Map(slices.Sorted(maps.Keys(states)), func(key string) Difference { return c.difference(key, states[key]) })
	c.markUnconfirmed(cases)
}

func (c *Comparison) difference(key string, on map[string]string) Difference {
	d := Difference{Key: key, ExactKey: jsonout.Exact(key), Resource: history.Resource(key), PresentOn: []string{}, On: on}
	belongs := !slices.Contains(slices.Collect(maps.Values(on)), string(verdict.Extra))
	for _, s := range c.Sources {
		compared := s.State != notCompared && s.State != string(verdict.Damaged) && s.State != string(verdict.Foreign)
		if state := on[s.Source]; state == "" && belongs && compared || state != "" && state != string(verdict.Missing) {
			d.PresentOn = append(d.PresentOn, s.Source)
		}
	}
	return d
}

// markUnconfirmed tells "agrees" from "nothing contradicts it": a db that no log links to the best one's was compared
// only in the rows that both still hold.
func (c *Comparison) markUnconfirmed(cases []*diagnose.Case) {
	var runs []etcd.Span
	var furthest *diagnose.Case
	for i, one := range cases {
		if one.WAL != nil && one.Holder == nil {
			runs = append(runs, one.WAL.Runs...)
		}
		if one.Kine != nil {
			return // the engine has held the tables to each other as far as anything can
		}
		if c.Sources[i].State == agrees && (furthest == nil || one.DB.Index > furthest.DB.Index) {
			furthest = one
		}
	}
	slices.SortFunc(runs, func(a, b etcd.Span) int { return cmp.Compare(a.First, b.First) })
	for i, one := range cases {
		if c.Sources[i].State != agrees || one.DB.Revision == furthest.DB.Revision {
			continue
		}
		if len(wal.Missing(runs, etcd.Span{First: one.DB.Index + 1, Last: furthest.DB.Index})) > 0 {
			c.Sources[i].State = unconfirmed
		}
	}
}

// adviseTrust replaces the advice to run compare with the ways on from it.
func (c *Comparison) adviseTrust(cases []*diagnose.Case, remote shell.Remote) {
	names := xslices.Map(cases, func(one *diagnose.Case) string { return one.Name })
	for i, f := range c.Findings {
		if slices.Equal(f.Next, []string{remote.Format(shell.Rescue(append([]string{"compare"}, names...)...))}) {
			c.Findings[i].Advice = "Add another member's data dir to decide it. Failing that, choose the source to believe; restore takes --trust too."
			c.Findings[i].Next = []string{remote.Format(shell.Rescue(slices.Concat([]string{"export"}, names, []string{"--to", "rescued.db", "--trust", "SOURCE"})...))}
		}
	}
}

func (c *Comparison) sumUp(proof *recovery.Proof) string {
	if proof.Conflict != "" {
		return "The sources disagree, and nothing proves which is right: " + proof.Conflict + "."
	}
	in := func(states ...string) (names []string) {
		for _, s := range c.Sources {
			if slices.Contains(states, s.State) {
				names = append(names, s.Source)
			}
		}
		return names
	}
	var said string
	for _, s := range c.Sources {
		if slices.Contains(c.Diverged, s.Source) {
			said += fmt.Sprintf("%s has diverged, as shown by %s. ", s.Source, s.Grounds)
		}
	}
	if slices.ContainsFunc(c.Sources, func(s Standing) bool { return s.Grounds == string(verdict.ByMajority) }) {
		said += "The log does not reach back to the fork, so that is a vote and not a proof. "
	}
	if names := in(agrees); len(names) > 1 {
		said += prose.List(names, 7) + " agree. "
	}
	if names := in(unconfirmed); len(names) > 0 {
		said += "No log leads from " + prose.List(names, 7) + " to the others: the rows that they share agree, and the rest cannot be compared. "
	}
	if names := in(notCompared, string(verdict.Damaged)); len(names) > 0 {
		said += "The keys of " + prose.List(names, 7) + " could not be compared. "
	}
	if slices.Contains(c.Diverged, proof.Best) {
		c.BestSource = nil
		return said + "No source is right as it stands."
	}
	return said + "The best source is " + proof.Best + ": " + proof.Why + "."
}

// Package diagnose turns Facts into Findings. A rule is a value with a pure function; docs/findings.md is generated from
// the list.
package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	// Error means that etcd will not start, will not take writes, or serves wrong data.
	Error Severity = "error"
	// Warning means that etcd runs, and something needs attention.
	Warning Severity = "warning"
	Info    Severity = "info"
)

func (s Severity) rank() int { return slices.Index([]Severity{Error, Warning, Info}, s) }

// Finding is one thing that is wrong, or worth knowing.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Source   string   `json:"source"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Consequences are what follows from this cause, including what would otherwise be findings of their own.
	Consequences []string `json:"consequences,omitempty"`
	// Risk says what data is, or is not, at stake.
	Risk string `json:"risk,omitempty"`
	// Advice explains Next, which holds commands to run.
	Advice  string   `json:"advice,omitempty"`
	Next    []string `json:"next"`
	Prevent []string `json:"prevent,omitempty"`
}

// Problem is what a rule finds on one source. Run makes a Finding of it, whose fields these are.
type Problem struct {
	Severity     Severity
	Summary      string
	Evidence     []string
	Consequences []string
	Risk         string
	Advice       string
	Next         []shell.Command
	Prevent      []string
}

// Rule is one kind of finding.
type Rule struct {
	ID  string
	Doc string
	// Logs are the lines, or parts of lines, by which etcd shows it.
	Logs []string
	Fix  string
	// Explains lists the rules whose findings on the same source follow from this one's.
	Explains []string
	// Kills lists the boot checks that this cause can make fail.
	Kills []forecast.Check
	// Kinds limits the rule to some kinds of source. Nil means data dirs.
	Kinds []source.Kind
	// Live is set for rules that hold while etcd is running and the files are changing.
	Live bool
	Run  func(*Case) *Problem
}

// All is every rule, causes before their consequences.
func All() []Rule {
	return slices.Concat(hostRules, backupRules, dbRules, walRules, stateRules, clusterRules, kineRules, k3sRules, kubeRules)
}

// Case is one source as a rule sees it.
type Case struct {
	*facts.Source
	Survey *facts.Survey
	Boot   forecast.Forecast
	// Quota is --quota-backend-bytes, or 0 if it is not known.
	Quota int64
	// Cases holds every source's, this one included.
	Cases []*Case

	remote shell.Remote
}

// Options is what the operator adds to the facts.
type Options struct {
	Version etcd.Version
	Quota   int64
	Remote  shell.Remote
}

// Cases prepares each source for the rules.
func Cases(survey *facts.Survey, opts Options) []*Case {
	cases := make([]*Case, len(survey.Members))
	for i, m := range survey.Members {
		cases[i] = &Case{Source: m, Survey: survey, Quota: opts.Quota, Cases: cases, remote: opts.Remote}
		if m.Kind == source.DataDir {
			cases[i].Boot = forecast.Predict(m, opts.Version)
		}
		if m.Node != nil {
			cases[i].Quota = cmp.Or(opts.Quota, m.Node.Quota)
		}
	}
	return cases
}

// Run applies every rule to every case, and returns the findings, worst first.
func Run(cases []*Case) []Finding {
	findings := []Finding{}
	for _, c := range cases {
		findings = append(findings, c.findings()...)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity.rank(), b.Severity.rank()) })
	return findings
}

func (r Rule) appliesTo(c *Case) bool {
	return (c.Holder == nil || r.Live) && (r.Kinds == nil && c.Kind == source.DataDir || slices.Contains(r.Kinds, c.Kind))
}

func (c *Case) findings() []Finding {
	var found []Finding
	var rules []Rule
	for _, rule := range All() {
		if !rule.appliesTo(c) {
			continue
		}
		f := rule.Run(c)
		if f == nil {
			continue
		}
		if cause := slices.IndexFunc(rules, func(r Rule) bool { return slices.Contains(r.Explains, rule.ID) }); cause >= 0 {
			found[cause].Consequences = append(found[cause].Consequences, f.Summary+" ("+rule.ID+")")
			rules[cause].Kills = slices.Concat(rules[cause].Kills, rule.Kills)
			if f.Severity.rank() < found[cause].Severity.rank() {
				found[cause].Severity = f.Severity
			}
			continue
		}
		rules = append(rules, rule)
		found = append(found, Finding{
			ID: rule.ID, Severity: f.Severity, Source: c.Name, Summary: f.Summary, Evidence: append([]string{}, f.Evidence...),
			Consequences: f.Consequences, Risk: f.Risk, Advice: f.Advice, Next: c.remote.FormatAll(f.Next), Prevent: f.Prevent,
		})
	}
	if c.Kind != source.DataDir || c.Holder != nil || c.Boot.Starts() || len(found) == 0 {
		return found
	}
	fatal := slices.IndexFunc(rules, func(r Rule) bool { return slices.Contains(r.Kills, c.Boot.Fails) })
	if fatal >= 0 {
		found[fatal].Severity = Error
		found[fatal].Consequences = slices.Insert(found[fatal].Consequences, 0, "etcd "+c.Boot.Version.String()+" dies with: "+c.Boot.Message)
	}
	return found
}

// verdict is the engine's on this source's db, from all the sources where they could be joined.
func (c *Case) verdict() verdict.Verdict {
	var v verdict.Verdict
	if p := c.Survey.ProofFor(c.Source); p != nil {
		v, _ = p.Verdict(c.Name, source.DBName)
	}
	return v
}

// cluster is the data dirs that share this one's cluster ID, itself included.
func (c *Case) cluster() []*Case {
	return slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool {
		return other.Kind != source.DataDir || other.WAL != nil && c.WAL != nil && other.WAL.Cluster != c.WAL.Cluster
	})
}

// membership is the latest that any member of this cluster knows.
func (c *Case) membership() etcd.Membership {
	return cmp.Or(facts.Latest(xslices.Map(c.cluster(), func(other *Case) *facts.Source { return other.Source })), c.Source).Membership
}

// Package diagnose turns Facts into Findings. A rule is a value with a pure function; docs/findings.md is generated from
// the list.
package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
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

// Problem is what a rule finds on one source.
type Problem struct {
	Severity Severity
	Summary  string
	Evidence []string
	// Consequences are what follows from this cause, including what would otherwise be findings of their own.
	Consequences []string
	// Risk says what data is, or is not, at stake.
	Risk string
	// WayOut is nil when there is nothing to do.
	WayOut  advice.WayOut
	Prevent []string
}

// Finding is a Problem, with the rule that found it and the source that has it.
type Finding struct {
	ID, Source string
	Problem
	// Explained lists the rules whose problems follow from this one, and so are among its Consequences.
	Explained []string
	// Need is the rule's own way out. If OfCluster is set, WayOut is the one for the whole cluster, which meets that need.
	Need      advice.WayOut
	OfCluster bool
	// Optional is set if WayOut is only on offer, since the cluster's way out comes first.
	Optional bool
}

// Serious reports whether the finding is more than information.
func (f Finding) Serious() bool { return f.Severity != Info }

func (f Finding) rank() int {
	if f.ID == diskUnreadable {
		return -1
	}
	return f.Severity.rank()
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
	// Fallback is set for a rule that holds only where no earlier one has found an error or something to repair.
	Fallback bool
	Run      func(*Case) *Problem
}

// All is every rule, causes before their consequences.
func All() []Rule {
	return slices.Concat(
		diskRules, hostRules, settingsRules, permissionRules, certificateRules, looseRules, backupRules, dbRules, walRules, brokenRules,
		alarmRules, stateRules, clusterRules, kineRules, k3sRules, kubeRules, containerRules, liveRules, bitnamiRules)
}

// Run applies every rule to every case, and returns the findings, worst first.
func Run(cases []*Case) []Finding {
	var findings []Finding
	for _, c := range cases {
		findings = append(findings, c.findings()...)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.rank(), b.rank()) })
	chooseWayOut(cases, findings)
	MarkOptional(findings)
	return findings
}

func (r Rule) appliesTo(c *Case) bool {
	switch {
	case c.Holder != nil && !r.Live:
		return false
	case r.Kinds == nil:
		return c.Kind == source.DataDir
	}
	return slices.Contains(r.Kinds, c.Kind)
}

// findings has one finding for each cause. rules[i] is the rule behind found[i], and takes over the Kills of those that it explains.
func (c *Case) findings() []Finding {
	var found []Finding
	var rules []Rule
	for _, rule := range All() {
		if !rule.appliesTo(c) || rule.Fallback && c.accountedFor(found) {
			continue
		}
		problem := rule.Run(c)
		if logged := fromLog[rule.ID]; problem == nil && logged != nil {
			problem = logged(c)
		}
		if problem == nil {
			continue
		}
		cause := slices.IndexFunc(rules, func(r Rule) bool { return slices.Contains(r.Explains, rule.ID) })
		if cause >= 0 {
			found[cause].explain(rule.ID, problem)
			rules[cause].Kills = slices.Concat(rules[cause].Kills, rule.Kills)
			continue
		}
		rules = append(rules, rule)
		found = append(found, Finding{ID: rule.ID, Source: c.Name, Problem: *problem, Need: problem.WayOut})
	}
	if c.Kind != source.DataDir || c.Holder != nil || c.Boot.Starts() {
		return found
	}
	fatal := slices.IndexFunc(rules, func(r Rule) bool { return slices.Contains(r.Kills, c.Boot.Fails) })
	if fatal >= 0 {
		death := "etcd " + c.Boot.Version.String() + " dies with: " + c.Boot.Message
		found[fatal].Severity = Error
		found[fatal].Consequences = slices.Insert(found[fatal].Consequences, 0, death)
	}
	return found
}

// accountedFor reports whether the findings so far say why a member is not serving, or why it should not.
func (c *Case) accountedFor(found []Finding) bool {
	return c.Holder == nil && !c.Boot.Starts() || slices.ContainsFunc(found, func(f Finding) bool {
		return asksOfCluster(f) || f.Serious() && c.DB.Blank()
	})
}

// explain makes another rule's problem a consequence of this finding, which is then at least as severe.
func (f *Finding) explain(id string, effect *Problem) {
	f.Consequences = append(f.Consequences, effect.Summary+" ("+id+")")
	f.Explained = append(f.Explained, id)
	if effect.Severity.rank() < f.Severity.rank() {
		f.Severity = effect.Severity
	}
}

// The kinds of source that several rules apply to.
var (
	etcdKinds     = []source.Kind{source.DataDir, source.Backup, source.Loose}
	runnableKinds = []source.Kind{source.DataDir, source.Kine}
	everyKind     = []source.Kind{source.DataDir, source.Backup, source.Loose, source.Kine}
)

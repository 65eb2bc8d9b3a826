package report

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

// Digest is a list of findings as people read it: what several sources share is said once.
type Digest struct {
	// Risks says what is at stake in the warnings and errors.
	Risks  []string
	Groups []Group
	// Steps is the cluster's way out. Without one, it gathers the commands of the warnings and errors, under each distinct advice.
	Steps []Step
}

// Group is one finding, for all the sources that have it. A line that does not hold for all of them starts with the names
// of those for which it does.
type Group struct {
	ID       string
	Severity diagnose.Severity
	Sources  string

	Summaries, Evidence, Consequences []string
	// Prevent leaves out what an earlier group has said.
	Prevent []string
	// Advice and Next are set only where they are not among the Steps.
	Advice, Next []string
}

// Step is some commands with the advice that explains them.
type Step struct {
	Advice string
	Next   []string
}

// NewDigest condenses findings, which keep their order.
func NewDigest(findings []Finding, names Names) Digest {
	serious := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.Severity == diagnose.Info })
	isNext := func(f Finding) bool { return f.Severity != diagnose.Info }
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.OfCluster }) {
		isNext = func(f Finding) bool { return f.OfCluster }
	}
	next, aside := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return !isNext(f) }), slices.Clone(findings)
	for i, f := range aside {
		if isNext(f) {
			aside[i].Advice, aside[i].Next = "", nil
		}
	}
	return Digest{Risks: risks(serious, names), Groups: groups(aside, names), Steps: steps(next)}
}

// line is a distinct line of some findings, with the sources that it is said of.
type line struct {
	text    string
	sources []string
}

// gather lists the distinct lines of one field, in the order in which they first appear.
func gather(findings []Finding, field func(Finding) []string) (lines []line) {
	for _, f := range findings {
		for _, text := range field(f) {
			at := slices.IndexFunc(lines, func(l line) bool { return l.text == text })
			switch {
			case text == "":
			case at < 0:
				lines = append(lines, line{text, []string{f.Source}})
			case !slices.Contains(lines[at].sources, f.Source):
				lines[at].sources = append(lines[at].sources, f.Source)
			}
		}
	}
	return lines
}

func (l line) plain() string { return l.text }

func (l line) attributed(names Names) string { return names.List(l.sources) + ": " + l.text }

// risks names the sources where they differ, so that "nothing is lost" on one is not taken for all.
func risks(findings []Finding, names Names) []string {
	lines := gather(findings, func(f Finding) []string { return []string{f.Risk} })
	if !slices.ContainsFunc(lines, func(l line) bool { return !slices.Equal(l.sources, lines[0].sources) }) {
		return xslices.Map(lines, line.plain)
	}
	return xslices.Map(lines, func(l line) string { return l.attributed(names) })
}

func groups(findings []Finding, names Names) (out []Group) {
	var prevented []string
	for rest := slices.Clone(findings); len(rest) > 0; {
		first := rest[0]
		alike := func(f Finding) bool { return f.ID == first.ID && f.Severity == first.Severity }
		g := newGroup(slices.DeleteFunc(slices.Clone(rest), func(f Finding) bool { return !alike(f) }), names)
		g.Prevent = slices.DeleteFunc(g.Prevent, func(text string) bool { return slices.Contains(prevented, text) })
		prevented = append(prevented, g.Prevent...)
		out = append(out, g)
		rest = slices.DeleteFunc(rest, alike)
	}
	return out
}

func newGroup(alike []Finding, names Names) Group {
	plain := func(field func(Finding) []string) (texts []string) {
		for _, l := range gather(alike, field) {
			texts = append(texts, l.text)
		}
		return texts
	}
	sources := plain(func(f Finding) []string { return []string{f.Source} })
	attributed := func(field func(Finding) []string) []string {
		var shared, own []string
		for _, l := range gather(alike, field) {
			if len(l.sources) == len(sources) {
				shared = append(shared, l.text)
			} else {
				own = append(own, l.attributed(names))
			}
		}
		// A shared line that came after a named one would seem to continue it.
		return append(shared, own...)
	}
	return Group{
		ID: alike[0].ID, Severity: alike[0].Severity, Sources: names.List(sources),
		Summaries:    attributed(func(f Finding) []string { return []string{f.Summary} }),
		Evidence:     attributed(func(f Finding) []string { return f.Evidence }),
		Consequences: attributed(func(f Finding) []string { return f.Consequences }),
		Prevent:      plain(func(f Finding) []string { return f.Prevent }),
		Advice:       plain(func(f Finding) []string { return []string{f.Advice} }),
		Next:         plain(func(f Finding) []string { return slices.Concat(f.Next, f.Optional) }),
	}
}

// steps takes a finding's commands whole or not at all, since a later one may depend on an earlier one.
func steps(findings []Finding) (out []Step) {
	for _, f := range findings {
		at := slices.IndexFunc(out, func(step Step) bool { return step.Advice == f.Advice })
		if at < 0 {
			out = append(out, Step{f.Advice, f.Next})
		} else if !slices.ContainsFunc(f.Next, func(command string) bool { return slices.Contains(out[at].Next, command) }) {
			out[at].Next = slices.Concat(out[at].Next, f.Next)
		}
	}
	return slices.DeleteFunc(out, func(step Step) bool { return step.Advice == "" && len(step.Next) == 0 })
}

package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/rules"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

func distinct(findings []rules.Finding, field func(rules.Finding) []string) []string {
	var out []string
	for _, f := range findings {
		for _, s := range field(f) {
			if s != "" && !slices.Contains(out, s) {
				out = append(out, s)
			}
		}
	}
	return out
}

func serious(findings []rules.Finding) []rules.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f rules.Finding) bool { return f.Severity == rules.Info })
}

// Risks prints what is at stake, which follows the verdict.
func (p *Page) Risks(findings []rules.Finding) { p.List("", risks(findings)) }

// risks names the sources where they differ, so that "nothing is lost" on one is not taken for all.
func risks(findings []rules.Finding) []string {
	findings = serious(findings)
	sourcesOf := func(risk string) []string {
		return distinct(findings, func(f rules.Finding) []string { return map[bool][]string{true: {f.Source}}[f.Risk == risk] })
	}
	all := distinct(findings, func(f rules.Finding) []string { return []string{f.Risk} })
	if !slices.ContainsFunc(all, func(risk string) bool { return !slices.Equal(sourcesOf(risk), sourcesOf(all[0])) }) {
		return all
	}
	return text.Map(all, func(risk string) string { return text.List(sourcesOf(risk), 7) + ": " + risk })
}

// merged is a finding, once for all the sources that share it.
type merged struct {
	rules.Finding
	Sources string
	// Advices is the advice of each, and Next holds all their commands.
	Advices []string
}

func merge(findings []rules.Finding) (out []merged) {
	for rest := slices.Clone(findings); len(rest) > 0; {
		first := rest[0]
		alike := func(f rules.Finding) bool {
			return f.ID == first.ID && f.Summary == first.Summary && f.Severity == first.Severity
		}
		out = append(out, mergeGroup(slices.DeleteFunc(slices.Clone(rest), func(f rules.Finding) bool { return !alike(f) })))
		rest = slices.DeleteFunc(rest, alike)
	}
	return out
}

func mergeGroup(group []rules.Finding) merged {
	m := merged{Finding: group[0], Sources: text.List(text.Map(group, func(f rules.Finding) string { return f.Source }), 7)}
	m.Evidence = distinct(group, func(f rules.Finding) []string {
		return text.Map(f.Evidence, func(line string) string {
			if slices.ContainsFunc(group, func(other rules.Finding) bool { return !slices.Contains(other.Evidence, line) }) {
				return fmt.Sprintf("%s: %s", f.Source, line)
			}
			return line
		})
	})
	m.Consequences = distinct(group, func(f rules.Finding) []string { return f.Consequences })
	m.Prevent = distinct(group, func(f rules.Finding) []string { return f.Prevent })
	m.Advices = distinct(group, func(f rules.Finding) []string { return []string{f.Advice} })
	m.Next = distinct(group, func(f rules.Finding) []string { return f.Next })
	return m
}

// nextSteps gathers the commands of the serious findings, under each distinct advice.
func nextSteps(findings []rules.Finding) (steps []rules.Finding) {
	for _, f := range serious(findings) {
		if at := slices.IndexFunc(steps, func(step rules.Finding) bool { return step.Advice == f.Advice }); at < 0 {
			steps = append(steps, f)
		} else if !slices.ContainsFunc(f.Next, func(command string) bool { return slices.Contains(steps[at].Next, command) }) {
			steps[at].Next = slices.Concat(steps[at].Next, f.Next)
		}
	}
	return slices.DeleteFunc(steps, func(step rules.Finding) bool { return step.Advice == "" && len(step.Next) == 0 })
}

// Findings prints each finding once for all the sources that share it, and ends with the commands to run.
func (p *Page) Findings(findings []rules.Finding) {
	for _, m := range merge(findings) {
		p.finding(m)
	}
	for _, step := range nextSteps(findings) {
		if p.Gap(); len(step.Next) > 0 {
			p.Commands(strings.TrimSpace("Next: "+step.Advice), step.Next)
		} else {
			p.Prose("Next: ", step.Advice)
		}
	}
}

func (p *Page) finding(m merged) {
	p.Gap()
	p.Linef("%s %s: %s", strings.ToUpper(string(m.Severity)), m.ID, m.Sources)
	p.Prose("  ", m.Summary)
	p.List("  Evidence  ", m.Evidence)
	p.List("  Effect    ", m.Consequences)
	p.List("  Prevent   ", m.Prevent)
	if m.Severity == rules.Info {
		p.List("  ", m.Advices)
		for _, command := range m.Next {
			p.Linef("    %s", command)
		}
	}
}

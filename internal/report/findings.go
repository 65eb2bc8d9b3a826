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
func (p *Page) Risks(findings []rules.Finding) {
	p.List("", distinct(serious(findings), func(f rules.Finding) []string { return []string{f.Risk} }))
}

// Findings prints each finding once for all the sources that share it, and ends with the commands to run.
func (p *Page) Findings(findings []rules.Finding) {
	for rest := slices.Clone(findings); len(rest) > 0; {
		first := rest[0]
		alike := func(f rules.Finding) bool {
			return f.ID == first.ID && f.Summary == first.Summary && f.Severity == first.Severity
		}
		p.group(slices.DeleteFunc(slices.Clone(rest), func(f rules.Finding) bool { return !alike(f) }))
		rest = slices.DeleteFunc(rest, alike)
	}
	var steps []rules.Finding
	for _, f := range serious(findings) {
		if at := slices.IndexFunc(steps, func(step rules.Finding) bool { return step.Advice == f.Advice }); at < 0 {
			steps = append(steps, f)
		} else if !slices.ContainsFunc(f.Next, func(command string) bool { return slices.Contains(steps[at].Next, command) }) {
			steps[at].Next = slices.Concat(steps[at].Next, f.Next)
		}
	}
	for _, step := range steps {
		if len(step.Next) > 0 {
			p.Gap()
			p.Commands(strings.TrimSpace("Next: "+step.Advice), step.Next)
		} else if step.Advice != "" {
			p.Gap()
			p.Prose("Next: ", step.Advice)
		}
	}
}

func (p *Page) group(group []rules.Finding) {
	first := group[0]
	p.Gap()
	p.Linef("%s %s: %s", strings.ToUpper(string(first.Severity)), first.ID, text.List(text.Map(group, func(f rules.Finding) string { return f.Source }), 7))
	p.Prose("  ", first.Summary)
	p.List("  Evidence  ", distinct(group, func(f rules.Finding) []string {
		return text.Map(f.Evidence, func(line string) string {
			if slices.ContainsFunc(group, func(other rules.Finding) bool { return !slices.Contains(other.Evidence, line) }) {
				return fmt.Sprintf("%s: %s", f.Source, line)
			}
			return line
		})
	}))
	p.List("  Effect    ", distinct(group, func(f rules.Finding) []string { return f.Consequences }))
	p.List("  Prevent   ", distinct(group, func(f rules.Finding) []string { return f.Prevent }))
	if first.Severity == rules.Info {
		p.List("  ", distinct(group, func(f rules.Finding) []string { return []string{f.Advice} }))
		for _, command := range distinct(group, func(f rules.Finding) []string { return f.Next }) {
			p.Linef("    %s", command)
		}
	}
}

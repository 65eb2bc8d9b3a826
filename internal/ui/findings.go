package ui

import (
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

// Risks prints what is at stake, which follows the verdict.
func (p *Page) Risks(findings []diagnose.Finding) { p.List("", diagnose.Risks(findings)) }

// Findings prints each finding once for all the sources that share it, and ends with the commands to run.
func (p *Page) Findings(findings []diagnose.Finding) {
	for _, m := range diagnose.Merge(findings) {
		p.finding(m)
	}
	for _, step := range diagnose.NextSteps(findings) {
		if p.Gap(); len(step.Next) > 0 {
			p.Commands(strings.TrimSpace("Next: "+step.Advice), step.Next)
		} else {
			p.Prose("Next: ", step.Advice)
		}
	}
}

func (p *Page) finding(m diagnose.Merged) {
	p.Gap()
	p.Linef("%s %s: %s", strings.ToUpper(string(m.Severity)), m.ID, m.Sources)
	p.Prose("  ", m.Summary)
	p.List("  Evidence  ", m.Evidence)
	p.List("  Effect    ", m.Consequences)
	p.List("  Prevent   ", m.Prevent)
	if m.Severity == diagnose.Info {
		p.List("  ", m.Advices)
		for _, command := range m.Next {
			p.Linef("    %s", command)
		}
	}
}

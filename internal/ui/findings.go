package ui

import (
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
)

func digest(findings []inspect.Finding, names report.Names) report.Digest {
	return report.NewDigest(xslices.Map(findings, func(f inspect.Finding) report.Finding { return report.Finding(f) }), names)
}

// verdict prints the top of a diagnosis or a comparison: the verdict, what is at stake, and what limits both.
func (p *Page) verdict(verdict string, d report.Digest, caveats []string) {
	p.Prose("", verdict)
	p.List("", d.Risks)
	p.List("Note: ", caveats)
	p.endVerdict()
}

// findings prints each finding once for all the sources that share it, and ends with the commands to run.
func (p *Page) findings(d report.Digest) {
	for _, g := range d.Groups {
		p.Gap()
		p.Linef("%s %s: %s", strings.ToUpper(string(g.Severity)), g.ID, g.Sources)
		p.List("  ", g.Summaries)
		p.List("  Evidence  ", g.Evidence)
		p.List("  Effect    ", g.Consequences)
		p.List("  Prevent   ", g.Prevent)
		p.List("  ", g.Advice)
		for _, command := range g.Next {
			p.command("    ", command)
		}
	}
	for _, step := range d.Steps {
		p.Gap()
		if len(step.Next) > 0 {
			p.Commands(strings.TrimSpace("Next: "+step.Advice), step.Next)
		} else {
			p.Prose("Next: ", step.Advice)
		}
	}
}

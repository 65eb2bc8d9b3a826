// Package report puts a diagnosis or a comparison into words, for the terminal, JSON and the HTML page alike. It decides
// nothing about the sources.
package report

import (
	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

// Finding is a diagnose.Finding in words. inspect.Finding has the same fields, and documents them.
type Finding struct {
	ID           string
	Severity     diagnose.Severity
	Source       string
	Summary      string
	Evidence     []string
	Consequences []string
	Risk         string
	Advice       string
	Next         []string
	Prevent      []string
	OfCluster    bool
	Optional     []string
}

// Findings spells out each finding's way out, with commands that reach other hosts as remote does.
func Findings(findings []diagnose.Finding, remote shell.Remote) []Finding {
	return xslices.Map(findings, func(f diagnose.Finding) Finding {
		steps := advice.Spell(f.WayOut)
		var optional []string
		if f.Optional && len(steps.Commands) > 0 {
			optional, steps.Commands = remote.FormatAll(steps.Commands), nil
		}
		return Finding{
			ID: f.ID, Severity: f.Severity, Source: f.Source, Summary: f.Summary,
			Evidence:     append([]string{}, f.Evidence...),
			Consequences: f.Consequences, Risk: f.Risk, Prevent: f.Prevent,
			Advice: steps.Text, Next: remote.FormatAll(steps.Commands), OfCluster: f.OfCluster, Optional: optional,
		}
	})
}

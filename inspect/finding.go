package inspect

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
)

// Finding is one thing that is wrong, or worth knowing. Programs should act on ID and Severity: the other fields are
// sentences for people, whose wording may change.
type Finding struct {
	// ID names the kind of finding, such as "db-behind-snapshot". docs/findings.md lists them.
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	// Source is the source that has it, as the caller named it.
	Source string `json:"source"`
	// Summary says what is wrong, and Evidence lists what in the files shows it.
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Consequences are what follows from this cause, including what would otherwise be findings of their own.
	Consequences []string `json:"consequences,omitempty"`
	// Risk says what data is, or is not, at stake.
	Risk string `json:"risk,omitempty"`
	// Advice explains Next, which holds shell commands to run in order. Steps that depend on each other are one command,
	// chained with && over several lines. A word in capitals is for the operator to fill in.
	Advice string   `json:"advice,omitempty"`
	Next   []string `json:"next"`
	// Prevent says how to keep it from happening again.
	Prevent []string `json:"prevent,omitempty"`
	// OfCluster is set if Advice and Next are the one way out for the whole cluster. Every finding that it deals with has
	// the same, so run it once.
	OfCluster bool `json:"of_cluster,omitempty"`
	// Optional holds the commands of a finding that is no part of the way out, in place of Next. Advice says when to run them.
	Optional []string `json:"optional,omitempty"`
}

// Severity is how much a finding matters. It is a string.
type Severity = diagnose.Severity

// The severities.
const (
	// SeverityError means that etcd will not start, will not take writes, or serves wrong data.
	SeverityError = diagnose.Error
	// SeverityWarning means that etcd runs, and something needs attention.
	SeverityWarning = diagnose.Warning
	// SeverityInfo needs no action, and does not count against Healthy.
	SeverityInfo = diagnose.Info
)

func publicFindings(findings []report.Finding) []Finding {
	return xslices.Map(findings, func(f report.Finding) Finding { return Finding(f) })
}

func reportFindings(findings []Finding) []report.Finding {
	return xslices.Map(findings, func(f Finding) report.Finding { return report.Finding(f) })
}

func healthy(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity != SeverityInfo })
}

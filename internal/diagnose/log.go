package diagnose

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Log is what an etcd log says. Bundles store it. The zero value says nothing.
type Log struct {
	File string `json:"file"`
	// Fatal is the line with which etcd last died. ServedSince is set if a later run came to serve clients.
	Fatal       string `json:"fatal_line,omitempty"`
	ServedSince bool   `json:"served_since,omitempty"`
	// Version, Member, Name and DataDir are those of the last start, as far as the log has them.
	Version etcd.Version `json:"etcd_version,omitzero"`
	Member  etcd.ID      `json:"member_id,omitzero"`
	Name    string       `json:"name,omitempty"`
	DataDir string       `json:"data_dir,omitempty"`
	// Symptoms are those that last to the end of the last run.
	Symptoms []Sighting `json:"symptoms,omitempty"`
}

// Symptom is trouble that etcd logs over and over without dying of it.
type Symptom string

// The symptoms.
const (
	// EndlessElections means that the member keeps calling elections, and none gives it a leader. Nothing in the log says that
	// its peers are there and turn it away, so they may be gone.
	EndlessElections Symptom = "endless-elections"
	// RejectedCertificates means that TLS handshakes fail over a certificate, the member's own or the other side's.
	RejectedCertificates Symptom = "rejected-certificates"
	// ClusterIDMismatch means that the member and a peer take each other for members of different clusters.
	ClusterIDMismatch Symptom = "cluster-id-mismatch"
)

// Sighting is a symptom, with the last line that shows it.
type Sighting struct {
	Symptom Symptom `json:"symptom"`
	Line    string  `json:"line"`
	// Leaderless is set if the member also calls elections without end. Those then follow from this, and are not listed.
	Leaderless bool `json:"leaderless,omitempty"`
}

// Shows reports whether a symptom lasts to the end of the log.
func (l Log) Shows(s Symptom) bool { return l.Quote(s) != nil }

// cutOffBy reports whether a symptom lasts, and leaves the member without a leader.
func (l Log) cutOffBy(s Symptom) bool {
	return slices.ContainsFunc(l.Symptoms, func(seen Sighting) bool { return seen.Symptom == s && seen.Leaderless })
}

// Quote is the evidence for a symptom, or nil if the log does not show it.
func (l Log) Quote(s Symptom) []string {
	at := slices.IndexFunc(l.Symptoms, func(seen Sighting) bool { return seen.Symptom == s })
	if at < 0 {
		return nil
	}
	return []string{l.File + " repeats to its end: " + l.Symptoms[at].Line}
}

// DiedOf reports whether etcd's fatal line has one of these parts, and etcd has not served since.
func (l Log) DiedOf(parts ...string) bool { return !l.ServedSince && containsAny(l.Fatal, parts) }

// writer returns the case whose member wrote the log, or nil if that cannot be told.
func (l Log) writer(cases []*Case) *Case {
	candidates := slices.DeleteFunc(slices.Clone(cases), func(c *Case) bool {
		return !slices.Contains(runnableKinds, c.Kind) || l.Member != 0 && c.ID() != 0 && c.ID() != l.Member
	})
	for _, fits := range []func(*Case) bool{
		func(c *Case) bool { return l.Member != 0 && c.ID() == l.Member },
		func(c *Case) bool {
			self, _ := c.Self()
			return l.Name != "" && (self.Name == l.Name || c.Node != nil && c.Node.Name == l.Name)
		},
		func(c *Case) bool { return l.DataDir != "" && strings.HasSuffix("/"+c.Dir, path.Join("/", l.DataDir)) },
	} {
		if fitting := slices.DeleteFunc(slices.Clone(candidates), func(c *Case) bool { return !fits(c) }); len(fitting) > 0 {
			candidates = fitting
		}
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}

// logLine is the finding on a log whose fatal line no other finding explains. Its source is the log.
const logLine = "log-line"

// TieLog adds etcd's fatal line to the findings that explain it, or adds a finding that says that none does.
func TieLog(findings []Finding, cases []*Case, log Log) []Finding {
	report := func(p Problem) []Finding { return append(findings, Finding{ID: logLine, Source: log.File, Problem: p}) }
	writer := log.writer(cases)
	if writer == nil && log.Symptoms != nil {
		p := Problem{Severity: Warning, Summary: "The log shows lasting trouble, and cannot be matched to one of the sources."}
		for _, seen := range log.Symptoms {
			p.Evidence = append(p.Evidence, log.Quote(seen.Symptom)...)
		}
		findings = report(p)
	}
	switch {
	case log.Fatal == "" && log.Symptoms != nil:
		return findings
	case log.Fatal == "":
		return report(Problem{Severity: Info, Summary: "The log has no fatal line."})
	}
	var suspects []string
	for _, rule := range All() {
		if containsAny(log.Fatal, rule.Logs) {
			suspects = append(suspects, rule.ID)
		}
	}
	isSuspect := func(id string) bool { return slices.Contains(suspects, id) }
	note := "this explains the last fatal line of " + log.File + ": " + log.Fatal
	tied := false
	for i, f := range findings {
		elsewhere := writer != nil && f.Source != writer.Name
		if elsewhere || !f.Serious() || !isSuspect(f.ID) && !slices.ContainsFunc(f.Explained, isSuspect) {
			continue
		}
		tied = true
		if !slices.Contains(f.Evidence, note) {
			findings[i].Evidence = append(slices.Clip(f.Evidence), note)
		}
	}
	switch {
	case tied:
		return findings
	case log.ServedSince:
		return report(Problem{Severity: Info, Summary: "etcd has served clients since its last fatal line.", Evidence: []string{log.Fatal}})
	}
	meaning := cmp.Or(strings.Join(suspects, " or "), "a fault outside the data dir, such as a flag, a port or a certificate")
	return report(Problem{
		Severity: Warning,
		Summary:  "Nothing in the files explains etcd's last fatal line. The log may be from another member, or from before a repair.",
		Evidence: []string{log.Fatal, "it usually means: " + meaning},
	})
}

// logUnexplained reports whether a log that is, or may be, this member's shows trouble that no rule accounts for.
func (c *Case) logUnexplained(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool {
		claimed := slices.ContainsFunc(c.Cases, func(other *Case) bool { return other.Log.File == f.Source })
		return f.ID == logLine && f.Serious() && (c.Log.File == f.Source || !claimed && c.Log.File == "")
	})
}

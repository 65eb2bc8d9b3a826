package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

func distinct(findings []Finding, field func(Finding) []string) []string {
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

// Serious leaves out the findings that only inform.
func Serious(findings []Finding) []Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.Severity == Info })
}

// Risks names the sources where they differ, so that "nothing is lost" on one is not taken for all.
func Risks(findings []Finding) []string {
	findings = Serious(findings)
	sourcesOf := func(risk string) []string {
		return distinct(findings, func(f Finding) []string { return map[bool][]string{true: {f.Source}}[f.Risk == risk] })
	}
	all := distinct(findings, func(f Finding) []string { return []string{f.Risk} })
	if !slices.ContainsFunc(all, func(risk string) bool { return !slices.Equal(sourcesOf(risk), sourcesOf(all[0])) }) {
		return all
	}
	return xslices.Map(all, func(risk string) string { return prose.List(sourcesOf(risk), 7) + ": " + risk })
}

// Merged is a finding, once for all the sources that share it.
type Merged struct {
	Finding
	Sources string
	// Advices is the advice of each, and Next holds all their commands.
	Advices []string
}

func Merge(findings []Finding) (out []Merged) {
	for rest := slices.Clone(findings); len(rest) > 0; {
		first := rest[0]
		alike := func(f Finding) bool {
			return f.ID == first.ID && f.Summary == first.Summary && f.Severity == first.Severity
		}
		out = append(out, mergeGroup(slices.DeleteFunc(slices.Clone(rest), func(f Finding) bool { return !alike(f) })))
		rest = slices.DeleteFunc(rest, alike)
	}
	return out
}

func mergeGroup(group []Finding) Merged {
	m := Merged{Finding: group[0], Sources: prose.List(xslices.Map(group, func(f Finding) string { return f.Source }), 7)}
	m.Evidence = distinct(group, func(f Finding) []string {
		return xslices.Map(f.Evidence, func(line string) string {
			if slices.ContainsFunc(group, func(other Finding) bool { return !slices.Contains(other.Evidence, line) }) {
				return fmt.Sprintf("%s: %s", f.Source, line)
			}
			return line
		})
	})
	m.Consequences = distinct(group, func(f Finding) []string { return f.Consequences })
	m.Prevent = distinct(group, func(f Finding) []string { return f.Prevent })
	m.Advices = distinct(group, func(f Finding) []string { return []string{f.Advice} })
	m.Next = distinct(group, func(f Finding) []string { return f.Next })
	return m
}

// NextSteps gathers the commands of the serious findings, under each distinct advice.
func NextSteps(findings []Finding) (steps []Finding) {
	for _, f := range Serious(findings) {
		if at := slices.IndexFunc(steps, func(step Finding) bool { return step.Advice == f.Advice }); at < 0 {
			steps = append(steps, f)
		} else if !slices.ContainsFunc(f.Next, func(command string) bool { return slices.Contains(steps[at].Next, command) }) {
			steps[at].Next = slices.Concat(steps[at].Next, f.Next)
		}
	}
	return slices.DeleteFunc(steps, func(step Finding) bool { return step.Advice == "" && len(step.Next) == 0 })
}

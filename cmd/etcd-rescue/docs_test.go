package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/golden"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

func findingsReference(t *testing.T) string {
	var out strings.Builder
	out.WriteString("# Findings\n\nGenerated from the rules by `make docs`. Search this page for the line that etcd logs.\n" +
		"[Diagnosing](diagnosing.md) explains severities, and lists what leaves no trace on disk.\n")
	for _, rule := range slices.SortedFunc(slices.Values(diagnose.All()), func(a, b diagnose.Rule) int { return strings.Compare(a.ID, b.ID) }) {
		if rule.Doc == "" || rule.Fix == "" {
			t.Errorf("rule %s needs a Doc and a Fix", rule.ID)
		}
		fmt.Fprintf(&out, "\n## %s\n\n%s\n\n", rule.ID, rule.Doc)
		if len(rule.Logs) > 0 {
			fmt.Fprintf(&out, "- Log: %s\n", strings.Join(xslices.Map(rule.Logs, func(line string) string { return "`" + line + "`" }), "; "))
		}
		fmt.Fprintf(&out, "- Fix: %s\n", rule.Fix)
	}
	return out.String()
}

func commandsReference() string {
	var out strings.Builder
	root := new(app).root()
	fmt.Fprintf(&out, "# Commands\n\nGenerated from the program by `make docs`.\n\n```\n%s\n```\n\nEvery command takes these flags:\n\n```\n%s```\n", root.Long, root.PersistentFlags().FlagUsages())
	var describe func(parent *cobra.Command)
	describe = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if cmd.Hidden {
				continue
			}
			fmt.Fprintf(&out, "\n## %s\n\n%s\n\n```\n%s\n", strings.TrimPrefix(cmd.CommandPath(), "etcd-rescue "), strings.TrimSpace(cmd.Short+". "+cmd.Long), cmd.UseLine())
			for _, part := range []string{cmd.LocalFlags().FlagUsages(), cmd.Example} {
				if part != "" {
					fmt.Fprintf(&out, "\n%s\n", strings.TrimRight(part, "\n"))
				}
			}
			out.WriteString("```\n")
			describe(cmd)
		}
	}
	describe(root)
	return out.String()
}

func TestReferences(t *testing.T) {
	for path, want := range map[string]string{"../../docs/findings.md": findingsReference(t), "../../docs/commands.md": commandsReference()} {
		if *golden.Update {
			fixtures.Must(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s is out of date; run make docs", path)
		}
	}
}

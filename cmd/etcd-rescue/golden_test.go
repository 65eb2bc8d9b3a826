package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/fixtures/golden"
)

var promise = golden.Promise

func TestEveryCommandHasGoldenJSON(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		name := strings.ReplaceAll(strings.TrimPrefix(cmd.CommandPath(), "etcd-rescue "), " ", "-")
		if _, err := os.Stat(golden.Path("json/" + name + ".json")); err != nil && !cmd.HasSubCommands() && !cmd.Hidden {
			t.Errorf("%s needs a line in goldenScenes, in scenarios/golden_json_test.go", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(new(app).root())
}

package planfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
)

func TestAFileThatIsNoPlanGetsAnErrorThatSaysWhy(t *testing.T) {
	for content, want := range map[string]string{
		`{"format": 2, "data": "in a new shape"}`: "format 2, from a later release",
		"{\n\"format\": 1,\n\"data\": }":          "line 3",
		`{"format": 1, "steps": "one"}`:           "steps cannot be a JSON string",
		`[]`:                                      "a plan cannot be a JSON array",
		`{"command": "repair", "data": {}}`:       "not a plan that --save-plan wrote",
		`{"format": 1, "command": "undo"}`:        "not a plan that --save-plan wrote",
	} {
		path := filepath.Join(t.TempDir(), "plan.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := planfile.Load[string](path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestANameIsSavedExactlyOrNotAtAll(t *testing.T) {
	for name, saved := range map[string]bool{"/data/m1": true, "/données": true, `/data/\ufffd`: true, "/caf\xe9": false} {
		path := filepath.Join(t.TempDir(), "plan.json")
		err := planfile.File[string]{Report: &plan.Report{Data: &plan.Data{}}, Request: name}.Save(path)
		loaded, loadErr := planfile.Load[string](path)
		if (err == nil) != saved || (loadErr == nil) != saved || saved && loaded.Request != name {
			t.Errorf("%q: saving gives %v, and loading %+v, %v", name, err, loaded, loadErr)
		}
	}
}

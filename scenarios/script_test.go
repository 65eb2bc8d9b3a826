package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// TestScript runs each file in testdata/script. docs/testing.md lists the commands that they can use.
func TestScript(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                "testdata/script",
		Setup:              setUpScript,
		RequireUniqueNames: true,
		Cmds: map[string]scriptFunc{
			// These run the program.
			"etcd-rescue":    command(0, (*script).succeeds),
			"exits":          command(2, (*script).exits),
			"refuses":        command(1, (*script).refuses),
			"finds":          command(3, (*script).finds),
			"killed-at":      command(2, (*script).killedAt),
			"forecast-holds": command(1, (*script).forecastHolds),
			// These read what it printed.
			"says":    negatable(1, (*script).says),
			"json":    command(3, (*script).json),
			"field":   command(3, (*script).field),
			"capture": command(2, (*script).capture),
			// These make, break and watch files.
			"incident":  command(1, (*script).unpackIncident),
			"copy":      command(2, (*script).copy),
			"glob":      command(2, (*script).glob),
			"flip-bit":  command(2, (*script).flipBit),
			"remember":  command(2, (*script).remember),
			"unchanged": command(1, (*script).unchanged),
			// These ask the real thing.
			"judge":        command(1, (*script).judge),
			"cannot-start": command(1, (*script).cannotStart),
			"etcd":         command(1, (*script).etcd),
			"kine":         command(2, (*script).kine),
		},
	})
}

// script is the state of one running script.
type script struct {
	ts *testscript.TestScript
	t  testing.TB
	// incident and cluster are the latest that the script has made. Either may be nil.
	incident *fixtures.Recorded
	cluster  *fixtures.Cluster
	// kineKeys are the live keys that `kine holds` expects.
	kineKeys   workload.Keys
	remembered map[string]rememberedFiles
}

type scriptKey struct{}

func setUpScript(env *testscript.Env) error {
	t := env.T().(testing.TB)
	env.Values[scriptKey{}] = &script{t: t, remembered: map[string]rememberedFiles{}}
	// An empty root keeps discovery away from whatever etcd this machine has.
	env.Setenv("ETCD_RESCUE_ROOT", filepath.Dir(program(t)))
	env.Setenv("INCIDENTS", filepath.Dir(fixtures.Archive("any")))
	// The script's folder holds only what the script puts there, so scratch space lies outside it.
	env.Setenv("TMPDIR", t.TempDir())
	return os.Remove(filepath.Join(env.WorkDir, ".tmp"))
}

type scriptFunc = func(ts *testscript.TestScript, negated bool, args []string)

// negatable makes a script command of a method that takes at least minArgs arguments.
func negatable(minArgs int, run func(s *script, negated bool, args []string)) scriptFunc {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		s := ts.Value(scriptKey{}).(*script)
		if s.ts == nil { // the script does not exist yet when it is set up
			s.ts, s.t = ts, lineReporter{s.t, ts}
		}
		s.needs(minArgs, args)
		run(s, negated, args)
	}
}

// command is negatable for a command that cannot follow "!".
func command(minArgs int, run func(s *script, args []string)) scriptFunc {
	return negatable(minArgs, func(s *script, negated bool, args []string) {
		if negated {
			s.t.Fatal("this command cannot be negated")
		}
		run(s, args)
	})
}

func (s *script) needs(minArgs int, args []string) {
	if len(args) < minArgs {
		s.t.Fatalf("want at least %d arguments, and got %q", minArgs, args)
	}
}

// lineReporter makes a fixture's failure name the line of the script.
type lineReporter struct {
	testing.TB
	ts *testscript.TestScript
}

func (r lineReporter) Fatal(args ...any)                 { r.ts.Fatalf("%s", fmt.Sprint(args...)) }
func (r lineReporter) Fatalf(format string, args ...any) { r.ts.Fatalf(format, args...) }

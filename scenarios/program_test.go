package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// The exit codes that the program promises.
const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitFound       = 3
	exitRefused     = 4
	exitInterrupted = 130
)

// These match cmd/etcd-rescue/failpoints.go, which explains them.
const (
	faultVariable      = "RESCUE_TEST_FAULT"
	resumeVariable     = "RESCUE_TEST_RESUME"
	exchangeVariable   = "RESCUE_TEST_NO_EXCHANGE"
	badSectorsVariable = "RESCUE_TEST_BAD_SECTORS"
	labelStandIn       = "user.selinux"
	faultMark          = "injected fault"
)

const mainPackage = "../cmd/etcd-rescue"

// programDir holds the program and nothing else, so it also serves as the root of a machine that has no etcd.
var programDir string

func TestMain(m *testing.M) {
	var err error
	programDir, err = os.MkdirTemp("", "tool-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(programDir)
	m.Run()
}

// program returns the path of etcd-rescue, which it builds with its failpoints on first use.
func program(t testing.TB) string {
	t.Helper()
	path, err := buildProgram()
	fixtures.Must(t, err)
	return path
}

var buildProgram = sync.OnceValues(func() (string, error) {
	if err := dependOnSources(); err != nil {
		return "", err
	}
	path := filepath.Join(programDir, "etcd-rescue")
	race := fmt.Sprint("-race=", raceDetector)
	_, err := goTool("build", "-tags=failpoints", "-buildvcs=false", "-ldflags=-s -w", race, "-o", path, mainPackage)
	return path, err
})

// dependOnSources makes go test discard its cached results when the program's sources change. The cache knows only of
// the files that this process looks at while a test runs: the compiler's reads do not count, and nor do TestMain's.
func dependOnSources() error {
	const ownFiles = `{{if and .Module .Module.Main}}{{println .Module.GoMod}}{{println .Dir}}` +
		`{{range .GoFiles}}{{$.Dir}}/{{println .}}{{end}}{{range .EmbedFiles}}{{$.Dir}}/{{println .}}{{end}}{{end}}`
	paths, err := goTool("list", "-tags=failpoints", "-deps", "-f", ownFiles, mainPackage)
	if err != nil {
		return err
	}
	for path := range strings.Lines(paths) {
		if _, err := os.Stat(strings.TrimSuffix(path, "\n")); err != nil {
			return err
		}
	}
	return nil
}

func goTool(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}

package scratch_test

import (
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got, err := fileio.Names(dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, not %q: %v", got, want, err)
	}
}

func TestCheckOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("backup.db", nil, 0o600))
	must(t, os.Symlink("nowhere", "link"))
	must(t, scratch.CheckOutput("new.db", 1))
	for path, want := range map[string]errs.Kind{
		"": errs.Usage, "-": errs.Usage, ".": errs.Usage, "new/": errs.Usage, os.DevNull: errs.Usage,
		"backup.db": errs.Refused, "link": errs.Refused, "absent/new.db": errs.Failed,
	} {
		if err := scratch.CheckOutput(path, 1); err == nil || errs.From(err).Kind != want {
			t.Errorf("%q: want %s, got %v", path, want, err)
		}
	}
	if err := scratch.CheckOutput("new.db", math.MaxInt64); err == nil || !strings.Contains(err.Error(), "too little disk space") {
		t.Errorf("a file larger than the disk gives %v", err)
	}
}

func TestOutputAppearsWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	write := func(content string, result error) func(*os.File) error {
		return func(f *os.File) error {
			_, err := f.WriteString(content)
			return errors.Join(err, result)
		}
	}
	broken := errors.New("the check failed")
	if err := scratch.Output(dir+"/out", write("half", broken)); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	expectNames(t, dir)

	must(t, scratch.Output(dir+"/out", write("first", nil)))
	if err := scratch.Output(dir+"/out", write("second", nil)); !errs.IsRefusal(err) {
		t.Errorf("writing over a file gives %v", err)
	}
	expectNames(t, dir, "out")
	info, err := os.Stat(dir + "/out")
	must(t, err)
	if data, _ := os.ReadFile(dir + "/out"); string(data) != "first" || info.Mode() != 0o600 {
		t.Errorf("the file holds %q, with the mode %s", data, info.Mode())
	}
}

func TestScratchLeavesNoName(t *testing.T) {
	dir := t.TempDir()
	f, err := scratch.Dir(dir).File()
	must(t, err)
	defer f.Close()
	expectNames(t, dir)
	must(t, scratch.Dir(dir).Folder(func(path string) error { return os.WriteFile(path+"/db", nil, 0o600) }))
	expectNames(t, dir)
}

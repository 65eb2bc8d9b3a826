package jobfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

func writeRecord(t *testing.T, home, record string) {
	t.Helper()
	if err := os.MkdirAll(home, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(home, "journal.json"), []byte(record), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestRecordThatNoJobWroteIsRefused(t *testing.T) {
	for _, c := range []struct{ from, to, says string }{
		{`"format":1`, `"format":2`, "from a later release"},
		{`"format":1`, `"format":0`, "its format or its ID"},
		{`abcdef`, `/..`, "its format or its ID"},
		{`"done"`, `"dune"`, `"dune" is not a phase`},
		{`"installed":true`, `"installed":false`, "contradict"},
		{`"had_member":true`, `"had_member":false`, "contradict"},
		{`"keep_in":"/keep"`, `"keep_in":""`, "contradict"},
		{`}`, ``, "does not decode"},
	} {
		dir := t.TempDir()
		writeRecord(t, dir+"/etcd-rescue/0001", strings.Replace(sound, c.from, c.to, 1))
		if jobs, err := jobfile.List(dir); jobs != nil || err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("with %s: got %v", c.to, err)
		}
	}
}

func TestListFindsTheJobsOfEtcdAndOfKine(t *testing.T) {
	root := t.TempDir()
	for _, home := range []string{"m1/etcd-rescue/0002", "m1/etcd-rescue/0010", "m1/etcd-rescue/draft", "state.db.etcd-rescue/0003"} {
		writeRecord(t, filepath.Join(root, home), sound)
	}
	for name, want := range map[string]string{
		"m1":                               "etcd m1/etcd-rescue/0002/new; etcd m1/etcd-rescue/0010/new; ",
		"state.db":                         "kine state.db.etcd-rescue/0003/new; ",
		"absent":                           "",
		"m1/etcd-rescue/0002/journal.json": "",
	} {
		jobs, err := jobfile.List(filepath.Join(root, name))
		got := ""
		for _, j := range jobs {
			got += j.Program() + " " + strings.TrimPrefix(j.Staged(), root+"/") + "; "
		}
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

package session

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// touch makes empty files, with their folders.
func touch(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTrustNamesASourceByAnySpelling(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	sites := []*Site{{Name: "m1"}, {Name: "./backup.db"}}
	for trust, want := range map[string]string{
		"": "", "m1": "m1", "m1/": "m1", "backup.db": "./backup.db", filepath.Join(dir, "backup.db"): "./backup.db",
	} {
		if got, err := Trusted(trust, sites); got != want || err != nil {
			t.Errorf("--trust %q: got %q, %v, want %q", trust, got, err, want)
		}
	}
	if got, err := Trusted("typo", sites); err == nil {
		t.Errorf("--trust typo: got %q", got)
	}
}

func TestSplitMember(t *testing.T) {
	t.Chdir(t.TempDir())
	touch(t, "b.tgz", "odd#name.tgz", "folder/file")
	for name, want := range map[string][2]string{
		"b.tgz":            {"b.tgz", ""},
		"b.tgz#m1":         {"b.tgz", "m1"},
		"b.tgz#x.tar#m1":   {"b.tgz", "x.tar#m1"},
		"odd#name.tgz#m1":  {"odd#name.tgz", "m1"},
		"folder#m1":        {"", ""},
		"not-there.tgz#m1": {"", ""},
	} {
		if file, member := splitMember(name); [2]string{file, member} != want {
			t.Errorf("%s: got %q and %q, want %q", name, file, member, want)
		}
	}
}

func TestWhenASourceIsVerified(t *testing.T) {
	sound := &facts.Source{Header: source.Header{Kind: source.Backup}, DB: &facts.DB{}}
	damaged := &facts.Source{Header: sound.Header, DB: &facts.DB{Condition: mvcc.Condition{Holes: []mvcc.Hole{{}}}}}
	for _, c := range []struct {
		depth          mvcc.Depth
		verify         Verify
		sound, damaged bool
	}{
		{mvcc.Everything, VerifyIfDamaged, false, true},
		{mvcc.Everything, VerifyAlways, true, true},
		{mvcc.Everything, VerifyNever, false, false},
		{mvcc.Heads, VerifyAlways, false, false},
	} {
		check := Check{ReadOptions: source.ReadOptions{Depth: c.depth}, Verify: c.verify}
		if check.verifies(sound) != c.sound || check.verifies(damaged) != c.damaged {
			t.Errorf("%+v: got %t and %t", c, check.verifies(sound), check.verifies(damaged))
		}
	}
}

func TestTheWALIsReadWhereItIsNow(t *testing.T) {
	t.Chdir(t.TempDir())
	touch(t, "logged/wal/0.wal", "bare/snap/db", "full/0.wal", "empty/lost+found")
	for _, c := range []struct {
		newWAL               bool
		member, walDir, want string
	}{
		{true, "logged", "empty", ""},
		{true, "logged", "full", "full"},
		{true, "bare", "empty", "empty"},
		{false, "logged", "empty", "empty"},
	} {
		if got := (Location{NewWAL: c.newWAL}).presentWAL(c.member, c.walDir); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestEachFinishesEverySiteDespiteAFailure(t *testing.T) {
	failure := errors.New("no route")
	got, err := Each([]int{1, 2, 3}, func(n int) (int, error) {
		if n == 1 {
			return 0, failure
		}
		return 10 * n, nil
	})
	if !errors.Is(err, failure) || !slices.Equal(got, []int{0, 20, 30}) {
		t.Errorf("got %v, %v", got, err)
	}
}

package journal_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files maps paths under a folder to their contents. The journal never looks inside one.
type files map[string]string

// shape is one way in which a target's files can lie.
type shape struct {
	dir, walDir, keepIn string
	kine, beside        bool
	side                []jobfile.SideFile
	original            files
	// staged goes by the names within a member, and installed says where those files must end up.
	staged, installed files
}

func shapes() map[string]shape {
	staged := files{"snap/db": "new db", "wal/2.wal": "new log"}
	all := map[string]shape{
		"etcd": {
			dir: "d", original: files{"d/member/snap/db": "old db", "d/member/wal/1.wal": "old log"},
			staged: staged, installed: files{"d/member/snap/db": "new db", "d/member/wal/2.wal": "new log"},
		},
		"a separate WAL": {
			dir: "d", walDir: "w", original: files{"d/member/snap/db": "old db", "w/1.wal": "old log", "w/notes": "not etcd's"},
			staged: staged, installed: files{"d/member/snap/db": "new db", "w/2.wal": "new log", "w/notes": "not etcd's"},
		},
		"kine": {
			dir: "d/state.db", kine: true, original: files{"d/state.db": "old db", "d/state.db-wal": "old log", "d/state.db-shm": "index"},
			staged: files{"state.db": "new db"}, installed: files{"d/state.db": "new db"},
		},
	}
	sided := shape{
		dir: "d", staged: staged, side: []jobfile.SideFile{{Path: "../log"}, {Path: "id", Content: "new id"}, {Path: "absent"}, {Path: "/far/list"}},
		original:  files{"log": "removed", "d/id": "old id", "far/list": "waiting"},
		installed: files{"d/id": "new id"},
	}
	maps.Copy(sided.original, all["etcd"].original)
	maps.Copy(sided.installed, all["etcd"].installed)
	all["side files"], sided.beside = sided, true
	all["side files, beside"] = sided
	for name, s := range maps.Clone(all) {
		s.keepIn = "other-disk"
		all[name+", kept elsewhere"] = s
	}
	all["an empty data dir"] = shape{dir: "d", original: files{}, staged: staged, installed: all["etcd"].installed}
	return all
}

// scene is a shape on disk, with a job that has been staged and sealed.
type scene struct {
	shape
	t       *testing.T
	root    string
	journal journal.Journal
}

// fingerprint is the db and the log themselves. Like the real one, it finds kine's log beside the database or at wal.
func fingerprint(_ context.Context, member, wal string) (string, error) {
	var all strings.Builder
	patterns := []string{member, member + "/snap/db", member + "/wal/*.wal", member + "-wal"}
	if wal != "" && wal != member {
		patterns = append(patterns, wal+"/*.wal", wal+"-wal")
	}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // the patterns are sound
		for _, path := range paths {
			data, _ := os.ReadFile(path) // a folder adds nothing
			all.Write(data)
		}
	}
	return all.String(), nil
}

func newScene(t *testing.T, shape shape) *scene {
	s := &scene{shape: shape, t: t, root: t.TempDir()}
	must(t, os.Mkdir(s.path("d"), 0o700))
	for name, content := range s.original {
		s.write(name, content)
	}
	s.journal = journal.Journal{Target: jobfile.Target{Dir: s.path(s.dir), Kine: s.kine, Beside: s.beside}, Fingerprint: fingerprint}
	record := jobfile.Record{ID: "job", Command: "repair", WALDir: s.path(s.walDir), KeepIn: s.path(s.keepIn)}
	for _, f := range s.side {
		if filepath.IsAbs(f.Path) {
			f.Path = s.path(f.Path)
		}
		record.SideFiles = append(record.SideFiles, f)
	}
	if len(s.original) > 0 {
		record.Before = "old dbold log"
	}
	j, err := s.journal.Begin(record)
	must(t, err)
	for name, content := range s.staged {
		must(t, j.Put(t.Context(), name, int64(len(content)), strings.NewReader(content)))
	}
	must(t, j.CopyOwnership())
	must(t, j.Seal(s.staged["state.db"]+s.staged["snap/db"]+s.staged["wal/2.wal"]))
	return s
}

func (s *scene) path(name string) string {
	if name == "" {
		return ""
	}
	return filepath.Join(s.root, name)
}

func (s *scene) write(name, content string) {
	must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	must(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
}

// job reads the job afresh, as each step of a real command does.
func (s *scene) job() *journal.Job {
	j, err := s.journal.Load(1)
	must(s.t, err)
	return j
}

// tree lists the files. Without withJobs, it leaves out all that a job keeps.
func (s *scene) tree(withJobs bool) files {
	found := files{}
	must(s.t, fs.WalkDir(os.DirFS(s.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !withJobs && strings.Contains(name, "etcd-rescue") {
			return err
		}
		data, err := os.ReadFile(s.path(name))
		found[name] = string(data)
		return err
	}))
	return found
}

func (s *scene) expect(when string, got, want files) {
	s.t.Helper()
	if !maps.Equal(got, want) {
		s.t.Fatalf("%s, the files are\n%q, not\n%q", when, got, want)
	}
}

// forward takes the first n of the steps that install a job. Each is taken twice, as after a lost answer.
func (s *scene) forward(n int) {
	install := func(j *journal.Job, _ context.Context) error { return j.Install() }
	steps := []func(*journal.Job, context.Context) error{(*journal.Job).Fence, (*journal.Job).MoveOriginal, install}
	for _, step := range steps[:n] {
		must(s.t, step(s.job(), s.t.Context()))
		must(s.t, step(s.job(), s.t.Context()))
	}
}

func (s *scene) undo(keep bool) {
	for range 2 {
		must(s.t, s.job().Withdraw(s.t.Context(), keep))
	}
	for range 2 {
		must(s.t, s.job().Return(s.t.Context()))
	}
}

func eachShape(t *testing.T, test func(t *testing.T, shape shape)) {
	for name, shape := range shapes() {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, shape) })
	}
}

func TestEveryPhaseCanBeUndone(t *testing.T) {
	eachShape(t, func(t *testing.T, shape shape) {
		for steps, phase := range []jobfile.Phase{jobfile.Begun, jobfile.Fenced, jobfile.Fenced, jobfile.Done} {
			s := newScene(t, shape)
			s.forward(steps)
			j := s.job()
			if j.Phase != phase || j.InPlace() != (phase == jobfile.Done) {
				t.Fatalf("after %d steps the job is %s, and in place: %v", steps, j.Phase, j.InPlace())
			}
			switch phase {
			case jobfile.Begun:
				s.expect("once staged", s.tree(false), s.original)
			case jobfile.Done:
				s.expect("once installed", s.tree(false), s.installed)
			default:
				if info, err := os.Stat(j.MemberPath()); err != nil || info.IsDir() != s.kine {
					t.Fatalf("%s could start on a fenced member: %v", j.Program(), err)
				}
			}
			member, wal := j.Original()
			if got, _ := fingerprint(t.Context(), member, wal); member != "" && got != "old dbold log" {
				t.Fatalf("after %d steps, the original is said to be in %s and %s, which hold %q", steps, member, wal, got)
			}
			s.undo(false)
			must(t, s.job().Remove())
			s.expect("once undone", s.tree(true), s.original)
		}
	})
}

func TestRemovingADoneJobLeavesOnlyTheReplacement(t *testing.T) {
	eachShape(t, func(t *testing.T, shape shape) {
		s := newScene(t, shape)
		s.forward(3)
		must(t, s.job().Remove())
		s.expect("after cleanup", s.tree(true), s.installed)
	})
}

func TestStepsOutOfOrderAreErrors(t *testing.T) {
	s := newScene(t, shapes()["etcd"])
	if s.job().Install() == nil {
		t.Error("a job was installed before it had fenced the original")
	}
	s.forward(1)
	fenced := s.tree(true)
	if s.job().Remove() == nil {
		t.Error("a job was removed while it held the only member")
	}
	unsealed := s.job()
	unsealed.After = ""
	if unsealed.Install() == nil {
		t.Error("a member was installed before it had been checked")
	}
	if s.job().Put(t.Context(), "../old", 0, strings.NewReader("")) == nil {
		t.Error("a file was staged outside the member")
	}
	s.expect("after the errors", s.tree(true), fenced)
}

func expectRefusal(t *testing.T, err error, code errs.Code) {
	t.Helper()
	if !errs.IsRefusal(err) || errs.From(err).Code != code {
		t.Fatalf("want the refusal %s, not %v", code, err)
	}
}

func TestMemberThatHasChangedIsPutBack(t *testing.T) {
	for name, log := range map[string]string{"etcd": "d/member/wal/1.wal", "a separate WAL": "w/1.wal", "kine": "d/state.db-wal"} {
		s := newScene(t, shapes()[name])
		s.write(log, "a later write")
		want := s.tree(false)
		expectRefusal(t, s.job().Fence(t.Context()), errs.InputChanged)
		s.expect(name+", after the refusal", s.tree(false), want)
	}
}

func TestMemberThatAppearsIsNotOverwritten(t *testing.T) {
	s := newScene(t, shapes()["an empty data dir"])
	s.write("d/member/snap/db", "etcd has started")
	expectRefusal(t, s.job().Fence(t.Context()), errs.InputChanged)
	s.expect("after the refusal", s.tree(false), files{"d/member/snap/db": "etcd has started"})
}

func TestLockedDBIsNotTakenOut(t *testing.T) {
	s := newScene(t, shapes()["etcd"])
	db, err := os.Open(s.path("d/member/snap/db"))
	must(t, err)
	defer db.Close()
	must(t, unix.Flock(int(db.Fd()), unix.LOCK_EX))
	expectRefusal(t, s.job().Fence(t.Context()), errs.InUse)
	s.expect("after the refusal", s.tree(false), s.original)
}

func TestReplacementThatHasRunIsWithdrawnOnlyIfItIsKept(t *testing.T) {
	s := newScene(t, shapes()["etcd, kept elsewhere"])
	s.forward(3)
	s.write("d/member/snap/db", "later writes")
	expectRefusal(t, s.job().Withdraw(t.Context(), false), errs.InputChanged)
	if j := s.job(); j.Phase != jobfile.Done || !j.InPlace() {
		t.Fatalf("after the refusal the job is %s", j.Phase)
	}
	s.undo(true)
	s.expect("once undone", s.tree(false), s.original)
	if kept, err := os.ReadFile(filepath.Join(s.job().Kept(), "snap/db")); string(kept) != "later writes" {
		t.Errorf("the replacement was kept as %q, %v", kept, err)
	}
}

func TestOriginalChanged(t *testing.T) {
	edit := func(member string) error { return os.WriteFile(member+"/snap/db", []byte("edited"), 0o600) }
	for _, c := range []struct {
		shape            string
		change           func(member string) error
		changed, refused bool
	}{
		{"etcd", func(string) error { return nil }, false, false},
		{"etcd", edit, true, false},
		{"etcd", os.RemoveAll, true, true},
		{"etcd, kept elsewhere", edit, true, true},
	} {
		s := newScene(t, shapes()[c.shape])
		s.forward(3)
		must(t, c.change(s.job().Kept()))
		if changed, err := s.job().OriginalChanged(t.Context()); changed != c.changed || errs.IsRefusal(err) != c.refused {
			t.Errorf("%+v: got %v, %v", c, changed, err)
		}
	}
}

func TestOneJobAtATime(t *testing.T) {
	jn := journal.Journal{Target: jobfile.Target{Dir: t.TempDir()}}
	synctest.Test(t, func(t *testing.T) {
		release, err := jn.Lock(t.Context())
		must(t, err)
		_, err = jn.Lock(t.Context())
		expectRefusal(t, err, errs.OtherJob)

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := jn.Lock(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("an interrupted wait gives %v", err)
		}

		time.AfterFunc(time.Second, release) // as the agent of a dropped connection does
		releaseNext, err := jn.Lock(t.Context())
		must(t, err)
		releaseNext()
	})
}

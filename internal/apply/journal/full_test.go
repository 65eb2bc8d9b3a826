package journal_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// fillDisk fails all that takes space, and kills the nth amendment of a record. It returns whether that has happened.
func fillDisk(t *testing.T, nth int) (killed *bool) {
	killed = new(false)
	failpoint.Hook = func(op, _ string) error {
		if op == "amend" {
			if nth--; nth == 0 {
				*killed = true
				return errKilled
			}
		}
		if slices.Contains([]string{"create", "write", "mkdir"}, op) {
			return syscall.ENOSPC
		}
		return nil
	}
	t.Cleanup(func() { failpoint.Hook = nil })
	return killed
}

var errKilled = errors.New("killed")

// dropReserve leaves the record as a release without one wrote it.
func (s *scene) dropReserve() {
	path := filepath.Join(s.job().Home(), jobfile.RecordName)
	data, err := os.ReadFile(path)
	must(s.t, err)
	must(s.t, os.WriteFile(path, append(bytes.TrimSpace(data), '\n'), 0o600))
}

func TestUndoOnAFullDiskSurvivesAKillAtEveryWrite(t *testing.T) {
	for _, name := range []string{"etcd", "a separate WAL", "kine"} {
		for nth := 1; ; nth++ {
			failpoint.Hook = nil
			s := newScene(t, shapes()[name])
			s.forward(3)
			if nth%4 < 2 {
				s.dropReserve()
			}
			killed := fillDisk(t, nth)
			err := s.job().Withdraw(t.Context(), false)
			if err == nil {
				err = s.job().Return(t.Context())
			}
			if errors.Is(err, errKilled) != *killed || err != nil && !*killed {
				t.Fatalf("%s, write %d: %v", name, nth, err)
			}
			s.undo(false)
			must(t, s.job().Remove())
			s.expect(name+", once undone", s.tree(true), s.original)
			if !*killed {
				if nth < 6 {
					t.Fatalf("%s: only %d writes were seen", name, nth-1)
				}
				break
			}
		}
	}
}

func TestCleanupOnAFullDisk(t *testing.T) {
	for name, shape := range shapes() {
		failpoint.Hook = nil
		s := newScene(t, shape)
		s.forward(3)
		s.dropReserve()
		fillDisk(t, 0)
		must(t, s.job().Remove())
		s.expect(name+", after cleanup", s.tree(true), s.installed)
	}
}

func TestFieldsAreClearedOnAFullDisk(t *testing.T) {
	s := newScene(t, shapes()["etcd"])
	j := s.job()
	j.Stopped, j.Token, j.Revision, j.MadeDirs = true, "t", 7, []string{"d"}
	must(t, j.HideFromUndo())
	fillDisk(t, 0)
	j.Token, j.Revision, j.MadeDirs = "", 0, nil
	must(t, j.SetStopped(false))
	if j = s.job(); j.Stopped || !j.HiddenFromUndo || j.Token != "" || j.Revision != 0 || j.MadeDirs != nil {
		t.Errorf("the record is %+v", j.Record)
	}
}

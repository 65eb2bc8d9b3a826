package journal_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
)

// cutShort runs some steps, of which every file operation from the nth on fails, as after a kill. It reports whether one did.
func cutShort(n int, steps ...func() error) bool {
	failpoint.Hook = func(op, _ string) error {
		if op != "sync" { // a kill there leaves what one at the next operation does
			n--
		}
		if n <= 0 {
			return errors.New("killed")
		}
		return nil
	}
	defer func() { failpoint.Hook = nil }()
	for _, step := range steps {
		if step() != nil {
			break
		}
	}
	return n <= 0
}

func TestSideFilesSurviveAKillAtEveryOperation(t *testing.T) {
	for _, name := range []string{"side files", "side files, beside"} {
		for n, cut := 1, true; cut; n++ {
			s, when := newScene(t, shapes()[name]), fmt.Sprintf("%s, after kill %d", name, n)
			install := func() error { return s.job().Install() }
			s.forward(1)
			cut = cutShort(n, install)
			s.undo(false)
			s.expect(when+" and undo", s.tree(false), s.original)

			s = newScene(t, shapes()[name])
			s.forward(1)
			cutShort(n, install)
			must(t, install())
			s.expect(when, s.tree(false), s.installed)
			s.write("d/absent", "written by the supervisor since")
			cut = cutShort(n, func() error { return s.job().Withdraw(t.Context(), false) }, func() error { return s.job().Return(t.Context()) }) || cut
			s.undo(false)
			must(t, s.job().Remove())
			s.expect(when+" of undo", s.tree(true), s.original)
		}
	}
}

func TestOriginalOutlastsItsDataDir(t *testing.T) {
	for _, steps := range []int{1, 3} {
		s := newScene(t, shapes()["side files, beside"])
		s.forward(steps)
		must(t, os.RemoveAll(s.path("d")))
		s.undo(false)
		must(t, s.job().Remove())
		left := s.tree(true)
		s.expect("the member, once undone", files{"db": left["d/member/snap/db"], "log": left["d/member/wal/1.wal"]}, files{"db": "old db", "log": "old log"})
	}
}

func TestJobIsNotFinishedOverAMemberThatTheSupervisorHasMade(t *testing.T) {
	s := newScene(t, shapes()["side files, beside"])
	s.forward(1)
	must(t, os.RemoveAll(s.path("d")))
	s.write("d/member/snap/db", "rejoined")
	expectRefusal(t, s.job().Install(), errs.InputChanged)
	expectRefusal(t, s.job().Withdraw(t.Context(), false), errs.InputChanged)
	if kept, err := os.ReadFile(s.job().Old() + "/snap/db"); string(kept) != "old db" || s.job().Remove() == nil {
		t.Errorf("the original is %q, %v, or its job can be removed", kept, err)
	}
}

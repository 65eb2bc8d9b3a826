package recovery

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/check"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

var (
	// ErrNothing means that no source holds any data.
	ErrNothing = errors.New("there is nothing to rebuild from")
	// ErrCheck means that the result does not agree with the sources, which is a fault in this program.
	ErrCheck = errors.New("the rebuilt state failed its check")
)

// refuseFailed turns a failed check into a refusal.
func refuseFailed(err error) error {
	if _, failed := errors.AsType[*check.Failure](err); !failed {
		return err
	}
	return errs.Refusef(errs.CheckFailed, "%w: %w", ErrCheck, err).Because(
		"Nothing was changed. This is a fault in etcd-rescue, or damage of a kind that it does not know.",
		"Keep the files as they are. Try with fewer sources, and report it with a support bundle.")
}

// CheckConflict restates an ErrCheck as a conflict, for a diagnosis that goes on without a result. It returns nil for
// any other error.
func CheckConflict(err error) *verdict.Conflict {
	failure, failed := errors.AsType[*check.Failure](err)
	if !failed {
		return nil
	}
	return &verdict.Conflict{Dispute: verdict.FailedCheck, Invariant: string(failure.Invariant), Detail: failure.Detail}
}

func nothingError(e evidence.Evidence) error {
	if len(e.Sources) == 1 {
		return errs.New("%w: %s has no readable db and no log entry", ErrNothing, e.Sources[0].Name)
	}
	return errs.New("%w: the sources have no readable db and no log entry", ErrNothing)
}

func unreachableError(e evidence.Evidence, at verdict.Point, r *decide.Reachable) error {
	what := fmt.Sprintf("index %d", at.Index)
	if at.Revision != 0 {
		what = fmt.Sprintf("revision %d", at.Revision)
	}
	failure := errs.New("%s cannot be reached from these sources", what)
	if r.Uncommitted {
		return failure.Because("It is past the commit index, and a later leader may have replaced those entries. Add another voter's data dir to settle that.")
	}
	points := xslices.Map(r.Stretches, func(s decide.Stretch) string {
		if s.In.Source != "" {
			return fmt.Sprintf("  revisions %d to %d, from the history in %s", s.First.Revision, s.Last.Revision, named(e, s.In).Name())
		}
		return fmt.Sprintf("  revisions %d to %d (indices %d to %d)", s.First.Revision, s.Last.Revision, s.First.Index, s.Last.Index)
	})
	return failure.Because("These points can:").Because(slices.Compact(points)...).
		Because("An earlier point needs a backup from before it, and a WAL that reaches back to that backup.")
}

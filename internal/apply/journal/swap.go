package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// finishExchanges completes an exchange that a kill cut short, and mends what a supervisor has done meanwhile.
func (j *Job) finishExchanges() error {
	if err := finishExchange(j.MemberPath(), j.Old()); err != nil {
		return err
	}
	if err := finishExchange(j.MemberPath(), j.Staged()); err != nil {
		return err
	}
	return j.mendFence()
}

// takeOut exchanges a member that etcd could start on with the fence in slot. want is its fingerprint, if it must have one.
//
// etcd opens the db, waits for its lock, and only then opens the WAL by path (server/etcdserver/bootstrap.go). So one
// that started just before the exchange could pair the old db with a new WAL. Holding the lock stops it there; if it
// is found waiting afterwards, the exchange is taken back.
func (j *Job) takeOut(ctx context.Context, slot, want string) error {
	db, locked, err := j.layout.lockDB()
	if err == nil {
		defer db.Close()
		if !locked {
			return j.inUse()
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := exchange(j.MemberPath(), slot); err != nil {
		return err
	}
	refusal := j.checkTakenOut(ctx, db, slot, want)
	if refusal == nil {
		return nil
	}
	if err := exchange(j.MemberPath(), slot); err != nil {
		return err
	}
	return refusal
}

// checkTakenOut refuses a member that the program has open, or that has changed. db is nil if the member has none.
func (j *Job) checkTakenOut(ctx context.Context, db *os.File, slot, want string) error {
	if db != nil && openElsewhere(db) {
		return j.inUse()
	}
	if want == "" {
		return nil
	}
	now, err := j.fingerprint(ctx, slot, j.layout.liveLog())
	if err == nil && now != want {
		return errs.Refusef(errs.InputChanged, "%s changed after it was read", j.Dir).
			Because("Something is still starting " + j.Program() + ". Stop it, then run this again.").
			Because("A disk that has just lost another sector looks the same.")
	}
	return err
}

func (j *Job) inUse() error {
	return errs.Refusef(errs.InUse, "%s is using %s", j.Program(), j.Dir).Because("Stop it, and whatever restarts it, then run this again.")
}

// Fence takes the original out and leaves the fence, on which etcd cannot start.
func (j *Job) Fence(ctx context.Context) error {
	if j.Phase != jobfile.Begun && j.Phase != jobfile.Fencing {
		return nil
	}
	return steps(
		func() error { return j.enter(jobfile.Fencing) },
		j.finishExchanges,
		func() error {
			switch {
			case !j.IsFence(j.Old()):
				return nil
			case j.HadMember:
				return j.takeOut(ctx, j.Old(), j.Before)
			case exists(j.MemberPath()):
				return errs.Refusef(errs.InputChanged, "%s changed after it was read: something has made member/ in it", j.Dir)
			}
			return rename(j.Old(), j.MemberPath())
		},
		func() error { return j.layout.moveLog(j.layout.liveLog(), j.layout.logOf(j.Old())) },
		func() error { return j.enter(jobfile.Fenced) },
	)
}

// Install puts the staged member in the fence's place.
func (j *Job) Install() error {
	if j.Phase == jobfile.Done {
		return nil
	}
	sealed, fenced := j.After != "", j.Phase == jobfile.Fenced || j.Phase == jobfile.Installing
	if !sealed || !fenced {
		return fmt.Errorf("the job in %s is %s and cannot be installed", j.Dir, j.Phase)
	}
	j.Installed = true
	return steps(
		func() error { return j.enter(jobfile.Installing) },
		j.finishExchanges,
		j.admitOwner,
		j.keepSideFiles,
		j.writeSideFiles,
		func() error { return j.layout.moveLog(j.layout.logOf(j.Staged()), j.layout.liveLog()) },
		func() error {
			if j.InPlace() {
				return nil
			} else if !j.IsMember(j.Staged()) {
				return fmt.Errorf("something has deleted the new member in %s, so the job can only be undone", j.Dir)
			}
			return exchange(j.MemberPath(), j.Staged())
		},
		func() error { return j.enter(jobfile.Done) },
	)
}

// OriginalChanged reports whether the kept original differs from what was taken out. It refuses if Return could not
// put it back at all, which would otherwise show only once the replacement was gone.
func (j *Job) OriginalChanged(ctx context.Context) (bool, error) {
	if j.Before == "" || !j.originalIsKeptWhole() {
		return false, nil
	}
	member, wal := j.Original()
	if !j.Moved {
		member = j.Old()
	}
	now, err := j.fingerprint(ctx, member, j.layout.separateLog(wal))
	changed := now != j.Before
	// A copy from the other disk is held to the fingerprint, so a changed one could not come back either.
	cannotReturn := now == "" || j.Moved
	if err == nil && changed && cannotReturn {
		return true, errs.Refusef(errs.DamagedSource, "the original that %s %s kept in %s is gone or has changed", j.Command, j.ID, member).
			Because("Undo would leave no member. If the original was moved, or its disk is not mounted, bring it back first.").
			Because("Nothing was changed.")
	}
	return changed, err
}

// originalIsKeptWhole reports whether the original and its log have both left the target, and have not begun to return.
// Only then can they be expected to have their fingerprint.
func (j *Job) originalIsKeptWhole() bool {
	returning := j.Phase == jobfile.Returning || j.Phase == jobfile.Undone
	return j.Moved || j.Phase == jobfile.Fenced || j.Installed && !returning
}

// Withdraw takes the replacement out again, and leaves the fence. keep says that it must outlast the undo.
func (j *Job) Withdraw(ctx context.Context, keep bool) error {
	if j.Phase == jobfile.Returning || j.Phase == jobfile.Undone || j.Phase == jobfile.Begun {
		return nil
	}
	was := j.Phase
	j.Displaced = j.Displaced || keep
	return steps(
		func() error { return j.enter(jobfile.Withdrawing) },
		j.finishExchanges,
		func() error {
			if !j.InPlace() {
				return nil
			}
			want := j.After
			if j.Displaced {
				want = ""
			}
			err := j.takeOut(ctx, j.Staged(), want)
			// After a refusal the replacement is in place as before, and the journal must say so.
			if errs.IsRefusal(err) {
				if err := j.enter(was); err != nil {
					return err
				}
			}
			return err
		},
		func() error {
			if !j.Installed {
				return nil
			}
			return j.layout.moveLog(j.layout.liveLog(), j.layout.logOf(j.Staged()))
		},
		j.withdrawSideFiles,
		func() error { return j.enter(jobfile.Returning) },
	)
}

// Return puts the original back in the fence's place.
func (j *Job) Return(ctx context.Context) error {
	if j.Phase != jobfile.Returning {
		return nil
	}
	return steps(
		j.finishExchanges,
		func() error { return j.fetchOriginal(ctx) },
		func() error { return j.layout.moveLog(j.layout.logOf(j.Old()), j.layout.liveLog()) },
		j.returnSideFiles,
		func() error {
			switch {
			case !j.IsFence(j.MemberPath()):
				return nil
			case j.HadMember:
				return exchange(j.MemberPath(), j.Old())
			}
			return rename(j.MemberPath(), j.Old())
		},
		func() error { return j.enter(jobfile.Undone) },
	)
}

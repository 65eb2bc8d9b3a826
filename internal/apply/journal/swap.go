package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// recover completes an exchange that a kill cut short.
func (j *Job) recover() error {
	if err := finishExchange(j.member(), j.old()); err != nil {
		return err
	}
	return finishExchange(j.member(), j.Staged())
}

// takeOut exchanges a member that etcd could start on with the fence in slot. want is its fingerprint, if it must have one.
//
// etcd opens the db, waits for its lock, and only then opens the WAL by path. So one that started just before the
// exchange could pair the old db with a new WAL. Holding the lock stops it there; if it is found waiting afterwards,
// the exchange is taken back.
func (j *Job) takeOut(ctx context.Context, slot, want string) error {
	started := errs.Refusef(errs.InUse, "%s is using %s", j.Program(), j.Dir).Because("Stop it, and whatever restarts it, then run this again.")
	db, locked, err := j.lockDB()
	if err == nil {
		defer db.Close()
		if !locked {
			return started
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := exchange(j.member(), slot); err != nil {
		return err
	}
	var refusal error
	if db != nil && openElsewhere(db) {
		refusal = started
	} else if now, err := j.fingerprint(ctx, slot, j.liveLog()); want != "" && (err != nil || now != want) {
		refusal = cmp.Or(err, error(errs.Refusef(errs.InputChanged, "%s changed after it was read", j.Dir).Because("Something is still starting "+j.Program()+". Stop it, then run this again.")))
	}
	if refusal != nil {
		return cmp.Or(exchange(j.member(), slot), refusal)
	}
	return nil
}

// Fence takes the original out and leaves a file on which etcd cannot start.
func (j *Job) Fence(ctx context.Context) error {
	if j.Phase != Begun && j.Phase != Fencing {
		return nil
	}
	return steps(
		func() error { return j.enter(Fencing) },
		j.recover,
		func() error {
			switch {
			case !j.isFence(j.old()):
				return nil
			case j.HadMember:
				return j.takeOut(ctx, j.old(), j.Before)
			case exists(j.member()):
				return errs.Refusef(errs.InputChanged, "%s changed after it was read: something has made member/ in it", j.Dir)
			}
			return rename(j.old(), j.member())
		},
		func() error { return j.moveLog(j.liveLog(), j.logOf(j.old())) },
		func() error { return j.enter(Fenced) },
	)
}

// MoveOriginal moves a fenced original to the other disk, to make room for staging.
func (j *Job) MoveOriginal(ctx context.Context) error {
	if j.KeepIn == "" || !j.HadMember {
		return nil
	}
	if !j.Moved {
		j.Moved = true
		member, wal := j.Original()
		if err := j.copyMember(ctx, j.old(), j.logOf(j.old()), member, wal); err != nil {
			return err
		}
		if err := j.save(); err != nil {
			return err
		}
	}
	return j.emptyOriginal()
}

// emptyOriginal leaves old in place, since what it is says that the member is fenced.
func (j *Job) emptyOriginal() error {
	if j.Kine {
		return emptyDatabase(j.old())
	}
	names, err := fileio.Names(j.old())
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := removeAll(filepath.Join(j.old(), name)); err != nil {
			return err
		}
	}
	if j.WALDir == "" {
		return nil
	}
	return removeAll(filepath.Join(j.walHome(), "old"))
}

// copyMember copies the original and holds the copy to its fingerprint.
func (j *Job) copyMember(ctx context.Context, member, wal, toMember, toWAL string) error {
	if err := mkdir(filepath.Dir(toMember)); err != nil {
		return err
	}
	err := copyTree(member, toMember)
	switch {
	case err != nil:
	case j.Kine:
		toWAL, err = "", eachSideFile(member, toMember, copyTree)
	case j.WALDir == "":
		toWAL = ""
	default:
		err = copyTree(wal, toWAL)
	}
	if err != nil {
		return err
	}
	if got, err := j.fingerprint(ctx, toMember, toWAL); err != nil || got != j.Before {
		return cmp.Or(err, fmt.Errorf("the copy of the original in %s differs from it", toMember))
	}
	if err := syncPath(filepath.Dir(toMember)); err != nil {
		return err
	}
	return syncPath(j.KeepIn)
}

// Install puts the staged member in the fence's place.
func (j *Job) Install() error {
	if j.Phase == Done {
		return nil
	}
	if j.After == "" || j.Phase != Fenced && j.Phase != Installing {
		return fmt.Errorf("the job in %s is %s and cannot be installed", j.Dir, j.Phase)
	}
	j.Installed = true
	return steps(
		func() error { return j.enter(Installing) },
		j.recover,
		func() error { return j.moveLog(j.logOf(j.Staged()), j.liveLog()) },
		func() error {
			if !j.holds(j.Staged()) {
				return nil
			}
			return exchange(j.member(), j.Staged())
		},
		func() error { return j.enter(Done) },
	)
}

// InPlace reports whether the replacement is what etcd would start on.
func (j *Job) InPlace() bool { return j.Installed && j.isFence(j.Staged()) && j.holds(j.member()) }

// OriginalChanged reports whether the kept original differs from what was taken out. It refuses if Return could not
// put it back at all, which would otherwise show only once the replacement was gone.
func (j *Job) OriginalChanged(ctx context.Context) (bool, error) {
	settled := j.Moved || j.Phase == Fenced || j.Installed && j.Phase != Returning && j.Phase != Undone
	if j.Before == "" || !settled {
		return false, nil
	}
	member, wal := j.Original()
	if !j.Moved {
		member = j.old()
	}
	if j.Kine {
		wal = ""
	}
	now, err := j.fingerprint(ctx, member, wal)
	if err == nil && now != j.Before && (now == "" || j.Moved) {
		return true, errs.Refusef(errs.DamagedSource, "the original that %s %s kept in %s is gone or has changed", j.Command, j.ID, member).
			Because("Undo would leave no member. If the original was moved, or its disk is not mounted, bring it back first.", "Nothing was changed.")
	}
	return now != j.Before, err
}

// Withdraw takes the replacement out again, and leaves the fence. keep says that it must outlast the undo.
func (j *Job) Withdraw(ctx context.Context, keep bool) error {
	if j.Phase == Returning || j.Phase == Undone || j.Phase == Begun {
		return nil
	}
	was := j.Phase
	j.Displaced = j.Displaced || keep
	return steps(
		func() error { return j.enter(Withdrawing) },
		j.recover,
		func() error {
			if !j.InPlace() {
				return nil
			}
			want := j.After
			if j.Displaced {
				want = ""
			}
			err := j.takeOut(ctx, j.Staged(), want)
			if errs.IsRefusal(err) {
				return cmp.Or(j.enter(was), err)
			}
			return err
		},
		func() error {
			if !j.Installed {
				return nil
			}
			return j.moveLog(j.liveLog(), j.logOf(j.Staged()))
		},
		func() error { return j.enter(Returning) },
	)
}

// Return puts the original back in the fence's place.
func (j *Job) Return(ctx context.Context) error {
	if j.Phase != Returning {
		return nil
	}
	return steps(
		j.recover,
		func() error { return j.fetchOriginal(ctx) },
		func() error { return j.moveLog(j.logOf(j.old()), j.liveLog()) },
		func() error {
			switch {
			case !j.isFence(j.member()):
				return nil
			case j.HadMember:
				return exchange(j.member(), j.old())
			}
			return rename(j.member(), j.old())
		},
		func() error { return j.enter(Undone) },
	)
}

func (j *Job) fetchOriginal(ctx context.Context) error {
	if !j.Moved {
		return nil
	}
	member, wal := j.Original()
	return steps(
		func() error {
			if j.Displaced {
				return nil
			}
			// The disk had room for only one of the two.
			if err := removeAll(j.Staged()); err != nil {
				return err
			}
			return removeAll(j.StagedWAL())
		},
		j.emptyOriginal,
		func() error { return j.copyMember(ctx, member, wal, j.old(), j.logOf(j.old())) },
		func() error { j.Moved = false; return j.save() },
	)
}

// HideFromUndo hides the job from a plain undo.
func (j *Job) HideFromUndo() error {
	j.HiddenFromUndo = true
	return j.save()
}

// Restarted records that the services are running again.
func (j *Job) Restarted() error {
	j.Stopped = false
	return j.save()
}

// Remove deletes the job and all that it keeps. The member must be whole: the job is begun, done or undone.
func (j *Job) Remove() error {
	if j.Unfinished() && j.Phase != Begun {
		return fmt.Errorf("the job in %s is %s and cannot be removed", j.Dir, j.Phase)
	}
	// A job whose original is partly gone must not be offered to undo.
	if j.Phase == Done {
		if err := j.enter(Undone); err != nil {
			return err
		}
	}
	err := Sweep(j.Dir)
	if err == nil && j.WALDir != "" {
		err = removeAll(j.walHome())
	}
	if err == nil && j.KeepIn != "" {
		err = removeAll(j.keptHome())
	}
	if err != nil {
		return err
	}
	if err := steps(
		func() error { return rename(j.home(), filepath.Join(j.JobsFolder(), trashName)) },
		func() error { return Sweep(j.Dir) },
	); err != nil {
		return err
	}
	for _, dir := range j.MadeDirs {
		_ = os.Remove(dir) // it stays if it holds anything
	}
	return nil
}

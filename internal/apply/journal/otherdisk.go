package journal

import (
	"context"
	"fmt"
	"path/filepath"
)

// MoveOriginal moves a fenced original to the other disk, to make room for staging. One with unreadable sectors is only
// copied. No copy could be put back as it was, and removing it would hand those sectors to the new files.
func (j *Job) MoveOriginal(ctx context.Context) error {
	if j.KeepIn == "" || !j.HadMember {
		return nil
	}
	if j.Unreadable {
		member, wal := j.KeptFiles()
		return j.copyOriginal(ctx, j.oldFiles(), memberFiles{member, wal})
	}
	if !j.Moved {
		j.Moved = true // this is saved only once the copy has been checked
		member, wal := j.Original()
		if err := j.copyOriginal(ctx, j.oldFiles(), memberFiles{member, wal}); err != nil {
			return err
		}
		if err := j.save(); err != nil {
			return err
		}
	}
	return j.layout.emptyOriginal()
}

// fetchOriginal reverses MoveOriginal.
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
		j.layout.emptyOriginal,
		func() error { return j.copyOriginal(ctx, memberFiles{member, wal}, j.oldFiles()) },
		func() error { j.Moved = false; return j.save() },
	)
}

func (j *Job) oldFiles() memberFiles { return memberFiles{j.Old(), j.layout.logOf(j.Old())} }

// copyOriginal copies the original and holds the copy to its fingerprint.
func (j *Job) copyOriginal(ctx context.Context, from, to memberFiles) error {
	return steps(
		func() error { return mkdir(filepath.Dir(to.member)) },
		func() error { return copyTree(from.member, to.member) },
		func() error { return j.layout.copyLog(from, to) },
		func() error {
			got, err := j.fingerprint(ctx, to.member, j.layout.separateLog(to.log))
			if err == nil && got != j.Before {
				return fmt.Errorf("the copy of the original in %s differs from it", to.member)
			}
			return err
		},
		func() error { return syncPath(filepath.Dir(to.member)) },
		func() error { return syncPath(j.KeepIn) },
	)
}

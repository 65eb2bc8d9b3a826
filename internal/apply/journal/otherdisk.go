package journal

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// MoveOriginal moves a fenced original to the other disk, to make room for staging. One with unreadable sectors is only
// copied. No copy could be put back as it was, and removing it would hand those sectors to the new files.
func (j *Job) MoveOriginal(ctx context.Context) error {
	if j.KeepIn == "" || !j.HadMember {
		return nil
	}
	if err := j.makeHome(j.KeptHome()); err != nil {
		return err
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

// Shortfall is the room that a disk lacks for an original to come back from the other disk.
type Shortfall struct {
	Folder string
	Space  scratch.Space
	Need   int64
}

// RoomToReturn returns the zero value if Return would find room. keep is as for Withdraw.
func (j *Job) RoomToReturn(keep bool) Shortfall {
	if !j.Moved {
		return Shortfall{}
	}
	member, wal := j.KeptFiles()
	// What an earlier attempt has fetched goes first, and so does a replacement that is not kept.
	dataNeed, walNeed := usage(member)+usage(member+"-wal")-usage(j.Old()), usage(wal)-usage(j.layout.logOf(j.Old()))
	if !keep && !j.Displaced {
		dataNeed -= usage(j.MemberPath()) + usage(j.Staged())
		walNeed -= usage(j.WALDir) - usage(j.WALHome()) + usage(j.StagedWAL())
	}
	needs := []Shortfall{{Folder: j.Folder(), Need: dataNeed}}
	needs[0].Space, _ = scratch.SpaceAt(j.Folder()) // a disk that cannot be measured is not held against the undo
	if space, err := scratch.SpaceAt(j.WALDir); j.WALDir != "" && err == nil && space.Device == needs[0].Space.Device {
		needs[0].Need += walNeed
	} else if j.WALDir != "" {
		needs = append(needs, Shortfall{j.WALDir, space, walNeed})
	}
	for _, n := range needs {
		if n.Space.Total > 0 && n.Need > n.Space.Free {
			return n
		}
	}
	return Shortfall{}
}

// usage is the space that the files under a path take. What cannot be read counts for nothing.
func usage(path string) (bytes int64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			if stat, ok := info.Sys().(*syscall.Stat_t); ok {
				bytes += stat.Blocks * 512
			}
		}
		return nil
	})
	return bytes
}

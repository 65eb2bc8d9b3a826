package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// State is what a target's own host says of it.
type State struct {
	// Dir and WALDir are absolute. Beside says where the next job goes.
	jobfile.Target
	WALDir string
	// Exists is set if Dir does.
	Exists, HasMember bool
	// Bare is set for a folder that holds no more than an emptied volume does, and that nothing shows to be a data dir.
	Bare bool
	// DataBelow is set if it has a folder data/, and MemberBelow if that holds a member.
	DataBelow, MemberBelow bool
	// RealDir and RealKeepIn have their links resolved.
	RealDir, RealKeepIn string
	// Fingerprint is that of the member in place, or "" if there is none.
	Fingerprint string
	Size        int64
	Files       []fileio.Stat
	// Unreadable is set if the fingerprint found sectors that the disk cannot read.
	Unreadable bool
	Jobs       []JobState
	facts.HostFacts
	WALDisk, KeepDisk scratch.Space
	// Machine tells whether two targets share a host.
	Machine string
	// AsRoot is set if the tool runs as root there.
	AsRoot bool
	// Unwritable says why the tool could not change the target, or is empty.
	Unwritable string
}

// JobState is a job and how its files stand.
type JobState struct {
	jobfile.Record
	InPlace, Beside bool
	Kept            string
}

type surveyRequest struct {
	Where  session.Location
	KeepIn string
	// Lock takes the target's lock first, if it exists. Quick leaves out the fingerprint.
	Lock, Quick bool
}

var surveyOp = remote.Define("survey", func(ctx context.Context, s *remote.Session, r surveyRequest) (st State, err error) {
	dir, walDir, search := r.Where.Resolve()
	st.Target, st.WALDir, st.Machine = journalAt(remote.Absolute(dir)).Target, remote.Absolute(walDir), Machine()
	view := r.Where.View
	if view != nil { // each helper pod has a name of its own
		st.Machine = view.Pod.Address().On("")
	}
	info, err := os.Stat(st.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return st, err
	default:
		st.Exists = true
		if err := stores[st.Store()].admit(r.Where, dir, info); err != nil {
			return st, err
		}
	}
	if st.Exists && r.Lock {
		if err := lock(ctx, s, st.Dir); err != nil {
			return st, err
		}
	}
	var src *source.Source
	member, present := st.Current()
	st.HasMember = present
	if present {
		if src, err = source.OpenMember(member, st.WALDir); err != nil {
			return st, err
		}
		defer src.Close()
		for _, f := range src.Files {
			st.Size += f.Size
			st.Files = append(st.Files, f.Stat)
		}
	}
	if st.HostFacts, err = session.ProbeHost(ctx, src, st.Dir, search); err != nil {
		return st, err
	}
	st.Beside = !st.Kine && (st.Custody.Keeper != "" || fileio.IsDir(jobfile.Target{Dir: st.Dir, Beside: true}.JobsFolder())) && journal.FitsBeside(st.Dir)
	st.Bare = !st.Kine && st.Node == nil && st.Custody.Keeper == "" && !st.HasJobs() && bitnamifile.HoldsOnlyDataDirs(st.Dir)
	below := jobfile.Target{Dir: bitnamifile.DataDir(st.Dir)}
	st.DataBelow, st.MemberBelow = fileio.IsDir(below.Dir), below.IsMember(below.MemberPath())
	st.RealDir, st.RealKeepIn = resolveLinks(st.Dir), resolveLinks(remote.Absolute(r.KeepIn))
	if src != nil && !r.Quick {
		if st.Fingerprint, err = src.Fingerprint(ctx); err != nil && st.Holder == nil {
			return st, err
		}
		st.Unreadable = src.Unreadable() != nil
	}
	jobs, err := jobfile.List(st.Dir)
	for _, j := range jobs {
		st.Jobs = append(st.Jobs, JobState{j.Record, j.InPlace(), j.Beside, j.Kept()})
	}
	// A disk that cannot be measured shows as one of size zero, which is not held against it.
	st.WALDisk, _ = scratch.SpaceAt(cmp.Or(st.WALDir, st.Dir))
	st.KeepDisk, _ = scratch.SpaceAt(cmp.Or(r.KeepIn, st.Dir))
	st.AsRoot, st.Unwritable = os.Geteuid() == 0, unwritable(st, r.KeepIn, view != nil && view.ReadOnly)
	return st, err
})

// resolveLinks resolves as much of a path as exists.
func resolveLinks(path string) string {
	if path == "" || path == filepath.Dir(path) {
		return path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolveLinks(filepath.Dir(path)), filepath.Base(path))
}

// unwritable passes over a mount that is read-only just for the time of a plan, if onlyNow says that it is.
func unwritable(st State, keepIn string, onlyNow bool) string {
	member, _ := st.Current()
	if !utf8.ValidString(st.WALDir) || !utf8.ValidString(keepIn) {
		return "the journal cannot record a WAL folder, or a folder for the originals, whose name is not UTF-8"
	}
	for _, dir := range append([]string{st.Dir, st.WALDir, keepIn}, st.Custody.Volume.FoldersOutside(st.Dir)...) {
		for dir != "" && !fileio.IsDir(dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if err := unix.Access(cmp.Or(dir, "/"), unix.W_OK); dir != "" && err != nil && (!onlyNow || !errors.Is(err, unix.EROFS)) {
			return fmt.Sprintf("%s cannot be written: %v", dir, err)
		}
	}
	info, err := os.Lstat(member)
	if err != nil {
		return ""
	}
	own, _ := scratch.SpaceAt(member) // see above
	around, _ := scratch.SpaceAt(st.Folder())
	switch owner := fileio.StatOf("", info).UID; {
	case info.Mode()&fs.ModeSymlink != 0:
		return member + " is a link, which cannot be swapped; name the data dir that it leads into"
	case own.Device != around.Device:
		return member + " is a mount point, which cannot be swapped; mount its disk on the folder above instead"
	case os.Geteuid() != 0 && owner != os.Geteuid():
		return fmt.Sprintf("%s belongs to user %d, and only root can make files for another user", member, owner)
	}
	for _, dir := range []string{filepath.Join(member, "snap"), filepath.Join(member, "wal")} {
		// The swap would carry the mount away, and the next boot would put the old files over the new ones.
		target, err := os.Readlink(dir)
		isLink := err == nil
		if disk, _ := scratch.SpaceAt(dir); !isLink && disk.Device != own.Device {
			return dir + " is a mount point, which cannot be swapped; mount its disk elsewhere, and give a WAL's folder to etcd as --wal-dir"
		}
		if isLink && !filepath.IsAbs(target) {
			return dir + " is a relative link, which would lead nowhere from the kept original; make it absolute"
		}
	}
	return ""
}

// Machine identifies this host for as long as it is up.
func Machine() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // the name alone will do without it
	name, _ := os.Hostname()
	return name + " " + strings.TrimSpace(string(id))
}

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
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// State is what a place's own host says of it.
type State struct {
	// Dir and WALDir are absolute.
	journal.Target
	WALDir    string
	HasMember bool
	// Fingerprint is that of the member in place, or "" if there is none.
	Fingerprint string
	Size        int64
	Jobs        []JobState
	facts.Surroundings
	WALDisk, KeepDisk scratch.Space
	// Machine tells whether two places share a host.
	Machine string
	// Unwritable says why the tool could not change the place, or is empty.
	Unwritable string
}

// JobState is a job and how its files stand.
type JobState struct {
	journal.Record
	InPlace bool
	Kept    string
}

type surveyRequest struct {
	Where  session.Location
	KeepIn string
	// Lock takes the place's lock first, if it exists. Quick leaves out the fingerprint.
	Lock, Quick bool
}

var surveyOp = remote.Define("survey", func(ctx context.Context, s *remote.Session, r surveyRequest) (st State, err error) {
	dir, walDir, search := r.Where.Resolve()
	st.Target, st.WALDir, st.Machine = journal.At(remote.Absolute(dir)), remote.Absolute(walDir), Machine()
	info, err := os.Stat(st.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return st, err
	case st.Kine && r.Where.NewWAL:
		return st, errs.Usagef("%s is kine's database, and a restore makes etcd data dirs", r.Where.Label).
			Because("To move to etcd, name a new data dir, and give the database with --from. To mend it in place, use repair.")
	case !info.IsDir() && !st.Kine:
		return st, errs.Usagef("%s is a file, not a data dir", r.Where.Label).Because("Only a data dir, or kine's database, can be changed in place. A backup or an archive can be the source of a restore (--from) or an export.")
	case fileio.IsDir(filepath.Join(dir, "snap")) || fileio.IsDir(filepath.Join(dir, "wal")):
		return st, errs.Usagef("%s holds a member's files directly, where etcd expects a folder named member", r.Where.Label).Because("Use it as a source, or move it to DATA_DIR/member.")
	case r.Lock:
		if err := lock(ctx, s, st.Dir); err != nil {
			return st, err
		}
	}
	var src *source.Source
	var member string
	if member, st.HasMember = st.Current(); st.HasMember {
		if src, err = source.OpenMember(member, st.WALDir); err != nil {
			return st, err
		}
		defer src.Close()
		for _, f := range src.Files {
			st.Size += f.Size
		}
	}
	if st.Surroundings, err = facts.ProbeHost(ctx, src, st.Dir, search); err != nil {
		return st, err
	}
	if src != nil && !r.Quick {
		if st.Fingerprint, err = src.Fingerprint(ctx); err != nil && st.Holder == nil {
			return st, err
		}
	}
	jobs, err := journal.List(st.Dir)
	for _, j := range jobs {
		st.Jobs = append(st.Jobs, JobState{j.Record, j.InPlace(), j.Kept()})
	}
	// A disk that cannot be measured shows as one of size zero, which is not held against it.
	st.WALDisk, _ = scratch.SpaceAt(cmp.Or(st.WALDir, st.Dir))
	st.KeepDisk, _ = scratch.SpaceAt(cmp.Or(r.KeepIn, st.Dir))
	st.Unwritable = unwritable(st, r.KeepIn)
	return st, err
})

func unwritable(st State, keepIn string) string {
	member, _ := st.Current()
	if !utf8.ValidString(st.WALDir) || !utf8.ValidString(keepIn) {
		return "the journal cannot record a WAL folder, or a folder for the originals, whose name is not UTF-8"
	}
	for _, dir := range []string{st.Dir, st.WALDir, keepIn} {
		for dir != "" && !fileio.IsDir(dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if err := unix.Access(cmp.Or(dir, "/"), unix.W_OK); dir != "" && err != nil {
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
		if disk, _ := scratch.SpaceAt(dir); err != nil && disk.Device != own.Device {
			return dir + " is a mount point, which cannot be swapped; mount its disk elsewhere, and give a WAL's folder to etcd as --wal-dir"
		} else if err == nil && !filepath.IsAbs(target) {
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

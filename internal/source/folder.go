package source

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

func isMember(dir string) bool {
	return fileio.IsDir(filepath.Join(dir, "snap")) || fileio.IsDir(filepath.Join(dir, "wal"))
}

// isWALOfMember reports whether a folder has a snap folder beside it, so that to read it alone would leave out the db.
func isWALOfMember(dir string) bool {
	return filepath.Base(dir) == "wal" && fileio.IsDir(filepath.Join(dir, "..", "snap"))
}

// DataDirOf returns the data dir that a path names, which may be its member folder or its volume, or the kine
// database that it names.
func DataDirOf(dir string) string {
	if db := kineAt(filepath.Clean(dir)); db != "" {
		return db
	}
	dir = filepath.Clean(dir)
	if isVolume(dir) {
		return bitnamifile.DataDir(dir)
	}
	if !isMember(dir) || isMember(filepath.Join(dir, "member")) {
		return dir
	}
	for _, candidate := range []func(string) (string, error){filepath.Abs, filepath.EvalSymlinks} {
		if full, err := candidate(dir); err == nil && filepath.Base(full) == "member" {
			if filepath.Base(dir) == "member" {
				return filepath.Dir(dir)
			}
			return filepath.Dir(full)
		}
	}
	return dir
}

func (s *Source) openDir(walDir string) error {
	s.Kind, s.Dir, s.WALDir = DataDir, DataDirOf(s.Name), walDir
	member := filepath.Join(s.Dir, "member")
	if _, err := os.Stat(member); errors.Is(err, fs.ErrPermission) {
		return err
	} else if err := brokenLink(member); err != nil {
		return err
	}
	switch {
	case fileio.IsDir(member):
	case isMember(s.Dir): // a member folder under another name can be read, but etcd cannot start on it
		member, s.Dir = s.Dir, ""
	case HoldsSegments(s.Dir) && !isWALOfMember(s.Dir):
		return s.openLoose(s.Dir)
	default:
		return s.describeFolder()
	}
	if walDir != "" && !fileio.IsDir(walDir) {
		return errs.New("the WAL folder %s does not exist", walDir)
	}
	return s.addMember(member, walDir)
}

// OpenMember opens a folder as a member, whatever its name and however little it holds. It opens a file as kine's
// database, and walDir then names a second place beside which its -wal and -shm may be.
func OpenMember(member, walDir string) (*Source, error) {
	s, add := &Source{Header: Header{Name: member}}, (*Source).addKine
	if info, err := os.Stat(member); err != nil || info.IsDir() {
		s.Kind, s.WALDir, add = DataDir, walDir, (*Source).addMember
	}
	if err := add(s, member, walDir); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Source) addMember(member, walDir string) error {
	folders := map[string]string{".": member, "snap": filepath.Join(member, "snap"), "wal": cmp.Or(walDir, filepath.Join(member, "wal"))}
	for name, dir := range folders {
		if err := s.addFolder(name, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.sort()
	return nil
}

func (s *Source) addFolder(name, dir string) error {
	self, err := openFile(dir, name)
	if err != nil {
		return err
	}
	s.Files = append(s.Files, self)
	names, err := fileio.Names(dir)
	for _, child := range names {
		if name == "." && (child == "snap" || child == "wal") {
			continue
		}
		f, err := openFile(filepath.Join(dir, child), path.Join(name, child))
		if errors.Is(err, fs.ErrNotExist) { // a running etcd purges files
			continue
		}
		if err != nil {
			return err
		}
		s.Files = append(s.Files, f)
	}
	return err
}

// describeFolder says what a folder holds instead, and points to any data dirs in it.
func (s *Source) describeFolder() error {
	names, err := fileio.Names(s.Dir)
	switch beside := (jobfile.Target{Dir: s.Dir, Beside: true}).JobsFolder(); {
	case !slices.Contains(names, "member") && fileio.IsDir(beside):
		return s.notASource("it has no member, and what earlier jobs have kept is in %s", beside).Try(shell.Rescue("undo", s.Name))
	case errors.Is(err, fs.ErrNotExist) && fileio.IsDir(s.Name):
		return s.notASource("it is a volume with no data dir on it")
	case err != nil:
		return err
	case len(names) == 0:
		return s.notASource("it is an empty folder")
	case slices.Contains(names, "member"):
		return s.unfinished("its member is a file")
	}
	var below []string
	for _, name := range names {
		if dir := filepath.Join(s.Name, name); isMember(filepath.Join(dir, "member")) || kineAt(dir) != "" || name == KineName {
			below = append(below, dir)
		}
	}
	if member := filepath.Join(s.Name, ".."); isMember(member) {
		return s.notASource("it is only one folder of a member").Try(shell.Rescue("diagnose", DataDirOf(member)))
	}
	failure := s.notASource("it is a folder with no member/ in it, holding %s", prose.Safe(prose.List(names, 6)))
	if len(below) > 0 {
		failure.Because("There are data dirs inside it.").Try(shell.Rescue(append([]string{"diagnose"}, below...)...))
	}
	if loose := looseBelow(s.Name); len(below) == 0 && len(loose) > 0 {
		failure.Because("There are folders of WAL segments inside it.").Try(shell.Rescue("diagnose", loose[0]))
	}
	return failure
}

func (s *Source) unfinished(sign string) error {
	return s.notASource("%s, as an unfinished repair or restore leaves it", sign).
		Because("Run that command again to finish it, or reverse it.").Try(shell.Rescue("undo", s.Name))
}

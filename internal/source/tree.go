package source

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// Limits on a folder of backups. The depth allows for CLUSTER/HOST/YEAR/MONTH/DAY/HOUR/FILE.
const (
	maxTreeDepth = 7
	maxTreeNames = 100_000
)

// Tree is what lies in and below a folder that is no source by itself.
type Tree struct {
	// Files are named by their paths within the folder. A file with several names is listed once.
	Files []fileio.Stat
	// Stores names the data dirs and the folders of WAL segments, and TooDeep the other folders that are not looked into.
	Stores, TooDeep []string
	// Closed is the error for a folder below that could not be listed, or nil.
	Closed error

	names int
	links []fileio.Stat
	seen  []fs.FileInfo
	// folders has those that were entered, since a link may lead back to one.
	folders []fs.FileInfo
}

// IsPlainFolder reports whether a path is a folder that is not, and has not been, a source of its own.
func IsPlainFolder(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "member"))
	wasDataDir := !errors.Is(err, fs.ErrNotExist) || jobfile.Target{Dir: dir}.HasJobs() || isVolume(dir)
	return fileio.IsDir(dir) && !wasDataDir && !holdsStore(dir) && !isMember(filepath.Join(dir, ".."))
}

func holdsStore(dir string) bool {
	return isMember(dir) || isMember(filepath.Join(dir, "member")) || kineAt(dir) != "" || HoldsSegments(dir)
}

// ReadTree lists a folder. It leaves out hidden names.
func ReadTree(ctx context.Context, dir string) (*Tree, error) {
	t := &Tree{}
	if err := t.add(ctx, dir, "", 1); err != nil {
		return nil, err
	}
	for _, link := range t.links { // such as latest.db
		target, err := os.Stat(filepath.Join(dir, link.Name))
		if err == nil && !slices.ContainsFunc(t.seen, func(file fs.FileInfo) bool { return os.SameFile(file, target) }) {
			t.Files, t.seen = append(t.Files, link), append(t.seen, target)
		}
	}
	return t, nil
}

func (t *Tree) add(ctx context.Context, root, within string, depth int) error {
	if self, err := os.Stat(filepath.Join(root, within)); err == nil {
		if slices.ContainsFunc(t.folders, func(other fs.FileInfo) bool { return os.SameFile(other, self) }) {
			return nil
		}
		t.folders = append(t.folders, self)
	}
	names, err := fileio.Names(filepath.Join(root, within))
	if t.names += len(names); t.names > maxTreeNames {
		return errs.New("%s holds more than %d files, which is too many for a folder of backups", root, maxTreeNames)
	}
	if err != nil && depth > 1 {
		t.Closed, err = err, nil
	}
	for _, name := range names {
		if err = ctx.Err(); err != nil {
			break
		}
		if strings.HasPrefix(name, ".") || name == "lost+found" {
			continue
		}
		if err = t.addName(ctx, root, path.Join(within, name), depth); err != nil {
			break
		}
	}
	return err
}

func (t *Tree) addName(ctx context.Context, root, name string, depth int) error {
	full := filepath.Join(root, name)
	info, missing := os.Stat(full)
	target, _ := os.Readlink(full) // what is no link has none
	switch {
	case errors.Is(missing, fs.ErrPermission):
		t.Closed = missing
	case info == nil: // a rotation has just removed it, or it is a link to one that was
	case info.Mode().IsRegular() && target != "":
		t.links = append(t.links, fileio.StatOf(name, info))
	case info.Mode().IsRegular():
		t.Files, t.seen = append(t.Files, fileio.StatOf(name, info)), append(t.seen, info)
	case !info.IsDir():
	case holdsStore(full) && kineAt(full) == "": // dated folders of state.db are backups
		t.Stores = append(t.Stores, name)
	case depth < maxTreeDepth:
		return t.add(ctx, root, name, depth+1)
	default:
		t.TooDeep = append(t.TooDeep, name)
	}
	return nil
}

// StartsAsStore reports whether a file begins as a db or kine's database does.
func StartsAsStore(file string) bool { return sniffFile(file).isStore() }

// MayHoldStore reports whether a file begins as a store does, or as a wrapper that one may be in.
func MayHoldStore(file string) bool {
	kind := sniffFile(file)
	return kind.isStore() || kind == wrappedFormat
}

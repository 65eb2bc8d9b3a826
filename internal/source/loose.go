package source

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Loose files are WAL segments with no member round them. A db named db and .snap files may lie beside them, as in what
// carve writes.

// HoldsSegments reports whether a folder has WAL segments directly in it.
func HoldsSegments(dir string) bool {
	names, _ := fileio.Names(dir) // a folder that cannot be listed fails whoever opens it
	return slices.ContainsFunc(names, func(name string) bool { return isSegment(filepath.Join(dir, name)) })
}

// looseBelow lists the folders of segments that lie as carve leaves them, two levels below a folder.
func looseBelow(dir string) (folders []string) {
	segments, _ := fs.Glob(os.DirFS(dir), "cluster-*/*/*.wal") // the pattern is well formed
	for _, segment := range segments {
		folders = append(folders, filepath.Join(dir, path.Dir(segment)))
	}
	return slices.Compact(folders)
}

func hasSegmentName(name string) bool {
	_, _, ok := wal.ParseName(path.Base(name))
	return ok
}

// isSegment goes by the name where it can, since a damaged segment may have lost its start.
func isSegment(file string) bool {
	f, err := openFile(file, "")
	if err != nil || !f.regular() {
		return false
	}
	defer f.close()
	return hasSegmentName(file) || startsSegment(f)
}

func startsSegment(f io.ReaderAt) bool {
	head := make([]byte, 64)
	n, _ := f.ReadAt(head, 0) // what cannot be read is not recognised
	return wal.StartsSegment(head[:n])
}

// besideSegments reports whether a file of this name belongs with loose segments.
func besideSegments(name string) bool {
	base := path.Base(name)
	return base == "db" || strings.HasSuffix(base, ".snap") || strings.HasSuffix(base, ".snap.db")
}

func (s *Source) openLoose(dir string) error {
	s.Dir, s.WALDir = "", ""
	names, err := fileio.Names(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		file := filepath.Join(dir, name)
		if !besideSegments(name) && !isSegment(file) {
			continue
		}
		f, err := openFile(file, name)
		if err != nil {
			return err
		}
		s.Files = append(s.Files, f)
	}
	return s.arrangeLoose()
}

// arrangeLoose gives the files the names that they would have in a member.
func (s *Source) arrangeLoose() error {
	s.Kind = Loose
	var segments, broken []*File
	for _, f := range s.Files {
		f.Name = path.Base(f.Name)
		switch {
		case besideSegments(f.Name) && len(s.Files) > 1:
			f.Name = "snap/" + f.Name
		case strings.HasSuffix(f.Name, BrokenSuffix):
			f.Name, broken = "wal/"+f.Name, append(broken, f)
		default:
			f.Name, segments = "wal/"+f.Name, append(segments, f)
		}
	}
	if len(segments) == 0 {
		segments = broken
	}
	if slices.ContainsFunc(segments, func(f *File) bool { return !hasSegmentName(f.Name) }) {
		return s.nameSegments(segments)
	}
	return nil
}

// nameSegments puts segments that have lost their names, as in lost+found, in the order of their first entries.
func (s *Source) nameSegments(segments []*File) error {
	first := map[*File]etcd.Index{}
	for _, f := range segments {
		index, err := wal.FirstIndex(wal.File{Name: f.Name, Size: f.Size, ReaderAt: f})
		if err != nil {
			return fmt.Errorf("read %s: %w", s.Name, err)
		}
		first[f] = index
	}
	// Only the newest segment can be without an entry, and 0 wraps round to come last.
	slices.SortStableFunc(segments, func(a, b *File) int { return cmp.Compare(first[a]-1, first[b]-1) })
	for seq, f := range segments {
		f.Name = "wal/" + wal.Name(uint64(seq), first[f])
	}
	return nil
}

// takeLoose takes the folders of segments out of an archive's files. A .snap file is of no use anywhere else.
func (u *unpacker) takeLoose(files map[string]*File) map[string][]*File {
	folders := map[string][]*File{}
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if dir := path.Dir(name); u.formats[files[name]] == walFormat {
			folders[dir] = append(folders[dir], files[name])
			delete(files, name)
		}
	}
	for _, name := range names {
		if dir := path.Dir(name); files[name] != nil && folders[dir] != nil && besideSegments(name) {
			folders[dir] = append(folders[dir], files[name])
			delete(files, name)
		} else if strings.HasSuffix(name, ".snap") && u.formats[files[name]] == unknownFormat && len(names) > 1 {
			delete(files, name)
		}
	}
	return folders
}

// Carved reports whether any of the files was carved from a disk image.
func (c *Contents) Carved() bool {
	return c.Log != nil && c.Log.Carved || c.DB != nil && c.DB.Bolt != nil && c.DB.Bolt.Carved
}

package source

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// ErrSeveral is in the error for an archive of which one part must be named.
var ErrSeveral = errors.New("several sources")

// entryName is the same for every spelling of a name in an archive.
func entryName(name string) string { return path.Clean("/" + name)[1:] }

// noteLink records an entry that stands for a member's files and holds none of them.
func (u *unpacker) noteLink(stat fileio.Stat) {
	if stat.Mode&fs.ModeSymlink == 0 {
		return
	}
	inside := map[string]string{"member": "/snap/db", "snap": "/db", "wal": "/0.wal"}[path.Base(stat.Name)]
	if member, _, ok := memberPath(stat.Name + inside); ok {
		u.links[member] = stat.Name
	}
}

// memberPath splits an archive entry into the folder that holds a member and the name within the member.
func memberPath(name string) (member, within string, ok bool) {
	dir, base := path.Split(path.Clean("/" + name))
	member, folder := path.Split(path.Clean(dir))
	inSnap := folder == "snap" && (base == "db" || strings.Contains(base, ".snap"))
	inWAL := folder == "wal" && (strings.HasSuffix(base, ".wal") || strings.HasSuffix(base, BrokenSuffix))
	ok = (inSnap || inWAL) && !strings.HasPrefix(base, "._") // macOS adds these
	return strings.Trim(strings.TrimSuffix(member, "member/"), "/"), folder + "/" + base, ok
}

// choose takes what the source consists of out of files: a member's files, or else one file to open further.
func (u *unpacker) choose(files *[]*File) (*File, error) {
	members, others := map[string][]*File{}, map[string]*File{}
	for _, f := range *files {
		if member, _, ok := memberPath(f.Name); ok {
			members[member] = append(members[member], f)
		} else if !isSideFile(f.Name) {
			others[entryName(f.Name)] = f
		}
	}
	for member := range u.links {
		members[member] = slices.Clip(members[member]) // it is listed, though it may have no file
	}
	loose := u.takeLoose(others)
	names := u.candidates(members, others, loose)
	switch {
	case len(names) == 0 && u.source.Cut != "":
		return nil, u.source.notASource("%s", u.source.Cut)
	case len(names) == 0:
		return nil, errs.New("%w", &NotASourceError{Name: u.source.Name, Why: "the archive holds no db, snapshot or WAL", OtherFiles: true})
	case len(names) > 1:
		archive := u.archiveName()
		full := xslices.Map(names, func(name string) string { return archive + "#" + name })
		return nil, errs.New("%s holds %w: %s", archive, ErrSeveral, prose.Safe(prose.List(names, 8))).
			Because("Name the ones you mean after a #.").
			Try(shell.Rescue(append([]string{"diagnose"}, full...)...))
	case u.links[names[0]] != "":
		return nil, errs.New("%s holds %s as a link, without the files that it leads to", u.source.Name, u.links[names[0]]).
			Because("Make the archive again with tar -h. If those files are gone for good, unpack it and remove the link.")
	}
	chosen := members[names[0]]
	if chosen == nil && loose[names[0]] != nil {
		u.source.Files = loose[names[0]]
		*files = slices.DeleteFunc(*files, func(f *File) bool { return slices.Contains(u.source.Files, f) })
		return nil, u.source.arrangeLoose()
	}
	if chosen == nil {
		chosen = []*File{others[names[0]]}
	}
	*files = slices.DeleteFunc(*files, func(f *File) bool { return slices.Contains(chosen, f) })
	if members[names[0]] == nil {
		return chosen[0], nil
	}
	u.source.Kind, u.source.Files = DataDir, chosen
	for _, f := range chosen {
		_, f.Name, _ = memberPath(f.Name)
		if u.source.File(f.Name) != f {
			return nil, u.source.notASource("it holds %s twice, inside member/ and beside it", f.Name)
		}
	}
	return nil, nil
}

// candidates names the sources in an archive that the operator may mean. Members come before lone files.
func (u *unpacker) candidates(members map[string][]*File, others map[string]*File, loose map[string][]*File) []string {
	names := slices.Sorted(maps.Keys(members))
	if len(names) == 0 || u.inner != "" {
		names = slices.Concat(names, slices.Sorted(maps.Keys(loose)), slices.Sorted(maps.Keys(others)))
	}
	// Backups of whole control planes hold other archives beside the snapshot.
	meant := func(name string) bool { return u.formats[others[name]].isStore() || loose[name] != nil }
	if u.inner != "" {
		meant = func(name string) bool { return strings.HasSuffix("/"+name, "/"+strings.Trim(u.inner, "/")) }
	}
	matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !meant(name) })
	if len(matches) != 1 {
		return names
	}
	u.picked = u.inner != ""
	return matches
}

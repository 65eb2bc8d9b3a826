package session

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// folder is a site that holds backups, on a host or in a bucket.
type folder struct {
	*Site
	entries []backups.Entry
	// sideFiles names what lies beside the backups, and unsearched the folders there that were not looked into.
	sideFiles, unsearched []string
}

// ConnectSources is Connect for the sources of a command: a folder of backups gives way to those that meet the need.
func (s *Session) ConnectSources(ctx context.Context, need backups.Need, names ...string) ([]*Site, error) {
	sites, err := s.Connect(ctx, names...)
	if err != nil {
		return nil, err
	}
	return s.TakeBackups(ctx, sites, need)
}

// TakeBackups replaces each folder among the sites with the backups in it that meet a need. The other sites say which
// cluster is meant. If there are none, the places that the command will write do.
func (s *Session) TakeBackups(ctx context.Context, sites []*Site, need backups.Need, places ...*Site) (taken []*Site, _ error) {
	folders, members, err := s.findFolders(ctx, sites)
	if err != nil || len(folders) == 0 {
		return sites, err
	}
	if len(members) == 0 {
		members = places
	} else if need.Later == backups.Next { // the state is then the members' last, whatever a backup holds
		need.Lacks = nil
	}
	for _, site := range sites {
		at := slices.IndexFunc(folders, func(f *folder) bool { return f.Site == site })
		if at < 0 {
			taken = append(taken, site)
			continue
		}
		chosen, err := s.takeFrom(ctx, folders[at], need, members, len(sites) == 1)
		if err != nil {
			return nil, err
		}
		for _, backup := range chosen {
			if !slices.ContainsFunc(slices.Concat(sites, taken), func(other *Site) bool { return other.Name == backup.Name }) {
				taken = append(taken, backup)
			}
		}
	}
	return taken, nil
}

// takeFrom chooses from one folder, and says what it has taken and passed over.
func (s *Session) takeFrom(ctx context.Context, f *folder, need backups.Need, members []*Site, alone bool) ([]*Site, error) {
	reader := s.newFolderReader(ctx, need, members, f)
	choice, err := backups.Choose(backups.Folder{
		Name: f.Name, Entries: f.entries, Members: s.lineages(ctx, members), Alone: alone, Reader: reader,
	}, need)
	if err != nil {
		return nil, err
	}
	for _, note := range choice.Notes(f.Name) {
		progress.Note(ctx, note)
	}
	if len(f.unsearched) > 0 {
		progress.Note(ctx, "  Not looked into, being data dirs or too deep: "+prose.List(f.unsearched, 3)+". Name one to use it.")
	}
	return reader.keep(choice), nil
}

// Pinned replaces each folder among some names with the backups that were taken from it, so that a saved plan is not
// moved by the next one to arrive. Both are absolute.
func Pinned(names []string, sites []*Site) (pinned []string) {
	for _, name := range names {
		had := len(pinned)
		for _, site := range sites {
			if site.Pick != nil && remote.Absolute(site.typed) == name {
				pinned = append(pinned, remote.Absolute(site.Name))
			}
		}
		if len(pinned) == had {
			pinned = append(pinned, name)
		}
	}
	return pinned
}

// PinnedTrust is Pinned for the source of --trust.
func PinnedTrust(trust string, sites []*Site) string {
	pinned := Pinned([]string{trust}, sites)
	return pinned[len(pinned)-1]
}

func pickOf(folder string, choice backups.Choice) *facts.Pick {
	pick := &facts.Pick{Folder: folder}
	for _, p := range choice.PassedOver {
		if p.Status != backups.Sound {
			pick.Unsound = append(pick.Unsound, facts.Unsound{Source: p.Source, Status: string(p.Status), Why: p.Why})
		}
	}
	return pick
}

// findFolders sorts sites into folders of backups and the rest.
func (s *Session) findFolders(ctx context.Context, sites []*Site) (folders []*folder, others []*Site, _ error) {
	for _, site := range sites {
		f, err := s.openFolder(ctx, site)
		switch {
		case err != nil:
			return nil, nil, err
		case f != nil:
			folders = append(folders, f)
		default:
			others = append(others, site)
		}
	}
	return folders, others, nil
}

// openFolder returns nil for a site that is no folder of backups. Opening it as a source then says what it is.
func (s *Session) openFolder(ctx context.Context, site *Site) (*folder, error) {
	var list folderList
	var err error
	switch {
	case site.IsBundle || site.IsPlace || site.Pick != nil:
	case scheme.IsBucket(site.Path):
		list.Entries, err = s.listPrefix(ctx, site.Path)
	default:
		list, err = listFolderOp.Call(ctx, site.Host, site.Location)
	}
	if err != nil || len(list.Entries) == 0 {
		return nil, err
	}
	within := func(path string) string { return strings.TrimRight(site.Name, "/") + "/" + path }
	f := &folder{Site: site, unsearched: xslices.Map(list.Unsearched, within)}
	for _, e := range list.Entries {
		e.Source = cmp.Or(e.Source, within(e.Path))
		if backups.MayBeBackup(e.Path) {
			f.entries = append(f.entries, e)
		} else {
			f.sideFiles = append(f.sideFiles, e.Source)
		}
	}
	return f, nil
}

func (s *Session) listPrefix(ctx context.Context, address string) (entries []backups.Entry, _ error) {
	if isObject, err := s.isObject(ctx, address); isObject || err != nil {
		return nil, err
	}
	objects, err := s.listBucket(ctx, address)
	for _, o := range objects {
		within, inFolder := strings.CutPrefix(o.Address, strings.TrimRight(address, "/")+"/")
		if !inFolder { // the address is the start of a name
			within = o.Address[strings.LastIndexByte(address, '/')+1:]
		}
		if !strings.HasSuffix(o.Key, "/") { // consoles make such an object for each folder
			entries = append(entries, backups.Entry{Source: o.Address, Path: within, Size: o.Size, Modified: o.ModTime})
		}
	}
	return entries, err
}

type folderList struct {
	Entries    []backups.Entry
	Unsearched []string
}

// listFolderOp lists a folder of backups, and nothing for any other path. A wiped data dir in which someone has left a
// snapshot is still a data dir, and the parent of some data dirs is not made a folder of backups by one beside them.
var listFolderOp = remote.Define("list-folder", func(ctx context.Context, _ *remote.Session, w Location) (list folderList, _ error) {
	if !source.IsPlainFolder(w.Path) {
		return list, nil
	}
	if dir, _, search := w.Resolve(); search.At(dir) != nil {
		return list, nil
	}
	tree, err := source.ReadTree(ctx, w.Path)
	if err != nil {
		return list, err
	}
	likely, stores := 0, len(tree.Stores)
	for _, file := range tree.Files {
		e := backups.Entry{Path: file.Name, Size: file.Size, Modified: file.ModTime}
		list.Entries = append(list.Entries, e)
		counts := likely <= stores && backups.MayBeBackup(e.Path) && (stores == 0 || !strings.Contains(e.Path, "/"))
		if counts && (e.NamedAsBackup() || source.MayHoldStore(filepath.Join(w.Path, e.Path))) {
			likely++
		}
	}
	if likely <= stores {
		return folderList{}, nil
	}
	list.Unsearched = slices.Concat(tree.Stores, tree.TooDeep)
	return list, tree.Closed // it may hide the newest
})

// site is that of one of the folder's files.
func (f *folder) site(e backups.Entry) *Site {
	site := &Site{Name: e.Source, Host: f.Host, Location: f.Location, typed: f.typed}
	site.Label, site.WALDir = e.Source, ""
	switch {
	case e.Source == f.Name: // one file that stands in for a folder
	case scheme.IsBucket(e.Source):
		site.Path = e.Source
	default:
		site.Path = filepath.Join(f.Path, e.Path)
	}
	return site
}

package session

import (
	"context"
	"os"
	"path"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// ListBackups reads every backup among the sites, whether named by itself or in a folder.
func (s *Session) ListBackups(ctx context.Context, sites []*Site) (*backups.Listing, error) {
	folders, others, err := s.findFolders(ctx, sites)
	if err != nil {
		return nil, err
	}
	var members []*Site
	for _, site := range others {
		if file, err := s.asFolder(ctx, site, len(sites) == 1); err != nil {
			return nil, err
		} else if file != nil {
			folders = append(folders, file)
		} else {
			members = append(members, site)
		}
	}
	if folders == nil {
		if folders, err = s.discoverFolders(ctx, members); err != nil {
			return nil, err
		}
	}
	names := xslices.Map(folders, func(f *folder) string { return f.Name })
	reader := s.newFolderReader(ctx, backups.Need{}, members, folders...)
	all := backups.Folder{Name: prose.List(names, 3), Members: s.lineages(ctx, members), Reader: reader}
	var sideFiles []string
	for _, f := range folders {
		sideFiles = append(sideFiles, f.sideFiles...)
		sideFiles = append(sideFiles, f.unsearched...)
		for _, e := range f.entries {
			if !slices.ContainsFunc(all.Entries, func(other backups.Entry) bool { return other.Source == e.Source }) {
				all.Entries = append(all.Entries, e)
			}
		}
	}
	if err := reader.readAhead(all.Entries); err != nil {
		return nil, err
	}
	out, err := backups.List(all)
	if err != nil {
		return nil, err
	}
	out.Ignored = slices.Sorted(slices.Values(append(out.Ignored, sideFiles...)))
	return out, s.extendReach(ctx, out, reader, all.Members)
}

// asFolder makes a folder of one file, or of a folder that holds nothing yet. It returns nil for a member. A file that
// is named alone is meant as a backup, whatever it is called.
func (s *Session) asFolder(ctx context.Context, site *Site, alone bool) (*folder, error) {
	file, err := s.fileInfo(ctx, site)
	if err != nil || file.IsMember {
		return nil, err
	}
	f, e := &folder{Site: site}, backups.Entry{Source: site.Name, Path: path.Base(site.Path), Size: file.Size, Modified: file.ModTime, Given: true}
	switch {
	case file.IsFolder:
	case backups.MayBeBackup(e.Path) || alone:
		f.entries = []backups.Entry{e}
	default: // a shell's * has named it
		f.sideFiles = []string{site.Name}
	}
	return f, nil
}

type fileInfo struct {
	Size    int64
	ModTime time.Time
	// IsMember is set for whatever a server runs on, and for a path that only opening it can explain.
	IsMember, IsFolder bool
}

func (s *Session) fileInfo(ctx context.Context, site *Site) (fileInfo, error) {
	if !scheme.IsBucket(site.Path) {
		return fileInfoOp.Call(ctx, site.Host, site.Location)
	}
	if isObject, err := s.isObject(ctx, site.Path); err != nil || !isObject {
		return fileInfo{IsFolder: true}, err
	}
	head, err := s.headObject(ctx, site.Path)
	return fileInfo{Size: head.Size, ModTime: head.ModTime}, err
}

var fileInfoOp = remote.Define("file-info", func(ctx context.Context, _ *remote.Session, w Location) (fileInfo, error) {
	dir, _, search := w.Resolve()
	info, err := os.Stat(w.Path)
	switch {
	case err != nil || search.At(dir) != nil || info.Name() == source.KineName:
		return fileInfo{IsMember: true}, nil
	case source.IsPlainFolder(w.Path):
		tree, err := source.ReadTree(ctx, w.Path)
		return fileInfo{IsFolder: true, IsMember: err == nil && len(tree.Stores) > 0}, err
	}
	return fileInfo{Size: info.Size(), ModTime: info.ModTime(), IsMember: !info.Mode().IsRegular()}, nil
})

// readAhead reads all the entries, one on each core, under one progress bar.
func (r *folderReader) readAhead(entries []backups.Entry) error {
	var total int64
	for _, e := range entries {
		total += e.Size
	}
	add, done := progress.Start(r.ctx, "checking "+prose.Count(len(entries), "backup"), total)
	defer done()
	// More at once would gain little over the disk, and take memory that a small node lacks.
	const most = 4
	group, ctx := errgroup.WithContext(progress.NotesOnly(r.ctx))
	group.SetLimit(min(runtime.GOMAXPROCS(0), most))
	for _, e := range entries {
		group.Go(func() (err error) {
			defer r.session.dropObject(e.Source)
			defer add(e.Size)
			if err = ctx.Err(); err == nil {
				_, err = r.session.readBackup(ctx, r.sites[e.Source], e)
			}
			return err
		})
	}
	return group.Wait()
}

// extendReach adds what the members' dbs and logs can restore, with the backups that reach furthest back into those logs.
func (s *Session) extendReach(ctx context.Context, l *backups.Listing, r *folderReader, lineages []backups.Lineage) error {
	if len(r.members) == 0 {
		return nil
	}
	sites := slices.Clone(r.members)
	sources, err := s.ExamineAll(ctx, sites, Check{ReadOptions: source.Whole, Verify: VerifyNever})
	if err != nil {
		return err
	}
	for _, b := range backups.Bases(l.Sound(), sources) {
		m, err := s.Examine(ctx, r.sites[b.Source], Check{ReadOptions: source.Whole, Verify: VerifyNever})
		if err != nil {
			return err
		}
		sites, sources = append(sites, r.sites[b.Source]), append(sources, m)
	}
	table, err := s.Timetable(ctx, sites, sources, "")
	if err != nil {
		l.Caveats = append(l.Caveats, "The members add nothing to what can be restored: "+errs.From(err).Cause+".")
		return ctx.Err()
	}
	for _, stretch := range table.Reach {
		l.Extend(backups.Span{
			First: stretch.First, Last: stretch.Last, FirstTime: table.Clock.Of(stretch.First).Before, LastTime: table.Clock.Of(stretch.Last).After,
		}, append(lineages, backups.Lineage{})[0])
	}
	if slices.ContainsFunc(sources, func(m *facts.Source) bool { return m.Holder != nil }) {
		l.Caveats = append(l.Caveats, "A member is running, so its log goes on, and its start will be purged.")
	}
	return nil
}

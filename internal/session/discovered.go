package session

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// DiscoverBackup returns the newest sound backup of the members' cluster that lies in a usual place on their hosts, or
// nil. It says nothing and does not fail, since nobody has asked for those files.
func (s *Session) DiscoverBackup(ctx context.Context, sites []*Site, members []*facts.Source) *Site {
	lineages := s.lineages(ctx, sites)
	var best *Site
	var newest *backups.Backup
	for i, site := range sites {
		for _, f := range s.foldersNear(ctx, site, members[i]) {
			reader := s.newFolderReader(ctx, backups.Need{}, sites, f)
			choice, err := backups.Choose(backups.Folder{Name: f.Name, Entries: f.entries, Members: lineages, Reader: reader}, backups.Need{})
			if err == nil && !choice.Strange && (newest == nil || choice.Taken[0].NewerThan(newest)) {
				best, newest = reader.keep(choice)[0], choice.Taken[0]
				best.Pick.Discovered = true
			}
		}
	}
	return best
}

// discoverFolders finds the backups on some members' hosts, and fails if there are none.
func (s *Session) discoverFolders(ctx context.Context, sites []*Site) (folders []*folder, _ error) {
	members, err := s.ExamineAll(ctx, sites, Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads, DBOnly: true}})
	s.Forget()
	if err != nil {
		return nil, err
	}
	for i, site := range sites {
		for _, f := range s.foldersNear(ctx, site, members[i]) {
			if !slices.ContainsFunc(folders, func(other *folder) bool { return other.Name == f.Name }) {
				folders = append(folders, f)
				progress.Note(ctx, "Found backups in "+f.Name+".")
			}
		}
	}
	if folders == nil {
		return nil, errs.New("found no backups near %s", sites[0].Name).Because("Name their folder, or s3://BUCKET/PREFIX.")
	}
	return folders, nil
}

// backupFolders are the names that people give to a folder of backups beside a data dir.
var backupFolders = []string{"snapshots", "backup", "backups", "etcd-backup", "etcd-backups"}

// foldersNear opens the folders of the backups that discovery has seen. A backup that lies among other things stands alone.
func (s *Session) foldersNear(ctx context.Context, site *Site, m *facts.Source) (folders []*folder) {
	if m.Dir == "" {
		return nil
	}
	address, _ := remote.Parse(site.Name) // it has been opened, so it parses
	at := func(path string) *Site {
		name := address.On(path)
		return &Site{Name: name, Host: site.Host, Location: Location{Label: name, Path: path, Root: site.Root, Scratch: site.Scratch, session: s}}
	}
	opened := map[string]bool{}
	open := func(dir string) bool {
		if _, tried := opened[dir]; !tried {
			f, _ := s.openFolder(ctx, at(dir))
			if opened[dir] = f != nil; f != nil {
				folders = append(folders, f)
			}
		}
		return opened[dir]
	}
	for _, name := range backupFolders {
		open(filepath.Join(m.Dir, "..", name))
	}
	if m.Node == nil {
		return folders
	}
	for _, path := range m.Node.Backups {
		if slices.ContainsFunc(m.Siblings, func(old facts.Sibling) bool { return old.Path == path }) {
			continue
		}
		if file, _ := s.asFolder(ctx, at(path), false); file != nil && (filepath.Dir(path) == filepath.Dir(m.Dir) || !open(filepath.Dir(path))) {
			folders = append(folders, file)
		}
	}
	return folders
}

// WantsBackup reports whether a backup might add to what a survey's sources can rebuild.
func WantsBackup(survey *facts.Survey) bool {
	if slices.ContainsFunc(survey.Members, func(m *facts.Source) bool { return m.Kind == source.Backup || m.Live.Serves() }) {
		return false
	}
	return slices.ContainsFunc(survey.Members, func(m *facts.Source) bool {
		proof := survey.ProofFor(m)
		return m.Kind == source.DataDir && m.Usable() && (proof == nil && m.Unbuildable != "" || proof != nil && len(proof.Losses) > 0)
	})
}

package session

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Roll is the sources of a command that goes on past any that is out of reach, as in an incident one often is.
type Roll []*Named

// Named is one source of a Roll.
type Named struct {
	Name string
	// Site is nil if its host could not be reached.
	Site *Site
	// Err says why it could not be reached or read. Facts then has only that, and what a vacant place's host says.
	Err   error
	Facts *facts.Source
}

// Reach is Locate for a Roll. It fails only for a name that is wrong, or if no host can be reached.
func (s *Session) Reach(ctx context.Context, names []string) (roll Roll, _ error) {
	if len(names) == 0 {
		names = []string{""}
	}
	s.attach(ctx, names)
	var members []string
	for _, name := range names {
		expanded, err := s.Members(ctx, name)
		if err != nil {
			expanded = []string{name} // locating it fails in the same way
		}
		members = append(members, expanded...)
	}
	for _, name := range members {
		n := &Named{Name: name}
		found, err := s.Locate(ctx, name)
		switch {
		case err != nil && (errs.From(err).Kind == errs.Usage || ctx.Err() != nil):
			return nil, err
		case err != nil:
			n.Err = err
		default:
			n.Name, n.Site = found[0].Name, found[0]
		}
		if !slices.ContainsFunc(roll, func(other *Named) bool { return other.Name == n.Name }) {
			roll = append(roll, n)
		}
	}
	if roll.Sites() == nil {
		return nil, roll.FirstError()
	}
	return roll, nil
}

// TakeNewest replaces each folder of backups with its newest sound one. A folder that has none is then out of reach.
func (s *Session) TakeNewest(ctx context.Context, roll Roll) (Roll, error) {
	var members []*Site
	folders := map[*Named]*folder{}
	for _, n := range roll {
		if n.Site == nil {
			continue
		}
		if folders[n], n.Err = s.openFolder(ctx, n.Site); n.Err != nil {
			n.Site = nil
		} else if folders[n] == nil {
			members = append(members, n.Site)
		}
	}
	for _, n := range roll {
		if folders[n] == nil {
			continue
		}
		taken, err := s.takeFrom(ctx, folders[n], backups.Need{AllowBare: true}, members, false)
		if n.Site, n.Err = nil, err; err == nil {
			n.Name, n.Site = taken[0].Name, taken[0]
		}
	}
	// The backup that is taken may have been named too.
	roll = slices.DeleteFunc(slices.Clone(roll), func(n *Named) bool {
		return folders[n] != nil && slices.ContainsFunc(members, func(site *Site) bool { return site.Name == n.Name })
	})
	if roll.Sites() == nil {
		return nil, roll.FirstError()
	}
	return roll, ctx.Err()
}

// Sites lists those that were reached.
func (roll Roll) Sites() (sites []*Site) {
	for _, n := range roll {
		if n.Site != nil {
			sites = append(sites, n.Site)
		}
	}
	return sites
}

// Examined lists those that were read, with their Facts.
func (roll Roll) Examined() (sites []*Site, members []*facts.Source) {
	for _, n := range roll {
		if n.Err == nil {
			sites, members = append(sites, n.Site), append(members, n.Facts)
		}
	}
	return sites, members
}

// FirstError is that of the first source that could not be reached or read, or nil.
func (roll Roll) FirstError() error {
	for _, n := range roll {
		if n.Err != nil {
			return n.Err
		}
	}
	return nil
}

// ExamineRoll gathers the Facts of each source. It fails only if none can be read.
func (s *Session) ExamineRoll(ctx context.Context, roll Roll, check Check) error {
	if _, err := s.GivenKeyring(); err != nil {
		return err
	}
	check = check.forJoining(roll.Sites())
	_, _ = Each(roll, func(n *Named) (remote.None, error) { // each has its own error
		if n.Site != nil {
			n.Facts, n.Err = s.Examine(ctx, n.Site, check)
		}
		if n.Err != nil {
			n.Facts = Unread(ctx, n.Name, n.Site, n.Err)
		}
		return false, nil
	})
	sites, members := roll.Examined()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case len(sites) == 0:
		return roll.FirstError()
	}
	if err := askForHashes(ctx, sites, members, check.Login); err != nil {
		return err
	}
	return s.HoldToRunning(ctx, sites, members, check.Login)
}

// Unread stands for a source that could not be opened. site is nil if its host could not be reached.
func Unread(ctx context.Context, name string, site *Site, cause error) *facts.Source {
	m := &facts.Source{Header: source.Header{Name: name, Kind: source.Unread}, Unread: &facts.Unread{Why: cause.Error()}}
	if site == nil || scheme.IsBucket(site.Path) {
		return m
	}
	if place, err := vacantOp.Call(ctx, site.Host, site.Location); err == nil && place.Dir != "" {
		m.Dir, m.WALDir, m.HostFacts, m.Unread.Vacant = place.Dir, place.WALDir, place.HostFacts, true
	}
	return m
}

type vacantPlace struct {
	// Dir is empty if the place is not vacant.
	Dir, WALDir string
	facts.HostFacts
}

// vacantOp describes a path at which there is nothing, or a folder with no member that is empty or is set up as a data dir.
var vacantOp = remote.Define("vacant", func(ctx context.Context, _ *remote.Session, w Location) (vacantPlace, error) {
	dir, walDir, search := w.Resolve()
	if _, err := os.Lstat(dir + "/member"); !errors.Is(err, fs.ErrNotExist) && !isFence(dir) {
		return vacantPlace{}, nil
	}
	names, _ := fileio.Names(dir) // a folder that is not there holds nothing
	isForeign := func(name string) bool { return name != "lost+found" && name != "etcd-rescue" && name != "member" }
	if search.At(dir) == nil && !bitnamifile.Read(dir).Any() && slices.ContainsFunc(names, isForeign) {
		return vacantPlace{}, nil
	}
	host, err := ProbeHost(ctx, nil, dir, search)
	return vacantPlace{dir, walDir, host}, err
})

func isFence(dir string) bool {
	target := jobfile.Target{Dir: dir}
	return target.IsFence(target.MemberPath()) && target.HasJobs()
}

// Package session reaches sources and places wherever they are. Reading happens on their own host; files cross the
// wire only when the engine needs them.
package session

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Session holds one command's connections, open files and scratch space.
type Session struct {
	Options
	Pool *mvcc.Pool

	mu    sync.Mutex
	hosts map[string]*remote.Host
	sets  map[string]openedSet
	open  []*source.Source
	read  map[string]*source.Contents
	ring  *kube.Keyring
	// backups has those of folders that have been judged.
	backups map[backups.Entry]*backups.Backup
	// held are the sites that HoldStill has copied.
	held []*Site

	buckets    buckets
	identities func() (archive.Identities, error)
}

// Open starts a session.
func Open(opts Options) *Session {
	return &Session{
		Options:    opts,
		Pool:       mvcc.NewPool(scratch.Dir(opts.ScratchDir)),
		hosts:      map[string]*remote.Host{},
		sets:       map[string]openedSet{},
		backups:    map[backups.Entry]*backups.Backup{},
		read:       map[string]*source.Contents{},
		buckets:    buckets{objects: map[string]*object{}},
		identities: sync.OnceValues(func() (archive.Identities, error) { return readIdentities(opts.AgeIdentities) }),
	}
}

// Scratch is where this machine's temporary files go.
func (s *Session) Scratch() scratch.Dir { return scratch.Dir(s.ScratchDir) }

// Forget drops what was read from the sources, and leaves their files open for the images that point into them.
func (s *Session) Forget() { s.read = map[string]*source.Contents{} }

// CloseSources closes the sources' files, so that nothing of ours has a member open when it is swapped.
func (s *Session) CloseSources() {
	for _, open := range s.open {
		open.Close()
	}
	s.open = nil
	s.Forget()
}

// Close ends the session.
func (s *Session) Close() {
	s.CloseSources()
	s.dropObjects()
	s.Pool.Close()
	badsector.Forget()
	var wait sync.WaitGroup
	for _, h := range s.hosts {
		wait.Go(h.Close)
	}
	for _, set := range s.sets {
		if set.err == nil {
			wait.Go(set.close)
		}
	}
	wait.Wait()
}

// Site is a source or a place, with a connection to its host.
type Site struct {
	// Name is the site as the operator typed it, or as discovery found it.
	Name string
	Host *remote.Host
	// Pod is set for what is reached through a member of a StatefulSet.
	Pod *statefulset.Member
	// IsBundle is set for a support bundle, which only Bundle can read.
	IsBundle bool
	// IsPlace is set for a data dir that the command may write. Whatever lies in it, it is no folder of backups.
	IsPlace bool
	// Pick is set for a backup that was taken from a folder.
	Pick *facts.Pick
	// typed is the name that it was located by. For a backup from a folder, that is the folder's.
	typed string
	Location
}

// Location locates a site on its own host.
type Location struct {
	Label, Path, WALDir, Root string
	// Scratch is empty on other hosts, which choose their own.
	Scratch scratch.Dir
	// NewWAL says that WALDir is where a restore will put the WAL, so the present one may still be in the member.
	NewWAL bool
	// NoVolume says that Path is not a volume with the data dir on it, even if it looks like one.
	NoVolume bool
	// Still names the copy on its host that is read in its place, if there is one.
	Still string
	// View takes the place of discovery in a pod.
	View *statefulset.View

	// session reaches buckets and has the age identities. It is nil on other hosts, since only exported fields are sent there.
	session *Session
}

// Connect is Locate for a command that needs the data itself, and so has no use for a bundle.
func (s *Session) Connect(ctx context.Context, names ...string) ([]*Site, error) {
	sites, err := s.Locate(ctx, names...)
	if err != nil {
		return nil, err
	}
	for _, site := range sites {
		if site.IsBundle {
			return nil, site.LacksData()
		}
	}
	return sites, nil
}

// Locate connects to each name's host, one after the other so that SSH can ask for passwords. No name, an empty one, or
// a bare host stands for the etcd that is found there, and a StatefulSet for each of its members.
func (s *Session) Locate(ctx context.Context, names ...string) ([]*Site, error) {
	if len(names) == 0 {
		names = []string{""}
	}
	s.attach(ctx, names)
	var sites []*Site
	for _, typed := range names {
		members, err := s.Members(ctx, typed)
		if err != nil {
			return nil, err
		}
		for _, name := range members {
			site, err := s.locate(ctx, name)
			if err != nil {
				return nil, err
			}
			site.typed = typed
			if !slices.ContainsFunc(sites, func(other *Site) bool { return other.Name == site.Name }) {
				sites = append(sites, site)
			}
		}
	}
	return sites, nil
}

func (s *Session) locate(ctx context.Context, name string) (_ *Site, err error) {
	if name != "-" { // opening that says that standard input is no source
		name = shell.NoFlag(name)
	}
	if scheme.IsBucket(name) {
		if name, err = s.locateInBucket(ctx, name); err != nil {
			return nil, err
		}
	}
	a, err := remote.Parse(name)
	if err != nil {
		return nil, err
	}
	if a.InSet() {
		return s.locateInPod(ctx, name, a)
	}
	h, err := s.dial(ctx, name, a)
	if err != nil {
		return nil, err
	}
	site := &Site{Name: name, Host: h, Location: Location{Path: a.Path, WALDir: s.WALDir, Root: s.Root, session: s}}
	if !h.IsRemote() {
		site.Scratch = s.Scratch()
	}
	if a.Path == "" {
		node, err := discover(ctx, site, a)
		if err != nil {
			return nil, err
		}
		site.Name, site.Path = a.On(node.DataDir), node.DataDir
	} else if site.IsBundle, err = isBundleOp.Call(ctx, h, a.Path); err != nil {
		return nil, err
	}
	site.Label = site.Name
	return site, nil
}

func (s *Session) dial(ctx context.Context, name string, a remote.Address) (*remote.Host, error) {
	if s.hosts[name] != nil {
		return s.hosts[name], nil
	}
	if a.InSet() {
		return nil, errs.Usagef("%s is in a pod, which only a source or a place can be", name)
	}
	command, err := shell.Split(s.SSHCommand)
	if err != nil {
		return nil, errs.Usagef("--ssh-command: %w", err)
	}
	if err := s.Check(); err != nil {
		return nil, err
	}
	identities, err := s.identities()
	if err != nil {
		return nil, err
	}
	dialer := remote.Dialer{Transport: remote.SSH{Command: command, Sudo: s.Sudo}, Binaries: s.RemoteBinaries}
	h, err := dialer.Dial(ctx, a)
	if err == nil {
		s.hosts[name] = h
		fileKeyQuestion.AnswerWith(h, identities.Unlock)
	}
	return h, err
}

var discoverOp = remote.Define("discover", func(_ context.Context, _ *remote.Session, root string) (distro.Search, error) {
	return distro.Discover(root), nil
})

// discover finds the one etcd of a host, and says what it found and where.
func discover(ctx context.Context, site *Site, a remote.Address) (distro.Node, error) {
	search, err := discoverOp.Call(ctx, site.Host, site.Root)
	where := "this machine"
	if a.IsRemote() {
		where = a.Login
	}
	switch {
	case err != nil:
		return distro.Node{}, err
	case len(search.Nodes) == 0:
		return distro.Node{}, errs.New("found no etcd on %s", where).Because(search.Problems...).
			Because("Looked in: "+prose.List(search.Looked, 20)+".", "Name the data dir, or give --root for a mounted disk.")
	case len(search.Nodes) > 1:
		failure := errs.Usagef("found %d etcd data dirs on %s; which do you mean?", len(search.Nodes), where)
		for _, n := range search.Nodes {
			failure.Because(a.On(n.DataDir) + "  (" + n.Whence() + ")")
			if dirs := n.WithFellows(); dirs[0] == n.DataDir {
				failure.Try(shell.Rescue("diagnose").With(xslices.Map(dirs, a.On)...))
			}
		}
		return distro.Node{}, failure
	}
	lines := append(search.Nodes[0].Describe(), search.Problems...)
	if a.IsRemote() {
		lines[0] += " on " + a.Login
	}
	for _, line := range lines {
		progress.Note(ctx, line)
	}
	return search.Nodes[0], nil
}

// Each runs work for every site at once, and returns the results in order. One failure does not cut the others short,
// since that would drop their connections.
func Each[S, T any](sites []S, work func(S) (T, error)) ([]T, error) {
	results := make([]T, len(sites))
	var group errgroup.Group
	for i, site := range sites {
		group.Go(func() (err error) {
			results[i], err = work(site)
			return err
		})
	}
	return results, group.Wait()
}

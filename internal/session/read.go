package session

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Resolve returns the data dir that the path names, its separate WAL folder, and what discovery finds on the host.
func (w Location) Resolve() (dir, walDir string, search distro.Search) {
	if scheme.IsBucket(w.Path) {
		return w.Path, "", distro.Discover(w.Root)
	}
	if dir = source.DataDirOf(w.Path); w.View != nil {
		search = w.View.Search()
	} else {
		search = distro.Discover(w.Root)
	}
	if named := filepath.Clean(w.Path); dir == bitnamifile.DataDir(named) && (w.NoVolume || search.At(named) != nil) { // it only looks like a volume
		dir = named
	}
	walDir = strings.ReplaceAll(w.WALDir, "{name}", filepath.Base(dir))
	if node := search.At(dir); node != nil {
		walDir = cmp.Or(walDir, node.WALDir)
	}
	if own := remote.Absolute(filepath.Join(dir, "member", "wal")); remote.Absolute(walDir) == own || source.IsKine(dir) {
		walDir = ""
	}
	return dir, walDir, search
}

// Open opens a source on this host. A member that an unfinished job has fenced is read from its kept original.
func (w Location) Open(ctx context.Context) (*source.Source, distro.Search, error) {
	dir, walDir, search := w.Resolve()
	if still := stillOf(w); still != nil {
		return still.Open(), search, nil
	}
	if scheme.IsBucket(w.Path) {
		s, err := w.session.openObject(ctx, w.Path, w.sourceOptions(ctx, ""))
		if err == nil {
			s.Name = w.Label
		}
		return s, search, err
	}
	jobs, _ := jobfile.List(dir) // ProbeHost reports a journal that cannot be read
	if n := len(jobs); n > 0 && jobs[n-1].Unfinished() && !jobs[n-1].InPlace() {
		if member, wal := jobs[n-1].Original(); member != "" {
			s, err := source.OpenMember(member, w.presentWAL(member, wal))
			if err == nil {
				s.Name, s.Dir, s.WALDir = w.Label, dir, walDir
			}
			return s, search, err
		}
	}
	s, err := source.Open(ctx, w.Path, w.sourceOptions(ctx, w.presentWAL(filepath.Join(dir, "member"), walDir)))
	if err == nil {
		s.Name = w.Label
	}
	return s, search, err
}

func (w Location) sourceOptions(ctx context.Context, walDir string) source.Options {
	return source.Options{WALDir: walDir, Scratch: w.Scratch, Unlock: w.unlock(ctx)}
}

// presentWAL is walDir, or "" if a restore has yet to move the member's log there.
func (w Location) presentWAL(member, walDir string) string {
	holdsLog := func(dir string) bool {
		names, _ := fileio.Names(dir) // opening the source reports a folder that cannot be read
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".wal") })
	}
	if w.NewWAL && walDir != "" && !holdsLog(walDir) && holdsLog(filepath.Join(member, "wal")) {
		return ""
	}
	return walDir
}

func (s *Session) keep(site *Site, c *source.Contents) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open, s.read[site.Name] = append(s.open, c.Source), c
}

var sendOp = remote.Define("send", func(ctx context.Context, session *remote.Session, w Location) (remote.None, error) {
	s, _, err := w.Open(ctx)
	if err != nil {
		return false, err
	}
	defer s.Close()
	return false, s.Send(session.Out)
})

// Contents returns the files of a source that has been examined, fetching them if they are on another host.
func (s *Session) Contents(ctx context.Context, site *Site, m *facts.Source) (*source.Contents, error) {
	s.mu.Lock()
	c := s.read[site.Name]
	s.mu.Unlock()
	if c != nil {
		return c, nil
	}
	if err := s.Scratch().Need(m.DataSize()); err != nil {
		return nil, err
	}
	add, done := progress.Start(ctx, "fetching "+site.Name, -1)
	defer done()
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		_, err := sendOp.Stream(ctx, site.Host, site.Location, nil, w)
		w.CloseWithError(err)
		sent <- err
	}()
	fetched, err := source.Receive(ctx, m.Header, progress.Reader(r, add), s.Scratch())
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	r.CloseWithError(errStopped)
	if sendErr := <-sent; sendErr != nil && !errors.Is(sendErr, errStopped) {
		err = sendErr
	}
	if err == nil {
		c, err = fetched.Read(ctx, s.Pool, source.Whole)
	}
	if err != nil {
		if fetched != nil {
			fetched.Close()
		}
		return nil, err
	}
	s.keep(site, c)
	return c, nil
}

var errStopped = errors.New("the receiver stopped")

var fingerprintOp = remote.Define("fingerprint", func(ctx context.Context, _ *remote.Session, w Location) (string, error) {
	s, _, err := w.Open(ctx)
	if err != nil {
		return "", err
	}
	defer s.Close()
	return s.Fingerprint(ctx)
})

// Fingerprint changes whenever a byte of the source's data does.
func (site *Site) Fingerprint(ctx context.Context) (string, error) {
	return fingerprintOp.Call(ctx, site.Host, site.Location)
}

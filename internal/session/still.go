package session

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Runner is a site that a server is running on.
type Runner struct {
	Site *Site
	Server
}

// Server is what its host shows of a running server.
type Server struct {
	Kind source.Kind
	// HostFacts has a Holder. It has Live if etcd could be asked.
	facts.HostFacts
}

type runnerRequest struct {
	Where Location
	Ask   bool
}

var runnerOp = remote.Define("runner", func(ctx context.Context, _ *remote.Session, r runnerRequest) (found Server, err error) {
	dir, walDir, search := r.Where.Resolve()
	member, present := jobfile.Target{Dir: dir, Kine: source.IsKine(dir)}.Current()
	if !present {
		return found, nil
	}
	s, err := source.OpenMember(member, walDir)
	if err != nil {
		return found, nil // examining the site says what is wrong with it
	}
	defer s.Close()
	found.Kind, found.Holder, found.Node = s.Kind, s.Holder(), search.At(dir)
	if found.Holder != nil && r.Ask && s.Store().HasRaft() {
		found.Live = new(health.Ask(ctx, health.Query{DataDir: dir, Node: found.Node}))
	}
	return found, nil
})

// Runners finds the sites that a server is running on, and asks each etcd how it is. It reads none of their data.
func (s *Session) Runners(ctx context.Context, sites []*Site) (runners []Runner, err error) {
	all, err := Each(sites, func(site *Site) (Server, error) {
		return runnerOp.Call(ctx, site.Host, runnerRequest{site.Location, !s.Offline})
	})
	for i, r := range all {
		if r.Holder != nil {
			runners = append(runners, Runner{sites[i], r})
		}
	}
	return runners, err
}

// stills has the copies that this process holds, by Location.Still.
var stills sync.Map

func stillOf(w Location) *source.Still {
	held, _ := stills.Load(w.Still)
	still, _ := held.(*source.Still)
	return still
}

func dropStill(w Location) {
	if still := stillOf(w); still != nil {
		stills.Delete(w.Still)
		still.Close()
	}
}

var takeStillOp = remote.Define("still", func(ctx context.Context, s *remote.Session, w Location) (remote.None, error) {
	return false, s.Hold("still "+w.Still, func() (func(), error) {
		still, err := source.TakeStill(ctx, func() (*source.Source, error) {
			live, _, err := w.Open(ctx)
			return live, err
		}, w.Scratch)
		if err != nil {
			return nil, err
		}
		stills.Store(w.Still, still)
		return func() { dropStill(w) }, nil
	})
})

var dropStillOp = remote.Define("drop-still", func(_ context.Context, _ *remote.Session, w Location) (remote.None, error) {
	dropStill(w)
	return false, nil
})

// HoldStill copies the files of sites that a server may write to, each on its own host. Until Release, the sites are
// read from those copies, as if they had been stopped.
func (s *Session) HoldStill(ctx context.Context, sites []*Site) error {
	s.held = append(s.held, sites...)
	_, err := Each(sites, func(site *Site) (remote.None, error) {
		site.Still = rand.Text()
		return takeStillOp.Call(ctx, site.Host, site.Location)
	})
	return err
}

// Release closes the sources, and drops the copies that HoldStill has made.
func (s *Session) Release(ctx context.Context) error {
	s.CloseSources()
	_, err := Each(s.held, func(site *Site) (remote.None, error) {
		defer func() { site.Still = "" }()
		return dropStillOp.Call(ctx, site.Host, site.Location)
	})
	s.held = nil
	return err
}

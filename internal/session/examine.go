package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Verify says when to run the engine on a source alone. That needs every row, so it never runs at a lesser depth.
type Verify int

// The choices.
const (
	// VerifyIfDamaged runs it when what a repair would do depends on the result.
	VerifyIfDamaged Verify = iota
	VerifyAlways
	// VerifyNever is for a caller that will run the engine itself.
	VerifyNever
)

// Check says how hard to look at a source.
type Check struct {
	source.ReadOptions
	Verify Verify
	// Kubernetes also audits the objects in the store, which takes reading every live value.
	Kubernetes bool
	// Token is the k3s token to check in that audit, in place of the node's own.
	Token distro.Token
	// Ask also asks an etcd that runs on the source how it is, unless the session is offline.
	Ask bool
	// Login is used where auth would otherwise keep a member's hash from us.
	Login health.Login
}

func (c Check) verifies(m *facts.Source) bool {
	switch {
	case c.Depth != mvcc.Everything:
		return false
	case c.Verify == VerifyAlways:
		return true
	}
	return c.Verify == VerifyIfDamaged && member.NeedsProof(m)
}

// Examine gathers a source's Facts on its own host. They are complete when it returns, but for a checksum that ExamineFor
// has left for later.
func (s *Session) Examine(ctx context.Context, site *Site, check Check) (*facts.Source, error) {
	ring, err := s.GivenKeyring()
	if err != nil {
		return nil, err
	}
	check.Ask = check.Ask && !s.Offline
	request := examineRequest{site.Location, check, ring, site.Pick}
	if site.Host.IsRemote() {
		return examineOp.Call(ctx, site.Host, request)
	}
	m, c, err := request.run(ctx, s.Pool)
	if err == nil {
		s.keep(site, c)
	}
	return m, err
}

// forJoining has remote sources verified on their own hosts, which often spares fetching them.
func (c Check) forJoining(sites []*Site) Check {
	if len(sites) > 1 && slices.ContainsFunc(sites, func(site *Site) bool { return site.Host.IsRemote() }) {
		c.Verify = VerifyAlways
	}
	return c
}

// ExamineAll gathers the Facts of sources that are to be joined.
func (s *Session) ExamineAll(ctx context.Context, sites []*Site, check Check) ([]*facts.Source, error) {
	members, err := Each(sites, func(site *Site) (*facts.Source, error) { return s.Examine(ctx, site, check.forJoining(sites)) })
	if unfit, is := errors.AsType[*source.NotASourceError](err); is && len(sites) > 2 && !fileio.IsDir(unfit.Name) {
		err = errs.From(err).Because("If these are the backups of one folder, name the folder. Bad ones are then passed over.")
	}
	return members, err
}

type examineRequest struct {
	Where Location
	Check Check
	Ring  *kube.Keyring
	Pick  *facts.Pick
}

var examineOp = remote.Define("examine", func(ctx context.Context, _ *remote.Session, r examineRequest) (*facts.Source, error) {
	pool := mvcc.NewPool(r.Where.Scratch)
	defer pool.Close()
	m, c, err := r.run(ctx, pool)
	if err == nil {
		c.Close()
	}
	return m, err
})

// run opens and reads a source on this host. Unless it fails, the caller closes the contents.
func (r examineRequest) run(ctx context.Context, pool *mvcc.Pool) (m *facts.Source, c *source.Contents, err error) {
	s, search, err := r.Where.Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	if c, err = s.Read(ctx, pool, r.Check.ReadOptions); err == nil {
		m, err = r.gather(ctx, pool, c, search)
	}
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	m.Unreadable = s.Unreadable() // a salvage reads pages that nothing else does
	return m, c, nil
}

// gather is the one place where Facts are put together: what the files say, then the host, the engine and the audits.
func (r examineRequest) gather(ctx context.Context, pool *mvcc.Pool, c *source.Contents, search distro.Search) (*facts.Source, error) {
	// A caller that runs the engine itself needs no forecast, or has read every byte for a fingerprint.
	if r.Check.Depth == mvcc.Everything && r.Check.Verify != VerifyNever {
		if err := c.ReadFreePages(ctx); err != nil {
			return nil, err
		}
	}
	m, err := facts.Of(c, r.Check.Depth)
	if err != nil {
		return nil, err
	}
	m.Pick = r.Pick
	if m.HostFacts, err = ProbeHost(ctx, c.Source, c.Dir, search); err != nil {
		return nil, err
	}
	if m.Hog, err = findHog(ctx, r.Where, m, c, r.Ring); err != nil && m.Holder == nil {
		return nil, err
	}
	if m.Holder != nil {
		if r.Check.Ask && m.Kind == source.DataDir && m.Dir != "" {
			m.Live = new(health.Ask(ctx, m.Query()))
		}
		return m, nil // the files changed as they were read, so no conclusion from them would hold
	}
	e := examination{facts: m, contents: c, pool: pool}
	if r.Check.verifies(m) {
		if err := e.verify(ctx); err != nil {
			return nil, err
		}
	}
	if !r.Check.Kubernetes {
		return m, nil
	}
	if err := e.auditKubernetes(ctx, r.Where.Keyring(ctx, r.Ring, c.Source, m.Node)); err != nil {
		return nil, err
	}
	return m, e.examineServer(ctx, r.Where.Path, cmp.Or(r.Check.Token, search.Token(m.Node)))
}

// examination is a source whose Facts are being gathered. Each step fills in fields that no other step sets.
type examination struct {
	facts    *facts.Source
	contents *source.Contents
	pool     *mvcc.Pool
}

// verify runs the engine on the source alone. That the engine fails is a fact about the source, and not an error.
func (e examination) verify(ctx context.Context) error {
	m := e.facts
	result, err := e.rebuild(ctx, recovery.Options{Deep: true, CheckRepairs: true})
	if err != nil {
		m.Unbuildable, m.FailedCheck = err.Error(), errors.Is(err, recovery.ErrCheck)
		return ctx.Err()
	}
	m.Proof = &result.Proof
	if m.WAL != nil {
		m.WAL.HistoricTxns = result.HistoricTxns
	}
	return nil
}

func (e examination) rebuild(ctx context.Context, opts recovery.Options) (*recovery.Result, error) {
	return recovery.Run(ctx, e.pool, []*source.Contents{e.contents}, opts)
}

// dbWhole reports whether there is a db or table, and all of it could be read.
func (e examination) dbWhole() bool { return e.contents.DB != nil && e.contents.DB.Whole() }

// logHasLaterWrites reports whether the server would serve something newer than the db holds.
func (e examination) logHasLaterWrites() bool {
	return e.facts.WAL != nil && e.facts.WAL.LastWrite > e.facts.DB.Index
}

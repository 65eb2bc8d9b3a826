package session

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Trusted returns the name of the source that --trust means.
func Trusted(trust string, sites []*Site) (string, error) {
	if trust == "" {
		return "", nil
	}
	for _, site := range sites {
		if site.Name == trust || remote.Absolute(site.Name) == PinnedTrust(remote.Absolute(trust), sites) {
			return site.Name, nil
		}
	}
	return "", errs.Usagef("--trust %s is not one of the sources", trust)
}

// Rebuild runs the engine over examined sources. It fetches only the best of them if the others' digests agree with it.
func (s *Session) Rebuild(ctx context.Context, sites []*Site, members []*facts.Source, opts recovery.Options) (*recovery.Result, error) {
	joint, reports := agreeByDigests(members)
	if joint != nil && opts.At == (verdict.Point{}) && opts.Member == "" {
		best := slices.IndexFunc(members, func(m *facts.Source) bool { return m.Name == joint.Best })
		sites, members, opts.Reports = sites[best:best+1], members[best:best+1], reports
	}
	return s.run(ctx, sites, members, opts)
}

func (s *Session) run(ctx context.Context, sites []*Site, members []*facts.Source, opts recovery.Options) (*recovery.Result, error) {
	contents, err := Each(sites, func(site *Site) (*source.Contents, error) {
		return s.Contents(ctx, site, members[slices.Index(sites, site)])
	})
	if err != nil {
		return nil, err
	}
	if opts.Ring == nil && slices.ContainsFunc(members, func(m *facts.Source) bool { return m.Store().UsesKeyring() }) {
		if opts.Ring, err = s.KeyringOfAll(ctx, Homes(sites, members)); err != nil {
			return nil, err
		}
	}
	return recovery.Run(ctx, s.Pool, contents, opts)
}

// agreeByDigests returns the joint proof of members that each proved themselves whole, if their digests leave nothing
// that their files could add. Otherwise it returns nil.
func agreeByDigests(members []*facts.Source) (*recovery.Proof, []recovery.Report) {
	if len(members) < 2 {
		return nil, nil
	}
	var reports []recovery.Report
	var own []*recovery.Proof
	for _, m := range members {
		r, fit := m.Report(m.Proof)
		// Digests cover keys. The rest is equal if nothing in it has changed, and is otherwise worth a closer look.
		if !fit || r.Log == nil || len(m.Proof.Losses) > 0 || len(mvcc.DifferingParts(m.Proof.Parts, members[0].Proof.Parts)) > 0 {
			return nil, nil
		}
		reports, own = append(reports, r), append(own, m.Proof)
	}
	joint, unlinked := recovery.Join(reports, own)
	anyWrong := slices.ContainsFunc(joint.Verdicts, func(v verdict.Verdict) bool { return !v.State.Agrees() })
	if joint.Conflict != nil || len(unlinked) > 0 || anyWrong || len(joint.Losses) > 0 {
		return nil, nil
	}
	return joint, reports
}

// Judge holds examined sources against each other. It returns nil if fewer than two are fit to be compared, and a result
// without an image if their digests were enough.
func (s *Session) Judge(ctx context.Context, sites []*Site, members []*facts.Source) (*recovery.Result, error) {
	sites, members = slices.Clone(sites), slices.Clone(members)
	// A store without raft cannot be held against one that has it, and is then left to its own findings.
	anyRaft := slices.ContainsFunc(members, func(m *facts.Source) bool { return m.Store().HasRaft() })
	for i, m := range slices.Backward(members) {
		if !m.Usable() || m.Store().HasRaft() != anyRaft {
			sites, members = slices.Delete(sites, i, i+1), slices.Delete(members, i, i+1)
		}
	}
	if len(members) < 2 {
		return nil, nil
	}
	if joint, _ := agreeByDigests(members); joint != nil {
		return &recovery.Result{Proof: *joint}, nil
	}
	result, err := s.run(ctx, sites, members, recovery.Options{Deep: true, CheckRepairs: true})
	switch {
	case errors.Is(err, recovery.ErrNothing):
		return nil, nil // each source's own findings say why
	case errors.Is(err, recovery.ErrCheck):
		return &recovery.Result{Proof: recovery.Proof{Conflict: recovery.CheckConflict(err)}}, nil
	}
	return result, err
}

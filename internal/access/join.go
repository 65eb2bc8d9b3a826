package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// ExamineAll gathers the Facts of sources that are to be joined. Remote ones prove themselves on their own hosts,
// which often spares fetching them.
func (s *Session) ExamineAll(ctx context.Context, sites []*Site, check Check) ([]*facts.Member, error) {
	anyRemote := slices.ContainsFunc(sites, func(site *Site) bool { return site.Host.IsRemote() })
	check.Prove = check.Prove || anyRemote && len(sites) > 1
	return Each(sites, func(site *Site) (*facts.Member, error) { return s.Examine(ctx, site, check) })
}

// Rebuild runs the engine over examined sources. It fetches only the best of them if that one is shown to be enough.
func (s *Session) Rebuild(ctx context.Context, sites []*Site, members []*facts.Member, opts rebuild.Options) (*rebuild.Result, error) {
	chosen := make([]int, len(sites))
	for i := range chosen {
		chosen[i] = i
	}
	concord, best := Concord(members)
	if concord != nil && opts.At == (rebuild.Point{}) {
		chosen = []int{best}
	}
	contents, err := Each(chosen, func(i int) (*source.Contents, error) { return s.Contents(ctx, sites[i], members[i]) })
	if err != nil {
		return nil, err
	}
	result, err := rebuild.Run(ctx, s.Pool, contents, opts)
	if err == nil && len(chosen) < len(sites) {
		result.Proof.Verdicts, result.Proof.Why = concord.Verdicts, concord.Why
	}
	return result, err
}

// Concord returns the joint proof of members that each proved themselves whole and that agree at a shared index, with
// the position of the best. It returns nil if their Facts do not settle that.
func Concord(members []*facts.Member) (*rebuild.Proof, int) {
	best := 0
	for i, m := range members {
		if m.Proof == nil || m.WAL == nil || m.Proof.Conflict != "" || len(m.Proof.Losses) > 0 || m.WAL.Cluster != members[0].WAL.Cluster ||
			slices.ContainsFunc(m.Proof.Verdicts, func(v rebuild.Verdict) bool { return v.State.Wrong() }) {
			return nil, 0
		}
		if m.WAL.End.Compare(members[best].WAL.End) > 0 {
			best = i
		}
	}
	if len(members) < 2 {
		return nil, 0
	}
	joint := *members[best].Proof
	joint.Verdicts = nil
	var others []string
	for i, m := range members {
		if joint.Verdicts = append(joint.Verdicts, m.Proof.Verdicts...); i == best {
			continue
		}
		if !agree(m, members[best]) {
			return nil, 0
		}
		others = append(others, fmt.Sprintf("%s reaches %d", m.Name, m.WAL.End.Index))
	}
	joint.Why = fmt.Sprintf("it reaches index %d at term %d; %s", joint.Index, joint.Term, strings.Join(others, ", "))
	return &joint, best
}

// agree reports whether m's state, at some index no earlier than all it knows to be committed, is one that best passed through.
func agree(m, best *facts.Member) bool {
	for _, c := range slices.Backward(m.Proof.Trail) {
		if c.Index < max(m.DB.IndexOrZero(), m.WAL.State.Commit) {
			break
		}
		if slices.Contains(best.Proof.Trail, c) {
			// The trail covers keys. The rest is equal if nothing in it has changed, and is otherwise worth a closer look.
			return len(mvcc.DifferingParts(m.Proof.Parts, best.Proof.Parts)) == 0
		}
	}
	return false
}

// Judge holds examined sources against each other. It returns nil if fewer than two are fit to be compared.
func (s *Session) Judge(ctx context.Context, sites []*Site, members []*facts.Member, opts rebuild.Options) (*rebuild.Proof, error) {
	sites, members = slices.Clone(sites), slices.Clone(members)
	onlyKine := !slices.ContainsFunc(members, func(m *facts.Member) bool { return m.Kine == nil })
	for i, m := range slices.Backward(members) {
		if m.Holder != nil || m.Kine != nil && !onlyKine || m.Cut != "" || m.Kind == source.Backup && (m.DB.Checksum == source.BadChecksum || !m.DB.Whole()) {
			sites, members = slices.Delete(sites, i, i+1), slices.Delete(members, i, i+1)
		}
	}
	if joint, _ := Concord(members); joint != nil || len(members) < 2 {
		return joint, nil
	}
	contents, err := Each(sites, func(site *Site) (*source.Contents, error) {
		return s.Contents(ctx, site, members[slices.Index(sites, site)])
	})
	if err != nil {
		return nil, err
	}
	result, err := rebuild.Run(ctx, s.Pool, contents, opts)
	if errors.Is(err, rebuild.ErrNothing) {
		return nil, nil // each source's own findings say why
	} else if err != nil {
		return nil, err
	}
	return &result.Proof, nil
}

package peers

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

// Agreement is how a member's hash stands to those of the other voters.
type Agreement struct {
	// Problem says why they could not be compared. Hash is nil then, and also for a learner and for etcd 3.2, which give none.
	Problem string
	Hash    *health.Hash
	// Equal is set if all the others that serve have that hash, or else a quorum of the voters does.
	Equal bool
}

// Compare holds one member's hash against those of the other voters that serve. ask asks that member.
func (p *Peers) Compare(ctx context.Context, id etcd.ID, ask func(hashAt etcd.Revision) (health.Status, error)) (Agreement, error) {
	own, err := ask(0)
	if err != nil || !own.Serves() {
		return Agreement{Problem: own.Problem()}, err
	}
	if err := p.Look(ctx); err != nil {
		return Agreement{}, err
	}
	switch listed, _ := p.Membership.Find(id); {
	case listed.Learner || !p.Version.AtLeast(3, 0):
		return Agreement{Equal: true}, nil
	case own.Learner:
		return Agreement{Problem: "it has not yet seen its promotion"}, nil
	}
	at := min(own.Revision, p.reachedBy(id))
	if own, err = ask(at); err != nil {
		return Agreement{}, err
	}
	others, err := askAll(ctx, p.voters(id), at)
	if err != nil {
		return Agreement{}, err
	}
	return p.weigh(own, others, at), nil
}

// CompareLeader says whether the data that a new member would copy is the cluster's. If the member that leaves is the
// leader, any may follow it, so it is enough that some has the cluster's data.
func (p *Peers) CompareLeader(ctx context.Context, leaving etcd.ID) (best Agreement, err error) {
	voters := p.voters(leaving)
	if len(voters) < 2 || !p.Version.AtLeast(3, 0) {
		return Agreement{Equal: true}, nil
	}
	at := p.reachedBy(leaving)
	answers, err := askAll(ctx, voters, at)
	if err != nil {
		return best, err
	}
	candidates := answers
	if leader := slices.IndexFunc(answers, func(s health.Status) bool { return s.Member == s.Leader }); leader >= 0 {
		candidates = answers[leader : leader+1]
	}
	for _, s := range candidates {
		if best = p.weigh(s, answers, at); best.Equal {
			break
		}
	}
	return best, nil
}

// reachedBy is a revision that a quorum's worth of the other voters that serve have reached, or all of them if they are fewer.
func (p *Peers) reachedBy(except etcd.ID) etcd.Revision {
	reached := map[etcd.ID]etcd.Revision{}
	for _, s := range p.answers {
		if s.Serves() && !s.Learner && p.Serves(s.Member) && s.Member != except {
			reached[s.Member] = s.Revision
		}
	}
	revisions := slices.Sorted(maps.Values(reached))
	if len(revisions) == 0 {
		return 0
	}
	return revisions[max(0, len(revisions)-p.Membership.Quorum())]
}

// weigh holds one answer against those of some voters, all for the hash at one revision.
func (p *Peers) weigh(own health.Status, voters []health.Status, at etcd.Revision) Agreement {
	compared, alike := 0, 0
	for _, s := range voters {
		if s.Hash.Comparable(own.Hash) {
			if compared++; s.Hash.Value == own.Hash.Value {
				alike++
			}
		}
	}
	switch {
	case alike > 0 && alike >= min(len(voters), p.Membership.Quorum()):
		return Agreement{Hash: own.Hash, Equal: true}
	case compared == alike:
		return Agreement{Problem: fmt.Sprintf("not every member gives its hash at revision %d", at)}
	}
	return Agreement{Hash: own.Hash}
}

package peers

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/reconfig"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// Remove takes a member out, unless it is out.
func (p *Peers) Remove(ctx context.Context, id etcd.ID, limit time.Duration) error {
	return p.change(ctx, reconfig.Change{Verb: reconfig.Remove, Member: etcd.Member{ID: id}}, limit, func() bool {
		_, listed := p.Membership.Find(id)
		return !listed
	})
}

// Add announces a member, unless the cluster has one at its peer URLs, and returns it with its ID.
func (p *Peers) Add(ctx context.Context, m etcd.Member, asVoter bool, limit time.Duration) (added etcd.Member, err error) {
	change := reconfig.Change{Verb: reconfig.AddLearner, Member: m}
	if asVoter {
		change.Verb = reconfig.AddVoter
	}
	err = p.change(ctx, change, limit, func() (listed bool) {
		added, listed = p.At(m.PeerURLs)
		return listed
	})
	return added, err
}

// Promote makes a learner a voter. etcd refuses until the learner has caught up.
func (p *Peers) Promote(ctx context.Context, id etcd.ID, limit time.Duration) error {
	return p.change(ctx, reconfig.Change{Verb: reconfig.Promote, Member: etcd.Member{ID: id}}, limit, func() bool {
		m, listed := p.Membership.Find(id)
		return listed && !m.Learner
	})
}

// change asks until the member list shows the change to have been made. It goes by the list and not by etcd's reply,
// since a request that times out may still be carried out.
func (p *Peers) change(ctx context.Context, change reconfig.Change, limit time.Duration, made func() bool) error {
	cluster := p.ID
	problem, err := service.Await(ctx, limit, func() (string, error) {
		if err := p.Look(ctx); err != nil {
			return "", err
		}
		voters := p.voters(change.Member.ID)
		switch {
		case p.ID != cluster || len(voters) == 0:
			return fmt.Sprintf("no other member of cluster %s serves: %s", cluster, prose.List(p.Problems(), 5)), nil
		case made():
			return "", nil
		}
		var outcome reconfig.Outcome
		err := failpoint.Do(string(change.Verb), "member", func() (err error) {
			outcome, err = voters[0].Make(ctx, change)
			return err
		})
		switch {
		case outcome.Final:
			err = errs.New("etcd refuses to %s the member: %s", change.Verb, outcome.Refusal)
		case outcome.Refusal == "":
			outcome.Refusal = "the member list does not show it yet"
		}
		return outcome.Refusal, err
	})
	if err == nil && problem != "" {
		return errs.New("after %s, etcd has still not taken the request to %s the member: %s", limit, change.Verb, problem)
	}
	return err
}

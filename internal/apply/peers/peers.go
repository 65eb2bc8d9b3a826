// Package peers is the running cluster that a replacement works on. It finds the members, and makes each change of
// membership so that it can be repeated.
package peers

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/reconfig"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Peers is a cluster, and the ways to its members.
type Peers struct {
	// Cluster is as of the last Look.
	replace.Cluster
	seeds    []reconfig.Contact
	contacts []reconfig.Contact
	answers  []health.Status
}

// New takes the contacts to start from. The other members are reached from the host of the first that answers, with its
// TLS files, at the client URLs that it lists.
func New(seeds []reconfig.Contact) *Peers { return &Peers{seeds: seeds} }

// Look asks every member how it is.
func (p *Peers) Look(ctx context.Context) (err error) {
	p.contacts = slices.Clone(p.seeds)
	if p.answers, err = askAll(ctx, p.seeds, 0); err != nil {
		return err
	}
	p.Cluster = replace.ClusterOf(p.answers)
	first := slices.IndexFunc(p.answers, func(s health.Status) bool { return p.Serves(s.Member) })
	for _, m := range p.Membership.Members {
		if p.Serves(m.ID) {
			continue
		}
		for _, url := range m.ClientURLs {
			c := p.seeds[first]
			c.Door.URL, c.Door.ServerName = url, ""
			if !slices.Contains(p.contacts, c) {
				p.contacts = append(p.contacts, c)
			}
		}
	}
	more, err := askAll(ctx, p.contacts[len(p.seeds):], 0)
	p.answers = append(p.answers, more...)
	p.Cluster = replace.ClusterOf(p.answers)
	return err
}

func askAll(ctx context.Context, contacts []reconfig.Contact, hashAt etcd.Revision) ([]health.Status, error) {
	return session.Each(contacts, func(c reconfig.Contact) (health.Status, error) { return c.Ask(ctx, hashAt) })
}

// Problems says, for each member that was asked and does not serve, why that is.
func (p *Peers) Problems() (problems []string) {
	for _, s := range p.answers {
		if s.Serves() && s.Learner && p.ID == 0 {
			problems = append(problems, s.Door.URL+": it is a learner, which does not list the members")
		} else if s.Answered() && !s.Serves() {
			problems = append(problems, s.Door.URL+": "+s.Problem())
		} else if !s.Serves() {
			problems = append(problems, s.Problem())
		}
	}
	return problems
}

// NeedLogin reports whether auth keeps the members, or their hashes, from us. Only root may change the one or see the other.
func (p *Peers) NeedLogin(ctx context.Context) (bool, error) {
	for i, s := range p.answers {
		if s.Serves() && !s.Learner {
			// Any revision will do, since auth is checked first. This one is never there to be hashed.
			const future = 1 << 62
			again, err := p.contacts[i].Ask(ctx, future)
			return again.NeedsAuth, err
		}
	}
	return false, nil
}

// Endpoints lists the client URLs of the members besides one.
func (p *Peers) Endpoints(except etcd.ID) (urls []string) {
	for _, m := range p.Membership.Members {
		if m.ID != except {
			urls = append(urls, m.ClientURLs...)
		}
	}
	return urls
}

// voters returns a contact for each voter that serves, besides one, with the leader first. Before 3.5.28, a
// follower cannot pass a promotion on to the leader while auth is on.
func (p *Peers) voters(except etcd.ID) (contacts []reconfig.Contact) {
	seen := []etcd.ID{except}
	for i, s := range p.answers {
		if !s.Serves() || s.Learner || !p.Serves(s.Member) || slices.Contains(seen, s.Member) {
			continue
		}
		seen = append(seen, s.Member)
		if contacts = append(contacts, p.contacts[i]); s.Member == s.Leader {
			slices.Reverse(contacts)
		}
	}
	return contacts
}

package session

import (
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// askForHashes asks the members that serve once more, for their hashes at a revision that all of their cluster have reached.
// That makes their answers later than the files that their Facts are from.
func askForHashes(ctx context.Context, sites []*Site, members []*facts.Source, login health.Login) error {
	// From 3.6, auth keeps even the revision back.
	guarded := slices.DeleteFunc(slices.Clone(members), func(m *facts.Source) bool {
		return login.User == "" || !m.Live.Serves() || !m.Live.NeedsAuth || m.Live.Learner
	})
	err := askAgain(ctx, sites, members, func(m *facts.Source) (health.Asking, bool) {
		return health.Asking{Login: login}, slices.Contains(guarded, m)
	})
	if err != nil {
		return err
	}
	reached := map[etcd.ID]etcd.Revision{}
	for _, m := range members {
		if m.Live.Serves() && !m.Live.Learner {
			if lowest, seen := reached[m.Live.Cluster]; !seen || m.Live.Revision < lowest {
				reached[m.Live.Cluster] = m.Live.Revision
			}
		}
	}
	return askAgain(ctx, sites, members, func(m *facts.Source) (asking health.Asking, wanted bool) {
		if !m.Live.Serves() {
			return asking, false
		}
		if asking.HashAt = reached[m.Live.Cluster]; slices.Contains(guarded, m) {
			asking.Login = login
		}
		return asking, true
	})
}

// askAgain puts a further question to some members. The last answer stands where that fails.
func askAgain(ctx context.Context, sites []*Site, members []*facts.Source, question func(*facts.Source) (health.Asking, bool)) error {
	_, err := Each(sites, func(site *Site) (remote.None, error) {
		m := members[slices.Index(sites, site)]
		asking, wanted := question(m)
		if !wanted {
			return false, nil
		}
		query := m.Query()
		query.Asking = asking
		again, err := health.AskOn(ctx, site.Host, query)
		if err == nil && again.Serves() {
			again.Idle = again.Applied != 0 && again.Applied == m.Live.Applied && again.Revision == m.Live.Revision
			if asking.HashAt != 0 {
				again.Earlier = m.Live.Revision
			}
			m.Live = &again
		}
		return false, ctx.Err()
	})
	return err
}

// settledOp reports whether a member has done what its supervisor wants of it: it serves, or it has stopped.
var settledOp = remote.Define("settled", func(ctx context.Context, _ *remote.Session, w Location) (bool, error) {
	dir, walDir, search := w.Resolve()
	s, err := source.OpenMember(dir+"/member", walDir)
	if err != nil {
		return true, nil // there is no member to wait for, and the diagnosis says why
	}
	defer s.Close()
	if s.Holder() == nil {
		return service.WouldStart(ctx, search.At(dir), dir).IsZero(), nil
	}
	status := health.Ask(ctx, health.Query{DataDir: dir, Node: search.At(dir)})
	return !status.Stuck(), nil
})

// AwaitSettled waits until each member serves or has stopped, or until the limit. Neither is an error.
func (s *Session) AwaitSettled(ctx context.Context, sites []*Site, limit time.Duration) error {
	if limit <= 0 || s.Offline {
		return nil
	}
	_, err := service.Await(ctx, limit, func() (string, error) {
		_ = RefreshPods(ctx, sites) // the last that was seen of them stands
		settled, err := Each(sites, func(site *Site) (bool, error) { return settledOp.Call(ctx, site.Host, site.Location) })
		if err == nil && slices.Contains(settled, false) {
			return "a member is starting or stopping", nil
		}
		return "", nil // a host that has failed is reported when it is examined
	})
	return err
}

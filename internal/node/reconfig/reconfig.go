// Package reconfig changes the members of a running cluster. Only replace uses it.
package reconfig

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Verb is what a change does to its member.
type Verb string

// The verbs.
const (
	Remove     Verb = "remove"
	AddLearner Verb = "add-learner"
	AddVoter   Verb = "add-voter"
	Promote    Verb = "promote"
)

// Change is one change. A member that is added needs only its peer URLs, and any other only its ID.
type Change struct {
	Verb   Verb
	Member etcd.Member
}

// Outcome is etcd's answer. It is zero if the change was made.
type Outcome struct {
	Refusal string
	// Final is set if asking again is of no use.
	Final bool
}

// Contact is one member, and the host from which to reach it.
type Contact struct {
	Host  *remote.Host
	Door  health.Door
	Login health.Login
}

type request struct {
	Door   health.Door
	Asking health.Asking
	Change Change
}

var askOp = remote.Define("ask-peer", func(ctx context.Context, _ *remote.Session, r request) (health.Status, error) {
	return r.Door.Ask(ctx, r.Asking), nil
})

// Ask asks the member how it is, and for its hash unless hashAt is 0.
func (c Contact) Ask(ctx context.Context, hashAt etcd.Revision) (health.Status, error) {
	return askOp.Call(ctx, c.Host, request{Door: c.Door, Asking: health.Asking{HashAt: hashAt, Login: c.Login}})
}

// changeTimeout outlasts etcd's own, which is five seconds and two elections.
const changeTimeout = 20 * time.Second

var changeOp = remote.Define("change-members", func(ctx context.Context, _ *remote.Session, r request) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	client, err := r.Door.Open(ctx, r.Asking.Login)
	if err == nil {
		defer client.Close()
		err = r.Change.send(ctx, client)
	}
	if err == nil {
		return Outcome{}, nil
	}
	known := rpctypes.Error(err)
	final := errors.Is(known, rpctypes.ErrPermissionDenied) || errors.Is(known, rpctypes.ErrUserEmpty) ||
		errors.Is(known, rpctypes.ErrAuthFailed) || errors.Is(known, rpctypes.ErrTooManyLearners) ||
		errors.Is(known, rpctypes.ErrMemberBadURLs)
	return Outcome{Refusal: err.Error(), Final: final}, nil
})

func (c Change) send(ctx context.Context, client *clientv3.Client) (err error) {
	switch c.Verb {
	case Remove:
		_, err = client.MemberRemove(ctx, uint64(c.Member.ID))
	case AddLearner:
		_, err = client.MemberAddAsLearner(ctx, c.Member.PeerURLs)
	case AddVoter:
		_, err = client.MemberAdd(ctx, c.Member.PeerURLs)
	case Promote:
		_, err = client.MemberPromote(ctx, uint64(c.Member.ID))
	}
	return err
}

// Make asks for a change once. etcd refuses any until its members have been connected for five seconds, and one that
// timed out may yet be made, so the caller looks at the members before it asks again.
func (c Contact) Make(ctx context.Context, change Change) (Outcome, error) {
	return changeOp.Call(ctx, c.Host, request{Door: c.Door, Asking: health.Asking{Login: c.Login}, Change: change})
}

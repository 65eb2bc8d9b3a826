package replay

import (
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	servererrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/lease"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// doubt names the cases in which the applier of 3.7 refuses a request that some older patch release carried out.
// The patch release is not on disk, so only a db that applied the entry can settle them.
func (m *Machine) doubt(effect *Effect) verdict.Quirk {
	version, refusal, op := m.version(), effect.Refusal, effect.Entry.Op
	if version.AtLeast(7, 0) {
		return ""
	}
	r := wal.DecodeRequest(effect.Payload)
	before36, denied := !version.AtLeast(6, 0), errors.Is(refusal, auth.ErrPermissionDenied)
	putsAtTopLevel := func(w wal.Write) bool { return !w.Nested && !w.Delete }
	deniedOverLease := func() bool {
		if op == wal.OpRevoke {
			return byAuth(refusal)
		}
		return op == wal.OpPut && denied && m.passesOldCheck(r)
	}
	switch {
	case errors.Is(refusal, auth.ErrAuthOldRevision) && !version.AtLeast(5, 0):
		return verdict.OldAuthRevision
	case errors.Is(refusal, auth.ErrInvalidAuthMgmt) && before36 && r.Field == grantPermissionField:
		return verdict.EmptyRangeGrant
	case byAuth(refusal) && before36 && len(m.backend.image.Alarms()) > 0:
		// Raising an alarm dropped the auth layer from the applier, until the next start (Alarm in etcdserver/apply.go).
		return verdict.AuthUnderAlarm
	case byAlarm(refusal) && before36 && m.bothAlarms:
		return verdict.BothAlarms
	case !version.AtLeast(3, 0) && deniedOverLease():
		return verdict.LeasePermission
	case errors.Is(refusal, lease.ErrLeaseTTLTooLarge) && !version.AtLeast(4, 0):
		return verdict.LongLease
	case op != wal.OpTxn:
	case denied && m.passesOldCheck(r):
		return verdict.TxnPermission
	case errors.Is(refusal, servererrors.ErrNoSpace) && !slices.ContainsFunc(r.Writes, putsAtTopLevel):
		return verdict.NestedPut
	}
	return ""
}

// grantPermissionField is auth_role_grant_permission in InternalRaftRequest.
const grantPermissionField = 1203

// byAuth reports whether a request was refused for who sent it.
func byAuth(refusal error) bool {
	return errors.Is(refusal, auth.ErrPermissionDenied) || errors.Is(refusal, auth.ErrUserEmpty) ||
		errors.Is(refusal, auth.ErrUserNotFound) || errors.Is(refusal, auth.ErrAuthOldRevision)
}

func byAlarm(refusal error) bool {
	return errors.Is(refusal, servererrors.ErrNoSpace) || errors.Is(refusal, servererrors.ErrCorrupt)
}

// watchAlarms notes whether any is raised, and whether NOSPACE and CORRUPT have been raised together since there was last no alarm.
func (m *Machine) watchAlarms() {
	alarms := m.backend.image.Alarms()
	both := etcd.HasAlarm(alarms, etcd.NoSpace) && etcd.HasAlarm(alarms, etcd.Corrupt)
	m.alarmed = len(alarms) > 0
	m.bothAlarms = both || m.bothAlarms && len(alarms) > 0
}

// revokeUnchecked carries out a revoke that auth has refused, if the cluster is at 3.2. That release checks no permission
// on one, and logs a lease's expiry under no user.
func (m *Machine) revokeUnchecked(request *pb.InternalRaftRequest, refusal error) error {
	if request.LeaseRevoke == nil || !byAuth(refusal) || m.version().Minor != 2 {
		return refusal
	}
	return m.lessor.Revoke(lease.LeaseID(request.LeaseRevoke.ID))
}

// passesOldCheck reports whether the user may write a request's top-level keys, and it has parts that only newer
// releases look at.
func (m *Machine) passesOldCheck(r wal.Request) bool {
	user := &auth.AuthInfo{Username: r.User, Revision: r.AuthRevision}
	unchecked := false
	for _, w := range r.Writes {
		unchecked = unchecked || w.Nested || w.Lease != 0 || w.PrevKV
		if !w.Nested && m.auth.IsDeleteRangePermitted(user, w.Key, w.End) != nil {
			return false
		}
	}
	return unchecked
}

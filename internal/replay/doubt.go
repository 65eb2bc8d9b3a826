package replay

import (
	"errors"
	"slices"

	"go.etcd.io/etcd/server/v3/auth"
	servererrors "go.etcd.io/etcd/server/v3/etcdserver/errors"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// doubt names the cases in which the applier of 3.7 refuses a request that some older patch release carried out.
// The patch release is not on disk, so only a db that applied the entry can settle them.
func (m *Machine) doubt(version etcd.Version, payload []byte, refusal error) string {
	r := wal.DecodeRequest(payload)
	switch {
	case version.AtLeast(7, 0):
	case errors.Is(refusal, auth.ErrAuthOldRevision) && !version.AtLeast(5, 0):
		return "it carries an old auth revision, which releases before 3.5 counted differently"
	case errors.Is(refusal, auth.ErrInvalidAuthMgmt) && !version.AtLeast(6, 0):
		return "it grants a permission on an empty range of keys, which older patch releases accept"
	case errors.Is(refusal, auth.ErrPermissionDenied) && m.passesOldCheck(r):
		return "auth denies it by a rule on transactions that older patch releases lack"
	case errors.Is(refusal, servererrors.ErrNoSpace) && !slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return !w.Nested && !w.Delete }):
		return "NOSPACE refuses its nested put, which older patch releases overlook"
	}
	return ""
}

// passesOldCheck reports whether the user may write a transaction's top-level keys, and it has parts that only newer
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

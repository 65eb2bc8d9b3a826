package apply

import (
	"context"
	"os"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// ownerGrounds says who has decided whose the new files are.
type ownerGrounds int

const (
	byOldFiles ownerGrounds = iota
	byService
	byOperator
	byVolume
)

type ownerRequest struct{ Root, Spec string }

// ownerOp resolves --owner on a target's host, since one name may have another number on each.
var ownerOp = remote.Define("owner", func(_ context.Context, _ *remote.Session, r ownerRequest) (fileio.Owner, error) {
	owner, err := distro.LookupOwner(r.Root, r.Spec)
	switch {
	case err != nil:
		return owner, errs.Usagef("--owner: %w", err)
	case os.Geteuid() != 0 && owner.UID != os.Geteuid():
		return owner, errs.Usagef("--owner %s: only root can make files for another user", r.Spec)
	}
	return owner, nil
})

// chooseOwner returns the owner of the target's new files, or nil if each takes that of the one that it replaces. Old
// files that are root's say nothing, since that is how a restore by root leaves them, whoever etcd runs as.
func (t *Target) chooseOwner(ctx context.Context, spec string) (*fileio.Owner, ownerGrounds, error) {
	var asked *fileio.Owner
	if spec != "" {
		owner, err := ownerOp.Call(ctx, t.Host, ownerRequest{t.Root, spec})
		if err != nil {
			return nil, byOperator, err
		}
		asked = &owner
	}
	st := t.State
	if user := st.ServiceUser(); user != nil && user.UID != 0 && st.AsRoot {
		if st.HasMember && facts.DeniedFiles(st.Files, *user) == nil {
			return nil, byOldFiles, nil
		}
		return &user.Owner, byService, nil
	}
	switch volume := t.volumeOwner(); {
	case st.HasMember && !slices.ContainsFunc(st.Files, isRoots):
	case asked != nil:
		return asked, byOperator, nil
	case volume != nil && st.AsRoot:
		return volume, byVolume, nil
	}
	return nil, byOldFiles, nil
}

func isRoots(f fileio.Stat) bool { return f.UID == 0 }

// PlanOwners notes in a plan whose the new files will be, where that is not plain. spec is Job.Owner, and must resolve.
func (ts Targets) PlanOwners(ctx context.Context, p *plan.Plan, spec string) error {
	for _, t := range ts {
		owner, grounds, err := t.chooseOwner(ctx, spec)
		switch {
		case err != nil:
			return err
		case grounds == byService:
			p.Notef("the new files in %s go to %s, which its service runs etcd as", t.Name, owner)
		case grounds == byOperator:
			p.Notef("the new files in %s go to %s", t.Name, owner)
		case grounds == byVolume:
			p.Notef("the new files in %s go to %s, which owns the volumes", t.Name, owner)
		case spec != "":
			p.Notef("the new files in %s keep the owner of the old ones, so --owner does not apply there", t.Name)
		}
	}
	return nil
}

// CheckOwner fails unless spec resolves on every host. It needs no plan, so it can run before anything is stopped.
func (ts Targets) CheckOwner(ctx context.Context, spec string) error {
	return ts.each(func(t *Target) error { _, _, err := t.chooseOwner(ctx, spec); return err })
}

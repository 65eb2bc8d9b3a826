package apply

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// This file has what a job does about a supervisor that treats the data dir as its own. Package custody finds those.

// Kin is another member of a target's cluster. Members are laid out alike, and an emptied volume shows nothing by itself.
type Kin struct {
	// Name is as the operator typed it, and Dir is the data dir that it stands for.
	Name, Dir string
	Volume    *bitnami.Volume
}

// KinOf describes a member that has been examined.
func KinOf(m *facts.Source) Kin { return Kin{m.Name, m.Dir, m.Custody.Volume} }

func (t *Target) asKin() Kin { return Kin{t.Name, t.State.Dir, t.State.Custody.Volume} }

// namedByVolume reports whether the name is that of the volume, and not of the data dir on it.
func (k Kin) namedByVolume() bool {
	address, _ := remote.Parse(k.Name) // it has been opened, so it parses
	return k.Volume != nil && address.Path != "" && remote.Absolute(bitnamifile.DataDir(address.Path)) == remote.Absolute(k.Dir)
}

// LayOutLike takes from the kin what a target does not show. An empty folder among volumes is one too, so that its member
// goes where the start script looks. It reports whether a target has moved, and must be surveyed again.
func (ts Targets) LayOutLike(kin []Kin) (moved bool) {
	for _, t := range ts {
		t.kin = kin
		if t.State.Bare && slices.ContainsFunc(kin, Kin.namedByVolume) {
			t.Path, moved = bitnamifile.DataDir(t.Path), true
		}
	}
	return moved
}

// takeAsNamed takes a lone place for the data dir itself if all that suggests a volume is an empty data/ in it. It reports
// whether the target must be surveyed again.
func (ts Targets) takeAsNamed() bool {
	if len(ts) != 1 {
		return false
	}
	t, st := ts[0], ts[0].State
	if !t.asKin().namedByVolume() || !st.Custody.Guessed() || st.Custody.Volume.Owner != nil || st.HasMember || len(st.Jobs) > 0 {
		return false
	}
	t.NoVolume = true
	return true
}

// checkNoMemberBelow keeps a folder whose data/ holds a member from being taken for an empty data dir.
func (t *Target) checkNoMemberBelow() error {
	if st := t.State; !st.MemberBelow || st.HasMember || len(st.Jobs) > 0 {
		return nil
	}
	return errs.Refusef(errs.OutputExists, "%s is not empty: it has no member of its own, but there is one in its folder data", t.Name).
		Because("If that is the data dir, name "+bitnamifile.DataDir(t.State.Dir)+". If not, move it away.", "Nothing was changed.")
}

// noteLayout says where the member goes, if the place's name leaves that open.
func (t *Target) noteLayout(p *plan.Plan) {
	switch st := t.State; {
	case st.HasMember:
	case t.asKin().namedByVolume():
		p.Notef("%s is taken for a volume, so its data dir is %s", t.Name, st.Dir)
	case st.DataBelow:
		p.Notef("%s is taken for the data dir itself. If it is a volume, as Bitnami's is, name %s instead", t.Name, bitnamifile.DataDir(st.Dir))
	}
}

// checkKeepIn blocks a folder for the originals that would be deleted with one of the data dirs.
func (ts Targets) checkKeepIn(p *plan.Plan) {
	for _, t := range ts {
		inside := func(other *Target) bool {
			rel, err := filepath.Rel(t.State.RealDir, other.State.RealKeepIn)
			return err == nil && filepath.IsLocal(rel) && other.State.Machine == t.State.Machine
		}
		if keeper := t.State.Custody.Keeper; keeper != "" && slices.ContainsFunc(ts, inside) {
			p.Obstacles = append(p.Obstacles, plan.OtherWay{Code: errs.Supervisor, Reason: "--keep-originals-in names a folder inside " +
				t.State.Dir + ", which " + string(keeper) + " may delete or move away. Name one outside it"})
		}
	}
}

// keepsID reports whether the target's script reads member_id.
func (t *Target) keepsID() bool {
	own := t.State.Custody.Volume
	if own == nil || own.Settings != nil && own.Settings.NoStoredID {
		return false
	}
	return own.KeepsID() || slices.ContainsFunc(t.kin, func(k Kin) bool { return k.Volume.KeepsID() })
}

// sideFiles are those of the target's supervisor, as they are to be beside a new member.
func (t *Target) sideFiles(m bitnami.NewMember) []jobfile.SideFile {
	volume := t.State.Custody.Volume
	if volume == nil {
		return nil
	}
	if !t.keepsID() {
		m.ID = 0
	}
	return volume.SideFiles(t.State.Dir, m)
}

// adoptSideFiles is for a job that an earlier release began, which knew of none.
func adoptSideFiles(j *journal.Job) {
	volume := custody.Of(j.Dir, nil).Volume
	if j.SideFiles != nil || j.Kine || !j.Unfinished() || volume == nil || volume.Guessed {
		return
	}
	var m bitnami.NewMember
	if j.Join == nil && volume.KeepsID() {
		m.ID = j.Member
	}
	j.SideFiles = volume.SideFiles(j.Dir, m)
}

type sideRequest struct {
	Job   ref
	Files []jobfile.SideFile
}

var sideOp = remote.Define("side-files", func(_ context.Context, _ *remote.Session, r sideRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return false, err
	}
	adoptSideFiles(j)
	return false, j.SetSideFiles(r.Files)
})

// TellScript has a start script, if the target has one, find this beside the member of the job at hand.
func (t *Target) TellScript(ctx context.Context, m bitnami.NewMember) error {
	files := t.sideFiles(m)
	if files == nil {
		return nil
	}
	_, err := sideOp.Call(context.WithoutCancel(ctx), t.Host, sideRequest{ref{t.State.Dir, t.job}, files})
	return err
}

// HasScript reports whether Bitnami's start script is shown to run the target's etcd.
func (t *Target) HasScript() bool {
	shown := func(v *bitnami.Volume) bool { return v != nil && !v.Guessed }
	own := t.State.Custody.Volume
	return shown(own) || own != nil && slices.ContainsFunc(t.kin, func(k Kin) bool { return shown(k.Volume) })
}

// PlanSideFiles adds that step to a plan that installs members, with what the script will make of the plan's other steps.
func (ts Targets) PlanSideFiles(p *plan.Plan) {
	at := slices.IndexFunc(ts, (*Target).HasScript)
	if at < 0 {
		return
	}
	settings := ts[at].State.Custody.Volume.Settings
	for _, s := range p.Steps {
		if cluster, ok := s.(step.NewCluster); ok && len(cluster.Membership.Members) > len(ts) {
			p.Notef("restore the other members before their pods start. Once these serve, %s may delete the data of one that was left out", custody.Bitnami)
		}
		if _, ok := s.(step.DisableAuth); ok && (settings == nil || settings.RootPassword) {
			p.Notef("while ETCD_ROOT_PASSWORD is set, %s may turn auth on again", custody.Bitnami)
		}
	}
	p.Steps = append(p.Steps, step.SideFiles{})
}

// checkCustody blocks a plan whose result is seen to be wiped at the next start, and warns where that cannot be seen.
func (ts Targets) checkCustody(p *plan.Plan, keepIn string) {
	ts.checkWipes(p, true)
	ts.checkKeepIn(p)
	for _, t := range ts {
		t.noteLayout(p)
		st := t.State
		if st.Custody.Keeper == "" || st.Beside || !st.HasMember || keepIn != "" || st.Custody.Guessed() {
			continue
		}
		p.Notef("the originals of %s must stay inside its data dir, which is a mount point or lies in a folder that cannot be written. "+
			"If %s empties that dir, they go too. --keep-originals-in names a safer folder", t.Name, st.Custody.Keeper)
	}
}

// checkWipes speaks once of what several targets share. Without refuse, it only warns.
func (ts Targets) checkWipes(p *plan.Plan, refuse bool) {
	var wipes []custody.Wipe
	where := map[custody.Wipe]Targets{}
	for _, t := range ts {
		for _, w := range t.State.Custody.Wipes {
			if where[w] == nil {
				wipes = append(wipes, w)
			}
			where[w] = append(where[w], t)
		}
	}
	for _, w := range wipes {
		found := plan.Wipe{Targets: where[w].Names(), Wipe: w}
		for _, t := range where[w] {
			found.Lift = append(found.Lift, advice.On(t.Name, w.Lift(t.State.Dir)...)...)
		}
		switch {
		case w.Armed && refuse:
			p.Obstacles = append(p.Obstacles, found)
		case !w.Armed && w.Cause == custody.Recovery && !slices.ContainsFunc(where[w], (*Target).HasScript):
			p.Notef("if Bitnami's image runs on %s, as the layout suggests, it needs %s=no. Otherwise it may delete the result",
				prose.List(found.Targets, 7), bitnami.RecoveryVariable)
		default:
			p.Notef("%s", found)
		}
	}
}

// CheckRejoin blocks a replacement whose only originals the script may delete. Its new generation empties the data dir of
// a member that has no log, and adds that member itself.
func (t *Target) CheckRejoin(p *plan.Plan, keepIn string) {
	if t.HasScript() && !t.State.Beside && t.State.HasMember && keepIn == "" {
		p.Obstacles = append(p.Obstacles, plan.OtherWay{Code: errs.Supervisor, Reason: string(custody.Bitnami) + " may empty " + t.Name +
			" as the new member joins, and the originals cannot be kept beside it. Name a folder for them with --keep-originals-in"})
	}
}

// volumeOwner is the user that owns the target's volume, or else a peer's. It is nil for root.
func (t *Target) volumeOwner() *fileio.Owner {
	own := t.State.Custody.Volume
	if own == nil {
		return nil
	}
	owner := own.Owner
	for _, k := range t.kin {
		if k.Volume != nil {
			owner = cmp.Or(owner, k.Volume.Owner)
		}
	}
	return owner
}

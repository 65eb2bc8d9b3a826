package plan

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// The flags that lift an obstacle.
const (
	AcceptLoss        = "--accept-data-loss"
	OldMembersStopped = "--old-members-stopped"
)

// Obstacle is a reason for which a plan cannot be applied as it stands. It is one of the types of this package.
type Obstacle interface {
	// explain puts it into words. The commands stay values until it is known how the operator reaches other hosts.
	explain() (Blocker, []shell.Command)
}

// NoConsent is a plan with losses that the operator has not accepted.
type NoConsent struct{}

func (NoConsent) explain() (Blocker, []shell.Command) { return ConsentBlocker(), nil }

// ConsentBlocker is NoConsent in words.
func ConsentBlocker() Blocker {
	return Blocker{Code: errs.DataLoss, Reason: "it loses acknowledged data, or cannot prove that it does not", Flag: AcceptLoss}
}

// DiskUse is what a plan needs a disk for.
type DiskUse int

// The uses of a disk.
const (
	ForStaging DiskUse = iota
	ForOriginals
	ForScratch
	// ForReturn is the room for an original that undo fetches from another disk.
	ForReturn
)

// NoRoom is a disk with less free space than the plan needs on it.
type NoRoom struct {
	Folder string
	Use    DiskUse
	Space  scratch.Space
	Need   int64
}

func (o NoRoom) explain() (Blocker, []shell.Command) {
	wayOut := [...]string{
		ForStaging:   "--keep-originals-in and --scratch-dir can name folders on another disk",
		ForOriginals: "Name a larger disk with --keep-originals-in",
		ForScratch:   "Name a folder on another disk with --scratch-dir",
		ForReturn:    "The original must be copied back from the other disk, so free that much first",
	}[o.Use]
	return Blocker{Code: errs.NoRoom, Reason: o.Space.Lacks(o.Folder, o.Need).Cause + ". " + wayOut, Failure: true}, nil
}

// Unwritable is a target whose host says why its member cannot be swapped.
type Unwritable struct{ Target, Why string }

func (o Unwritable) explain() (Blocker, []shell.Command) {
	return Blocker{Code: errs.Unwritable, Reason: o.Target + " cannot be changed: " + o.Why, Failure: true}, nil
}

// OldQuorum is a quorum of the old cluster's voters that a restore does not replace.
type OldQuorum struct{ Members []string }

func (o OldQuorum) String() string {
	return prose.List(o.Members, 7) + " of the old cluster are not places of this run, and could carry on as a second cluster with the old data"
}

func (o OldQuorum) explain() (Blocker, []shell.Command) {
	return Blocker{Code: errs.OldCluster, Reason: o.String() + ". Stop them for good", Flag: OldMembersStopped}, nil
}

// AbsentMembers are members of the new cluster that another run would restore, under a token or a bump of its own.
type AbsentMembers struct{ Members []string }

func (o AbsentMembers) explain() (Blocker, []shell.Command) {
	reason := prose.List(o.Members, 9) + " of the new cluster would not be restored by this run, and separate runs must agree. " +
		"Name every member's place, or use --save-plan and apply it on each host, or give both --initial-cluster-token and --bump-revision"
	return Blocker{Code: errs.PartialCluster, Reason: reason}, nil
}

// OldWALDir is a target whose etcd is set to read its WAL from a folder that the restore does not replace.
type OldWALDir struct {
	Target, WALDir string
	// Origin is the file that sets it.
	Origin string
}

func (o OldWALDir) explain() (Blocker, []shell.Command) {
	reason := fmt.Sprintf("%s keeps the WAL of %s in %s, and the old log would stay there for etcd to pair with the new db. "+
		"Restore without --wal-dir, and move that folder afterwards", o.Origin, o.Target, o.WALDir)
	return Blocker{Code: errs.Supervisor, Reason: reason}, nil
}

// ManagedMembership is a target whose distribution owns the membership. Instead restores through its own tool.
type ManagedMembership struct {
	Target  string
	Distro  distro.Name
	Instead []shell.Command
}

func (o ManagedMembership) explain() (Blocker, []shell.Command) {
	reason := fmt.Sprintf("%s manages the membership on %s itself, and would undo a restore made behind its back. "+
		"Export a snapshot for its own tool", o.Distro, o.Target)
	return Blocker{Code: errs.Supervisor, Reason: reason, Instead: true}, o.Instead
}

// Wipe is some targets whose supervisor would do away with the result. Lift keeps it from that.
type Wipe struct {
	Targets []string
	custody.Wipe
	Lift []shell.Command
}

func (o Wipe) String() string {
	return prose.List(o.Targets, 7) + ": " + o.Effect() + ". " + o.Remedy()
}

func (o Wipe) explain() (Blocker, []shell.Command) {
	return Blocker{Code: errs.Supervisor, Reason: o.String()}, o.Lift
}

// Refusal is the error for applying a plan that has obstacles, or nil.
func (p *Plan) Refusal() error {
	if len(p.Obstacles) == 0 {
		return nil
	}
	var blockers []Blocker
	var lifting, instead []shell.Command
	allLifted := true
	for _, o := range p.Obstacles {
		blocker, commands := o.explain()
		blockers, allLifted = append(blockers, blocker), allLifted && !blocker.Instead && (blocker.Flag != "" || len(commands) > 0)
		if blocker.Instead {
			instead = append(instead, commands...)
		} else {
			lifting = append(lifting, commands...)
		}
	}
	refusal := RefusalFor(blockers, RenderLosses(p.Losses), p.Risks.summary())
	if !allLifted { // nothing is to be stopped for a run that would be refused again
		return refusal.Try(instead...)
	}
	return refusal.Try(lifting...)
}

// RefusalFor words the error for one or more blockers, without their commands. It takes its code from the first that
// is a safety rule. If none is, it is a plain failure.
func RefusalFor(blockers []Blocker, losses []Loss, outlook string) *errs.Error {
	refusal := errs.New("%s", blockers[0].Reason)
	for i, b := range blockers {
		if !b.Failure && refusal.Kind != errs.Refused {
			refusal.Kind, refusal.Code = errs.Refused, b.Code
		}
		if i > 0 {
			refusal.Because("Also, " + b.Reason + ".")
		}
		if b.Flag == AcceptLoss {
			for _, l := range losses {
				refusal.Because("- " + l.String())
			}
			if outlook != "" {
				refusal.Because(outlook)
			}
		}
		if b.Flag != "" && !slices.ContainsFunc(blockers[i+1:], func(later Blocker) bool { return later.Flag == b.Flag }) {
			refusal.Because("If that is what you want, add " + b.Flag + ".")
		}
	}
	return refusal.Because("Nothing was changed.")
}

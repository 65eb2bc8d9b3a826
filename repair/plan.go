package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// Plan is what a function of this package, or of package restore, would do or has done. Its JSON is what the command
// prints with -o json. The sentences in it are for people and may be reworded; programs go by the statuses, kinds and
// codes. No list in it is nil.
type Plan struct {
	SchemaVersion int `json:"schema_version"`
	// Command is "repair", "export", "restore", "snapshot restore", "undo" or "cleanup".
	Command string `json:"command"`
	// Status says whether the plan has been carried out.
	Status Status `json:"status"`
	// Summary says in a sentence what will be done, or what has been.
	Summary string `json:"summary"`
	// Data describes the keys that result. It is nil for undo and cleanup, and if they were not read.
	Data *Data `json:"data"`
	// AtTime says which revision stands for Selection.AtTime, and how sure that is. It is nil if no time was given.
	AtTime *TimePoint `json:"at_time,omitempty"`
	// Backups says which were taken from folders and buckets.
	Backups []TakenBackup `json:"backups,omitempty"`
	// Losses is acknowledged data that the result lacks, or cannot be shown to hold. Any loss needs AcceptDataLoss.
	Losses []Loss `json:"losses"`
	// GivenUp is what a chosen point or a dropped prefix leaves out. It needs no consent.
	GivenUp GivenUp `json:"given_up"`
	// Assumptions are what the result rests on, besides what is proven. They need no consent.
	Assumptions []Assumption `json:"assumptions"`
	// Outlook sums up AtRisk. It is empty unless the result was checked, which it is if it holds Kubernetes' objects and
	// there are Losses.
	Outlook string `json:"outlook,omitempty"`
	// AtRisk is what the result's objects refer to and the result lacks, with the gravest first.
	AtRisk []Risk `json:"at_risk"`
	// Unchecked is the objects whose references could not be followed, so that AtRisk may be incomplete.
	Unchecked []Unchecked `json:"unchecked"`
	// HoldBack is what to do, in order, if the cluster would delete something on starting. Part of it comes before Next.
	HoldBack []Precaution `json:"hold_back"`
	// Steps says what is done, in order.
	Steps []string `json:"steps"`
	// Places has an entry for each data dir that is changed.
	Places []Place `json:"places"`
	// Notes are things that the operator should know, such as flags that etcd must be given.
	Notes []string `json:"notes"`
	// Blockers must all be settled before the plan can be applied.
	Blockers []Blocker `json:"blockers"`
	// Next holds the shell commands to run once the plan has been carried out.
	Next []string `json:"next"`
	// Back holds the commands that lead back to the old files, after a job that managed the services and can be undone.
	Back []string `json:"back,omitempty"`
	// Started is set when the command has also started the services.
	Started bool `json:"started,omitempty"`
	// Token and ClusterID are those of the cluster that a restore makes.
	Token     string `json:"token,omitempty"`
	ClusterID ID     `json:"cluster_id,omitempty"`
	// Binding ties the plan to the call that made it, for Apply. It is opaque, and does not survive encoding.
	Binding Binding `json:"-"`
}

// Approval is what the caller adds to a plan that it has reviewed.
type Approval struct {
	// AcceptDataLoss accepts the plan's Losses, and no others.
	AcceptDataLoss bool
	// OldMembersStopped confirms that voters of the old cluster outside a restore's places will not run again.
	OldMembersStopped bool
}

// Apply carries out a plan that Member, Undo, Cleanup or restore.Cluster has returned, and returns the outcome.
//
// It reads the sources again, and refuses with inspect.RefusedInputChanged unless they lead to the same steps, losses and
// data, and the places to be replaced have not changed. What counts is the plan as it was returned: editing its fields
// changes nothing. A plan that comes back with an error is still held to the first, so a retry carries out nothing else.
// A plan that had nothing left to do is returned as it is. To apply a plan in another process, use SavePlan.
func (p *Plan) Apply(ctx context.Context, approval Approval) (*Plan, error) {
	outcome, err := plan.ApplyBound(ctx, (*plan.Report)(p), plan.Approval(approval))
	if _, explained := errors.AsType[*inspect.Error](err); !explained {
		err = inspect.Explain(err, inspect.Access{})
	}
	return (*Plan)(outcome), err
}

// Refusal is the error that the plan's blockers would give if it were applied, or nil if it has none.
func (p *Plan) Refusal() error {
	if len(p.Blockers) == 0 {
		return nil
	}
	refusal, _ := errors.AsType[*inspect.Error](inspect.Explain(plan.RefusalFor(p.Blockers, p.Losses, p.Outlook), inspect.Access{}))
	for _, b := range p.Blockers {
		refusal.Next = append(refusal.Next, b.Commands...)
	}
	return refusal
}

// Stepf appends to Steps.
//
// Deprecated: it has no effect on what is applied.
func (p *Plan) Stepf(format string, args ...any) {
	p.Steps = append(p.Steps, fmt.Sprintf(format, args...))
}

// Notef appends to Notes.
func (p *Plan) Notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// Weigh adds the blocker for losses that have not been accepted.
//
// Deprecated: every plan already has it.
func (p *Plan) Weigh(accepted bool) {
	if len(p.Losses) > 0 && !accepted {
		p.Blockers = append(p.Blockers, plan.ConsentBlocker())
	}
}

// TakenBackup is a backup that was taken from a folder or a bucket. Its fields are:
//
//	Source      the backup
//	Folder      as it was named
//	PassedOver  the newer ones that cannot be used, each with its Source, its Status and Why
type TakenBackup = plan.Taken

// Status says whether a plan has been carried out. It is a string.
type Status = plan.Status

// The statuses.
const (
	// Planned means that nothing has been changed yet.
	Planned = plan.Planned
	// Done means that the plan has been carried out.
	Done = plan.Done
	// Unchanged means that there was nothing to do, or that it had been done before.
	Unchanged = plan.Unchanged
)

// Data is the state that a plan installs or writes. Its fields are:
//
//	Source    the source that is furthest ahead among those that are right
//	Why       why that one was chosen
//	Claim     a sentence on what is proven
//	Index     the last raft entry that the state holds
//	Revision  the revision, after any bump
//	Keys      the number of live keys
//	Hash      what `etcdctl endpoint hashkv` will show
//	Version   the cluster version, with Minor and Patch
//	Size      the size of the db in bytes
//	Salvage   what came of salvaging a damaged db, or nil
//	Census    how sure each key is, if the state was rebuilt key by key, or nil
type Data = plan.Data

// TimePoint is the state that stands for a time. String says it in sentences. Its fields are:
//
//	Time                the time that was asked for, in UTC; the state has no later write
//	Revision            the revision that was chosen, before any bump
//	CompleteUntil       the time before which the state lacks no write, or nil if nothing shows it
//	UncertaintySeconds  how long before Time that is, or nil
//	Limit               why the state is no later: "next-write", "unstamped", "gap" or "end"
//	Resumes             the first time after a gap for which there is a state, or nil
//	IgnoredStamps       the number of timestamps that most writers contradict
//	SkewSeconds         how far the remaining clocks disagree
type TimePoint = clock.Point

// Census says how sure each key is, in a state that was rebuilt key by key. Its fields are:
//
//	Remnant          set if next to nothing is kept
//	Current          the number of keys that are proven current
//	PossiblyStale    the number that may have been changed or deleted since the version that is kept
//	PossiblyDeleted  the number that are kept, though something suggests that they had been deleted
//	LeftOut          the number that are not kept, since they had most likely been deleted
//	TrueRevisions    the number of kept keys that are known to have their own mod revision
//	Groups           the same four counts for each Resource and Namespace
//	Unproven         each Key that is not proven current, with its State, AsOfRevision, AsOfTime and Unconfirmed
type Census = plan.Census

// Loss is acknowledged data that a result lacks, or cannot be shown to hold. Its fields are:
//
//	Kind  a LossKind
//	Text  a sentence for people
//	Keys  the keys concerned, where they are known
type Loss = plan.Loss

// GivenUp is what the operator has chosen to leave out of a restore or an export. Its fields are:
//
//	Revisions   the number of revisions after the chosen point
//	Keys        the keys that were created, changed or deleted after that point, and those under a dropped prefix
//	Text        a sentence for people, or empty if nothing was chosen
//	Summary     what has happened since that point, as [inspect.ChangeGroup]s
//	Heartbeats  the number of keys that Summary leaves out, since they differ only in heartbeats
type GivenUp = plan.GivenUp

// LossKind sorts losses. It is a string. Later releases may add kinds.
type LossKind = verdict.LossKind

// The kinds of loss.
const (
	// LossLogGap means that no source holds some entries in the middle of the log.
	LossLogGap = verdict.GapLoss
	// LossLogEndsEarly means that entries past the end of the result were, or may have been, acknowledged.
	LossLogEndsEarly = verdict.TailLoss
	// LossSalvage means that the result comes from a damaged db.
	LossSalvage = verdict.SalvageLoss
	// LossUnproven means that the result may be whole, but that the sources do not prove it.
	LossUnproven = verdict.UnprovenLoss
	// LossTooFewLogs means that the voters whose logs are not at hand could have acknowledged later writes.
	LossTooFewLogs = verdict.QuorumLoss
	// LossNewerData means that a place, or a source that is left out, holds data that the result lacks.
	LossNewerData = verdict.NewerLoss
	// LossV2Keys means that keys of the v2 store are dropped.
	LossV2Keys = verdict.V2Loss
)

// Assumption is something that a result rests on, and that nothing proves. Its fields are Kind, a string such as
// "trusted", and Text, a sentence for people.
type Assumption = plan.Assumption

// Place is one data dir that a plan changes. Its fields are:
//
//	Place     the data dir as it was named
//	Name      the name of the member that it is to hold, for a restore
//	MemberID  that member's ID
//	PeerURLs  that member's peer URLs, for a restore
//	Needed    the bytes that staging takes
//	Free      the bytes that are free on its disk
//	Kept      the folder that keeps the replaced files
type Place = plan.Place

// Blocker is one reason for which a plan cannot be applied as it stands. Its fields are:
//
//	Code      an inspect.RefusalCode, or BlockedNoRoom or BlockedUnwritable
//	Reason    a sentence for people
//	Flag      the command's flag that lifts it, if one does
//	Commands  shell commands that lift it
//	Instead   set if Commands take the place of the plan, which stays blocked
//	Failure   set if the cause is no safety rule, so that applying the plan fails and is not refused
type Blocker = plan.Blocker

// The codes of the blockers that are failures.
const (
	// BlockedNoRoom means that a disk has too little free space.
	BlockedNoRoom = errs.NoRoom
	// BlockedUnwritable means that a place cannot be written, or that its member folder cannot be swapped.
	BlockedUnwritable = errs.Unwritable
)

// ID is that of a member or a cluster. It is a uint64, and prints in hexadecimal as etcd's tools print it.
type ID = etcd.ID

// Binding is the type of Plan.Binding.
type Binding = plan.Binding

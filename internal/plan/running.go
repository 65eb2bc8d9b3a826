package plan

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

// ManageServices is the flag with which the tool stops and starts the services itself.
const ManageServices = "--manage-services"

// Running is a target that etcd or kine is using, or is about to use.
type Running struct {
	Program, Target string
	// Why names the process that holds the files, or what would start one.
	Why  string
	Stop []shell.Command
	// Held is set if a process has its files open. Manageable is set if the same command would stop it, given ManageServices.
	Held, Manageable bool
}

func (o Running) String() string {
	if o.Held {
		return fmt.Sprintf("%s has not been stopped on %s, which is in use: %s", o.Program, o.Target, o.Why)
	}
	return fmt.Sprintf("%s has not been stopped on %s: %s", o.Program, o.Target, o.Why)
}

func (o Running) explain() (Blocker, []shell.Command) {
	blocker := Blocker{Code: errs.InUse, Reason: o.String()}
	if o.Manageable {
		blocker.Flag = ManageServices
	}
	return blocker, o.Stop
}

// SourceInUse is a source that a server is running on, and that is no target.
type SourceInUse struct {
	Source, Why string
	// MayServe is set for an etcd that a cluster may need for its quorum. Stop is empty then.
	MayServe bool
	Stop     []shell.Command
}

func (o SourceInUse) String() string { return fmt.Sprintf("%s is in use: %s", o.Source, o.Why) }

// WayOut says what to do about it.
func (o SourceInUse) WayOut() string {
	if o.MayServe {
		return "Leave it out, or name a backup of it from `etcdctl snapshot save` in its place"
	}
	return "Stop it first"
}

func (o SourceInUse) explain() (Blocker, []shell.Command) {
	return Blocker{Code: errs.InUse, Reason: o.String() + ". " + o.WayOut()}, o.Stop
}

// Unmanageable is a target whose supervisor would not carry out a stop or a start.
type Unmanageable struct {
	Target, Why string
	Mend        []shell.Command
	// Flag lifts it once Mend has been done, if one must. Failure is set if no safety rule is behind it.
	Flag    string
	Failure bool
}

func (o Unmanageable) explain() (Blocker, []shell.Command) {
	reason := "the services of " + o.Target + " cannot be stopped and started: " + o.Why
	return Blocker{Code: errs.Supervisor, Reason: reason, Flag: o.Flag, Failure: o.Failure}, o.Mend
}

// QuorumAtStake is one member of several that may be serving, and whose peers are not shown to keep the quorum without it.
type QuorumAtStake struct {
	Target string
	// Silence is set if the member could not be asked. Otherwise Shown of its Peers serve, and Needed must.
	Silence       string
	Peers         []string
	Shown, Needed int
}

// QuorumWithout checks that a running member can be stopped at no cost to its cluster. own is its answer, members are
// those that its files name, and peers are the answers of other running members.
func QuorumWithout(target string, own *health.Status, members []etcd.Member, peers []*health.Status) (o QuorumAtStake, atStake bool) {
	o.Target = target
	switch {
	case own.Stuck(), own.Answered() && own.Learner:
		return o, false
	case !own.Serves():
		o.Silence = own.Problem()
		return o, true
	case len(own.Members) > 0:
		members = own.Members
	}
	for _, m := range (etcd.Membership{Members: members}).OtherVoters(own.Member) {
		o.Peers = append(o.Peers, m.Label())
		for _, peer := range peers {
			if peer.Serves() && peer.Member == m.ID && peer.Cluster == own.Cluster {
				o.Shown++
				break
			}
		}
	}
	o.Needed = etcd.Quorum(len(o.Peers) + 1)
	return o, o.Shown < o.Needed
}

func (o QuorumAtStake) explain() (Blocker, []shell.Command) {
	blocker := Blocker{Code: errs.Quorum}
	switch {
	case o.Silence != "":
		blocker.Reason = fmt.Sprintf("etcd is running on %s, and nothing shows that its cluster can do without it: %s", o.Target, o.Silence)
	case len(o.Peers) < o.Needed:
		blocker.Reason = fmt.Sprintf("%s serves, and its cluster has too few voters to keep its quorum without it. "+
			"Add a member first, or restore them all", o.Target)
	default:
		blocker.Reason = fmt.Sprintf("%s serves, and stopping it keeps the quorum only if %d of %s serve too, which is shown for %d. "+
			"Name their data dirs with --with, so that each is asked on its own host, or replace the member",
			o.Target, o.Needed, prose.List(o.Peers, 7), o.Shown)
		blocker.Instead = true
		return blocker, []shell.Command{shell.Rescue("replace", o.Target)}
	}
	return blocker, nil
}

package advice

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// Replacement puts a fresh member in place of one, while the others keep the quorum. With only its Member set, it says
// that this member's files cannot be used, and leaves the rest to whoever chooses the cluster's way out.
type Replacement struct {
	Member *facts.Source
	// Peers name running members, and Flags holds what else replace must be told.
	Peers, Flags []string
	// Apply is set if nothing is lost, and nothing has to be done by hand first.
	Apply bool
	// RemoveOnly takes the member out, so that another can be replaced before it.
	RemoveOnly bool
	// NeedsLogin is set if auth is on.
	NeedsLogin bool
}

// AnyPeer is a placeholder for the data dir of a member that is running.
const AnyPeer = "RUNNING_MEMBER"

// Command is the replace command alone.
func (r Replacement) Command() shell.Command {
	command := shell.Rescue("replace", r.Member.Name).With(repeat("--peer", r.Peers)...).With(r.Flags...)
	if r.RemoveOnly {
		command = command.With("--remove-only")
	}
	if Manageable(r.Member) {
		command = command.With("--manage-services")
	}
	if r.Apply && !r.needsNewContainer() {
		command = command.With("--apply")
	}
	return command
}

func (r Replacement) needsNewContainer() bool { return !r.RemoveOnly && r.Member.Node.FoundsOnEmpty() }

// Spell implements WayOut.
func (r Replacement) Spell() Steps {
	text := "Replace " + r.Member.Name + " while the other members serve. That makes etcd's member remove and member add, keeps the old " +
		"files, and has the new member copy its data from the others. It changes nothing unless they have a quorum."
	if r.RemoveOnly {
		text = ""
	}
	if r.needsNewContainer() {
		text += " Its container must first be set to join a cluster, and the plan says how."
	}
	if r.NeedsLogin {
		text += " " + loginText
	}
	return Do(text, r.Command())
}

const loginText = "Auth is on, so first export ETCDCTL_USER=root:PASSWORD, unless etcd's own certificate stands for root."

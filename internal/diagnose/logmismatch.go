package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// fromLog holds, by rule, what a log alone can show of a cause that the files given do not.
var fromLog = map[string]func(*Case) *Problem{"cluster-id-mismatch": loggedMismatch}

// loggedMismatch reads a line that both sides log. Only the side that has no leader is shut out.
func loggedMismatch(c *Case) *Problem {
	if !c.Log.Shows(ClusterIDMismatch) || len(c.cluster()) < len(c.dataDirs()) { // the files say who the odd one is
		return nil
	}
	p := &Problem{
		Severity: Warning,
		Summary:  "A member of another cluster keeps calling this one, or answers at a peer's address.",
		Evidence: c.Log.Quote(ClusterIDMismatch),
		WayOut:   advice.Do("Run diagnose on the data dirs of all the members together, which shows the odd one."),
	}
	if c.shutOutByLog() {
		p.Severity, p.Summary = Error, "This member belongs to another cluster than its peers, so they will not talk to it."
		p.Risk = "Writes made only to the side that you discard are lost."
		p.WayOut = advice.Prerequisite{Steps: advice.Do("Before you change anything, run diagnose on the data dirs of all the members together. " +
			"The peers may be serving, with newer data.")}
	}
	return p
}

// shutOutByLog reports whether the log shows a member that has no leader because its peers are of another cluster, and
// the files of those peers are not here to say otherwise.
func (c *Case) shutOutByLog() bool {
	unseen := slices.ContainsFunc(c.Membership.Members, func(m etcd.Member) bool {
		return !slices.ContainsFunc(c.dataDirs(), func(other *Case) bool { return other.ID() == m.ID })
	})
	return unseen && c.Log.cutOffBy(ClusterIDMismatch)
}

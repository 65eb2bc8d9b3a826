package plan

import (
	"cmp"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// This file has the losses and the obstacles that only a replacement meets.

// OnlyCopy is a place whose data the running cluster lacks. The result is that cluster.
type OnlyCopy struct {
	Place                    string
	Sign                     NewerSign
	Revision, ResultRevision etcd.Revision
	Index, ResultIndex       etcd.Index
}

// Holds says what shows it.
func (c OnlyCopy) Holds() string {
	switch c.Sign {
	case HigherRevision:
		return fmt.Sprintf("holds revision %d, and the running cluster has reached only %d", c.Revision, c.ResultRevision)
	case LaterWrites:
		return fmt.Sprintf("has a log that ends at entry %d and is later than the running cluster's, which ends at %d", c.Index, c.ResultIndex)
	default:
		return "holds data from another history than the running cluster's"
	}
}

// Loss implements LossCause.
func (c OnlyCopy) Loss() Loss {
	return lossf(verdict.NewerLoss, "%s %s. Its files are kept until cleanup. If that data is the right one, restore from it instead",
		c.Place, c.Holds())
}

// OutvotedByCopies is a place whose keys differ from those of a quorum, in which some members have only copied another.
type OutvotedByCopies struct {
	Place  string
	Copies []string
}

// Loss implements LossCause.
func (c OutvotedByCopies) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "%s holds other keys than the members that serve, and may be the one that is right, since a leader's "+
		"db was copied to %s. With etcd stopped, compare lists the keys. Its files are kept until cleanup", c.Place, prose.List(c.Copies, 7))
}

// OtherWay is a job that cannot be done as asked. Instead takes the place of the plan, and may be empty.
type OtherWay struct {
	Code    errs.Code
	Reason  string
	Instead []shell.Command
}

func (o OtherWay) explain() (Blocker, []shell.Command) {
	return Blocker{Code: o.Code, Reason: o.Reason, Instead: true}, o.Instead
}

// VotersDown are other voters that keep a cluster from taking a new member.
type VotersDown struct {
	Members  []string
	Diagnose shell.Command
}

func (o VotersDown) explain() (Blocker, []shell.Command) {
	reason := "etcd would take no new member while these are down: " + prose.List(o.Members, 7) +
		". Start them. One that must be replaced too can be taken out first, with replace --remove-only on its data dir"
	return Blocker{Code: errs.Quorum, Reason: reason, Instead: true}, []shell.Command{o.Diagnose}
}

// PeersDiffer is a cluster whose leader is not shown to hold the right data. Diagnose takes the place of the plan.
type PeersDiffer struct {
	// Unknown says why the hashes could not be compared, and is empty if they differ.
	Unknown  string
	Diagnose shell.Command
}

func (o PeersDiffer) explain() (Blocker, []shell.Command) {
	reason := cmp.Or(o.Unknown, "the other members serve different data, and no quorum of them agrees with the leader") +
		". A new member would copy the leader, right or wrong. Diagnose all the members together"
	return Blocker{Code: errs.Quorum, Reason: reason, Instead: true}, []shell.Command{o.Diagnose}
}

// NotStarted is a new member that the operator has yet to start.
type NotStarted struct {
	Target string
	Start  []shell.Command
}

func (o NotStarted) explain() (Blocker, []shell.Command) {
	return Blocker{Code: errs.Supervisor, Reason: "etcd has not been started on " + o.Target}, o.Start
}

package advice

import (
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Manageable reports whether --manage-services would be able to stop and start a source's server.
func Manageable(m *facts.Source) bool {
	return service.Manageable(m.Node) && !service.DockerDown(m.Node) && (m.Holder != nil || !service.KubeletStopped(m.Node, m.Supervisor))
}

func names(members []*facts.Source) string {
	return prose.List(xslices.Map(members, func(m *facts.Source) string { return m.Name }), 7)
}

// Stop stops etcd on some members, none of which a quorum depends on. It leaves their API servers alone.
type Stop struct {
	Members []*facts.Source
	// Why is a sentence, and may be empty.
	Why string
}

// stopCommands is nil if only the operator knows how. An etcd that nothing supervises is ended by its process ID.
func stopCommands(m *facts.Source) []shell.Command {
	if stop := service.Stops(m.Node, distro.EtcdPart); stop != nil {
		return stop
	}
	if m.Holder == nil || m.Holder.PID == 0 || m.Holder.PID != m.Supervisor.PID || m.Node.Container() != nil {
		return nil
	}
	untilUnlocked := []string{"flock", "-w", "60", path.Join(m.Dir, "member", source.DBName), "true"}
	return []shell.Command{shell.Run("kill", fmt.Sprint(m.Holder.PID)).And(untilUnlocked...)}
}

// ByHand reports whether some member is left for the operator to stop.
func (s Stop) ByHand() bool {
	return slices.ContainsFunc(s.Members, func(m *facts.Source) bool { return stopCommands(m) == nil })
}

// Spell implements WayOut.
func (s Stop) Spell() Steps {
	if s.ByHand() {
		return Sequence{Do(s.Why), Do("Stop etcd, and whatever restarts it, on " + names(s.Members) + ".")}.Spell()
	}
	steps := Do(s.Why)
	for _, m := range s.Members {
		steps.Commands = append(steps.Commands, On(m.Name, stopCommands(m)...)...)
	}
	return steps
}

// Start starts etcd on some members. With none, it stands for a fault that etcd deals with by itself.
type Start struct {
	Members []*facts.Source
	// Stopped are those of them that a Stop has just stopped.
	Stopped []*facts.Source
}

// startCommands has nothing for an etcd whose settings are not known. A guess at them could start a copy of a data dir
// under the real member's addresses.
func (s Start) startCommands(m *facts.Source) (commands []shell.Command, known bool) {
	again := service.Starts(m.Node, distro.EtcdPart)
	switch {
	case slices.Contains(s.Stopped, m):
		return again, again != nil
	case m.Supervised():
		return nil, true
	}
	return service.Revive(m.Node, m.Supervisor), again != nil
}

// ByHand reports whether some member is left for the operator to start.
func (s Start) ByHand() bool { return len(s.byHand()) > 0 }

func (s Start) byHand() []*facts.Source {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m *facts.Source) bool { _, known := s.startCommands(m); return known })
}

// Spell implements WayOut.
func (s Start) Spell() Steps {
	steps := Do("Start etcd.")
	for _, m := range s.Members {
		if commands, known := s.startCommands(m); known {
			steps.Commands = append(steps.Commands, On(m.Name, commands...)...)
		}
	}
	switch {
	case s.ByHand():
		steps.Text = "Start etcd on " + names(s.byHand()) + " as you usually do, and run diagnose again."
	case len(s.Members) > 0 && len(steps.Commands) == 0:
		steps.Text = "Wait for etcd to start. If it keeps dying, give diagnose its log with --log."
	}
	return steps
}

// Check diagnoses some sources again, once the members that were told to start or stop have done so.
type Check struct {
	Sources, Flags []string
}

// Spell implements WayOut. A kubelet takes up to 20 seconds to see a manifest, and gives a pod 30 to stop.
func (c Check) Spell() Steps {
	return Run(shell.Rescue("diagnose").With(c.Sources...).With(c.Flags...).With("--wait", "1m"))
}

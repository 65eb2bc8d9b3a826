package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// flags repeats what the tool must be told again to open this source.
func (c *Case) flags() []string {
	if c.WALDir != "" && (c.Node == nil || c.Node.WALDir != c.WALDir) {
		return []string{"--wal-dir", c.WALDir}
	}
	return nil
}

// riskOf says what is at stake in a use of a result that has these losses.
func riskOf(p *recovery.Proof, losses []recovery.Loss) string {
	switch {
	case len(losses) > 0:
		return "Data may be lost: " + losses[0].Text + "."
	case p == nil:
		return "Nothing is lost."
	case p.Conflict != "":
		return "Data may be lost: " + p.Conflict + "."
	}
	return "Nothing is lost: the data is " + p.Claim(nil) + "."
}

// remedy returns what repair would decide, with the proof that it rests on and the flags that give repair the same sources.
func (c *Case) remedy() (r member.Remedy, proof *recovery.Proof, with []string) {
	r, joint := member.For(c.Source, c.Proof, c.Boot), c.Survey.Joint
	enough := c.Proof != nil && c.Proof.Conflict == "" && len(r.Losses) == 0 && r.Forbidden == ""
	if joint == nil || joint.Conflict != "" || enough && (!c.verdict().State.Wrong() || wrongAlone(c) && c.verdict().Grounds == verdict.ByReplay) {
		return r, c.Proof, nil
	}
	return member.For(c.Source, joint, c.Boot), joint, c.withOthers()
}

// withOthers gives repair the other sources that the joint proof is of.
func (c *Case) withOthers() (flags []string) {
	for _, other := range c.Cases {
		if other != c && other.Usable() && (other.Kine == nil) == (c.Kine == nil) {
			flags = append(flags, "--with", other.Name)
		}
	}
	return flags
}

// mend completes a finding with the way out for this member: repair where that is safe, else replacement or restore.
func (c *Case) mend(f Problem) *Problem {
	r, proof, with := c.remedy()
	f.Risk = cmp.Or(f.Risk, riskOf(proof, r.Losses))
	switch {
	case c.Unbuildable != "" && with == nil:
		f.Risk, f.Advice = "The data cannot be rebuilt from these files: "+c.Unbuildable+".", "Restore from a backup."
		f.Next = []shell.Command{shell.Rescue("restore", c.Name, "--from", c.backup())}
		if !c.SingleMember() && len(c.Membership.Members) > 1 {
			f.Advice, f.Next = advice.Replace(c.Source, c.membership())
		}
	case c.Dir == "":
		f.Advice = "This is not a data dir that etcd could start on, so it cannot be repaired in place. Write its best state as a snapshot."
		f.Next = []shell.Command{shell.Rescue("export", c.Name, "--to", "rescued.db")}
	case proof != nil && proof.Conflict != "":
		f.Advice, f.Next = "repair refuses these files as they are. Restore from the one source that you trust.", c.restoreWith("--from", c.backup())
	case !r.Lone && (c.needsNewCluster() || r.Forbidden != "" && !c.peersCanCarryOn()):
		c.restore(&f)
	case r.Forbidden != "":
		f.Risk = "This member cannot be mended alone: " + r.Forbidden + ". Its peers hold the cluster's data."
		f.Advice, f.Next = advice.Replace(c.Source, c.membership())
	case !r.Needed():
		f.Advice = cmp.Or(f.Advice, "Start etcd; it deals with this by itself.")
	case len(r.Losses) > 0:
		f.Advice = "A backup or a peer may close the gap: add it with --with. Otherwise read the plan, then repeat it with --apply --accept-data-loss."
		if with == nil && c.backup() != anyBackup {
			with = []string{"--with", c.backup()}
		}
		f.Next = []shell.Command{shell.Rescue(slices.Concat([]string{"repair", c.Name}, with, c.flags())...)}
	default:
		f.Next = append(advice.On(c.Name, c.stop()...), shell.Rescue(slices.Concat([]string{"repair", c.Name}, with, c.flags(), []string{"--apply"})...))
	}
	return &f
}

func wrongAlone(c *Case) bool {
	if c.Proof == nil {
		return false
	}
	v, _ := c.Proof.Verdict(c.Name, source.DBName)
	return v.State.Wrong()
}

// stop lists the commands that stop this member's etcd, if anything would start it.
func (c *Case) stop() []shell.Command {
	if c.Supervisor == "" && c.Holder == nil {
		return nil
	}
	return c.Node.Commands(true)
}

const anyBackup = "BACKUP"

func (c *Case) backup() string {
	if c.Node != nil && len(c.Node.Backups) > 0 {
		return c.near(c.Node.Backups[0])
	}
	return anyBackup
}

// needsNewCluster reports whether mending members one by one would still leave a cluster that takes no writes.
func (c *Case) needsNewCluster() bool {
	if !etcd.HasAlarm(c.Alarms, etcd.NoSpace) {
		return false
	}
	return !c.peersCanCarryOn() || len(c.cluster()) == 1 && !c.Boot.Serves()
}

// peersCanCarryOn reports whether the members that are not known to be broken make a quorum.
func (c *Case) peersCanCarryOn() bool {
	voters := c.membership().ConfState().Voters
	able := len(voters)
	for _, other := range c.cluster() {
		if self, _ := other.Self(); slices.Contains(voters, self.ID) && other.Holder == nil && (other == c && !c.Boot.Serves() || !other.Boot.Serves()) {
			able--
		}
	}
	return able >= etcd.Quorum(len(voters))
}

func (c *Case) restore(f *Problem) {
	members := xslices.Map(c.cluster(), func(other *Case) *facts.Source { return other.Source })
	proof := c.Survey.ProofFor(c.Source)
	var losses []recovery.Loss
	if proof != nil {
		losses = slices.Concat(proof.Losses, proof.ClusterLosses)
	}
	if places, whole := advice.Places(members, c.membership()); whole && len(places) > len(members) {
		// The command reads the other members' logs too.
		losses = slices.DeleteFunc(losses, func(l recovery.Loss) bool { return l.Kind == verdict.QuorumLoss })
	}
	f.Risk = riskOf(proof, losses)
	f.Advice, f.Next = advice.Restore(members, c.membership(), proof == nil || len(losses) > 0)
	if at := len(f.Next) - 1; c.Node.Manageable() && c.stop() != nil {
		f.Next[at] = f.Next[at].With("--manage-services")
	}
}

func indexOrUnknown(known bool, index etcd.Index) string {
	if !known {
		return "unreadable"
	}
	return fmt.Sprint(index)
}

// some returns the first few lines, and says how many more there are.
func some(lines []string) []string {
	const limit = 5
	if len(lines) > limit+1 {
		return firstOf(len(lines), lines[:limit])
	}
	return lines
}

// firstOf ends the first lines of a list with how many are left out.
func firstOf(total int, lines []string) []string {
	if total > len(lines) {
		return append(slices.Clip(lines), fmt.Sprintf("and %d more", total-len(lines)))
	}
	return lines
}

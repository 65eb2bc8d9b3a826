package diagnose

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// mend completes a finding with what this member needs: a repair where that is safe, and else its peers or a backup.
// It asks the planner that repair itself uses, so that it never advises a repair that the planner would refuse.
func (c *Case) mend(f Problem) *Problem {
	r, proof, with := c.decideRepair()
	f.Risk = cmp.Or(f.Risk, riskOf(proof, r.Losses))
	switch {
	case c.Unbuildable != "" && with == nil:
		f.Risk = "The data cannot be rebuilt from these files: " + c.Unbuildable + "."
		f.WayOut = c.replacementOr(advice.Do("Restore from a backup.", shell.Rescue("restore", c.Name, "--from", c.backup())))
	case c.Dir == "":
		f.WayOut = advice.Do("This is not a data dir that etcd could start on, so it cannot be repaired in place. "+
			"Write its best state as a snapshot.", shell.Rescue("export", c.Name, "--to", "rescued.db"))
	case proof != nil && proof.Conflict != nil:
		f.WayOut = c.replacementOr(c.restoreFromTrusted())
	case r.Forbidden != nil:
		f.Risk = "This member cannot be mended alone: " + r.Forbidden.String() + ". Its peers hold the cluster's data."
		f.WayOut = c.replacementOr(advice.NewCluster{Sources: sourceList(c), Cluster: r.Membership, Flags: c.flags()})
	case !r.Needed():
		f.Consequences, f.WayOut = append(f.Consequences, "etcd deals with this by itself when it starts"), advice.Start{}
	case r.Refusal == member.AlarmUnexplained && !r.Lone:
		f.WayOut = c.replacement()
	case r.Refusal == member.AlarmUnexplained:
		f.Risk = "Data may be wrong: the CORRUPT alarm is raised, and these sources do not show why."
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: append(c.repairFlags(), "--trust", c.Name), Review: advice.ReviewTrust}
	case r.Refusal == member.OverQuota:
		flags := append(c.repairFlags(), "--quota-backend-bytes", "NEW_QUOTA")
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: flags, Review: advice.ReviewQuota}
	case len(r.Losses) > 0 && c.givenBackup() != nil && c.givenBackup().inDispute():
		flags := append(c.repairFlags(), "--trust", "SOURCE")
		f.WayOut = advice.Repair{Source: c.Name, With: []string{c.backup()}, Flags: flags, Review: advice.ReviewDispute}
	case len(r.Losses) > 0:
		// A discovered backup that fits is among the sources already.
		if with == nil && c.backup() != anyBackup && (c.givenBackup() != nil || c.isSibling(c.Node.Backups[0])) {
			with = []string{c.backup()}
		}
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: c.repairFlags(), Review: advice.ReviewLoss}
	case c.Unreadable != nil:
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: c.repairFlags(), Review: advice.ReviewDisk}
	default:
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: c.repairFlags()}
	}
	return &f
}

// repairFlags makes repair plan for the same etcd as the diagnosis, which may have its version from a flag or from a log.
func (c *Case) repairFlags() []string {
	if c.Boot.Version.Known() && c.Boot.Version != forecast.DefaultVersion(c.Source) {
		return append(c.flags(), "--etcd-version", c.Boot.Version.String())
	}
	return c.flags()
}

// decideRepair returns what repair would decide, the proof that this rests on, and the other sources that repair must be given
// to reach that proof. A member's own files are preferred wherever they are enough.
func (c *Case) decideRepair() (r member.Decision, proof *recovery.Proof, with []string) {
	decide := func(proof *recovery.Proof) member.Decision {
		return member.Decide(member.Input{Member: c.Source, Proof: proof, Forecast: c.Boot, Quota: c.Quota})
	}
	alone, joint := decide(c.Proof), c.Survey.Joint
	if joint == nil || joint.Conflict != nil || c.ownFilesSuffice(alone) {
		return alone, c.Proof, nil
	}
	return decide(joint), joint, c.otherSources()
}

// ownFilesSuffice reports whether a repair from this member's files alone loses nothing, and mends all that the other
// sources show to be wrong.
func (c *Case) ownFilesSuffice(alone member.Decision) bool {
	proven := c.Proof != nil && c.Proof.Conflict == nil
	if !proven || len(alone.Losses) > 0 || alone.Forbidden != nil || alone.Refusal == member.AlarmUnexplained {
		return false
	}
	joint := c.Verdict()
	if !joint.State.Wrong() {
		return true
	}
	own, _ := c.Proof.Verdict(c.Name, source.DBName)
	return own.State.Wrong() && joint.Grounds == verdict.ByReplay
}

// otherSources names the other sources that the joint proof is of.
func (c *Case) otherSources() (names []string) {
	for _, other := range c.Cases {
		if other != c && other.Usable() && other.Store() == c.Store() {
			names = append(names, other.Argument())
		}
	}
	return names
}

// restoreFromTrusted is for files that contradict each other. It gives one command, since the two ways exclude each other.
func (c *Case) restoreFromTrusted() advice.WayOut {
	const text = "repair refuses these files as they are. Restore from the one source that you trust: "
	if c.backup() == anyBackup {
		return advice.Do(text+"this db as it is, or a backup, with --from in place of --trust.", c.restoreWith("--trust", c.Name))
	}
	return advice.Do(text+"the backup, or this db as it is, with --trust "+c.Name+" in place of --from.", c.restoreWith("--from", c.backup()))
}

// replacement says that this member's files cannot be used.
func (c *Case) replacement() advice.WayOut {
	if c.Dir == "" {
		return advice.Do("This is a copy. Give diagnose the member's own data dir, with those of its peers.")
	}
	return advice.Replacement{Member: c.Source, Flags: c.flags()}
}

// replacementOr is replacement if the member is known to have peers.
func (c *Case) replacementOr(alone advice.WayOut) advice.WayOut {
	if c.Dir == "" || len(c.membership().Members) < 2 {
		return alone
	}
	return c.replacement()
}

// riskOf says what is at stake in a use of a result that has these losses.
func riskOf(p *recovery.Proof, losses []plan.LossCause) string {
	switch {
	case len(losses) > 0:
		return "Data may be lost: " + losses[0].Loss().Text + "."
	case p == nil:
		return "Nothing is lost."
	case p.Conflict != nil:
		return "Data may be lost: " + p.Conflict.String() + "."
	}
	return "Nothing is lost: the data is " + p.Claim(false) + "."
}

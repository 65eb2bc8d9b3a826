package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
)

const sideFileFix = "`repair`, `restore` and `replace` set the file aside. On a member that runs, rename it."

var bitnamiRules = []Rule{{
	ID: "bitnami-removal-log", Live: true,
	Doc: "`member_removal.log` lies on Bitnami's volume, and records a removal. The old start script then empties the data dir " +
		"at its next start among healthy peers, whichever member the file names. A start of all pods together leaves it there.",
	Logs: []string{"Removal was properly recorded in member_removal.log"},
	Fix:  sideFileFix,
	Run:  onVolume(removalLog),
}, {
	ID: "bitnami-member-id", Live: true,
	Doc: "`member_id` in Bitnami's data dir does not hold this member's ID, as after a restore by hand. " +
		"The old start script dies on it once the peers are healthy, and the stop hook removes the member that it names.",
	Logs: []string{"Updating member in existing cluster", "bad member ID arg"},
	Fix:  "`repair`, `restore` and `replace` write it anew. On a member that runs, rename it.",
	Run:  onVolume(storedID),
}, {
	ID: "bitnami-join-settings", Live: true,
	Doc: "`new_member_envs` in Bitnami's data dir overrides the container's name and member list with those of the last `member add`. " +
		"It is `info` while they are still true.",
	Fix: sideFileFix,
	Run: onVolume(joinSettings),
}, {
	ID: "bitnami-recovery-list", Live: true,
	Doc: "`.disaster_recovery` lies among Bitnami's snapshots. While `ETCD_DISASTER_RECOVERY` is on, a pod that starts then deletes its " +
		"data dir and restores the last snapshot, even if its peers are healthy.",
	Fix: sideFileFix,
	Run: onVolume(recoveryList),
}, {
	ID: "wiped-at-start", Live: true,
	Doc: "A setting makes the program that starts etcd delete the data dir or move it away: `ETCD_DISASTER_RECOVERY` for Bitnami's " +
		"script, or `cluster-reset-restore-path` for k3s and rke2. It is `info` for Bitnami's while the member runs.",
	Logs: []string{"Restoring etcd cluster from snapshot", "There was no snapshot to restore!", "Pre-restore etcd database moved to"},
	Fix:  "Turn the setting off. `repair`, `restore` and `replace` refuse while it is seen to be on.",
	Run: func(c *Case) *Problem {
		at := slices.IndexFunc(c.Custody.Wipes, func(w custody.Wipe) bool { return w.Armed && w.Cause != custody.Tombstone })
		if at < 0 {
			return nil
		}
		w := c.Custody.Wipes[at]
		f := &Problem{
			Severity: Warning, Summary: w.Effect() + ".",
			Risk:   "The data is still here. Every write since that snapshot would be lost.",
			WayOut: advice.Prerequisite{Steps: advice.Do(w.Remedy() + ".")},
		}
		if c.Holder != nil && !c.Live.Stuck() && w.Cause == custody.Recovery {
			f.Severity, f.WayOut = Info, nil
		}
		return f
	},
}}

func onVolume(rule func(*Case, *bitnami.Volume) *Problem) func(*Case) *Problem {
	return func(c *Case) *Problem {
		if c.Custody.Volume == nil {
			return nil
		}
		return rule(c, c.Custody.Volume)
	}
}

func removalLog(c *Case, v *bitnami.Volume) *Problem {
	file := path.Join(c.Dir, bitnamifile.RemovalLog)
	switch {
	case v.Removal == nil:
		return nil
	case !v.Removal.Recorded:
		return &Problem{Severity: Info, Summary: "member_removal.log records no removal, so the start script passes over it.", Evidence: []string{file}}
	}
	f := Problem{
		Severity: Warning,
		Summary:  "member_removal.log will make Bitnami's start script empty this data dir, at its next start among healthy peers.",
		Evidence: []string{fmt.Sprintf("%s says that %s was removed", file, v.Removal.Member)},
		Risk:     "The data is still here.",
	}
	if c.ID() != 0 && v.Removal.Member != c.ID() {
		f.Evidence = append(f.Evidence, "this member is "+c.ID().String())
	}
	return c.withoutSideFile(f, file)
}

func storedID(c *Case, v *bitnami.Volume) *Problem {
	if !v.WrongID(c.ID()) {
		return nil
	}
	file := path.Join(c.Dir, bitnamifile.MemberID)
	f := Problem{
		Severity:     Warning,
		Summary:      "member_id does not name this member.",
		Evidence:     []string{fmt.Sprintf("%s has %s, and the WAL has %s", file, *v.MemberID, c.ID())},
		Consequences: []string{"Bitnami's old start script dies with \"member not found\" once the peers are healthy"},
		Risk:         "Nothing is lost.",
	}
	if other, listed := c.membership().Find(*v.MemberID); listed {
		f.Consequences = []string{"Bitnami's old stop hook would remove " + other.Label() + " in this member's place"}
	} else if *v.MemberID == 0 {
		f.Evidence, f.Consequences = []string{file + " holds no ID"}, []string{"some releases of Bitnami's start script die on it"}
	}
	return c.withoutSideFile(f, file)
}

func joinSettings(c *Case, v *bitnami.Volume) *Problem {
	if v.Join == nil || c.LastJob().Joining {
		return nil
	}
	file := path.Join(c.Dir, bitnamifile.JoinSettings)
	f := Problem{Severity: Info, Summary: "new_member_envs is left from this member's joining, and still fits.", Evidence: []string{file}}
	if !c.StaleJoinSettings() {
		return &f
	}
	f.Severity, f.Risk = Warning, "Nothing is lost."
	f.Summary = "new_member_envs gives etcd the name or the member list of an earlier time, in place of the container's."
	f.Evidence = []string{fmt.Sprintf("%s names %s, among %s", file, cmp.Or(v.Join.Name, "no member"), prose.List(v.Join.PeerURLs, 7))}
	return c.withoutSideFile(f, file)
}

func recoveryList(c *Case, v *bitnami.Volume) *Problem {
	if v.RecoveryList == "" {
		return nil
	}
	return c.withoutSideFile(Problem{
		Severity: Warning,
		Summary:  ".disaster_recovery will make Bitnami's start script delete this data dir at any start with ETCD_DISASTER_RECOVERY on.",
		Evidence: []string{v.RecoveryList},
		Risk:     "The data is still here. Every write since the last snapshot would be lost.",
	}, v.RecoveryList)
}

// withoutSideFile completes a finding on a stale file. A repair keeps it for undo. A member that runs need not stop for that.
func (c *Case) withoutSideFile(f Problem, file string) *Problem {
	switch {
	case c.shownRemoved():
		f.WayOut = c.replacement()
	case c.Holder == nil:
		return c.mend(f)
	default:
		// The members may share the file.
		file = shell.NoFlag(file)
		rename := shell.Script(shell.Join("test", "!", "-e", file) + " || " + shell.Join("mv", file, file+".stale"))
		f.WayOut = advice.Prerequisite{Steps: advice.Do("Rename "+path.Base(file)+". etcd need not stop for that.", advice.On(c.Name, rename)...)}
	}
	return &f
}

// shownRemoved reports whether the cluster's files, or the running cluster, show that this member is out of it.
func (c *Case) shownRemoved() bool {
	live := c.runningCluster()
	_, listed := live.Membership.Find(c.ID())
	return live.ID != 0 && c.ID() != 0 && !listed ||
		slices.ContainsFunc(c.cluster(), func(other *Case) bool { return slices.Contains(other.Membership.Removed, c.ID()) })
}

// leftByHook lists the members whose places are given, and that Bitnami's stop hook has taken off the list.
func (r *roster) leftByHook() []etcd.Member {
	return facts.LeftByHook(sourcesOf(r.those(lost)), r.members.Members)
}

package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

const (
	preventProbe = "Give etcd a liveness probe that ignores NOSPACE, /health?exclude=NOSPACE&serializable=true or /livez, " +
		"so that a full db does not get it killed."
	preventQuota = "Raise --quota-backend-bytes, set --auto-compaction-retention, and defragment from time to time."
)

var alarmRules = []Rule{{
	ID: "nospace", Kinds: etcdKinds, Live: true,
	Doc: "The NOSPACE alarm is raised: the db reached its quota, and the cluster refuses writes until it is compacted, " +
		"defragmented and disarmed.",
	Logs: []string{"database space exceeded", "etcdserver: no space", "alarm:NOSPACE"},
	Fix: "Use etcdctl on a cluster that serves, `repair` on a lone member that is stopped, and `restore` on a cluster that cannot start. " +
		"Only history is dropped.",
	Run: noSpace,
}, {
	ID: "alarm-stuck", Kinds: etcdKinds, Live: true,
	Doc:  "A CORRUPT alarm is raised, or an alarm names a member that is gone. An alarm can blame the wrong member.",
	Logs: []string{"etcdserver: corrupt cluster", "alarm:CORRUPT"},
	Fix:  "Compare the members, mend or replace the wrong one, then disarm.",
	Run:  stuckAlarm,
}}

// clearAlarm completes a finding on an alarm. Only a lone member that is stopped has it cleared in its files.
func (c *Case) clearAlarm(f Problem) *Problem {
	switch {
	case c.Kind == source.Backup:
		f.WayOut = advice.Do("The member that it was taken from may have been the wrong one. Prefer the members' own data dirs.")
	case c.Holder == nil && c.SingleMember():
		return c.mend(f)
	default:
		f.WayOut = advice.Disarm{}
	}
	return &f
}

func stuckAlarm(c *Case) *Problem {
	var evidence []string
	for _, a := range c.alarms() {
		member, known := c.Membership.Find(a.Member)
		if !known {
			evidence = append(evidence, fmt.Sprintf("%s names %s, which is not a member", a.Type, a.Member))
		} else if a.Type == etcd.Corrupt {
			evidence = append(evidence, fmt.Sprintf("%s names %s", a.Type, member.Label()))
		}
	}
	switch {
	case evidence == nil:
		return nil
	case etcd.HasAlarm(c.alarms(), etcd.Corrupt):
		return c.clearAlarm(Problem{Severity: Error, Summary: "The CORRUPT alarm is raised, so the cluster refuses every write.", Evidence: evidence})
	case c.Kind == source.Backup: // nospace says what becomes of it
		return nil
	}
	return c.clearAlarm(Problem{Severity: Warning, Summary: "An alarm names a member that is no longer in the cluster.", Evidence: evidence})
}

func noSpace(c *Case) *Problem {
	if !etcd.HasAlarm(c.alarms(), etcd.NoSpace) {
		return nil
	}
	if c.Kind == source.Backup {
		return &Problem{
			Severity: Info,
			Summary:  "The backup was taken under a NOSPACE alarm. This tool's restore drops the alarm; etcdutl's keeps it.",
		}
	}
	f := Problem{
		Severity: Error,
		Summary:  "The db reached its quota, and the NOSPACE alarm refuses every write.",
		Prevent:  []string{preventQuota, preventProbe},
	}
	if k := c.keys(); k != nil {
		f.Evidence = []string{fmt.Sprintf("the db takes %s, of which %s is free; compacted and defragmented it would take %s",
			prose.Size(c.DB.Allocated), prose.Size(c.DB.Allocated-c.DB.InUse), prose.Size(k.Packed))}
		fills := len(k.Space) > 0 && plan.LiveDataFills(k.Packed, c.DB.Allocated, c.Quota)
		if fills {
			f.Evidence = append(append(f.Evidence, plan.LargestPrefixes(k.Space)...), c.describeHog()...)
		}
		if fills && c.Quota != 0 {
			f.Summary = fmt.Sprintf("Live data alone fills the quota of %s, so compaction cannot clear the NOSPACE alarm for long.", prose.Size(c.Quota))
			f.Risk = "Nothing is lost unless you drop a prefix."
			f.WayOut = advice.MakeRoom{Source: c.Name, Space: k.Space, Restore: c.restoreWith()}
			return &f
		}
		if fills { // a db that has been defragmented since the alarm looks the same
			f.Evidence = append(f.Evidence, "little of it is history, so the alarm comes back if the quota is no higher than that; "+
				"--quota-backend-bytes tells diagnose the quota")
		}
	}
	if c.Holder != nil || !c.SingleMember() {
		f.Risk = "Nothing is lost but old revisions."
	}
	return c.clearAlarm(f)
}

// describeHog says who writes under the largest prefix.
func (c *Case) describeHog() []string {
	switch h := c.Hog; {
	case h == nil:
		return nil
	case len(h.Writers) > 0:
		return []string{fmt.Sprintf("the newest keys under %s were written by %s", h.Prefix, prose.List(h.Writers, 3))}
	default:
		return []string{fmt.Sprintf("nothing records who writes under %s; its newest key is %s", h.Prefix, h.Newest)}
	}
}

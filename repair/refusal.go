package repair

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
)

// refuse puts the planner's refusal into words, with the way out. It decides nothing.
func refuse(in member.Input, d member.Decision) error {
	name := in.Member.Name
	// repair does not know whether the peers serve, so each command that it offers only prints a plan.
	orRestore := func(refusal *errs.Error) error {
		sources := slices.DeleteFunc(slices.Clone(in.Sources), func(m *facts.Source) bool { return m == in.Member })
		restore := advice.NewCluster{Sources: append([]*facts.Source{d.View(in.Member)}, sources...), Cluster: d.Membership}.Spell()
		if len(refusal.Next) > 0 {
			refusal.Try(shell.Comment("or, with no quorum:"))
		}
		return refusal.Because("If the cluster has lost its quorum: "+restore.Text, "Nothing was changed.").Try(restore.Commands...)
	}
	switch d.Refusal {
	case member.AlarmUnexplained:
		return plan.RefuseAlarm()
	case member.BreaksPromise:
		if len(d.Membership.Members) == 0 { // there is no known cluster to rejoin
			return orRestore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired in place: %s", name, d.Forbidden))
		}
		replace := advice.Replacement{Member: in.Member}.Spell()
		return orRestore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired alone, whatever the flags: %s", name, d.Forbidden).
			Because(replace.Text).Try(replace.Commands...))
	case member.OverQuota:
		room := advice.MakeRoom{Source: name, Space: d.Space.Prefixes, Restore: shell.Rescue("restore", name)}.Spell()
		return errs.Refusef(errs.OverQuota, "live data alone takes %s, and the quota is %s, so compaction cannot clear NOSPACE",
			prose.Size(d.Space.Packed), prose.Size(d.Quota)).
			Because(plan.LargestPrefixes(d.Space.Prefixes)...).
			Because(room.Text, "Nothing was changed.").Try(room.Commands...)
	case member.NoMember:
		return errs.New("%s holds no member to repair", name).Try(shell.Rescue("restore", name, "--from", in.Proof.Best))
	case member.AlarmOnAll:
		places, _ := advice.Places([]*facts.Source{d.View(in.Member)}, d.Membership)
		return orRestore(errs.Refusef(errs.ClusterAlarm, "the files of %s are sound, and its %s alarm must be cleared on all members at once",
			name, d.Alarms[0].Type).
			Because(advice.Disarm{}.Spell().Text).Try(shell.Rescue("diagnose").With(places...)))
	default:
		why := cmp.Or(in.Forecast.Message, "it never finished its first start")
		return errs.New("etcd %s will not run on %s, and repair cannot change that: %s", in.Forecast.Version, name, why).
			Try(shell.Rescue("diagnose", name))
	}
}

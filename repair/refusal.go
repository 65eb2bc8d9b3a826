package repair

import (
	"cmp"
	"fmt"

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
	orRestore := func(refusal *errs.Error) error {
		if len(refusal.Next) > 0 {
			refusal.Try(shell.Comment("or, with no quorum:"))
		}
		restore := advice.NewCluster{Sources: []*facts.Source{in.Member}, Cluster: d.Membership, Lossy: true}.Spell()
		return refusal.Because("If the cluster has lost its quorum: "+restore.Text, "Nothing was changed.").Try(restore.Commands...)
	}
	switch d.Refusal {
	case member.AlarmUnexplained:
		return plan.RefuseAlarm()
	case member.BreaksPromise:
		if len(d.Membership.Members) == 0 { // there is no known cluster to rejoin
			return orRestore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired in place: %s", name, d.Forbidden))
		}
		replace := advice.Replacement{Member: d.View(in.Member), Cluster: d.Membership}.Spell()
		return orRestore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired alone, whatever the flags: %s", name, d.Forbidden).
			Because(replace.Text).Try(replace.Commands...))
	case member.OverQuota:
		return errs.Refusef(errs.OverQuota, "live data alone takes %s, and the quota is %s, so compaction cannot clear NOSPACE",
			prose.Size(d.Space.Packed), prose.Size(d.Quota)).
			Because(plan.LargestPrefixes(d.Space.Prefixes)...).
			Because("Raise etcd's --quota-backend-bytes and give repair the same flag, or drop what fills it.", "Nothing was changed.").
			Try(shell.Rescue("restore", name, "--drop-prefix", plan.Largest(d.Space.Prefixes)[0].Prefix))
	case member.NoMember:
		return errs.New("%s holds no member to repair", name).Try(shell.Rescue("restore", name, "--from", in.Proof.Best))
	case member.AlarmOnAll:
		online := advice.OnlineCompaction{Revision: fmt.Sprint(in.Proof.Revision)}.Spell()
		return orRestore(errs.Refusef(errs.ClusterAlarm, "the files of %s are sound, and its %s alarm must be cleared on all members at once",
			name, d.Alarms[0].Type).
			Because("While the cluster runs, do that with etcdctl.").Try(online.Commands...))
	default:
		why := cmp.Or(in.Forecast.Message, "it never finished its first start")
		return errs.New("etcd %s will not run on %s, and repair cannot change that: %s", in.Forecast.Version, name, why).
			Try(shell.Rescue("diagnose", name))
	}
}

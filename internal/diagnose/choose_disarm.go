package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// clearAlarms is the way out when an alarm is all that is left. A CORRUPT alarm is cleared only once no member is wrong.
func (r *roster) clearAlarms() advice.WayOut {
	up := slices.DeleteFunc(r.those(serving), func(s *seat) bool { return s.member.Learner })
	if len(up) == 0 {
		return advice.Do("An alarm is cleared through the running cluster. Once diagnose can ask a member that serves, it gives the commands.")
	}
	via, others := up[0], r.unseen()
	for _, s := range r.those(unasked, unreachable) {
		others = append(others, s.member)
	}
	disarm := advice.Disarm{Serving: sourcesOf(up), Others: others, FreeSpace: etcd.HasAlarm(via.alarms(), etcd.NoSpace)}
	unhashed := slices.ContainsFunc(up, func(s *seat) bool { return !s.hashedAlike(via.Case) })
	switch {
	case !etcd.HasAlarm(via.alarms(), etcd.Corrupt) || len(others) == 0 && len(up) > 1 && !unhashed:
		return advice.Sequence{disarm, r.check()}
	case len(r.members.Members) == 1:
		return advice.Repair{Source: via.Name, Flags: via.flags(), Review: advice.ReviewAlarm, ManageServices: advice.Manageable(via.Source)}
	}
	const text = "Find the member that is wrong before you disarm; the alarm may blame another."
	if places, whole := advice.Places(sourcesOf(r.seats), r.members); whole && len(places) > len(r.seats) {
		return advice.Do(text, shell.Rescue("diagnose").With(places...))
	}
	hashes := advice.Etcdctl(via.Source, advice.ClientURLs(r.members.Members), "endpoint", "hashkv")
	return advice.Do(text+" Replace any whose hash differs from the majority's, and then run etcdctl alarm disarm.", hashes)
}

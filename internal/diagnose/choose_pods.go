package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

// wholeSet returns one of the pods if every member of a StatefulSet has been given, and no other place.
func (c *Case) wholeSet() *distro.Pod {
	places := slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return other.Node.InPod() == nil && !other.isPlace() })
	return distro.WholeSet(xslices.Map(places, func(place *Case) *distro.Node { return place.Node }))
}

// setIsDown reports whether fewer than a majority of a StatefulSet's pods can run as they are. Its pods start together and
// run their start scripts, which may act on what they find, so one restore is then safer than mending each in turn.
func (r *roster) setIsDown() bool {
	pod := r.anchor.wholeSet()
	if pod == nil || pod.Fleeting || len(pod.Ordinals) < 2 {
		return false
	}
	pods, seats := len(pod.Ordinals), r.seats
	if r.serves() { // the claims beyond the replicas are then no reason to stop it
		pods = pod.Replicas
		seats = slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return s.Node.Pod.State == distro.PodAbsent })
	}
	broken := pods - len(seats)
	for _, s := range seats {
		if s.unsound {
			broken++
		}
	}
	// One that was caught in the moment between its start and its death has not been read.
	dying := len(slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return s.unsound || s.Live == nil || s.Live.Silence != health.NotListening }))
	return broken > 0 && pods-broken-dying < etcd.Quorum(pods)
}

// yieldsToRestore reports whether a halt is only one member's own need of a review, which the plan of a restore gives too.
func yieldsToRestore(halt advice.WayOut) bool {
	switch way := halt.(type) {
	case advice.NewCluster:
		return true
	case advice.Repair:
		return way.Review == advice.ReviewLoss || way.Review == advice.ReviewDispute
	}
	return false
}

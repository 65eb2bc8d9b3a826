package cluster

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// membersInSpec is the --initial-cluster of a restore onto a whole StatefulSet, or "" for any other. The list in the data
// is not used, since a stop hook may have shortened it.
func (p *planner) membersInSpec() (string, error) {
	if distro.WholeSet(xslices.Map(p.in.Targets, func(t Target) *distro.Node { return t.Node })) == nil {
		return "", nil
	}
	var members []etcd.Member
	for _, t := range p.in.Targets {
		m := etcd.Member{Name: cmp.Or(t.Member, t.Node.Name), PeerURLs: t.Node.PeerURLs}
		if len(m.PeerURLs) == 0 {
			m.PeerURLs = p.recordedURLs(m.Name)
		}
		if len(m.PeerURLs) == 0 && t.Node.Pod.PeerURL != "" {
			m.PeerURLs = []string{t.Node.Pod.PeerURL}
			p.Notef("neither its settings nor the data give the peer URL of %s, so it is made from the StatefulSet's service", t.Name)
		}
		if len(m.PeerURLs) == 0 {
			return "", errs.Usagef("nothing gives the peer URL of %s", t.Name).Because(howToSetMembers)
		}
		if slices.ContainsFunc(members, named(m.Name)) {
			return "", errs.Usagef("the StatefulSet gives several of its pods the name %s", m.Name).Because(howToSetMembers)
		}
		members = append(members, m)
	}
	return InitialCluster(members), nil
}

// recordedURLs are the last peer URLs that any of the data gives a name, even if that member has been removed since.
func (p *planner) recordedURLs(name string) []string {
	lists := []etcd.Membership{p.in.Proof.Members}
	for _, old := range p.olds() {
		lists = append(lists, old.Membership)
		for _, era := range slices.Backward(old.Eras) {
			lists = append(lists, era.Membership)
		}
	}
	pod := p.in.Targets[0].Node.Pod
	for i, list := range lists {
		// A backup may be of another StatefulSet, whose pods have the same names.
		at := slices.IndexFunc(list.Members, named(name))
		if at >= 0 && len(list.Members[at].PeerURLs) > 0 && (i > 0 || strings.Contains(list.Members[at].PeerURLs[0], "."+pod.Namespace+".")) {
			return list.Members[at].PeerURLs
		}
	}
	return nil
}

// hasPod reports whether the pod of a member's name is a target. It can then not carry on, whatever its volume holds.
func (p *planner) hasPod(m etcd.Member) bool {
	return slices.ContainsFunc(p.in.Targets, func(t Target) bool { return t.isPodOf(m) })
}

func (t Target) isPodOf(m etcd.Member) bool { return t.Node.InPod() != nil && t.Node.Name == m.Name }

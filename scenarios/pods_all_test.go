//go:build all

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// TestAllRestoreSurvivesAKillInAStatefulSet kills a restore before each of its changes to the cluster, and each step of its journals.
func TestAllRestoreSurvivesAKillInAStatefulSet(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"kubectl:", "call:step"} {
		s := newPodScene(t, fixtures.V36)
		for n := 1; s.killedAt(fmt.Sprint(n, " ", kind), restoreSet); n++ {
			s.ok(restoreSet...)
			same(t, fmt.Sprint("the cluster after a rerun from ", kind, n), s.State(), asFound)
			s.Judge()
			s.ok(quickly("cleanup", wholeSet, "--apply")...)

			s.killedAt(fmt.Sprint(n, " ", kind), restoreSet)
			s.ok(quickly("undo", wholeSet, "--manage-services", "--apply", "--accept-data-loss")...)
			same(t, fmt.Sprint("the cluster after an undo from ", kind, n), s.State(), asFound)
			s.Judge()
			s.ok(quickly("cleanup", wholeSet, "--apply")...)
		}
	}
}

// TestAllReplaceSurvivesAKillInAStatefulSet also has each release join on the log that it is given.
func TestAllReplaceSurvivesAKillInAStatefulSet(t *testing.T) {
	t.Parallel()
	replace := quickly("replace", wholeSet+"/0", "--manage-services", "--apply")
	for _, version := range []string{fixtures.V33, fixtures.V34, fixtures.V35, fixtures.V36} {
		t.Run(version, func(t *testing.T) {
			s := newPodScene(t, version)
			for _, step := range []string{"1 kubectl:patch", "1 answer:seed", "2 kubectl:delete", "1 kubectl:delete"} {
				same(t, "killed at "+step, s.killedAt(step, replace), true)
				s.ok(replace...)
				same(t, "the cluster", s.State(), asFound)
				s.Judge()
				s.ok(quickly("cleanup", wholeSet+"/0", "--apply")...)
			}
		})
	}
}

func followHelm(t *testing.T, page *runbook) {
	s, d := newPodScene(t, fixtures.V35), &desk{sshScene: &sshScene{t: t}, page: page}
	follow := func(blocks ...block) (o outcome) {
		const tool = `etcd-rescue() { command etcd-rescue "$@" --helper-image ` + fixtures.OwnImage + ` || [ $? = 3 ]; }`
		for _, b := range blocks {
			o = s.paste("NAMESPACE=db STATEFULSET=etcd", tool, b.lines(t))
			for line := range strings.Lines(b.sample) {
				o.says(strings.TrimSpace(line))
			}
		}
		return o
	}
	s.Break(1, func() { fixtures.LoseMetaPages(t, fixtures.DB(s.Members[1].Dir)) })
	s.AwaitCrash(1)
	follow(d.take("One pod is down")...)
	s.Write(0, 25).Judge()

	s.crash()
	before := s.originals()
	follow(d.take("Safe check")...).says("etcd-rescue restore " + wholeSet + " --manage-services --apply")
	follow(d.take("Most pods are down")...)
	s.Judge()
	follow(d.take("Undo")...)
	same(t, "the cluster after undo", s.State(), fixtures.KubeState{Annotations: "etcd-rescue/replicas etcd-rescue/stopped-by"})
	same(t, "the members after undo", s.originals(), before)
}

func (s podScene) originals() string {
	return fixtures.Tree(s.t, s.Members[0].Dir+"/member", s.Members[1].Dir+"/member", s.Members[2].Dir+"/member")
}

package scenarios

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// A repair from a source that is ahead writes a new raft snapshot. Its voters must be raft's, and not those of a db
// that marks all but the founder as learners.
func TestMemberRepairedFromAheadKeepsItsPeers(t *testing.T) {
	t.Parallel()
	grown := grownByLearners(t, 140, "--snapshot-count=20").Write(20)
	grown.CutSegment()
	grown.Write(50).Stop()
	purgeLogs(t, grown.Members...)

	for _, scene := range []struct {
		name           string
		sick           int
		joinsMeanwhile bool
		voters         string
	}{
		{"the founder", 0, false, "m1 m2 m3"},
		{"a member that joined", 2, false, "m1 m2 m3"},
		{"the founder, which has missed a join", 0, true, "m1 m2 m3 m4"},
	} {
		t.Run(scene.name, func(t *testing.T) {
			c := copyOfCluster(t, grown)
			sick := c.Members[scene.sick]
			peers := peersOf(c, sick)
			startOnly(t, peers...)
			if scene.joinsMeanwhile {
				c.Promote(c.Join("m4", true))
			}
			moveOn(t, peers[0])
			want, backup := peers[0].Served(), c.Backup()
			c.Kill()
			fixtures.Remove(t, fixtures.DB(sick.Dir))

			// Without its ConfState, a backup has only the members bucket to go by.
			bare := withoutConfState(t, withoutChecksum(t, fixtures.Copy(t, backup)))
			in(t, rootOf(c)).refuses("repair", sick.Name, "--with", bare, "--skip-hash-check", "--apply", "--accept-data-loss").
				says("needs the members", "peer's data dir")

			// Judge writes through the first member, and voterNames asks that one.
			c.Members = slices.Insert(peersOf(c, sick), 0, sick)
			for _, source := range []string{peers[0].Name, backup} {
				repaired := copyOfCluster(t, c)
				in(t, rootOf(repaired)).ok("repair", sick.Name, "--with", source, "--apply").says("Data lost: none")
				if fate := fixtures.Try(t, c.Version, repaired.Members[0].Dir); !fate.Starts || fate.Serves {
					t.Fatalf("repaired with %s, it should start alone and serve nothing: %s", source, fate)
				}
				repaired.Judge(want)
				same(t, "the members after a repair with "+source, voterNames(t, repaired), scene.voters)
				repaired.Kill()
			}
		})
	}
}

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestTopologyThreeToOne(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "probe-crashloop")
	c := fixtures.On(t, r.Judging(), []string{r.Path("m1")})
	command := []string{"restore", "m1", "--from", "m1", "--from", "m2", "--from", "m3", "--initial-cluster", c.InitialCluster(), "--apply"}
	in(t, r.Dir).refuses(command...).says("of the old cluster are not places", "--old-members-stopped")
	in(t, r.Dir).ok(append(command, "--old-members-stopped")...).says("Data lost: none", "--initial-advertise-peer-urls="+c.Members[0].PeerURL)
	c.Judge(r.Acknowledged)
}

func TestTopologyWALMovesOutOfTheMember(t *testing.T) {
	t.Parallel()
	for _, mounted := range []bool{false, true} {
		r := fixtures.Incident(t, "stale-db")
		if mounted {
			fixtures.Must(t, os.MkdirAll(r.Path("wal/lost+found"), 0o700))
		}
		before := fixtures.Tree(t, r.Dir)
		in(t, r.Dir).ok("restore", "m1", "--wal-dir", "wal", "--apply").says("Data lost: none", "--wal-dir="+r.Path("wal"))
		fixtures.Judge(t, r.Judging(), fixtures.Copy(t, r.Path("m1")), r.Acknowledged, "--wal-dir="+fixtures.Copy(t, r.Path("wal")))
		in(t, r.Dir).ok("undo", "m1", "--apply")
		same(t, "the files after undo", fixtures.Tree(t, r.Dir), before)
	}
}

func TestTopologyPlanCarriedToEachHost(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "probe-crashloop")
	c := fixtures.On(t, r.Judging(), []string{r.Path("m1"), r.Path("m2"), r.Path("m3")})
	before := fixtures.Tree(t, c.Dirs()...)
	// The first host has only its own member, and a copy of the second that someone brought.
	planned := decode[repair.Plan](in(t, r.Dir).ok("restore", "m1", "--from", "m1", "--from", fixtures.Copy(t, r.Path("m2")),
		"--initial-cluster", c.InitialCluster(), "--old-members-stopped", "--save-plan", "plan.json", "-o", "json"))
	same(t, "the files after planning", fixtures.Tree(t, c.Dirs()...), before)
	carry := func() tool {
		host := in(t, t.TempDir())
		for _, name := range []string{"plan.json", "plan.json.db"} {
			fixtures.CopyTo(t, r.Path(name), filepath.Join(host.dir, name))
		}
		return host
	}

	wrong := carry()
	wrong.expect(exitUsage, "apply", "plan.json", "m2").says("m2=DATA_DIR")
	wrong.expect(exitUsage, "apply", "plan.json", "m9=new").says("m9")
	fixtures.CopyTo(t, fixtures.Incident(t, "backups").Path("good.db"), filepath.Join(wrong.dir, "plan.json.db"))
	wrong.refuses("apply", "plan.json", "m2=new").says("the plan promised")
	fixtures.Must(t, os.Remove(filepath.Join(wrong.dir, "plan.json.db")))
	wrong.expect(exitFailed, "apply", "plan.json", "m2=new").says("plan.json.db")

	for _, place := range []string{"m1", "m2=" + r.Path("m2"), "m3=" + r.Path("m3")} {
		host := carry()
		p := decode[repair.Plan](host.ok("apply", "plan.json", place, "-o", "json"))
		same(t, "the result on "+place, fmt.Sprint(p.Token, p.ClusterID, p.Data.Hash, p.Data.Revision), fmt.Sprint(planned.Token, planned.ClusterID, planned.Data.Hash, planned.Data.Revision))
		same(t, "the losses on "+place, len(p.Losses), 0)
		host.ok("apply", "plan.json", place).says("already been done")
	}
	c.Judge(r.Acknowledged)
}

// A host that the planner never saw may be ahead of the plan.
func TestTopologyCarriedPlanMeetsNewerData(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "quorum-lost")
	tool := in(t, r.Dir)
	tool.ok("restore", "m1", "--accept-data-loss", "--old-members-stopped", "--save-plan", "plan.json")
	tool.refuses("apply", "plan.json", "m3=m3").says("m3 holds revision", "--accept-data-loss")
}

func TestClusterFileErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	tool := in(t, t.TempDir())
	const one = "members:\n- {name: a, place: a, peer-urls: 'http://127.0.0.1:1'}\n"
	for content, cause := range map[string]string{
		"":                                 "lists no members",
		one + "tokn: x":                    `unknown field "tokn"`,
		one + "bump-revision: lots":        `bump-revision is "lots"`,
		one + "- {name: b, place: b}":      "either every member has peer-urls or none does",
		one + "- {place: b}":               "member 2 needs a name",
		"members:\n- {name: a}":            "gives no member a place",
		"members:\n- {name: 01, place: a}": "put it in quotes",
		one + "token: 1e3":                 "put it in quotes",
		one + "---\n" + one:                "more than one YAML document",
		one + "- {name: a, peer-urls: 'http://127.0.0.1:2'}": "names a twice",
	} {
		fixtures.WriteFile(t, filepath.Join(tool.dir, "cluster.yaml"), content)
		tool.expect(exitUsage, "restore", "--cluster", "cluster.yaml").says("cluster.yaml", cause)
	}
}

// topologyOneToFive grows a lone member to five, each with its WAL apart, from a cluster file.
func topologyOneToFive(t *testing.T, place func(i int, dir string) string, flags ...string) {
	r := fixtures.Incident(t, "stale-db")
	c := fixtures.NewCluster(t, r.Judging(), 5, 0)
	c.Members[0].Dir = r.Path("m1")
	file := []string{"token: grown", "members:"}
	for i, m := range c.Members {
		wal := filepath.Join(t.TempDir(), "wal")
		m.Flags = []string{"--wal-dir=" + wal}
		file = append(file, fmt.Sprintf("- name: %s\n  place: %s\n  wal-dir: %s\n  peer-urls: [%s]", m.Name, place(i, m.Dir), wal, m.PeerURL))
	}
	fixtures.WriteFile(t, r.Path("cluster.yaml"), strings.Join(file, "\n"))
	in(t, r.Dir).ok(slices.Concat([]string{"restore", "--cluster", "cluster.yaml", "--apply"}, flags)...).
		says("Data lost: none", "token grown", "--name=m5", "--listen-peer-urls="+c.Members[4].PeerURL, c.Members[4].Flags[0])
	c.Judge(r.Acknowledged)
	members, err := c.Client().MemberList(t.Context())
	fixtures.Must(t, err)
	same(t, "the number of members", len(members.Members), 5)
}

func TestTopologyOneToFive(t *testing.T) {
	t.Parallel()
	topologyOneToFive(t, func(_ int, dir string) string { return dir })
}

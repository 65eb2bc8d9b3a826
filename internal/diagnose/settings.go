package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
)

// settingsRules judge how the node is set to start etcd.
var settingsRules = []Rule{{
	ID:   "flag-and-variable",
	Doc:  "The node gives etcd a setting both as a flag and as an `ETCD_*` variable. From 3.4 that is fatal, even if the values agree.",
	Logs: []string{"is shadowed by corresponding command-line flag"},
	Fix:  "Take away one of the two. Nothing is lost.",
	Run: func(c *Case) *Problem {
		if c.Node == nil || !c.Boot.Version.AtLeast(4, 0) {
			return nil
		}
		both := c.Node.Shadowed()
		if len(both) == 0 {
			return nil
		}
		return &Problem{
			Severity: Error,
			Summary:  "etcd is given " + prose.Count(len(both), "setting") + " both as a flag and as a variable, and dies on that.",
			Evidence: xslices.Map(both, func(v distro.Variable) string {
				return fmt.Sprintf("--%s in %s, and %s in %s", v.Flag, c.Node.Origin, v.Name(), v.File)
			}),
			Risk:   "Nothing is lost.",
			WayOut: advice.Unshadow(c.Source, both),
		}
	},
}, {
	ID: "peer-url-changed", Live: true,
	Doc: "The node's configuration gives a peer URL other than the one that the cluster has recorded for this member. " +
		"On k3s and rke2 that is `node-ip`, or else the address that etcd last listened on, and the server does not come up.",
	Logs: []string{"this server is a not a member of the etcd cluster"},
	Fix:  "Run `etcdctl member update` while there is a quorum. Otherwise run `restore` with the new addresses. No key is lost.",
	Run: func(c *Case) *Problem {
		self, ok := c.Self()
		if !ok || c.Node == nil || len(c.Node.PeerURLs) == 0 {
			return nil
		}
		unexpanded := strings.Contains(c.Node.PeerURLs[0], "$")
		recorded := slices.ContainsFunc(c.Node.PeerURLs, func(u string) bool { return slices.Contains(self.PeerURLs, u) })
		if unexpanded || recorded {
			return nil
		}
		moved := etcd.Member{Name: self.Label(), PeerURLs: c.Node.PeerURLs}
		f := &Problem{
			Severity: Warning,
			Summary:  "The member's peer URL has changed, and its cluster has not been told.",
			Risk:     "Nothing is lost. Certificates may need the new address.",
			Evidence: []string{"recorded: " + strings.Join(self.PeerURLs, ","), c.Node.Origin + ": " + strings.Join(moved.PeerURLs, ",")},
			WayOut: c.changeMembers("Tell the cluster, while its other members have a quorum.",
				"update", self.ID.String(), "--peer-urls="+strings.Join(moved.PeerURLs, ",")),
		}
		if c.Node.IsRancher() {
			f.Severity, f.Risk = Error, "Nothing is lost."
			f.Consequences = []string{string(c.Node.Distro) + " waits for ever with: this server is a not a member of the etcd cluster"}
		}
		if c.SingleMember() {
			f.WayOut = advice.Run(shell.Rescue("restore", c.Name, "--initial-cluster", cluster.InitialCluster([]etcd.Member{moved})))
		}
		return f
	},
}, {
	ID: "force-new-cluster",
	Doc: "The node is set to start with `--force-new-cluster`, which drops entries past the commit index, keeps the old cluster ID, " +
		"and panics on a learner.",
	Logs: []string{"removed all voters", "adjusted commit index"},
	Fix:  "Remove the flag, and use `restore`.",
	Run: func(c *Case) *Problem {
		if c.Node == nil || c.Node.Flags["force-new-cluster"] != "true" {
			return nil
		}
		f := &Problem{
			Severity: Warning,
			Summary:  "etcd is set to start with --force-new-cluster, and will cut itself off from its peers at every start.",
			Evidence: []string{"in " + c.Node.Origin},
		}
		if self, _ := c.Self(); self.Learner {
			f.Severity, f.Consequences = Error, []string{"this member is a learner, so etcd panics with: removed all voters"}
		}
		if dropped := c.Boot.Last - min(c.Boot.Commit, c.Boot.Last); dropped > 0 {
			f.Risk = "It drops " + prose.Count(int(dropped), "entry") + " past the commit index, which may have been acknowledged."
		}
		f.WayOut = advice.NewCluster{Sources: []*facts.Source{c.Source}, Cluster: c.Membership, Flags: c.flags()}
		return f
	},
}}

package diagnose

import (
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var k3sRules = []Rule{{
	ID: "k3s-tombstone", Live: true,
	Doc: "The data dir holds the file `tombstone`, which k3s and rke2 write when their member is removed. At the next start they move " +
		"the whole dir to `etcd-backup-TIME` and join afresh. With no `server:` to join, they found an empty cluster or refuse to start.",
	Logs: []string{"tombstone file has been detected", "This node has been removed from the cluster"},
	Fix: "Rename the file. If the other members still serve, replace this one; if not, restore. " +
		"`repair` and `restore` refuse while the file is there.",
	Run: func(c *Case) *Problem {
		if !c.Tombstone {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "The data dir holds a tombstone, so k3s or rke2 will move it away at the next start.",
			Evidence: []string{path.Join(c.Dir, "tombstone")},
			Risk:     "The data is still here. With no server to join, some releases would found an empty cluster in its place.",
			WayOut: advice.Prerequisite{Steps: advice.Do("Set the file aside. It comes back if the other members have removed this one.",
				advice.On(c.Name, k3s.LiftTombstone(c.Dir))...)},
		}
		if c.Holder != nil {
			f.Severity = Warning
		}
		if n := c.Node; n.IsRancher() && n.Server.JoinURL != "" {
			f.Risk = "The data is still here. The server would drop it, and copy that of " + n.Server.JoinURL + "."
		}
		return f
	},
}, {
	ID: "k3s-token", Kinds: everyKind,
	Doc: "The token of a k3s or rke2 server does not open the bootstrap record in its datastore or backup. " +
		"The token is that of `--token-file`, else of the server's configuration, else of its `token` file.",
	Logs: []string{"bootstrap data already found and encrypted with different token", "token does not exist, please pass --token"},
	Fix:  "Use the original token. Without it the objects stay readable, but not the CA keys or the key that encrypts Secrets.",
	Run: func(c *Case) *Problem {
		if c.K3s == nil || c.K3s.Token == k3s.Fits {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "The bootstrap record was encrypted with another token.",
			Evidence: []string{"the token in " + c.K3s.Origin + " does not hash to the record's name"},
			Risk: "The objects are whole. Without the token, the record's CA keys and encryption key are lost, " +
				"unless the server's tls and cred folders still have them.",
			WayOut: advice.Do("Find the original token, in server/token on another server or in a backup, and test it. Then start with it.",
				shell.Rescue("diagnose", c.Name, "--token-file", "TOKEN_FILE")),
		}
		switch c.K3s.Token {
		case k3s.Missing:
			f.Severity, f.Summary = Warning, "The datastore has a bootstrap record, and the server has no token to open it with."
			f.Evidence = []string{"there is none in " + path.Join(c.K3s.Server, "token") + " or in the configuration"}
		case k3s.Wrong:
			if slices.Contains(runnableKinds, c.Kind) {
				f.WayOut = advice.Prerequisite{Steps: advice.Do("Find the original token, in server/token on another server or in a backup. " +
					"Test it with diagnose --token-file, and give it to the server.")}
			}
		case k3s.NoRecord:
			return &Problem{Severity: Info, Summary: "The store has no bootstrap record, so no token can be checked against it."}
		case k3s.RecordDamaged:
			f.Summary = "The bootstrap record is damaged."
			f.Evidence = []string{"it is named after the token in " + c.K3s.Origin + ", and does not decrypt with it"}
			f.WayOut = advice.Do("Look for a sound version of it in a backup.", shell.Rescue("get", anyBackup, k3s.Prefix, "--prefix"))
		default:
		}
		return f
	},
}, {
	ID: "k3s-files-newer", Kinds: everyKind,
	Doc: "Files in a k3s or rke2 server's `tls` or `cred` differ from the bootstrap record and are newer, " +
		"or the cluster still has an old member with this node's name. " +
		"For a backup it is `info`, since `--cluster-reset` replaces the files.",
	Logs: []string{"newer than datastore and could cause a cluster outage", "duplicate node name found"},
	Fix:  "Move the files away, and the server writes them again from the record; or remove the old member. No key is lost.",
	Run: func(c *Case) *Problem {
		if c.K3s == nil {
			return nil
		}
		if len(c.K3s.Newer) == 0 {
			return c.namesake()
		}
		var moves []shell.Command
		for _, name := range c.K3s.Newer {
			file := path.Join(c.K3s.Server, name)
			moves = append(moves, advice.On(c.Name, shell.Run("mv", "-n", file, file+".newer"))...)
		}
		f := &Problem{
			Severity: Error,
			Summary: "The server has " + prose.Count(len(c.K3s.Newer), "file") + " newer than the datastore's copy, " +
				"and refuses to start with that.",
			Evidence: c.K3s.Newer,
			Risk:     "No key is lost. Certificates and passwords go back to those in the datastore.",
			WayOut:   advice.Prerequisite{Steps: advice.Do("Move the files aside, and the server writes them again.", moves...)},
		}
		if c.Kind == source.Backup {
			f.Severity, f.Summary = Info, "The server's files are newer than this backup's copy of them."
			f.WayOut = advice.Do("A restore with --cluster-reset replaces them. After any other, move them aside.", moves...)
		}
		return f
	},
}, {
	ID: "kine-migration", Kinds: runnableKinds,
	Doc: "k3s has both `state.db` and an etcd data dir, and etcd has fewer than half the keys. " +
		"k3s renames the database once it has moved it, and never tries again while the data dir is there.",
	Logs: []string{"Migrating content from sqlite to etcd"},
	Fix: "Move the data dir aside and start k3s with `--cluster-init` again. " +
		"Whatever has been written to etcd since is only in that folder.",
	Run: func(c *Case) *Problem {
		m := c.Migration
		if m == nil || m.KineKeys < 2 || 2*m.EtcdKeys >= m.KineKeys {
			return nil
		}
		return &Problem{
			Severity: Error,
			Summary:  "The move from SQLite to etcd did not finish, and k3s now starts on the nearly empty etcd.",
			Evidence: []string{
				fmt.Sprintf("%s has %s", m.Database, prose.Count(m.KineKeys, "key")),
				fmt.Sprintf("%s has %s", m.DataDir, prose.Count(m.EtcdKeys, "key")),
			},
			Risk: "The cluster's objects are in state.db. Do not remove it.",
			WayOut: advice.Do("Move etcd's folder aside, then start k3s with --cluster-init, and it tries again.",
				advice.On(c.Name, append(c.stop(), shell.Run("mv", "-nT", m.DataDir, m.DataDir+"-failed"))...)...),
		}
	},
}}

// namesake finds a member that an earlier install of this node left in the cluster.
func (c *Case) namesake() *Problem {
	own := advice.RancherNode(c.K3s.Name)
	for _, member := range c.membership().Members {
		sameNode := own != "" && advice.RancherNode(member.Name) == own
		if sameNode && member.Name != c.K3s.Name && member.ID != c.ID() {
			return &Problem{
				Severity: Warning,
				Summary:  "The cluster still has an old member with this node's name.",
				Risk:     "No key is lost.",
				Evidence: []string{fmt.Sprintf("this server is %s, and member %s is %s", c.K3s.Name, member.ID, member.Name)},
				WayOut:   c.changeMembers("Remove it, while the other servers have a quorum.", "remove", member.ID.String()),
			}
		}
	}
	return nil
}

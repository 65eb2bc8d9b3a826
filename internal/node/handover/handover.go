// Package handover spells out how a distribution that owns etcd's membership restores a snapshot from this tool. The
// steps follow each one's source. In each, nothing is destroyed until every placeholder has been used.
package handover

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Cluster is the one to restore.
type Cluster struct {
	// Place is a data dir as the operator named it, and Node its host's configuration. The restore starts from that host.
	Place string
	Node  *distro.Node
	// Self is that dir's member. It and the rest are zero where they are not known.
	Self    etcd.Member
	Members []etcd.Member
	Version etcd.Version
}

// Steps are commands that each depend on the last, and what the operator must know of them.
type Steps struct {
	Text     string
	Commands []shell.Command
}

// Export writes a snapshot and restores it. args are the sources, and any flags of export.
func (c Cluster) Export(args ...string) Steps {
	const file = "rescued.db"
	steps := c.Restore(file)
	steps.Commands = slices.Insert(steps.Commands, 0, shell.Rescue("export").With(args...).With("--to", file))
	return steps
}

// Restore restores a snapshot that is on the operator's machine. It is zero unless the node owns its membership.
func (c Cluster) Restore(file string) Steps {
	if !c.Node.OwnsMembership() {
		return Steps{}
	}
	file = shell.NoFlag(file)
	switch {
	case c.Node.Distro == distro.Talos:
		return c.onTalos(file)
	case !c.Node.Live:
		return Steps{Text: fmt.Sprintf("%s restores on a running node, and this disk is only mounted here. "+
			"Its restore takes the export in place of a backup.", c.Node.Distro)}
	case c.Node.Distro == distro.OpenShift:
		return c.onOpenShift(file)
	}
	return c.onKOps(file)
}

func (c Cluster) address() remote.Address {
	a, _ := remote.Parse(c.Place) // a place that was opened has an address that parses
	return a
}

// others are the members on other hosts. If nothing is known of them, a placeholder stands for them.
func (c Cluster) others() []etcd.Member {
	if len(c.Members) == 0 {
		return []etcd.Member{{PeerURLs: []string{"https://OTHER_NODE"}}}
	}
	return slices.DeleteFunc(slices.Clone(c.Members), func(m etcd.Member) bool { return m.ID == c.Self.ID })
}

const lostHosts = " Leave out the lines of a host that is gone."

// onOpenShift follows cluster-etcd-operator's bindata/etcd/cluster-restore.sh. That takes the last snapshot*.db of a folder,
// so the export gets a folder of its own. Up to 4.22 it stops half-way if the data dir holds any file that it does not know.
func (c Cluster) onOpenShift(file string) Steps {
	n, here, pod := c.Node, c.address(), c.Node.OpenShiftPod()
	folder, backups := path.Join(n.Root, "/home/core/assets/rescued"), path.Join(n.Root, "/home/core/assets/backup")
	archive := `"$(ls -v ` + shell.Quote(backups) + `/static_kuberesources*.tar.gz | tail -n 1)"`
	commands := here.Commands(slices.Concat(
		[]shell.Command{
			shell.Run("mkdir", "-p", "-m", "700", folder),
			shell.Script("cp " + archive + " " + shell.Quote(path.Join(folder, "static_kuberesources.tar.gz"))),
		},
		shell.Save(shell.Run("cat", file), path.Join(folder, "snapshot_rescued.db")))...)

	var empty, start []shell.Command
	for _, m := range c.others() {
		there := here.Beside(m.Host())
		commands = append(commands, there.Commands(pod.Stop()...)...)
		empty = append(empty, there.Commands(shell.EmptyInto(n.DataDir, distro.Aside(n.DataDir, m.ID)))...)
		start = append(start, there.Commands(pod.Start())...)
	}
	// The script reads from revision.json how far to raise the revision.
	restore := append(pod.Stop(), shell.EmptyInto(n.DataDir, distro.Aside(n.DataDir, c.Self.ID), "revision.json"),
		shell.Run("/usr/local/bin/cluster-restore.sh", n.OnHost(folder)))
	return Steps{
		"Its script also needs the static pod archive of a backup of the same z-stream release, " +
			"which is taken from " + backups + ". Each node's old data is kept beside its data dir." + lostHosts +
			" Some releases need more steps afterwards; see \"Restoring to a previous cluster state\" in the manual for yours.",
		slices.Concat(commands, empty, here.Commands(restore...), start, []shell.Command{distro.AwaitOpenShift()}),
	}
}

// onTalos wipes every member first, since Talos refuses a bootstrap while the data dir holds anything (Bootstrap in its
// internal/app/machined/internal/server/v1alpha1), and a member that kept its data would not join.
func (c Cluster) onTalos(file string) Steps {
	own := cmp.Or(c.Self.Host(), "NODE_ADDRESS")
	nodes := append(xslices.Map(c.others(), etcd.Member.Host), own)
	var commands []shell.Command
	if c.Node.Live && !c.address().IsRemote() {
		commands = append(commands, shell.Comment("The wipe would erase the export here. Copy it to the machine with your talosconfig, and go on there."),
			shell.Run("test", "!", "-e", path.Join(c.Node.DataDir, "member")))
	}
	commands = append(commands, shell.Run("test", "-s", file), distro.Talosctl(strings.Join(nodes, ","), "version"))
	commands = append(commands, xslices.Map(nodes, distro.WipeTalos)...)
	return Steps{
		"This wipes the EPHEMERAL partition of every control-plane node, after which the export is the only copy of the data. " +
			"If etcd has a partition of its own, wipe ETCD instead." + lostHosts,
		append(commands, distro.Talosctl(own, "bootstrap", "--recover-from="+file)),
	}
}

// onKOps puts the export in the store as a backup, which is two files with fixed names (etcd-manager's pkg/backup).
// restore-backup only queues that name, and the leader reads the queue when it starts.
func (c Cluster) onKOps(file string) Steps {
	const name, folder = "rescued", "rescued.backup"
	n, here, store := c.Node, c.address(), cmp.Or(c.Node.Server.BackupStore, "BACKUP_STORE")
	version := "ETCD_VERSION"
	if c.Version.Known() {
		version = c.Version.Stored()
	}
	commands := []shell.Command{
		shell.Run("mkdir", "-p", "-m", "700", folder),
		shell.Line(shell.Join("gzip", "-c", file) + " > " + folder + "/etcd.backup.gz"),
		shell.Line(shell.Join("echo", `{"etcdVersion": "`+version+`"}`) + " > " + folder + "/_etcd_backup.meta"),
	}
	if !c.Version.Known() {
		// etcd-manager would find the fault only after it had made a new, empty cluster.
		commands = append(commands, shell.Run("grep", "-q", `"3\.`, folder+"/_etcd_backup.meta"))
	}
	commands = append(commands, upload(folder, strings.TrimSuffix(store, "/")+"/"+name),
		shell.Run("etcd-manager-ctl", "--backup-store="+store, "restore-backup", name))
	restart := shell.Script("crictl ps -q --name etcd-manager | xargs -r crictl stop")
	for _, m := range c.others() {
		commands = append(commands, here.Beside(m.Host()).Commands(restart)...)
	}
	if n.Etcd.Aside != "" {
		restart = shell.Run("mv", n.Etcd.Aside, n.Etcd.Manifest)
	}
	return Steps{
		"The export goes into the backup store under the name " + name + ", and etcd-manager restores it when it restarts." + lostHosts,
		append(commands, here.Commands(restart)...),
	}
}

// upload copies a folder's files into a store.
func upload(folder, to string) shell.Command {
	switch kind, _, _ := strings.Cut(to, "://"); kind {
	case "s3":
		return shell.Run("aws", "s3", "cp", "--recursive", folder, to)
	case "gs":
		return shell.Run("gcloud", "storage", "rsync", folder, to)
	}
	return shell.Run("UPLOAD_FOLDER", folder, to)
}

package advice

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// DistroReplacement makes one member join afresh while the others serve, on a distribution that adds members itself.
// It also grows a cluster that was restored onto one node.
//
// The steps keep one order. The first asks the running cluster and changes nothing, so a wrong address, a placeholder or
// a lost quorum stops them all. The settings are made to join before the data goes, so no start in between founds a cluster.
type DistroReplacement struct {
	// Member's data dir may be missing. Its Node is nil if the distribution is not installed there.
	Member *facts.Source
	// Self is the member's entry in the cluster. Its ID is 0 if the cluster does not list it.
	Self etcd.Member
	// Peers are the other voters.
	Peers []etcd.Member
	// Peer is a running one that the operator has named, or nil.
	Peer *facts.Source
}

// Spell implements WayOut.
func (r DistroReplacement) Spell() Steps {
	n := r.Member.Node
	switch {
	case n == nil && r.Peer != nil && r.Peer.Node != nil && r.Peer.Node.Distro == distro.Talos:
		return r.onTalos() // nothing runs on the node itself
	case n == nil && r.Peer != nil && r.Peer.Node != nil:
		return Do(fmt.Sprintf("Nothing on this host is set up to run etcd here. Install %s on it as a new control-plane node "+
			"that joins through %s, and not as the first of a cluster.", r.Peer.Node.Distro, r.peerAddress()))
	case !n.JoinsByItself():
		return Steps{}
	case n.Distro == distro.Talos:
		return r.onTalos()
	case !n.Live:
		return Do(fmt.Sprintf("%s replaces a member through its own services, and this disk is only mounted here. "+
			"Boot its host, and ask again there.", n.Distro))
	case n.IsRancher():
		return r.onRancher(n)
	case n.Distro == distro.K0s:
		return r.onK0s(n)
	case n.Distro == distro.OpenShift:
		return r.onOpenShift(n)
	}
	return r.onKOps(n)
}

// rancherName splits the name of a k3s or rke2 member into the node's name and the part that changes at each join.
var rancherName = regexp.MustCompile(`^(.+)-[0-9a-f]{8}$`)

// RancherNode is the Kubernetes node of a k3s or rke2 member, or "" if the name is not of their making.
func RancherNode(member string) string {
	if m := rancherName.FindStringSubmatch(member); m != nil {
		return m[1]
	}
	return ""
}

// onRancher follows Start and join in k3s's pkg/etcd/etcd.go: with no WAL it joins if it has a server, and else founds a
// cluster. It refuses to join while a member of the same node is listed.
func (r DistroReplacement) onRancher(n *distro.Node) Steps {
	text := fmt.Sprintf("While the other members have a quorum, have %s join again; it copies its data from them. "+
		"Without a server to join it would found an empty cluster, so that is set first. Its snapshots stay where they are.", n.Distro)
	if n.Server.JoinURLInUnit {
		text += fmt.Sprintf(" Its unit gives --server %s, which wins over any file, so that server must be running.", n.Server.JoinURL)
	}
	kubectl := r.rancherKubectl(n)
	node := "node/" + cmp.Or(RancherNode(r.Self.Name), RancherNode(n.Name), "NODE_NAME")
	commands := r.onPeer(kubectl("get", "--raw=/readyz/etcd"))
	if r.listed() {
		commands = r.onPeer(kubectl("get", node))
	}

	settings := []string{"server: https://" + net.JoinHostPort(r.peerAddress(), strconv.Itoa(r.peerNode().Server.Port))}
	dropIns := n.Server.Config + ".d"
	commands = append(commands, r.here(shell.Run("mkdir", "-p", dropIns))...)
	if !n.Server.HasToken {
		file := path.Join(path.Dir(n.Server.Config), "join-token")
		token := shell.Run("cat", path.Join(rancherServerDir(r.peerNode()), "token"))
		commands = append(commands, r.fetch(token, file)...)
		settings = append(settings, "token-file: "+n.OnHost(file))
	}
	commands = append(commands, r.here(shell.WriteLines(path.Join(dropIns, "zz-rejoin.yaml"), settings...))...)
	commands = append(commands, r.here(service.StopCommands(n)...)...)
	if r.listed() {
		// Deleting the Node would do it too, and lose its labels and taints (pkg/etcd/member_controller.go).
		removed := fmt.Sprintf(`--for=jsonpath={.metadata.annotations.etcd\.%s\.cattle\.io/removed-node-name}=%s`, n.Distro, r.Self.Name)
		commands = append(commands, r.onPeer(
			kubectl("annotate", "--overwrite", node, fmt.Sprintf("etcd.%s.cattle.io/remove=true", n.Distro)),
			kubectl("wait", node, removed, "--timeout=3m"))...)
	}
	// The unit is ready only once its member votes, so this start waits for that.
	return Do(text, append(commands, r.here(append(r.setDataAside(n), shell.Run("systemctl", "start", n.Etcd.Unit))...)...)...)
}

// rancherServerDir is the folder that holds db, tls and token.
func rancherServerDir(n *distro.Node) string { return path.Dir(path.Dir(n.DataDir)) }

func (r DistroReplacement) rancherKubectl(n *distro.Node) func(args ...string) shell.Command {
	program := []string{"k3s", "kubectl"}
	if n.Distro == distro.RKE2 {
		program = []string{path.Join(rancherServerDir(r.peerNode()), "../bin/kubectl"), "--kubeconfig=/etc/rancher/rke2/rke2.yaml"}
	}
	return func(args ...string) shell.Command { return shell.Run(slices.Concat(program, args)...) }
}

// onK0s follows k0s's cmd/controller/controller.go: with no db it joins if it has a token, and else founds a cluster. Its
// etcd takes clients only on loopback, so the old member is removed on a peer.
func (r DistroReplacement) onK0s(n *distro.Node) Steps {
	home, unit := path.Dir(n.DataDir), n.Etcd.Unit
	k0s := func(args ...string) shell.Command {
		if peerHome := path.Dir(r.peerNode().DataDir); peerHome != "/var/lib/k0s" {
			args = append(args, "--data-dir="+peerHome)
		}
		return shell.Run(append([]string{"k0s"}, args...)...)
	}
	file := cmp.Or(n.Server.TokenFile, path.Join(home, "join-token"))
	commands := slices.Concat(r.onPeer(k0s("etcd", "member-list")), r.fetch(k0s("token", "create", "--role=controller", "--expiry=1h"), file))
	if n.Server.TokenFile == "" {
		edit := `/^ExecStart=/{/--token-file/!s|$| --token-file=` + n.OnHost(file) + `|}`
		commands = append(commands, r.here(
			shell.Run("sed", "-i", edit, cmp.Or(n.Server.Config, "UNIT_FILE")), shell.Run("systemctl", "daemon-reload"),
			// A drop-in may override the line that was edited.
			shell.Script(shell.Join("systemctl", "show", "--property=ExecStart", unit)+" | grep -q -e --token-file"))...)
	}
	commands = append(commands, r.here(service.StopCommands(n)...)...)
	if r.listed() {
		commands = append(commands, r.onPeer(k0s("etcd", "leave", "--peer-address="+r.Self.Host()))...)
	}
	commands = append(commands, r.here(r.setDataAside(n)...)...)
	// Older releases do not join while they have the CA's key, and every release is sent it again when it joins.
	caKey := path.Join(home, "pki", "ca.key")
	commands = append(commands, r.here(
		shell.Script("test ! -e "+shell.Quote(caKey)+" || "+shell.Join("mv", caKey, caKey+".old")), shell.Run("systemctl", "start", unit))...)
	return Do("While the other members have a quorum, have k0s join again; it copies its data from them. "+
		"Without a join token it would found an empty cluster, so it is given a new one first.", commands...)
}

// onTalos needs no change of settings, since Talos founds a cluster only on talosctl bootstrap.
func (r DistroReplacement) onTalos() Steps {
	own := r.Self.Host()
	if self, known := r.Member.Self(); own == "" && known {
		own = self.Host()
	}
	own = cmp.Or(own, "NODE_ADDRESS")
	commands := []shell.Command{distro.Talosctl(own, "version"), distro.Talosctl(r.peerAddress(), "etcd", "snapshot", "before-replacement.db")}
	if r.listed() {
		commands = append(commands, distro.Talosctl(r.peerAddress(), "etcd", "remove-member", r.Self.ID.String()))
	}
	return Do("While the other members have a quorum, wipe this node's EPHEMERAL partition, and Talos joins again. "+
		"That erases the member's files, and all else under /var. If etcd has a partition of its own, wipe ETCD instead.",
		append(commands, distro.WipeTalos(own))...)
}

// onOpenShift relies on the operator, which adds a node whose etcd container runs and is not ready
// (cluster-etcd-operator's pkg/operator/clustermembercontroller). Until then the pod waits, and starts no etcd.
func (r DistroReplacement) onOpenShift(n *distro.Node) Steps {
	etcdctl := func(args ...string) shell.Command {
		peerPod := "etcd-" + cmp.Or(r.peer().Name, "PEER_NODE")
		return shell.Run(append([]string{"oc", "-n", "openshift-etcd", "exec", peerPod, "-c", "etcdctl", "--", "etcdctl"}, args...)...)
	}
	pod := n.OpenShiftPod()
	commands := append([]shell.Command{etcdctl("get", "health")}, r.here(pod.Stop()...)...)
	if r.listed() {
		commands = append(commands, etcdctl("member", "remove", r.Self.ID.String()))
	}
	commands = append(commands, r.here(append(r.setDataAside(n), pod.Start())...)...)
	return Do("While the other members have a quorum, empty this one's data dir, and OpenShift's operator adds it again. "+
		"Run oc as a cluster administrator.", append(commands, distro.AwaitOpenShift())...)
}

// onKOps empties the volume, after which etcd-manager's leader adds the peer to a cluster that is one short
// (pkg/controller/controller.go). Only its latest releases remove the old member themselves.
func (r DistroReplacement) onKOps(n *distro.Node) Steps {
	const text = "While the other members have a quorum, empty this one's volume, and etcd-manager adds it again."
	if n.Etcd.Manifest == "" {
		return Do(text + " The manifest of its etcd-manager was not found, so it cannot be stopped from here. " +
			"With it stopped, remove the member with etcdctl, and move state and data off the volume.")
	}
	const pki = "/srv/kubernetes/kube-apiserver/"
	etcdctl := func(args ...string) shell.Command {
		endpoint := cmp.Or(slices.Concat(r.peer().ClientURLs, []string{"PEER_CLIENT_URL"})...)
		return shell.Run(append([]string{
			"etcdctl", "--endpoints=" + endpoint,
			"--cacert=" + pki + "etcd-ca.crt", "--cert=" + pki + "etcd-client.crt", "--key=" + pki + "etcd-client.key",
		}, args...)...)
	}
	parked, volume := cmp.Or(n.Etcd.Aside, distro.Parked(n.Etcd.Manifest)), distro.KOpsVolume(n.DataDir)
	commands := []shell.Command{etcdctl("get", "health")}
	if n.Etcd.Aside == "" {
		commands = append(commands, shell.Run("mkdir", "-p", path.Dir(parked)).And("mv", n.Etcd.Manifest, parked))
	}
	// The node's other etcd-manager has a container of the same name, so this one's etcd is known by its lock.
	if r.Member.DB != nil || r.Member.Holder != nil {
		commands = append(commands, shell.Run("flock", "--wait", "300", path.Join(n.DataDir, "member", "snap", "db"), "true"))
	}
	if r.listed() {
		commands = append(commands, etcdctl("member", "remove", r.Self.ID.String()))
	}
	aside := path.Join(volume, "old-"+r.Member.ID().String())
	commands = append(commands,
		shell.Run("mkdir", "-p", aside).And("find", volume, "-maxdepth", "1",
			"(", "-name", "state", "-o", "-name", "data", "-o", "-name", "data-trashcan", ")", "-exec", "mv", "-t", aside, "{}", "+"),
		shell.Run("mv", parked, n.Etcd.Manifest))
	return Do(text+" The host needs etcdctl.", r.here(commands...)...)
}

func (r DistroReplacement) listed() bool { return r.Self.ID != 0 }

// setDataAside empties the data dir into a folder beside it.
func (r DistroReplacement) setDataAside(n *distro.Node) []shell.Command {
	if m := r.Member; m.DB == nil && m.WAL == nil && len(m.Files) == 0 {
		return nil
	}
	return []shell.Command{shell.EmptyInto(n.DataDir, distro.Aside(n.DataDir, r.Member.ID()))}
}

// fetch saves what a command prints on the peer in a file on the member's host, which only its owner can read.
func (r DistroReplacement) fetch(source shell.Command, file string) []shell.Command {
	return r.here(shell.Save(r.onPeer(source)[0], file)...)
}

func (r DistroReplacement) here(commands ...shell.Command) []shell.Command {
	return On(r.Member.Name, commands...)
}

func (r DistroReplacement) onPeer(commands ...shell.Command) []shell.Command {
	if r.Peer != nil {
		return On(r.Peer.Name, commands...)
	}
	own, _ := remote.Parse(r.Member.Name) // it has been opened, so it parses
	return own.Beside(r.peerAddress()).Commands(commands...)
}

// peer is the member to join through. It is zero if none is known.
func (r DistroReplacement) peer() etcd.Member {
	if r.Peer != nil {
		if at := slices.IndexFunc(r.Peers, func(m etcd.Member) bool { return m.ID == r.Peer.ID() }); at >= 0 {
			return r.Peers[at]
		}
		if self, known := r.Peer.Self(); known {
			return self
		}
	}
	if len(r.Peers) > 0 {
		return r.Peers[0]
	}
	return etcd.Member{}
}

func (r DistroReplacement) peerAddress() string { return cmp.Or(r.peer().Host(), "PEER_ADDRESS") }

// peerNode is how the peer is set up. One that was not looked at is taken to be as the member is.
func (r DistroReplacement) peerNode() *distro.Node {
	if r.Peer != nil && r.Peer.Node != nil {
		return r.Peer.Node
	}
	return r.Member.Node
}

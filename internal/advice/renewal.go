package advice

import (
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Renewal issues new certificates for one member, as its distribution does that. Its commands never stop an etcd: where
// a renewal takes a restart, that is left to the operator.
type Renewal struct {
	Source       *facts.Source
	Certificates []distro.Certificate
}

func hasAuthority(certificates []distro.Certificate) bool {
	return slices.ContainsFunc(certificates, func(c distro.Certificate) bool { return c.Role == distro.AuthorityCertificate })
}

// RenewsAtStart reports whether the node's server replaces these certificates by itself when it starts.
func RenewsAtStart(n *distro.Node, certificates []distro.Certificate) bool {
	return (n.IsRancher() || n.Distro == distro.K0s) && !hasAuthority(certificates)
}

// kubeadmNames are those that `kubeadm certs renew` takes.
var kubeadmNames = map[distro.CertificateRole]string{
	distro.ServerCertificate: "etcd-server", distro.PeerCertificate: "etcd-peer", distro.APIServerCertificate: "apiserver-etcd-client",
}

// Spell implements WayOut.
func (r Renewal) Spell() Steps {
	const oneAtATime = "on one server at a time, and only while the others have a quorum without it"
	n := r.Source.Node
	stopped := r.Source.Holder == nil && !r.Source.Supervised()
	switch {
	case hasAuthority(r.Certificates) && n.IsRancher():
		return Do(fmt.Sprintf("Replace the CA, as the documentation of `%s certificate rotate-ca` describes.", n.Distro))
	case hasAuthority(r.Certificates):
		return Do("Issue the CA's certificate again with the same key, put it on every member and API server, and restart them " + oneAtATime + ".")
	case n.IsRancher() && stopped && n.Live:
		return Do(fmt.Sprintf("%s issues new certificates when it next starts.", n.Distro), On(r.Source.Name, rancherRotation(n))...)
	case n.IsRancher():
		return Do(fmt.Sprintf("%[1]s issues new certificates as it starts. Stop %[2]s, run `%[1]s certificate rotate` and start it again, %[3]s.",
			n.Distro, n.Etcd.Unit, oneAtATime))
	case n.Distro == distro.K0s:
		return Do("k0s issues new certificates as it starts. Restart k0scontroller " + oneAtATime + ".")
	case n.Distro == distro.OpenShift:
		return Do("OpenShift's etcd operator issues these. Follow its procedure for expired control plane certificates.")
	case n.Certificates.KubeadmDir != "":
		return Do("Renew with kubeadm. etcd reads the new files at its next connection, and needs no restart.", On(r.Source.Name, r.kubeadm()...)...)
	}
	return Do("Issue new certificates from the same CA, into the same files. etcd reads them at its next connection, and needs no restart.")
}

func (r Renewal) kubeadm() (commands []shell.Command) {
	for _, c := range r.Certificates {
		words := []string{"kubeadm", "certs", "renew", kubeadmNames[c.Role]}
		if dir := r.Source.Node.Certificates.KubeadmDir; dir != "/etc/kubernetes/pki" {
			words = append(words, "--cert-dir", dir)
		}
		commands = append(commands, shell.Run(words...))
	}
	return commands
}

func rancherRotation(n *distro.Node) shell.Command {
	words := []string{string(n.Distro), "certificate", "rotate"}
	if home := n.OnHost(path.Join(n.DataDir, "../../..")); home != "/var/lib/rancher/"+string(n.Distro) {
		words = append(words, "--data-dir", home)
	}
	return shell.Run(words...)
}

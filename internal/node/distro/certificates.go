package distro

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// Certificates are those on which a node's etcd and its API server's connection to it depend.
type Certificates struct {
	// ReadAt is the time by the node's own clock. They are judged against it, so that a bundle says the same later.
	ReadAt time.Time     `json:"read_at"`
	Files  []Certificate `json:"files"`
	// KubeadmDir is kubeadm's --cert-dir, if they have its names and the authority's key is there to renew them with.
	KubeadmDir string `json:"kubeadm_dir,omitempty"`
}

// Certificate is the span in which one file is valid.
type Certificate struct {
	Role      CertificateRole `json:"role"`
	Path      string          `json:"path"`
	NotBefore time.Time       `json:"not_before"`
	NotAfter  time.Time       `json:"not_after"`
}

// CertificateRole is what a certificate is for.
type CertificateRole string

// The roles.
const (
	ServerCertificate    CertificateRole = "server"
	PeerCertificate      CertificateRole = "peer"
	AuthorityCertificate CertificateRole = "CA"
	// APIServerCertificate is the one with which the API server calls etcd.
	APIServerCertificate CertificateRole = "API server's client"
)

// certificates reads those that a node uses. local gives the path that a flag of etcd's names.
func (f *finder) certificates(n Node, local func(flags ...string) string) *Certificates {
	c := &Certificates{ReadAt: time.Now().UTC().Truncate(time.Second)}
	// etcd does not use a certificate that it is given for plain HTTP.
	usesTLS := func(flag string) bool { return n.Flags[flag] == "" || strings.Contains(n.Flags[flag], "https") }
	server := local("cert-file")
	if n.Distro == K0s && server == "" { // it builds etcd's flags itself
		pki := filepath.Join(filepath.Dir(n.DataDir), "pki", "etcd")
		server = filepath.Join(pki, "server.crt")
		c.read(PeerCertificate, filepath.Join(pki, "peer.crt"))
		c.read(AuthorityCertificate, filepath.Join(pki, "ca.crt"))
	}
	if usesTLS("listen-peer-urls") {
		c.read(PeerCertificate, local("peer-cert-file"))
		c.read(AuthorityCertificate, local("peer-trusted-ca-file"))
	}
	if server != "" && usesTLS("listen-client-urls") {
		c.read(ServerCertificate, server)
		c.read(AuthorityCertificate, local("trusted-ca-file"))
		own, pki := filepath.Dir(server), filepath.Dir(filepath.Dir(server))
		switch n.Distro {
		case K3s, RKE2:
			c.read(APIServerCertificate, filepath.Join(own, "client.crt"))
		case Kubeadm, K0s:
			c.read(APIServerCertificate, filepath.Join(pki, "apiserver-etcd-client.crt"))
		default:
		}
		onNode, _ := filepath.Rel(f.root, own) // it was found under the root
		if n.Distro == Kubeadm && strings.HasSuffix(server, "/etcd/server.crt") && f.exists(filepath.Join("/", onNode, "ca.key")) {
			c.KubeadmDir = pki
		}
	}
	if c.Files == nil {
		return nil
	}
	return c
}

// read adds a file, if it holds a certificate that can be read. Of a chain the first counts, and of several
// authorities the one that is valid longest, since a rotation leaves the old one beside the new.
func (c *Certificates) read(role CertificateRole, path string) {
	if path == "" || slices.ContainsFunc(c.Files, func(known Certificate) bool { return known.Role == role && known.Path == path }) {
		return
	}
	content, _ := textfile.Read(path) // one that cannot be read is not judged
	var found []Certificate
	for block, rest := pem.Decode([]byte(content)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			found = append(found, Certificate{role, path, cert.NotBefore, cert.NotAfter})
		}
	}
	if role == AuthorityCertificate {
		wait := func(ca Certificate) time.Duration { return max(ca.NotBefore.Sub(c.ReadAt), 0) }
		slices.SortFunc(found, func(a, b Certificate) int {
			return cmp.Or(cmp.Compare(wait(a), wait(b)), b.NotAfter.Compare(a.NotAfter))
		})
	}
	c.Files = append(c.Files, found[:min(len(found), 1)]...)
}

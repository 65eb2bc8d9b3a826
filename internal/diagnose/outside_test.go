package diagnose

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// gist is a lone member's findings, with the commands of the first and whether they must come before all else.
func gist(changes ...change) string {
	all := Run(Cases(&facts.Survey{Members: lone(changes...)}, Options{}))
	var ids []string
	for _, f := range all {
		if f.ID != "db-locked" {
			_, first := f.Need.(advice.Prerequisite)
			ids = append(ids, fmt.Sprint(f.Severity, " ", f.ID, " ", first, commands(&Problem{WayOut: f.Need})))
		}
	}
	return strings.Join(ids, "; ")
}

func TestCertificatesAreJudgedAtTheTimeOfReading(t *testing.T) {
	const day = 24 * time.Hour
	then := time.Date(2020, 3, 1, 0, 0, 0, 0, time.UTC)
	has := func(name distro.Name, role distro.CertificateRole, from, to time.Duration) change {
		return func(m *facts.Source) {
			m.Node = &distro.Node{Distro: name, DataDir: "/data/server/db/etcd", Live: true, Certificates: &distro.Certificates{
				ReadAt: then, Files: []distro.Certificate{{Role: role, NotBefore: then.Add(from), NotAfter: then.Add(to)}},
			}}
			if name == distro.Kubeadm {
				m.Node.Certificates.KubeadmDir = "/etc/kubernetes/pki"
			}
		}
	}
	const server, renew = distro.ServerCertificate, "[kubeadm certs renew etcd-server]"
	for name, c := range map[string]struct{ got, want string }{
		"valid":         {gist(has(distro.Kubeadm, server, -day, 31*day)), ""},
		"short-lived":   {gist(has(distro.Kubeadm, server, -day, day)), ""},
		"nearly over":   {gist(has(distro.Kubeadm, server, -340*day, 29*day)), "warning certificate-expiring false " + renew},
		"expired":       {gist(has(distro.Kubeadm, server, -9*day, -day)), "error certificate-expired true " + renew},
		"while running": {gist(has(distro.Kubeadm, server, -9*day, -day), running), "error certificate-expired true " + renew},
		"not yet valid": {gist(has(distro.Kubeadm, server, day, 99*day)), "error certificate-expired true []"},
		"the CA":        {gist(has(distro.Kubeadm, distro.AuthorityCertificate, -9*day, -day)), "error certificate-expired true []"},
		"with no peer":  {gist(has(distro.Systemd, distro.PeerCertificate, -9*day, -day)), "warning certificate-expired false []"},
		"k3s, stopped":  {gist(has(distro.K3s, server, -9*day, -day)), "warning certificate-expired false [k3s certificate rotate --data-dir /data]"},
		"k3s, running":  {gist(has(distro.K3s, server, -9*day, -day), running), "error certificate-expired true []"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}

func TestFilesAreHeldAgainstTheServicesUser(t *testing.T) {
	etcdUser := fileio.Owner{UID: 998, GID: 997}
	as := func(user distro.User, dirOwner fileio.Owner, db fileio.Stat) change {
		return func(m *facts.Source) {
			db.Name = "snap/db"
			m.Node, m.Files = &distro.Node{User: &user}, []fileio.Stat{db}
			m.Owner = fileio.Stat{UID: dirOwner.UID, Mode: fs.ModeDir | 0o700}
		}
	}
	plain, own, roots := distro.User{Owner: etcdUser}, fileio.Stat{UID: 998, Mode: 0o600}, fileio.Stat{Mode: 0o600}
	const chown = "error permissions true [chown -R -H 998:997 m1"
	for name, c := range map[string]struct{ got, want string }{
		"its own":           {gist(as(plain, etcdUser, own)), ""},
		"root's data dir":   {gist(as(plain, fileio.Owner{}, own)), chown + "]"},
		"root's db":         {gist(as(plain, etcdUser, roots)), chown + "]"},
		"a read-only db":    {gist(as(plain, etcdUser, fileio.Stat{UID: 998, Mode: 0o400})), chown + " chmod -R u+rwX m1]"},
		"by a group":        {gist(as(distro.User{Owner: etcdUser, Groups: []int{6}}, etcdUser, fileio.Stat{GID: 6, Mode: 0o660})), ""},
		"a service of root": {gist(as(distro.User{}, etcdUser, roots)), ""},
		"one that chowns":   {gist(as(distro.User{Owner: etcdUser, Adopts: true}, fileio.Owner{}, roots)), "info permissions false []"},
		"a closed parent":   {gist(as(distro.User{Owner: etcdUser, Barred: []string{"/srv"}}, etcdUser, own)), "error permissions true [chmod a+x /srv]"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}

package distro_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

const (
	passwd = "root:x:0:0::/root:/bin/sh\netcd:x:998:997::/var/lib/etcd:/bin/false\n"
	groups = "root:x:0:\netcd:x:997:\ncerts:x:50:other,etcd\ndisk:x:6:\n"
)

func TestWhoEtcdRunsAs(t *testing.T) {
	unit := func(settings string) files {
		return files{"/etc/systemd/system/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --data-dir /var/lib/etcd\n" + settings}
	}
	pod := func(dir, ofPod, ofContainer string) files {
		return files{dir + "/etcd.yaml": fmt.Sprintf("spec: {securityContext: {%s}, containers: [{name: etcd, securityContext: {%s}}]}", ofPod, ofContainer)}
	}
	const kubelet = "/etc/kubernetes/manifests"
	for name, c := range map[string]struct {
		node files
		want string
	}{
		"no User":                         {unit(""), "0:0 [] false"},
		"a name":                          {unit("User=etcd"), "998:997 [50] false"},
		"groups":                          {unit("User=etcd\nGroup=certs\nSupplementaryGroups=disk"), "998:50 [50 6] false"},
		"a number":                        {unit("User=1234"), "1234:1234 [] false"},
		"a name that passwd lacks":        {unit("User=ldap"), ""},
		"a dynamic user":                  {unit("DynamicUser=yes"), ""},
		"a dynamic one that is in passwd": {unit("DynamicUser=yes\nUser=etcd"), "998:997 [50] false"},
		"a state directory":               {unit("User=etcd\nStateDirectory=etcd"), "998:997 [50] true"},
		"full privileges":                 {unit("User=etcd\nExecStart=\nExecStart=+/usr/bin/etcd"), ""},
		"a container":                     {unit("User=etcd\nExecStart=\nExecStart=/usr/bin/docker run image /bin/etcd"), ""},
		"a pod":                           {pod(kubelet, "runAsUser: 5, runAsGroup: 6, supplementalGroups: [8]", "runAsUser: 7"), "7:6 [8] false"},
		"a pod that does not say":         {pod(kubelet, "", ""), ""},
		"rke2 under cis":                  {pod("/var/lib/rancher/rke2/agent/pod-manifests", "runAsUser: 998, runAsGroup: 997", ""), "998:997 [] true"},
		"k0s":                             {files{"/var/lib/k0s/etcd/member/snap/db": ""}, "998:0 [] true"},
	} {
		c.node["/etc/passwd"], c.node["/etc/group"] = passwd, groups
		root := c.node.lay(t)
		fixtures.Must(t, os.MkdirAll(root+"/var/lib/etcd", 0o700))
		got := ""
		if u := distro.Discover(root).Nodes[0].User; u != nil {
			got = fmt.Sprint(u.Owner, " ", u.Groups, u.Adopts)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLookupOwner(t *testing.T) {
	root := files{"/etc/passwd": passwd, "/etc/group": groups}.lay(t)
	for spec, want := range map[string]string{
		"etcd": "998:997", "998": "998:997", "etcd:certs": "998:50", "etcd:": "998:997", "5:6": "5:6", "nobody": "", "etcd:none": "", ":6": "", "-1": "",
	} {
		if owner, err := distro.LookupOwner(root, spec); (err != nil) != (want == "") || err == nil && owner.String() != want {
			t.Errorf("%s: got %v and %v, want %q", spec, owner, err, want)
		}
	}
}

func TestCertificatesThatCount(t *testing.T) {
	root := files{"/etc/systemd/system/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --cert-file /pki/server.crt --trusted-ca-file /pki/both.crt " +
		"--listen-peer-urls http://127.0.0.1:2380 --peer-cert-file /pki/server.crt"}.lay(t)
	fixtures.NewIssuer(t, root+"/pki/old", -2*time.Hour, -time.Hour)
	fixtures.NewIssuer(t, root+"/pki/next", 2*time.Hour, 9*time.Hour)
	fixtures.NewIssuer(t, root+"/pki/new", -time.Hour, 5*time.Hour).Issue(root+"/pki/server", -time.Hour, 3*time.Hour)
	var both strings.Builder
	for _, name := range []string{"old", "next", "new"} {
		content, _ := fixtures.ReadData(t, root+"/pki/"+name+".crt")
		both.Write(content)
	}
	fixtures.WriteFile(t, root+"/pki/both.crt", both.String())
	found, got := distro.Discover(root).Nodes[0].Certificates, ""
	for _, c := range found.Files {
		got += fmt.Sprintf("%s %s; ", c.Role, c.NotAfter.Sub(found.ReadAt).Round(time.Hour))
	}
	if want := "server 3h0m0s; CA 5h0m0s; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

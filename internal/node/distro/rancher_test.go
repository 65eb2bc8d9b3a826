package distro_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

const (
	k3sConfig  = "/etc/rancher/k3s/config.yaml"
	k3sUnit    = units + "/k3s.service"
	k3sService = "[Service]\nExecStart=/usr/local/bin/k3s server"
	k3sEtcd    = k3s + "/server/db/etcd"
)

func TestK3sToken(t *testing.T) {
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"a dollar sign inside a word":    {files{k3sUnit: k3sService + " --token 'pa$word'\n"}, "pa$word"},
		"a doubled one":                  {files{k3sUnit: k3sService + " --token $$x\n"}, "$x"},
		"a variable in braces":           {files{k3sUnit: k3sService + " --token=a${T}\nEnvironment=T=b\n"}, "ab"},
		"a variable alone":               {files{k3sUnit: k3sService + " $ARGS\nEnvironment=\"ARGS=--token c\"\n"}, "c"},
		"a token file beside a token":    {files{k3sConfig: "token: loses\ntoken-file: /t\n", "/t": "filed\n"}, "filed"},
		"even beside one that is a flag": {files{k3sUnit: k3sService + " --token loses\nEnvironment=K3S_TOKEN_FILE=/t\n", "/t": "filed\n"}, "filed"},
	} {
		c.files[k3sEtcd+"/member/snap/db"] = ""
		if s, _ := c.files.live(t); s.Token(&s.Nodes[0]).Secret != c.want {
			t.Errorf("%s: got %q, want %q", name, s.Token(&s.Nodes[0]).Secret, c.want)
		}
	}
}

// The file named config is that of the last start, and the next one writes it anew.
func TestWhatRancherStartsEtcdWith(t *testing.T) {
	const (
		name  = "name: n1-0badc0de\n"
		old   = name + "initial-advertise-peer-urls: https://10.0.0.1:2380\n"
		moved = "listen-peer-urls: https://127.0.0.1:2380,https://10.0.0.2:2380\n"
		reset = old + "listen-peer-urls: https://127.0.0.1:2380\nforce-new-cluster: true\n"
	)
	for title, c := range map[string]struct {
		files       files
		peer, force string
	}{
		"k3s, started again": {files{k3sEtcd + "/config": name + moved}, "https://10.0.0.2:2380", ""},
		"rke2, which repeats the first address": {files{
			rke2 + "/agent/pod-manifests/etcd.yaml": "<rke2-etcd.yaml",
			rke2 + "/server/db/etcd/config":         old + moved + "data-dir: " + rke2 + "/server/db/etcd\n",
		}, "https://10.0.0.2:2380", ""},
		"node-ip, changed since":  {files{k3sEtcd + "/config": old + moved, k3sConfig: "node-ip: fd00::3,10.0.0.3\n"}, "https://[fd00::3]:2380", ""},
		"just after a reset":      {files{k3sEtcd + "/config": reset}, "https://10.0.0.1:2380", ""},
		"told to force each time": {files{k3sEtcd + "/config": old, k3sConfig: "etcd-arg: [a=b, force-new-cluster=true]\n"}, "https://10.0.0.1:2380", "true"},
	} {
		s, _ := c.files.live(t)
		if n := s.Nodes[0]; strings.Join(n.PeerURLs, ",") != c.peer || n.Flags["force-new-cluster"] != c.force {
			t.Errorf("%s: peers reach it at %q, and its flags are %q", title, n.PeerURLs, n.Flags)
		}
	}
}

func TestAServerWithoutDataIsKnownOnlyAsAPlace(t *testing.T) {
	s, root := files{k3sUnit: k3sService + " --server https://cp1:7443 --https-listen-port 7443\n"}.live(t)
	want := distro.Server{Config: root + k3sConfig, JoinURL: "https://cp1:7443", JoinURLInUnit: true, Port: 7443}
	if n := s.At(root + k3sEtcd); len(s.Nodes) != 0 || !n.JoinsByItself() || n.Server != want {
		t.Fatalf("found %+v, and at its data dir %+v", s.Nodes, n)
	}
}

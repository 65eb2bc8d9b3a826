package distro_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

func TestFlagsThatClashWithVariables(t *testing.T) {
	const unit, start = units + "/etcd.service", "[Service]\nEnvironment=ETCD_DATA_DIR=/d ETCD_NAME=a\nExecStart="
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"none":                    {files{unit: start + "/usr/bin/etcd --quota-backend-bytes=1\n"}, ""},
		"equal values":            {files{unit: start + "/usr/bin/etcd --name a\n"}, "ETCD_NAME"},
		"an empty variable":       {files{unit: start + "/usr/bin/etcd --wal-dir /w\nEnvironment=ETCD_WAL_DIR=\n"}, "ETCD_WAL_DIR"},
		"one that is unset again": {files{unit: start + "/usr/bin/etcd --name a\nUnsetEnvironment=ETCD_NAME\n"}, ""},
		"a container's own":       {files{unit: start + "/usr/bin/docker run image etcd --name a\n"}, ""},
		"a config file":           {files{unit: start + "/usr/bin/etcd --name a --config-file /c\n", "/c": "data-dir: /d\n"}, ""},
		"Red Hat's unit":          {files{unit: "<redhat.service", "/etc/etcd/etcd.conf": "<etcd.env"}, "ETCD_DATA_DIR ETCD_NAME"},
		"OpenShift's pod":         {files{manifests + "/etcd-pod.yaml": "<openshift-etcd-pod.yaml"}, ""},
	} {
		s, _ := c.files.live(t)
		var got []string
		for _, v := range s.Nodes[0].Variables {
			if v.Shadowed {
				got = append(got, v.Name())
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAShellExpandsWhatSystemdLeaves(t *testing.T) {
	s, root := files{units + "/etcd.service": "[Service]\nEnvironment=D=/d\nExecStart=/bin/sh -c 'etcd --data-dir=$D/a --wal-dir=$$D/w'\n"}.live(t)
	if n := s.Nodes[0]; n.DataDir != root+"/d/a" || n.WALDir != root+"/d/w" {
		t.Fatal(told(s, root))
	}
}

func TestASettingIsSpeltAsTheNodeTakesIt(t *testing.T) {
	const unit, env = units + "/etcd.service", "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/bin/etcd"
	const asVariable, asFlag = "ETCD_NAME=b in /etc/etcd.env", "--name=b in " + unit
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"a variable":                {files{unit: env + " --data-dir=/d\n", "/etc/etcd.env": "ETCD_NAME=a\n"}, asVariable},
		"unset, among variables":    {files{unit: env + "\n", "/etc/etcd.env": "ETCD_DATA_DIR=/d\n"}, asVariable},
		"a flag, among variables":   {files{unit: env + " --name=a\n", "/etc/etcd.env": "ETCD_DATA_DIR=/d\n"}, asFlag},
		"unset, among flags":        {files{unit: env + " --data-dir=/d\n", "/etc/etcd.env": "ETCD_UNSUPPORTED_ARCH=arm64\n"}, asFlag},
		"a file that outranks both": {files{unit: env + " --config-file=/c\n", "/etc/etcd.env": "ETCD_NAME=a\n", "/c": "data-dir: /d\n"}, "name: b in /c"},
	} {
		s, root := c.files.live(t)
		if text, file := s.Nodes[0].Spell(distro.Setting{Flag: "name", Value: "b"}); text+" in "+strings.TrimPrefix(file, root) != c.want {
			t.Errorf("%s: got %s in %s, want %s", name, text, file, c.want)
		}
	}
}

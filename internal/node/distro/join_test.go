package distro_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// The right edits are written out here, since EditsToJoin itself asks discovery whether an edit has worked.
func TestEditsToJoin(t *testing.T) {
	const list = "a=https://a:2380,b=https://b:2380"
	const env, unit, dropIn, config = "/etc/etcd.env", units + "/etcd.service", units + "/etcd.service.d/join.conf", "/etc/etcd/etcd.conf.yml"
	const manifest, service = manifests + "/etcd.yaml", "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/bin/etcd\n"
	const start = "[Service]\nExecStart=/usr/bin/etcd "
	kubeadm := sample(t, "kubeadm-etcd.yaml")
	for name, c := range map[string]struct {
		files, want files
		refusal     string
	}{
		"kubeadm's first node": {files: files{manifest: kubeadm}, want: files{manifest: strings.NewReplacer(
			"    - --data-dir", "    - --initial-cluster-state=existing\n    - --data-dir",
			"--initial-cluster=cp1=https://10.77.0.1:2380", "--initial-cluster="+list).Replace(kubeadm)}},
		"an env file with quotes and old values in comments": {
			files: files{unit: service, env: "#ETCD_INITIAL_CLUSTER_STATE=old\nETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER_STATE=\"new\"\nETCD_INITIAL_CLUSTER='a=x'\n"},
			want:  files{env: "#ETCD_INITIAL_CLUSTER_STATE=old\nETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER_STATE=\"existing\"\nETCD_INITIAL_CLUSTER='" + list + "'\n"},
		},
		"a variable that is set twice": {
			files: files{unit: service, env: "ETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER=" + list + "\nETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER_STATE=new"},
			want:  files{env: "ETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER=" + list + "\nETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER_STATE=existing"},
		},
		"a drop-in that overrides the unit": {
			files: files{
				unit:   start + "--data-dir /var/lib/etcd --initial-cluster-state new\n",
				dropIn: "[Service]\nExecStart=\nExecStart=/usr/bin/etcd \\\n  --data-dir /var/lib/etcd \\\n  --initial-cluster-state new\n",
			},
			want: files{dropIn: "[Service]\nExecStart=\nExecStart=/usr/bin/etcd \\\n  --initial-cluster " + list +
				" \\\n  --data-dir /var/lib/etcd \\\n  --initial-cluster-state existing\n"},
		},
		"a unit of one line": {
			files: files{unit: start + "--data-dir=/var/lib/etcd\n"},
			want:  files{unit: start + "--initial-cluster=" + list + " --initial-cluster-state=existing --data-dir=/var/lib/etcd\n"},
		},
		"a config file, which makes etcd ignore its flags": {
			files: files{unit: start + "--config-file " + config + " --initial-cluster-state=new\n", config: "data-dir: '/var/lib/etcd'\ninitial-cluster: a=x # founders\n"},
			want:  files{config: "initial-cluster-state: 'existing'\ndata-dir: '/var/lib/etcd'\ninitial-cluster: " + list + " # founders\n"},
		},
		"a config file that Windows has saved": {
			files: files{config: "\ufeffname: a\r\ndata-dir: /var/lib/etcd\r\ninitial-cluster: a=x\r\n"},
			want:  files{config: "name: a\ninitial-cluster-state: existing\ndata-dir: /var/lib/etcd\ninitial-cluster: " + list + "\n"},
		},
		"members from DNS": {
			files: files{config: "data-dir: /var/lib/etcd\ndiscovery-srv: example.org\ninitial-cluster-state: new\n"},
			want:  files{config: "data-dir: /var/lib/etcd\ndiscovery-srv: example.org\ninitial-cluster-state: existing\n"},
		},
		"right already, in another order": {
			files: files{config: "data-dir: /var/lib/etcd\ninitial-cluster: b=https://b:2380,a=https://a:2380\ninitial-cluster-state: existing\n"},
		},
		"a flag left from a rescue": {files: files{unit: start + "--data-dir=/var/lib/etcd --force-new-cluster\n"}, refusal: "--force-new-cluster, which founds a cluster"},
		"a file that two members share": {refusal: "Set it yourself", files: files{
			env: "ETCD_INITIAL_CLUSTER=a=x\n", unit: "[Service]\nEnvironmentFile=/etc/etcd.env\nWorkingDirectory=/var/lib\nExecStart=/usr/bin/etcd --data-dir=etcd\n",
			units + "/etcd-events.service": "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/bin/etcd --data-dir=/var/lib/events\n",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c.files["/var/lib/etcd/member/snap/db"] = ""
			_, root := c.files.live(t)
			edits, err := distro.EditsToJoin("", root+"/var/lib/etcd", list)
			if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
				t.Fatalf("want the refusal %q, and got %v and %q", c.refusal, err, edits)
			}
			if len(edits) != len(c.want) {
				t.Fatalf("want %d edits, and got %q", len(c.want), edits)
			}
			for _, edit := range edits {
				if want := c.want[strings.TrimPrefix(edit.File, root)]; edit.Content != want {
					t.Errorf("%s becomes\n%q\nand not\n%q", edit.File, edit.Content, want)
				}
			}
		})
	}
}

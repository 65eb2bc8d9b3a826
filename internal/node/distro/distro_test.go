package distro_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// files maps paths on a node to their contents. "<name" is a file in testdata, and "->target" a link.
type files map[string]string

func (fs files) lay(t *testing.T) (root string) {
	root = t.TempDir()
	for path, content := range fs {
		if name, ok := strings.CutPrefix(content, "<"); ok {
			content = sample(t, name)
		}
		fixtures.WriteFile(t, root+path, content)
		if target, ok := strings.CutPrefix(content, "->"); ok {
			fixtures.Must(t, os.Remove(root+path))
			fixtures.Must(t, os.Symlink(target, root+path))
		}
	}
	return root
}

func sample(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	fixtures.Must(t, err)
	return string(data)
}

// live discovers the files as those of the running system.
func (fs files) live(t *testing.T) (distro.Search, string) {
	root := fs.lay(t)
	t.Setenv(distro.RootVariable, root)
	return distro.Discover(""), root
}

// told is all that the operator would be told, with the root left out.
func told(s distro.Search, root string) string {
	var lines []string
	for i := range s.Nodes {
		n := &s.Nodes[i]
		lines = append(lines, n.Describe()...)
		if stop := service.StopCommands(n); len(stop) > 0 {
			lines = append(lines, "stop "+oneLine(stop), "start "+oneLine(service.StartCommands(n)))
		}
		if n.TLS.CA != "" {
			lines = append(lines, fmt.Sprint("TLS ", n.TLS))
		}
		if n.OwnsMembership() {
			lines = append(lines, "owns its membership "+n.Server.BackupStore)
		}
	}
	return tidy(strings.ReplaceAll(strings.Join(append(lines, s.Problems...), "\n"), root, ""))
}

func oneLine(commands []shell.Command) string {
	return strings.Join(shell.Remote{}.FormatAll(commands), "; ")
}

func tidy(s string) (out string) {
	for line := range strings.Lines(strings.TrimSpace(s)) {
		out += strings.Join(strings.Fields(line), " ") + "\n"
	}
	return out
}

const (
	manifests = "/etc/kubernetes/manifests"
	units     = "/etc/systemd/system"
	rke2      = "/var/lib/rancher/rke2"
	k3s       = "/var/lib/rancher/k3s"

	kubeadmFacts = `
		name cp1
		peer URLs https://10.77.0.1:2380
		client URLs https://10.77.0.1:2379
		version 3.6.5
		quota 2.0 GiB`
	kubeadmTLS = "\nTLS {/etc/kubernetes/pki/etcd/ca.crt /etc/kubernetes/pki/etcd/peer.crt /etc/kubernetes/pki/etcd/peer.key}"
	parkEtcd   = "mkdir -p /etc/kubernetes/manifests-stopped && mv /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/manifests-stopped/etcd.yaml"
	unparkEtcd = "mv /etc/kubernetes/manifests-stopped/etcd.yaml /etc/kubernetes/manifests/etcd.yaml"
	parkAPI    = "mkdir -p /etc/kubernetes/manifests-stopped && mv /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/manifests-stopped/kube-apiserver.yaml"
	unparkAPI  = "mv /etc/kubernetes/manifests-stopped/kube-apiserver.yaml /etc/kubernetes/manifests/kube-apiserver.yaml"
	etcdUnit   = "\nstop systemctl stop etcd\nstart systemctl start --no-block etcd"
)

func etcdManager(cluster string, port int) string {
	return fmt.Sprintf(`{kind: Pod, spec: {containers: [{name: etcd-manager, command: [/bin/sh, -c, "mkfifo /tmp/pipe; exec /etcd-manager `+
		`--backup-store=s3://b/backups/etcd/%s --peer-urls=https://__name__:%d > /tmp/pipe 2>&1"]}]}}`, cluster, port)
}

func TestDiscover(t *testing.T) {
	kubeadm := sample(t, "kubeadm-etcd.yaml")
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(kubeadm, "\n", "\r\n"))) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	plainKubeadm := "Found /var/lib/etcd (kubeadm) in /etc/kubernetes/manifests/etcd.yaml" + kubeadmFacts + "\nstop " + parkEtcd + "\nstart " + unparkEtcd + kubeadmTLS
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"kubeadm, with the data elsewhere on the host": {files{
			manifests + "/etcd.yaml":                                           strings.Replace(kubeadm, " path: /var/lib/etcd", " path: /mnt/fast/etcd", 1),
			manifests + "/kube-apiserver.yaml":                                 "<kube-apiserver.yaml",
			"/etc/kubernetes/tmp/kubeadm-backup-etcd-2026/etcd/member/snap/db": "",
		}, "Found /mnt/fast/etcd (kubeadm) in /etc/kubernetes/manifests/etcd.yaml" + kubeadmFacts + `
			encryption config /etc/secret/enc.yaml
			backups /etc/kubernetes/tmp/kubeadm-backup-etcd-2026/etcd
			stop ` + parkAPI + "; " + parkEtcd + "\nstart " + unparkEtcd + "; " + unparkAPI + kubeadmTLS},
		"kubeadm, saved on Windows": {files{manifests + "/etcd.yaml": wide}, plainKubeadm},
		"kubeadm, with a stale copy lying around": {files{
			manifests + "/etcd.yaml": kubeadm, "/etc/kubernetes/etcd.yaml": strings.ReplaceAll(kubeadm, "cp1", "old"),
		}, plainKubeadm},
		"kubeadm, with a backup that the kubelet loads too": {files{manifests + "/etcd.yaml": kubeadm, manifests + "/etcd-bak.yaml": kubeadm},
			strings.Replace(plainKubeadm, "\nstop", "\nalso started by /etc/kubernetes/manifests/etcd-bak.yaml\nstop", 1)},
		"a data dir that is on no volume": {files{manifests + "/etcd.yaml": strings.Replace(kubeadm, "--data-dir=/var/lib/etcd", "--data-dir=/data", 1)},
			"/etc/kubernetes/manifests/etcd.yaml: its data dir /data is on no hostPath volume, so it is not a folder of this host"},
		"an empty manifest, which may have named any folder": {files{manifests + "/etcd.yaml": "", "/var/lib/etcd/member/snap/db": ""},
			"/etc/kubernetes/manifests/etcd.yaml: it is empty, or describes no container"},
		"rke2": {files{
			rke2 + "/agent/pod-manifests/etcd.yaml": "<rke2-etcd.yaml", rke2 + "/server/db/etcd/config": "<rke2-config.yaml",
			rke2 + "/server/cred/encryption-config.json": "{}", rke2 + "/server/db/snapshots/etcd-snapshot-n1-1700000000": "",
		}, `Found /var/lib/rancher/rke2/server/db/etcd (rke2) in /var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml
			name n1-3f2a9c1e
			peer URLs https://10.0.0.5:2380
			client URLs https://10.0.0.5:2379
			version 3.5.21
			quota 8.0 GiB
			encryption config /var/lib/rancher/rke2/server/cred/encryption-config.json
			backups /var/lib/rancher/rke2/server/db/snapshots/etcd-snapshot-n1-1700000000
			stop systemctl stop rke2-server; rke2-killall.sh
			start systemctl start --no-block rke2-server
			TLS {/var/lib/rancher/rke2/server/tls/etcd/server-ca.crt /var/lib/rancher/rke2/server/tls/etcd/server-client.crt /var/lib/rancher/rke2/server/tls/etcd/server-client.key}`},
		"k3s, moved by its unit": {files{
			"/etc/rancher/k3s/config.yaml": "data-dir: /overridden\n",
			units + "/k3s.service":         "[Service]\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\t'--data-dir' \\\n\t'/opt/k3s' \\\n\n",
			"/opt/k3s/server/db/etcd/name": "n1-0badc0de", "/opt/k3s/server/db/etcd/member/snap/db": "", "/opt/k3s/server/db/etcd-old-1700000000/member/snap/db": "",
		}, `Found /opt/k3s/server/db/etcd (k3s) in /opt/k3s/server/db/etcd
			name n1-0badc0de
			backups /opt/k3s/server/db/etcd-old-1700000000
			stop systemctl stop k3s
			start systemctl start --no-block k3s`},
		"k3s on SQLite": {files{k3s + "/server/db/state.db": ""}, `Found /var/lib/rancher/k3s/server/db/state.db (k3s) in /var/lib/rancher/k3s/server/db/state.db
			stop systemctl stop k3s
			start systemctl start --no-block k3s`},
		"OpenShift": {files{
			manifests + "/etcd-pod.yaml": "<openshift-etcd-pod.yaml", "/etc/hostname": "ip-10-0-0-7\n",
			"/etc/kubernetes/static-pod-resources/kube-apiserver-pod-9/secrets/encryption-config/encryption-config":  "",
			"/etc/kubernetes/static-pod-resources/kube-apiserver-pod-10/secrets/encryption-config/encryption-config": "",
		}, `Found /var/lib/etcd (OpenShift) in /etc/kubernetes/manifests/etcd-pod.yaml
			name master-0
			peer URLs https://10.0.0.7:2380
			client URLs https://10.0.0.7:2379
			quota 8.0 GiB
			encryption config /etc/kubernetes/static-pod-resources/kube-apiserver-pod-10/secrets/encryption-config/encryption-config
			stop mkdir -p /home/core/assets/manifests-stopped; ` +
			`sh -c 'test -e /etc/kubernetes/manifests/etcd-pod.yaml || exit 0; mv /etc/kubernetes/manifests/etcd-pod.yaml /home/core/assets/manifests-stopped/etcd-pod.yaml'; ` +
			`timeout 300 sh -c 'until ids=$(crictl ps -q --label io.kubernetes.container.name=etcd) && test -z "$ids"; do sleep 2; done'
			start mv /home/core/assets/manifests-stopped/etcd-pod.yaml /etc/kubernetes/manifests/etcd-pod.yaml
			owns its membership`},
		"Debian's unit, with a drop-in and an env file": {files{
			"/lib/systemd/system/etcd.service": "<debian.service", units + "/etcd2.service": "->/lib/systemd/system/etcd.service", "/etc/hostname": "db1\n",
			"/etc/default/etcd":                  "# ETCD_DATA_DIR=/commented\nDAEMON_ARGS=\"--quota-backend-bytes 4294967296\"\nETCD_WAL_DIR='/wal disk'\n",
			units + "/etcd.service.d/10-a.conf":  "[Service]\nEnvironment=ETCD_DATA_DIR=/first\n",
			units + "/etcd.service.d/20-b.conf":  "[Service]\nEnvironment=\"ETCD_DATA_DIR=/srv/etcd\" ETCD_WAL_DIR=/loses-to-the-file\n",
			units + "/etcd.service.d/30.conf.no": "[Service]\nEnvironment=ETCD_DATA_DIR=/ignored\n",
		}, `Found /srv/etcd (systemd) in /lib/systemd/system/etcd.service
			name db1
			WAL dir /wal disk
			quota 4.0 GiB` + etcdUnit},
		"Red Hat's unit, wrapped in bash": {files{
			"/usr/lib/systemd/system/etcd.service": "<redhat.service", "/etc/etcd/etcd.conf": "<etcd.env",
		}, `Found /var/lib/etcd/default.etcd (systemd) in /usr/lib/systemd/system/etcd.service
			name etcd1
			peer URLs https://10.0.0.1:2380
			client URLs https://10.0.0.1:2379
			quota 8.0 GiB` + etcdUnit},
		"a backup job that shares the env file": {files{
			units + "/etcd.service":        "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\n",
			units + "/etcd-backup.service": "[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/backup.sh\n",
			"/etc/etcd.env":                "ETCD_DATA_DIR=/var/lib/etcd\nexport ETCD_NAME=unseen\n", manifests + "/kube-apiserver.yaml": "<kube-apiserver.yaml",
			"/etc/kubernetes/etcd.yaml": kubeadm,
		}, `Found /var/lib/etcd (systemd) in /etc/systemd/system/etcd.service
			quota 2.0 GiB
			encryption config /etc/secret/enc.yaml
			stop ` + parkAPI + "; systemctl stop etcd\nstart systemctl start --no-block etcd; " + unparkAPI + `
			/etc/etcd.env: systemd ignores lines that start with export, and so ETCD_NAME`},
		"a config file, which makes etcd ignore its flags": {files{
			units + "/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --data-dir /ignored --config-file /etc/etcd/own.yml\n", "/etc/etcd/own.yml": "<etcd.conf.yml",
		}, `Found /data/etcd (systemd) in /etc/systemd/system/etcd.service
			name infra1
			WAL dir /data/wal
			peer URLs http://10.0.1.10:2380
			client URLs http://10.0.1.10:2379
			quota 8.0 GiB` + etcdUnit},
		"a config file that is gone": {files{units + "/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --config-file=/gone.yml\n"},
			"/etc/systemd/system/etcd.service: its config file /gone.yml cannot be used"},
		"a config file alone": {files{"/etc/etcd/etcd.conf.yml": "name: solo\ndata-dir: /data/etcd\n"}, "Found /data/etcd (etcd) in /etc/etcd/etcd.conf.yml\nname solo\nquota 2.0 GiB"},
		"a config file alone, with no data dir": {files{"/etc/etcd/etcd.conf.yml": "name: solo\n"},
			"/etc/etcd/etcd.conf.yml: it gives no absolute data-dir, so that depends on where etcd was started"},
		"an absolute link, which stays under the root": {files{"/etc/etcd.env": "export ETCD_DATA_DIR=/var/lib/etcd\n", "/var/lib/etcd": "->/mnt/etcd"},
			"Found /mnt/etcd (etcd) in /etc/etcd.env\nquota 2.0 GiB"},
		"Talos": {files{"/etc/os-release": "ID=talos\n", "/var/lib/etcd/member/snap/db": ""}, "Found /var/lib/etcd (Talos) in /var/lib/etcd\nowns its membership"},
		"kOps": {files{"/mnt/master-vol-1/data/token/member/snap/db": ""}, `Found /mnt/master-vol-1/data/token (kOps) in /mnt/master-vol-1/data/token
			owns its membership`},
		"kOps' events cluster on Hetzner": {files{
			"/mnt/hcloud-7/data/token/member/snap/db": "", "/mnt/hcloud-7/state": "\x00\x12https://etcd-events-a.internal:2381\x1a",
			manifests + "/etcd-a-main.manifest": etcdManager("main", 2380), manifests + "/etcd-events.manifest": etcdManager("events", 2381),
		}, `Found /mnt/hcloud-7/data/token (kOps) in /mnt/hcloud-7/data/token
			stop mkdir -p /etc/kubernetes/manifests-stopped && mv /etc/kubernetes/manifests/etcd-events.manifest /etc/kubernetes/manifests-stopped/etcd-events.manifest
			start mv /etc/kubernetes/manifests-stopped/etcd-events.manifest /etc/kubernetes/manifests/etcd-events.manifest
			owns its membership s3://b/backups/etcd/events`},
		"kOps on Linode and Scaleway": {files{"/mnt/linode-1/data/t/member/snap/db": "", "/mnt/disks/scw-2/data/t/member/snap/db": ""},
			`Found /mnt/linode-1/data/t (kOps) in /mnt/linode-1/data/t
			owns its membership
			Found /mnt/disks/scw-2/data/t (kOps) in /mnt/disks/scw-2/data/t
			owns its membership`},
		"k0s, moved by its unit": {files{
			units + "/k0scontroller.service": "[Service]\nExecStart=/usr/local/bin/k0s controller --data-dir=/srv/k0s\n", "/srv/k0s/etcd/member/snap/db": "",
		}, "Found /srv/k0s/etcd (k0s) in /srv/k0s/etcd\nstop systemctl stop k0scontroller\nstart systemctl start --no-block k0scontroller"},
		"kubeadm, where k0s once ran": {files{manifests + "/etcd.yaml": kubeadm, "/var/lib/k0s/etcd/member/snap/db": ""}, plainKubeadm},
		"k3s under a name of its own, beside an agent": {files{
			units + "/k3s-edge.service":               "[Service]\nExecStart=/usr/local/bin/k3s \\\n server \\\n '--data-dir' '/opt/edge'\n",
			units + "/k3s-agent.service":              "[Service]\nExecStart=/usr/local/bin/k3s agent --server https://a:6443 --data-dir /opt/edge\n",
			"/opt/edge/server/db/etcd/member/snap/db": "",
		}, `Found /opt/edge/server/db/etcd (k3s) in /opt/edge/server/db/etcd
			stop systemctl stop k3s-edge
			start systemctl start --no-block k3s-edge`},
		"nothing": {files{units + "/etcd.service": "->/dev/null"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := told(c.files.live(t)), tidy(c.want); got != want {
				t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

// The usual folder holds an old database, which a setting passed over would lead to.
func TestK3sDataDirFromEachPlaceThatSetsIt(t *testing.T) {
	const config, unit, moved = "/etc/rancher/k3s/config.yaml", units + "/k3s.service", "data-dir: /opt/k3s\n"
	const service = "[Service]\nExecStart=/usr/local/bin/k3s server"
	for name, node := range map[string]files{
		"a variable":                     {unit: service + "\nEnvironment=K3S_DATA_DIR=/opt/k3s\n"},
		"the file over a variable":       {unit: service + "\nEnvironment=K3S_DATA_DIR=/overridden\n", config: moved},
		"a short flag over the file":     {unit: service + " -d /opt/k3s\n", config: "data-dir: /overridden\n"},
		"a drop-in that ends in .yml":    {config + ".d/10.yaml": "data-dir: /overridden\n", config + ".d/20.yml": moved, config + ".d/30.bak": "data-dir: /ignored\n"},
		"a config file that a flag sets": {unit: service + " --config /etc/own.yaml\n", "/etc/own.yaml": moved, config: "data-dir: /ignored\n"},
		"a shell's -c, which sets none":  {unit: "[Service]\nExecStart=/bin/sh -c '/usr/local/bin/k3s server'\n", config: moved},
		"one that a variable sets":       {unit: service + "\nEnvironment=K3S_CONFIG_FILE=/etc/own.yaml\n", "/etc/own.yaml": moved},
	} {
		node[k3s+"/server/db/state.db"], node["/opt/k3s/server/db/state.db"] = "", ""
		if s, root := node.live(t); len(s.Nodes) != 1 || s.Nodes[0].DataDir != root+"/opt/k3s/server/db/state.db" {
			t.Errorf("%s: %s", name, told(s, root))
		}
	}
}

func TestMountedDiskGetsNoCommandsForThisSystem(t *testing.T) {
	root := files{units + "/etcd.service": "[Service]\nExecStart=/usr/bin/etcd --data-dir=/d\n"}.lay(t)
	if n := &distro.Discover(root).Nodes[0]; n.DataDir != root+"/d" || service.Manageable(n) || len(service.StopCommands(n)) > 0 {
		t.Fatalf("%+v", n)
	}
}

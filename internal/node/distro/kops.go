package distro

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
)

// kOpsVolumes are the names under which etcd-manager mounts its volumes, which depend on the cloud (its pkg/volumes).
var kOpsVolumes = []string{"master-*", "hcloud-*", "linode-*", "scw-*"}

// kOps finds the data dirs of etcd-manager, which has a volume and a static pod for each cluster: main, events, and maybe more.
func (f *finder) kOps() {
	for _, parent := range []string{"/mnt", "/mnt/disks"} {
		for _, volume := range kOpsVolumes {
			pattern := filepath.Join(parent, volume, "data", "*")
			for _, dir := range f.glob(pattern) {
				if f.exists(dir + "/member") {
					f.addKOps(dir)
				}
			}
		}
		f.look(filepath.Join(parent, "*", "data", "*"))
	}
}

func (f *finder) addKOps(dir string) {
	n := Node{Distro: KOps, Origin: dir, DataDir: dir}
	// The volume's state file lists the members' URLs, and each cluster has a peer port of its own.
	state, _ := os.ReadFile(f.path(filepath.Join(KOpsVolume(dir), "state"))) // without it, the pod stays unknown
	for _, p := range f.pods("etcd-manager", kubeletManifests) {
		urls := p.flags["peer-urls"]
		if at := strings.LastIndexByte(urls, ':'); at >= 0 && bytes.Contains(state, []byte(urls[at:])) {
			n.Etcd, n.Server.BackupStore = f.service(p), p.flags["backup-store"]
			break
		}
	}
	f.add(n, nil, asIs)
}

// KOpsVolume is the root of the volume that holds one of etcd-manager's data dirs.
func KOpsVolume(dataDir string) string { return filepath.Dir(filepath.Dir(dataDir)) }

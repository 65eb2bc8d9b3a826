// Package custody says what the program that starts etcd will do to a data dir. Some delete it, move it away or need it
// empty. A journal must then lie outside it, and a job must not go ahead while its result would be the next to go.
package custody

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
)

// Keeper is a program that treats the whole data dir as its own.
type Keeper string

// The keepers.
const (
	// Bitnami's script deletes the dir to rejoin or to restore (etcd_initialize in its libetcd.sh).
	Bitnami Keeper = "Bitnami's start script"
	// Rancher's servers move it away to rejoin or to restore (Register and Restore in k3s's pkg/etcd/etcd.go).
	Rancher Keeper = "k3s or rke2"
	// OpenShift's restore needs it empty, and in one mode deletes it (bindata/etcd/cluster-restore.sh in cluster-etcd-operator).
	OpenShift Keeper = "OpenShift's restore script"
	// Druid's sidecar deletes a dir that fails its checks (pkg/initializer in gardener/etcd-backup-restore).
	Druid Keeper = "etcd-druid's sidecar"
)

// Custody is zero for a data dir that only etcd writes to.
type Custody struct {
	Keeper Keeper `json:"keeper,omitempty"`
	// Wipes are the ways in which the next start will, or may, do away with a sound member.
	Wipes []Wipe `json:"wipes,omitempty"`
	// Volume is set if the keeper is Bitnami.
	Volume *bitnami.Volume `json:"bitnami,omitempty"`
}

// Guessed reports whether only the layout suggests the keeper.
func (c Custody) Guessed() bool { return c.Volume != nil && c.Volume.Guessed }

// Of looks at the data dir of an etcd, which need not exist. node may be nil.
func Of(dataDir string, node *distro.Node) Custody {
	named, _ := filepath.Abs(dataDir) // without a working folder, nothing is found
	dir, _ := filepath.Abs(jobfile.RealDir(dataDir))
	switch {
	case node.IsRancher() || k3s.ServerDir(named) != "" || k3s.HasTombstone(dir):
		return ofRancher(dir, node)
	case node != nil && node.Distro == distro.OpenShift:
		return Custody{Keeper: OpenShift}
	case isDruids(dir):
		return Custody{Keeper: Druid, Wipes: []Wipe{{Cause: Validation}}}
	}
	return ofBitnami(dir, node)
}

func ofRancher(dir string, node *distro.Node) Custody {
	c := Custody{Keeper: Rancher}
	if k3s.HasTombstone(dir) {
		c.Wipes = append(c.Wipes, Wipe{Cause: Tombstone, Armed: true})
	}
	if node != nil && node.Server.Restores {
		c.Wipes = append(c.Wipes, Wipe{Cause: ClusterReset, Armed: true, File: node.Server.Config})
	}
	return c
}

func isDruids(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "..", "safe_guard"))
	return err == nil && filepath.Base(dir) == "new.etcd"
}

func ofBitnami(dir string, node *distro.Node) Custody {
	settings, origin := settingsOf(node), ""
	own, ownDir := ownSettings()
	if settings != nil {
		origin = node.Origin
	} else if ownDir == dir {
		settings = own
	}
	v := bitnami.Recognise(dir, settings)
	if v == nil || v.Guessed && node != nil && len(node.Flags) > 0 { // the node shows that something else starts this etcd
		return Custody{}
	}
	if settings == nil && own != nil && own.Recovery == bitnami.On {
		settings = &bitnami.Settings{Recovery: bitnami.On}
	}
	c := Custody{Keeper: Bitnami, Volume: v}
	switch {
	case settings == nil:
		c.Wipes = []Wipe{{Cause: Recovery}}
	case settings.Recovery != bitnami.Off && !settings.Lone:
		c.Wipes = []Wipe{{
			Cause: Recovery, Armed: settings.Recovery == bitnami.On,
			File: origin, Namespace: settings.Namespace, StatefulSet: settings.StatefulSet,
		}}
	}
	return c
}

// settingsOf also finds the script's variables among those of a static pod or a unit.
func settingsOf(node *distro.Node) *bitnami.Settings {
	if node == nil {
		return nil
	}
	if node.Bitnami != nil {
		return node.Bitnami
	}
	env := map[string]string{}
	for flag, value := range node.Flags {
		env[distro.Variable{Flag: flag}.Name()] = value
	}
	return bitnami.SettingsOf(bitnami.Container{Env: env, Partial: true})
}

// ownSettings are those in this process's environment, which is the script's after an exec into its container. dir is
// the data dir that they are for.
func ownSettings() (_ *bitnami.Settings, dir string) {
	env := map[string]string{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	if dir = bitnami.DataDir; env["ETCD_DATA_DIR"] != "" {
		dir = filepath.Clean(env["ETCD_DATA_DIR"])
	}
	return bitnami.SettingsOf(bitnami.Container{Env: env, Partial: true, Snapshots: env["ETCD_SNAPSHOTS_DIR"]}), dir
}

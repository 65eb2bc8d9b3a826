// Package bitnami knows the start script of Bitnami's etcd image: the settings that steer it, and the files that it keeps
// beside etcd's own. It follows libetcd.sh in bitnami/containers.
package bitnami

import (
	"slices"
	"strings"
)

// The script's paths in its container.
const (
	DataDir      = "/bitnami/etcd/data"
	SnapshotsDir = "/snapshots"
)

// RecoveryVariable makes the script delete the data dir, and restore a snapshot, whenever too few peers answer.
const RecoveryVariable = "ETCD_DISASTER_RECOVERY"

// Container is what a runtime, or a pod's spec, says of the container that runs etcd.
type Container struct {
	Image string
	// Command is the entry point and its arguments, as far as they are known.
	Command []string
	Env     map[string]string
	// Unresolved names the variables whose values could not be read, such as those from a Secret. Partial is set if there
	// may be others, as with an envFrom that could not be read.
	Unresolved []string
	Partial    bool
	// Snapshots is where the process that opens the data dir finds the container's SnapshotsDir, or "" if nowhere.
	Snapshots string
	// Namespace and StatefulSet are set for a pod.
	Namespace, StatefulSet string
}

// Switch is a setting that may be out of sight.
type Switch string

// Its values.
const (
	Off    Switch = "off"
	On     Switch = "on"
	Unseen Switch = "unseen"
)

// Settings are those that decide what the script does to a data dir. They hold no secret.
type Settings struct {
	Recovery Switch `json:"disaster_recovery"`
	// Lone is set if the script is told of no other member. It then never deletes a data dir.
	Lone bool `json:"lone,omitempty"`
	// NoStoredID is set if the script neither writes nor reads member_id.
	NoStoredID   bool `json:"no_stored_id,omitempty"`
	RootPassword bool `json:"root_password,omitempty"`
	// The rest is as in Container.
	Snapshots   string `json:"snapshots,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	StatefulSet string `json:"stateful_set,omitempty"`
}

// ownVariables mean something to the script and nothing to etcd.
var ownVariables = []string{
	RecoveryVariable, "ETCD_ON_K8S", "ETCD_START_FROM_SNAPSHOT", "ETCD_DISABLE_STORE_MEMBER_ID", "ETCD_DISABLE_PRESTOP",
	"ALLOW_NONE_AUTHENTICATION", "BITNAMI_APP_NAME", "BITNAMI_DEBUG",
}

// SettingsOf returns nil unless the container is Bitnami's, or derived from it as Milvus's is.
func SettingsOf(c Container) *Settings {
	isScript := func(word string) bool { return strings.Contains(word, "/opt/bitnami/scripts/etcd") }
	namesBitnami := strings.Contains(c.Image, "bitnami") && strings.Contains(c.Image, "etcd")
	if !namesBitnami && !slices.ContainsFunc(ownVariables, c.has) && !slices.ContainsFunc(c.Command, isScript) && c.Env["ETCD_DATA_DIR"] != DataDir {
		return nil
	}
	const members = "ETCD_INITIAL_CLUSTER"
	return &Settings{
		Recovery:     c.flag(RecoveryVariable),
		Lone:         c.shows(members) && !strings.ContainsAny(c.Env[members], ",;"),
		NoStoredID:   c.flag("ETCD_DISABLE_STORE_MEMBER_ID") == On,
		RootPassword: c.has("ETCD_ROOT_PASSWORD") || c.has("ETCD_ROOT_PASSWORD_FILE"),
		Snapshots:    c.Snapshots, Namespace: c.Namespace, StatefulSet: c.StatefulSet,
	}
}

func (c Container) has(name string) bool {
	return c.Env[name] != "" || slices.Contains(c.Unresolved, name)
}

// shows reports whether Env has the value that the script will see. NAME_FILE names a file that overrides NAME.
func (c Container) shows(name string) bool {
	value, given := c.Env[name]
	return (given || !c.Partial) && !strings.HasPrefix(value, "$(") && !slices.Contains(c.Unresolved, name) && !c.has(name+"_FILE")
}

func (c Container) flag(name string) Switch {
	switch {
	case slices.Contains([]string{"1", "yes", "true"}, strings.ToLower(c.Env[name])):
		return On
	case !c.shows(name):
		return Unseen
	}
	return Off
}

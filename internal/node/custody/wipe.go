package custody

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
)

// Cause is what makes a keeper do away with a sound member.
type Cause string

// The causes.
const (
	Recovery     Cause = "disaster-recovery"
	Tombstone    Cause = "tombstone"
	ClusterReset Cause = "cluster-reset"
	Validation   Cause = "validation"
)

// Wipe is one cause, as far as it can be seen.
type Wipe struct {
	Cause Cause `json:"cause"`
	// Armed is set if it is seen to hold. If not, it depends on something that is out of sight.
	Armed bool `json:"armed,omitempty"`
	// File, or else the StatefulSet, is where the setting is. With neither, an armed one is in this process's environment.
	File        string `json:"file,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	StatefulSet string `json:"stateful_set,omitempty"`
}

// Effect says what happens, and when.
func (w Wipe) Effect() string {
	switch w.Cause {
	case Recovery:
		const effect = " deletes the data dir whenever it starts while too few of its peers answer, and restores its last snapshot"
		if w.Armed {
			return bitnami.RecoveryVariable + " is on, so " + string(Bitnami) + effect
		}
		return "the settings of " + string(Bitnami) + " cannot be seen from here. With " + bitnami.RecoveryVariable + "=yes it" + effect
	case Tombstone:
		return "the data dir holds a file named tombstone. At its next start, k3s or rke2 would move the whole data dir away"
	case ClusterReset:
		return "cluster-reset and cluster-reset-restore-path are set. At its next start, k3s or rke2 would move the whole data dir away, " +
			"and restore that snapshot"
	case Validation:
		return string(Druid) + " checks the data dir at each start, by settings that cannot be seen from here. It deletes one that it takes " +
			"for invalid, as it does a lone member whose revision is below that of its last backup"
	}
	return string(w.Cause)
}

// Remedy says what to change.
func (w Wipe) Remedy() string {
	const off = bitnami.RecoveryVariable + "=no"
	switch {
	case w.Cause == Tombstone:
		return "Set the file aside first"
	case w.Cause == ClusterReset:
		return "Take both out of " + w.File + ", its drop-ins or the unit first"
	case w.Cause == Validation:
		return "Keep the revision bump, and take a full backup once etcd serves"
	case w.StatefulSet != "":
		// Turning the chart's own value off would also remove the claim that holds the snapshots. A rollout would restart
		// members that serve, while the others still have the setting on.
		set := "statefulset/" + w.StatefulSet
		hold := shell.Join("kubectl", "patch", "-n", w.Namespace, set, "-p", `{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}}`)
		return "Set " + off + " first, in a way that restarts no pod: `" + hold + " && " + shell.Join("kubectl", "set", "env", "-n", w.Namespace, set, off) +
			"`. Put the update strategy back once every member serves"
	case !w.Armed:
		return "See to it that the container has " + off + " before it starts"
	case w.File != "":
		return "Give the container " + off + " first. The setting was read from " + w.File
	}
	return "Give the container " + off + " first. The setting was read from this command's environment"
}

// Lift lists the commands that disarm it on the data dir's host, if there are any.
func (w Wipe) Lift(dataDir string) []shell.Command {
	if w.Cause == Tombstone {
		return []shell.Command{k3s.LiftTombstone(dataDir)}
	}
	return nil
}

package service

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// KubeletStopped reports whether etcd's manifest is in place with no kubelet to run it. why is WouldStart's answer.
func KubeletStopped(n *distro.Node, why Reason) bool {
	pod, isPod := Of(n, distro.EtcdPart).(staticPod)
	return isPod && pod.movedTo == "" && why.IsZero()
}

// Revive lists what starts a node's etcd and API server from how discovery found them. Unlike StartCommands, it does not
// take them to have been stopped by StopCommands. n may be nil.
func Revive(n *distro.Node, why Reason) (commands []shell.Command) {
	if n.InPod() != nil {
		return Starts(n, distro.EtcdPart)
	}
	if KubeletStopped(n, why) {
		commands = append(commands, shell.Run("systemctl", "start", "kubelet"))
	}
	for _, part := range []distro.Part{distro.EtcdPart, distro.APIServerPart} {
		if n != nil && (n.Service(part).Unit != "" || n.Service(part).Container != "" || n.Service(part).Aside != "") {
			commands = append(commands, Starts(n, part)...)
		}
	}
	return commands
}

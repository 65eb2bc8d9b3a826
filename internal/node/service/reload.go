package service

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Reload has etcd's supervisor read its edited settings. A kubelet needs no telling.
func Reload(ctx context.Context, n *distro.Node) error {
	if _, isUnit := Of(n, distro.EtcdPart).(systemdUnit); !isUnit {
		return nil
	}
	return command("systemctl", "daemon-reload").Run(ctx)
}

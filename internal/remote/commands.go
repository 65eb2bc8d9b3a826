package remote

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// Commands makes commands run on the address's host.
func (a Address) Commands(commands ...shell.Command) []shell.Command {
	return xslices.Map(commands, func(c shell.Command) shell.Command {
		if c.Login, c.Port = a.Login, a.Port; a.InSet() {
			c.Namespace, c.Pod = a.Namespace, a.Pod()
		}
		return c
	})
}

// Beside is the address of another machine, which is reached as the same user.
func (a Address) Beside(machine string) Address {
	user, _ := a.userAndMachine()
	return Address{Login: user + machine}
}

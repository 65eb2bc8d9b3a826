package distro

import (
	"cmp"
	"path/filepath"
)

// k0s finds a k0s controller. It builds etcd's flags at each start, and keeps them in no file.
func (f *finder) k0s() {
	const unit = "k0scontroller"
	u, installed := f.unit(unit + ".service")
	args := ParseFlags(u.command)
	home := cmp.Or(args["data-dir"], "/var/lib/k0s")
	dir, state := filepath.Join(home, "etcd"), filepath.Join(home, "db", "state.db")
	n := Node{
		Distro: K0s, Origin: dir, DataDir: dir, Etcd: Service{Unit: unit},
		Server: Server{Config: f.path(u.file), TokenFile: f.path(args["token-file"])},
	}
	if !installed && len(f.Nodes) > 0 {
		return // any files are left from an earlier install
	}
	f.look(dir)
	f.look(state)
	if f.exists(dir + "/member") {
		f.add(n, nil, asIs)
	} else if installed {
		f.addVacant(n)
	}
	if f.exists(state) {
		n.Origin, n.DataDir = state, state
		f.add(n, nil, asIs)
	}
}

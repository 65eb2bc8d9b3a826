package distro

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

func asIs(path string) string { return filepath.Join("/", path) }

// rancher finds k3s and rke2, whose etcd settings are in a file that they write at each start.
func (f *finder) rancher() {
	f.tokens = map[Name]Token{}
	for _, distro := range []Name{K3s, RKE2} {
		name := string(distro)
		unit := map[Name]string{K3s: "k3s", RKE2: "rke2-server"}[distro]
		dataDir := "/var/lib/rancher/" + name
		var token Token
		take := func(flags Flags, origin string) {
			dataDir = cmp.Or(flags["data-dir"], flags["d"], dataDir)
			if secret := cmp.Or(flags["token"], flags["t"]); secret != "" {
				token = Token{secret, f.path(origin)}
			} else if file := flags["token-file"]; file != "" {
				secret, _ = f.read(file)
				token = Token{strings.TrimSpace(secret), f.path(file)}
			}
		}
		// The environment gives only defaults, and the command line has the last word.
		u, _ := f.unit(unit + ".service")
		args, prefix := ParseFlags(u.command), strings.ToUpper(name)+"_"
		if !slices.Contains(u.command, "server") {
			delete(args, "c") // it is that of a shell
		}
		take(Flags{"token": u.env[prefix+"TOKEN"], "token-file": u.env[prefix+"TOKEN_FILE"], "data-dir": u.env[prefix+"DATA_DIR"]}, u.file)
		for _, file := range f.rancherConfigs(cmp.Or(args["config"], args["c"], u.env[prefix+"CONFIG_FILE"], "/etc/rancher/"+name+"/config.yaml")) {
			flags, _ := f.configFile(file)
			take(flags, file)
		}
		take(args, u.file)
		f.tokens[distro] = token
		server := filepath.Join(dataDir, "server")
		dir := filepath.Join(server, "db", "etcd")
		f.look(filepath.Dir(dir))
		n := Node{Distro: distro, Origin: dir, DataDir: dir, Etcd: Service{Unit: unit}}
		if config := filepath.Join(server, "cred", "encryption-config.json"); f.exists(config) {
			n.EncryptionConfig = config
		}
		switch state := filepath.Join(server, "db", "state.db"); {
		case f.exists(dir+"/member") || f.exists(dir+"/config"):
			flags, ok := f.configFile(dir + "/config")
			if ok {
				n.Origin = dir + "/config"
			}
			n.Name, _ = f.read(dir + "/name")
			n.Name = strings.TrimSpace(n.Name)
			f.add(n, flags, asIs)
		case f.exists(state):
			n.Origin, n.DataDir = state, state
			f.add(n, nil, asIs)
		}
	}
}

// rancherConfigs lists a config file and its drop-ins, of which the last wins.
func (f *finder) rancherConfigs(file string) []string {
	return append([]string{file}, slices.DeleteFunc(f.glob(file+".d/*"), func(dropIn string) bool {
		return filepath.Ext(dropIn) != ".yaml" && filepath.Ext(dropIn) != ".yml"
	})...)
}

// fallbacks tries config files and the usual data dirs, when no manifest or unit says where etcd is.
func (f *finder) fallbacks() {
	if len(f.Nodes) > 0 {
		return
	}
	for _, file := range []string{"/etc/etcd/etcd.conf.yml", "/etc/etcd/etcd.conf.yaml", "/etc/etcd/etcd.yml", "/etc/etcd/etcd.yaml", "/opt/bitnami/etcd/conf/etcd.yaml"} {
		if flags, ok := f.configFile(file); ok && filepath.IsAbs(flags["data-dir"]) {
			f.add(Node{Distro: Plain, Origin: file}, flags, asIs)
		} else if ok {
			f.problem(file, errors.New("it gives no absolute data-dir, so that depends on where etcd was started"))
		}
	}
	for _, file := range []string{"/etc/etcd.env", "/etc/etcd/etcd.env", "/etc/etcd/etcd.conf", "/etc/default/etcd"} {
		env := map[string]string{}
		content, ok := f.read(file)
		if ok && content == "" {
			f.problem(file, errors.New("it is empty"))
		}
		for _, err := range readEnv(content, env, true) {
			f.problem(file, err)
		}
		if env["ETCD_DATA_DIR"] != "" {
			f.add(Node{Distro: Plain, Origin: file}, settings(env, nil), asIs)
		}
	}
	f.look("/etc/etcd")
	// A file that cannot be read may name another data dir, and what lies in the usual one may be long out of use.
	if len(f.Nodes) > 0 || len(f.Problems) > 0 {
		return
	}
	release, _ := f.read("/etc/os-release")
	for _, known := range []struct {
		distro  Name
		pattern string
	}{
		{K0s, "/var/lib/k0s/etcd"}, {K0s, "/var/lib/k0s/db/state.db"}, {KOps, "/mnt/master-*/data/*"}, {KOps, "/mnt/disks/master-*/data/*"},
		{Plain, "/var/lib/etcd"}, {Plain, "/var/lib/etcd/default*"}, {Plain, "/var/lib/minikube/etcd"}, {Plain, "/bitnami/etcd/data"},
	} {
		f.look(known.pattern)
		for _, dir := range f.glob(known.pattern) {
			n := Node{Distro: known.distro, Origin: dir, DataDir: dir}
			switch {
			case n.Distro == K0s:
				n.Etcd.Unit = "k0scontroller"
			case strings.Contains(release, "ID=talos"), f.exists("/system/secrets/etcd"):
				n.Distro = Talos
			}
			if f.exists(dir+"/member") || strings.HasSuffix(dir, ".db") {
				f.add(n, nil, asIs)
			}
		}
	}
}

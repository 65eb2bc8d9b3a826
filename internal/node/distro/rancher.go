package distro

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// rancher finds k3s and rke2, whose etcd settings are in a file that they write at each start.
func (f *finder) rancher() {
	f.tokens = map[Name]Token{}
	f.rancherServer(K3s, "k3s")
	f.rancherServer(RKE2, "rke2-server")
}

func (f *finder) rancherServer(distro Name, unit string) {
	dataDir, token := f.rancherSettings(distro, unit)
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

// rancherSettings returns the data dir and the token that a server would start with.
func (f *finder) rancherSettings(distro Name, unit string) (dataDir string, token Token) {
	name := string(distro)
	dataDir = "/var/lib/rancher/" + name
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
	config := cmp.Or(args["config"], args["c"], u.env[prefix+"CONFIG_FILE"], "/etc/rancher/"+name+"/config.yaml")
	for _, file := range f.rancherConfigs(config) {
		flags, _ := f.configFile(file)
		take(flags, file)
	}
	take(args, u.file)
	return dataDir, token
}

// rancherConfigs lists a config file and its drop-ins, of which the last wins.
func (f *finder) rancherConfigs(file string) []string {
	return append([]string{file}, slices.DeleteFunc(f.glob(file+".d/*"), func(dropIn string) bool {
		return filepath.Ext(dropIn) != ".yaml" && filepath.Ext(dropIn) != ".yml"
	})...)
}

package distro

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// asIs maps the paths of an etcd that runs in no container.
func asIs(path string) string { return filepath.Join("/", path) }

var usualConfigFiles = []string{
	"/etc/etcd/etcd.conf.yml", "/etc/etcd/etcd.conf.yaml", "/etc/etcd/etcd.yml", "/etc/etcd/etcd.yaml", "/opt/bitnami/etcd/conf/etcd.yaml",
}

// fallbacks tries config files and the usual data dirs, when no manifest, unit or container says where etcd is.
func (f *finder) fallbacks() {
	// A container that has ended may be an old trial beside the real etcd.
	found := func() bool {
		return slices.ContainsFunc(f.Nodes, func(n Node) bool { return n.Docker == nil || !n.Docker.Idle })
	}
	if found() {
		return
	}
	for _, file := range usualConfigFiles {
		if flags, ok := f.configFile(file); ok && filepath.IsAbs(flags["data-dir"]) {
			f.add(Node{Distro: Plain, Origin: file, ConfigFile: f.path(file)}, flags, asIs)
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
			given := variables(env, nil, "", func(string) string { return f.path(file) })
			f.add(Node{Distro: Plain, Origin: file, Variables: given}, settings(env, nil), asIs)
		}
	}
	f.look("/etc/etcd")
	// A file that cannot be read may name another data dir, and what lies in the usual one may be long out of use.
	if found() || len(f.Problems) > 0 {
		return
	}
	release, _ := f.read("/etc/os-release")
	for _, pattern := range []string{"/var/lib/etcd", "/var/lib/etcd/default*", "/var/lib/minikube/etcd", "/bitnami/etcd/data"} {
		f.look(pattern)
		for _, dir := range f.glob(pattern) {
			n := Node{Distro: Plain, Origin: dir, DataDir: dir}
			if strings.Contains(release, "ID=talos") || f.exists("/system/secrets/etcd") {
				n.Distro = Talos
			}
			if f.exists(dir + "/member") {
				f.add(n, nil, asIs)
			}
		}
	}
}

package distro

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// Process is a running etcd, as its own command line and environment describe it. That is the truth where the node's
// files have been edited since, or where a distribution builds the flags itself, as k0s does.
type Process struct {
	Flags Flags
	// TLS and Folder, which holds the program, are as this process can open them.
	TLS    TLS
	Folder string
}

// OfProcess describes a process. It reports false if that cannot be looked into, or is not etcd itself, as with k3s.
func OfProcess(pid int) (Process, bool) {
	proc := fmt.Sprint("/proc/", pid)
	line, lineErr := os.ReadFile(proc + "/cmdline")
	environ, environErr := os.ReadFile(proc + "/environ")
	if lineErr != nil || environErr != nil {
		return Process{}, false
	}
	args, env := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00"), map[string]string{}
	for variable := range strings.SplitSeq(string(environ), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	open := func(path string) string { return pathOf(proc, path) }
	flags := settings(env, args[1:])
	isEtcd := filepath.Base(args[0]) == "etcd" || ParseFlags(args)["listen-client-urls"] != ""
	if file := flags["config-file"]; isEtcd && file != "" {
		flags, isEtcd = (&finder{root: "/", contents: map[string]string{}}).configFile(open(file))
	}
	if !isEtcd {
		return Process{}, false
	}
	program, _ := os.Readlink(proc + "/exe") // without it, no etcdctl is found beside it
	return Process{Flags: flags, TLS: flags.clientTLS(open), Folder: open(filepath.Dir(program))}, true
}

// pathOf maps a path as a process sees it, which may be in a container. It keeps the plain one if that is the same file.
func pathOf(proc, path string) string {
	if !filepath.IsAbs(path) {
		cwd, _ := os.Readlink(proc + "/cwd") // its environment could be read, so this can
		path = filepath.Join(cwd, path)
	}
	if inside := proc + "/root" + path; !fileio.SameFile(inside, path) {
		return inside
	}
	return path
}

// clientTLS picks, from etcd's own files, those with which a client is let in. open maps a path as etcd sees it.
func (flags Flags) clientTLS(open func(string) string) TLS {
	file := func(paths ...string) string {
		if path := cmp.Or(paths...); path != "" {
			return open(path)
		}
		return ""
	}
	if flags["auto-tls"] == "true" && flags["cert-file"] == "" && flags["data-dir"] != "" {
		return TLS{CA: open(filepath.Join(flags["data-dir"], "fixtures/client/cert.pem"))}
	}
	// With no authority named, the server's own certificate vouches for it.
	ca := file(flags["trusted-ca-file"], flags["peer-trusted-ca-file"], flags["cert-file"])
	if flags["trusted-ca-file"] != flags["peer-trusted-ca-file"] && flags["cert-file"] != "" { // peers have another authority
		return TLS{ca, file(flags["cert-file"]), file(flags["key-file"])}
	}
	return TLS{ca, file(flags["peer-cert-file"], flags["cert-file"]), file(flags["peer-key-file"], flags["key-file"])}
}

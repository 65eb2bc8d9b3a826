package remote

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
)

// IsAddress reports whether a name is on another host, and so is no path on this one.
func IsAddress(name string) bool { return scheme.IsAddress(name) }

// Address is a local path, ssh://[user@]host[:port]/path, or k8s://NAMESPACE/STATEFULSET[/ORDINAL[/path]].
type Address struct {
	// Login is [user@]host, and empty unless the host is reached through ssh.
	Login string
	Port  string
	// Set is the name of a StatefulSet, and is empty for any other address. Ordinal may be EveryOrdinal.
	Namespace, Set string
	Ordinal        int
	// Path is literal. It is empty for a bare host, whose etcd is then discovered.
	Path string
}

// Parse reads an address.
func Parse(name string) (Address, error) {
	if !IsAddress(name) {
		return Address{Path: name}, nil
	}
	if scheme.IsK8s(name) {
		return parsePod(name)
	}
	var a Address
	rest := strings.TrimPrefix(name, scheme.SSH)
	if slash := strings.IndexByte(rest, '/'); slash >= 0 {
		rest, a.Path = rest[:slash], rest[slash:]
	}
	if colon := strings.LastIndexByte(rest, ':'); colon > strings.LastIndexAny(rest, "]@") {
		rest, a.Port = rest[:colon], rest[colon+1:]
		if _, err := strconv.ParseUint(a.Port, 10, 16); err != nil && a.Port != "" {
			return a, errs.Usagef("%s: %q is not a port; the form is ssh://[user@]host[:port]/path", name, a.Port)
		}
	}
	a.Login = strings.NewReplacer("[", "", "]", "").Replace(rest)
	// ssh would take a name that starts with a hyphen for an option.
	_, machine := a.userAndMachine()
	if machine == "" || strings.HasPrefix(a.Login, "-") || strings.HasPrefix(machine, "-") {
		return a, errs.Usagef("%s names no host; the form is ssh://[user@]host[:port]/path", name)
	}
	return a, nil
}

// IsRemote reports whether the address names another host.
func (a Address) IsRemote() bool { return a.Login != "" || a.InSet() }

// Machine is the name that the host or the pod has for itself, or "" for this machine.
func (a Address) Machine() string {
	if a.InSet() && a.Ordinal != EveryOrdinal {
		return a.Pod()
	}
	_, machine := a.userAndMachine()
	return machine
}

// userAndMachine splits the login. user keeps its "@".
func (a Address) userAndMachine() (user, machine string) {
	at := strings.LastIndexByte(a.Login, '@') + 1
	return a.Login[:at], a.Login[at:]
}

// host is [user@]host[:port], as an address writes it.
func (a Address) host() string {
	if a.InSet() {
		return a.inPod("")
	}
	user, machine := a.userAndMachine()
	if strings.Contains(machine, ":") {
		machine = "[" + machine + "]"
	}
	if a.Port != "" {
		machine += ":" + a.Port
	}
	return user + machine
}

// On returns the address of another path on the same host.
func (a Address) On(path string) string {
	switch {
	case a.InSet():
		return a.inPod(path)
	case !a.IsRemote():
		return path
	}
	return scheme.SSH + a.host() + path
}

// Absolute returns a name that means the same from any working folder.
func Absolute(name string) string {
	if full, err := filepath.Abs(name); err == nil && name != "" && !IsAddress(name) && !scheme.IsBucket(name) {
		return full
	}
	return name
}

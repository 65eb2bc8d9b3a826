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

// Address is a local path, or ssh://[user@]host[:port]/path.
type Address struct {
	// Login is [user@]host, and empty for this machine.
	Login string
	Port  string
	// Path is literal. It is empty for a bare host, whose etcd is then discovered.
	Path string
}

// Parse reads an address.
func Parse(name string) (Address, error) {
	if !IsAddress(name) {
		return Address{Path: name}, nil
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
func (a Address) IsRemote() bool { return a.Login != "" }

// userAndMachine splits the login. user keeps its "@".
func (a Address) userAndMachine() (user, machine string) {
	at := strings.LastIndexByte(a.Login, '@') + 1
	return a.Login[:at], a.Login[at:]
}

// host is [user@]host[:port], as an address writes it.
func (a Address) host() string {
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
	if !a.IsRemote() {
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

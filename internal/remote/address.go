package remote

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Scheme starts a remote address.
const Scheme = "ssh://"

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
	rest, remote := strings.CutPrefix(name, Scheme)
	if !remote {
		return Address{Path: name}, nil
	}
	var a Address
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
	if machine := a.Login[strings.LastIndexByte(a.Login, '@')+1:]; machine == "" || strings.HasPrefix(a.Login, "-") || strings.HasPrefix(machine, "-") {
		return a, errs.Usagef("%s names no host; the form is ssh://[user@]host[:port]/path", name)
	}
	return a, nil
}

// On returns the address of another path on the same host.
func (a Address) On(path string) string {
	if a.Login == "" {
		return path
	}
	at := strings.LastIndexByte(a.Login, '@') + 1
	user, machine := a.Login[:at], a.Login[at:]
	if strings.Contains(machine, ":") {
		machine = "[" + machine + "]"
	}
	if a.Port != "" {
		machine += ":" + a.Port
	}
	return Scheme + user + machine + path
}

// Absolute returns a name that means the same from any working folder.
func Absolute(name string) string {
	if full, err := filepath.Abs(name); err == nil && name != "" && !strings.HasPrefix(name, Scheme) {
		return full
	}
	return name
}

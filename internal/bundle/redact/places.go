package redact

import (
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

var (
	hostShape = regexp.MustCompile(`^[\w.:%-]{1,253}$`)
	// k3s adds a random ending to a node's name, and the rules find two members of one node by the rest.
	k3sName = regexp.MustCompile(`^(.+)(-[0-9a-f]{8})$`)
)

// Host redacts the name of a machine or a member.
func (r *Redactor) Host(name string) string {
	ip := net.ParseIP(name)
	sameEverywhere := name == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
	if sameEverywhere || !r.scope.HideAddresses && hostShape.MatchString(name) {
		return name
	}
	if k3s := k3sName.FindStringSubmatch(name); k3s != nil {
		return r.hash(k3s[1]) + k3s[2]
	}
	return r.hash(name)
}

// url keeps the scheme, host and port. A URL with more than those, such as a password, is marked by its hash.
func (r *Redactor) url(raw string) string {
	u, err := url.Parse(raw)
	switch {
	case strings.Contains(raw, "$"): // the rules know a variable by this sign
		return "$" + r.hash(raw)
	case err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "unix", "unixs"}, u.Scheme) || len(u.Port()) > 5:
		return r.hash(raw)
	case u.User == nil && strings.Contains(raw, "@"): // a password with a slash in it, so the host is really the user
		return r.hash(raw)
	}
	safe := u.Scheme + "://" + strings.TrimSuffix(net.JoinHostPort(r.Host(u.Hostname()), u.Port()), ":")
	if raw != u.Scheme+"://"+u.Host {
		return safe + "/" + r.hash(raw)
	}
	return safe
}

// otherAddress matches a URL, and USER@HOST as scp takes it. Neither can be read, but the bundle says what was tried.
var otherAddress = regexp.MustCompile(`^\w[\w+.-]*://|^(\w+:/*)?[^/]+@`)

// Source redacts a source's address. The SSH user is always dropped.
func (r *Redactor) Source(name string) string {
	a, err := remote.Parse(name)
	if err != nil {
		return r.hash(name)
	}
	if a.InSet() {
		a.Namespace, a.Set = r.Host(a.Namespace), r.Host(a.Set)
		return a.On(r.path(a.Path))
	}
	if a.Login == "" && otherAddress.MatchString(name) {
		return r.url(name)
	}
	a.Login = r.Host(a.Login[strings.LastIndexByte(a.Login, '@')+1:])
	return a.On(r.path(a.Path))
}

// usualFolders are the parts of paths that say nothing about a site.
var usualFolders = strings.Fields(`. .. assets backup backups bitnami ca.crt config core cred data db default etc etcd etcd.env etcd.service etcd.yaml
	home k0s k0scontroller k3s kube-apiserver.yaml kubernetes lib log manifests member mnt opt peer.crt peer.key pki pods rancher rke2
	rke2-server server server.crt server.key snap snapshots ssl state.db system systemd tls tmp token usr var wal`)

// path redacts a path on a node. A home folder is named after a user, so it is hashed in any scope.
func (r *Redactor) path(p string) string {
	safe, home := strings.Split(p, "/"), false
	for i, part := range safe {
		safe[i] = prose.Safe(part)
		if (home || r.scope.HideAddresses) && !slices.Contains(usualFolders, part) {
			safe[i] = r.hash(part)
		}
		if part != "" && part != "." {
			home = part == "home" || part == "Users"
		}
	}
	return strings.Join(safe, "/")
}

var etcdFile = regexp.MustCompile(`^(\.|snap|wal|wal\.tmp|db|db\.tmp(\.\d{1,10})?|tmp\d{1,10}|[01]\.tmp|state\.db(-wal|-shm)?|` +
	`[0-9a-f]{16}-[0-9a-f]{16}\.(wal|snap)(\.broken)?|[0-9a-f]{16}\.snap\.db)$`)

// fileName redacts a name within member/. One that etcd did not choose keeps only the traits that etcd goes by.
func (r *Redactor) fileName(name string) string {
	dir, base := path.Split(name)
	if !slices.Contains([]string{"", "snap/", "wal/"}, dir) {
		return r.hash(name)
	}
	if etcdFile.MatchString(base) {
		return name
	}
	safe := r.hash(base)
	for _, start := range []string{"db.tmp", "tmp"} {
		if strings.HasPrefix(base, start) {
			safe = start + "." + safe
		}
	}
	if strings.Contains(base, ".broken") {
		safe += ".broken"
	}
	if ext := path.Ext(base); ext == ".wal" || ext == ".snap" {
		safe += ext
	}
	return dir + safe
}

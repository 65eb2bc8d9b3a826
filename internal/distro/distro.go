// Package distro finds where this node's etcd keeps its data, from the files that its distribution starts it with, and
// knows how each distribution stops and starts it.
package distro

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// Name is a distribution.
type Name string

// The distributions.
const (
	Kubeadm   Name = "kubeadm"
	RKE2      Name = "rke2"
	K3s       Name = "k3s"
	K0s       Name = "k0s"
	OpenShift Name = "OpenShift"
	Talos     Name = "Talos"
	KOps      Name = "kOps"
	Systemd   Name = "systemd"
	// Plain is an etcd known only from a config file or its data dir.
	Plain Name = "etcd"
)

// Flags are etcd's settings under their command-line names, without dashes.
type Flags map[string]string

// TLS names the files that a local client needs.
type TLS struct {
	CA   string `json:"ca,omitempty"`
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
}

// Node is one etcd, or kine, that a machine is set up to run. Paths are as this process can open them.
type Node struct {
	Distro Name `json:"distribution"`
	// Origin is the file that says so.
	Origin string `json:"found_in"`
	// DataDir is etcd's data dir, or kine's state.db.
	DataDir          string       `json:"data_dir"`
	WALDir           string       `json:"wal_dir,omitempty"`
	Name             string       `json:"name,omitempty"`
	PeerURLs         []string     `json:"peer_urls,omitempty"`
	ClientURLs       []string     `json:"client_urls,omitempty"`
	Quota            int64        `json:"quota_backend_bytes"`
	Version          etcd.Version `json:"version"`
	EncryptionConfig string       `json:"encryption_config,omitempty"`
	Backups          []string     `json:"backups,omitempty"`
	TLS              TLS          `json:"tls"`
	Flags            Flags        `json:"flags,omitempty"`
	// Etcd and APIServer say what starts each. Rivals would start an etcd on the same data dir too.
	Etcd      Service   `json:"etcd,omitzero"`
	APIServer Service   `json:"api_server,omitzero"`
	Rivals    []Service `json:"rivals,omitempty"`
	// Live is set when the files are those of the running system, not of a mounted disk.
	Live bool `json:"live"`
}

// Search is the result of looking at a machine.
type Search struct {
	Nodes []Node `json:"nodes"`
	// Looked lists the places tried, and Problems the files that could not be understood.
	Looked   []string `json:"looked"`
	Problems []string `json:"problems,omitempty"`

	// tokens go by distribution. They are not in Node, and not exported, so that they never leave the host.
	tokens map[Name]Token
}

// Token is a k3s or rke2 token, and the file that gives it.
type Token struct{ Secret, Origin string }

// Token returns the one that a node's configuration sets, if any.
func (s Search) Token(n *Node) Token {
	if n == nil {
		return Token{}
	}
	return s.tokens[n.Distro]
}

// RootVariable names the folder under which the running host's files are seen, as in a debug container.
const RootVariable = "ETCD_RESCUE_ROOT"

// finder looks at the files under one root.
type finder struct {
	Search
	root string
	live bool
}

// Discover looks at this machine, or at a disk mounted on root.
func Discover(root string) Search {
	f := &finder{root: filepath.Clean(cmp.Or(root, os.Getenv(RootVariable), "/"))}
	f.live = root == "" || f.root == "/"
	if info, err := os.Stat(f.root); err != nil || !info.IsDir() {
		f.Problems = append(f.Problems, f.root+" is not a folder.")
	}
	if full, err := filepath.Abs(f.root); err == nil {
		f.root = full // the paths found are compared with absolute ones
	}
	// The first file to name a data dir describes it, so a manifest that is only lying around comes last.
	pods, loose := f.staticPods()
	f.addPods(pods)
	f.rancher()
	f.units()
	f.addPods(loose)
	f.fallbacks()
	return f.Search
}

// At returns the node whose data dir this is, or nil.
func (s Search) At(dir string) *Node {
	want, err := os.Stat(dir)
	for i, n := range s.Nodes {
		if info, err2 := os.Stat(n.DataDir); err == nil && err2 == nil && os.SameFile(want, info) || n.DataDir == dir {
			return &s.Nodes[i]
		}
	}
	return nil
}

// path maps a path on the node to one that this process can open. Absolute links stay inside the root.
func (f *finder) path(onNode string) string {
	if onNode == "" || f.root == "/" {
		return onNode
	}
	done, rest := "/", strings.Split(onNode, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(filepath.Join(f.root, next))
		if err != nil || links > 40 {
			done = next
			continue
		}
		if links++; filepath.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return filepath.Join(f.root, done)
}

// glob lists the paths on the node whose last part fits a pattern.
func (f *finder) glob(pattern string) []string {
	dirs := []string{filepath.Dir(pattern)}
	if strings.Contains(dirs[0], "*") {
		dirs = f.glob(dirs[0])
	}
	var out []string
	for _, dir := range dirs {
		names, err := source.Names(f.path(dir)) // a folder that is not there holds nothing
		f.denied(dir, err)
		for _, name := range names {
			if ok, _ := filepath.Match(filepath.Base(pattern), name); ok && !strings.HasPrefix(name, ".") {
				out = append(out, filepath.Join(dir, name))
			}
		}
	}
	return out
}

func (f *finder) exists(onNode string) bool {
	_, err := os.Stat(f.path(onNode))
	f.denied(filepath.Dir(onNode), err)
	return err == nil
}

// denied reports a folder that this user may not look into, since what it holds could name another data dir.
func (f *finder) denied(dir string, err error) {
	if errors.Is(err, fs.ErrPermission) {
		f.problem(dir, errors.New("permission denied; run this as root"))
	}
}

func (f *finder) read(onNode string) (string, bool) {
	content, err := ReadText(f.path(onNode))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.problem(onNode, err)
	}
	return content, err == nil
}

func (f *finder) problem(onNode string, err error) {
	if line := fmt.Sprintf("%s: %v", f.path(onNode), err); !slices.Contains(f.Problems, line) {
		f.Problems = append(f.Problems, line)
	}
}

func (f *finder) look(onNode string) { f.Looked = append(f.Looked, f.path(onNode)) }

// add completes a node from etcd's settings. toHost maps a path as etcd sees it to one on the node.
func (f *finder) add(n Node, flags Flags, toHost func(string) string) {
	// With a config file, etcd ignores every other flag and variable.
	if file := flags["config-file"]; file != "" {
		var ok bool
		if flags, ok = f.configFile(toHost(file)); !ok {
			f.problem(n.Origin, fmt.Errorf("its config file %s cannot be used", file))
			return
		}
	}
	if err := misspelt(flags); err != nil {
		f.problem(n.Origin, err)
		return
	}
	local := func(names ...string) string {
		for _, name := range names {
			if flags[name] != "" {
				return f.path(toHost(flags[name]))
			}
		}
		return ""
	}
	list := func(name string) []string {
		return strings.FieldsFunc(flags[name], func(r rune) bool { return r == ',' || r == ' ' })
	}
	n.Origin, n.Flags, n.Live = f.path(n.Origin), flags, f.live
	n.Name = cmp.Or(flags["name"], n.Name)
	n.DataDir = filepath.Clean(cmp.Or(local("data-dir"), f.path(n.DataDir), f.path(toHost(cmp.Or(n.Name, "default")+".etcd"))))
	if strings.Contains(flags["data-dir"]+flags["wal-dir"], "$") {
		f.Problems = append(f.Problems, n.Origin+": its data dir or WAL dir depends on a variable that is set only when etcd starts")
		return
	}
	n.WALDir, n.PeerURLs, n.ClientURLs = local("wal-dir"), list("initial-advertise-peer-urls"), list("advertise-client-urls")
	if quota := flags["quota-backend-bytes"]; quota != "" {
		var err error
		if n.Quota, err = strconv.ParseInt(quota, 0, 64); err != nil {
			f.Problems = append(f.Problems, fmt.Sprintf("%s: quota-backend-bytes is %q, which is not a number", n.Origin, quota))
		}
	} else if len(flags) > 0 {
		n.Quota = etcd.DefaultQuota
	}
	n.TLS = TLS{local("trusted-ca-file", "peer-trusted-ca-file"), local("peer-cert-file", "cert-file"), local("peer-key-file", "key-file")}
	if flags["trusted-ca-file"] != flags["peer-trusted-ca-file"] && flags["cert-file"] != "" {
		n.TLS.Cert, n.TLS.Key = local("cert-file"), local("key-file") // the peer certificate is from another authority
	}
	n.EncryptionConfig = f.path(cmp.Or(n.EncryptionConfig, f.first(encryptionConfigs)))
	n.Backups = f.backups(n.DataDir)
	if first := f.At(n.DataDir); first == nil {
		f.Nodes = append(f.Nodes, n)
	} else if n.Etcd.Aside == "" && n.Etcd != (Service{}) && (n.Etcd.Manifest != "" || n.Etcd.Unit != first.Etcd.Unit) {
		first.Rivals = append(first.Rivals, n.Etcd)
	}
}

func (f *finder) first(paths []string) string {
	if at := slices.IndexFunc(paths, f.exists); at >= 0 {
		return paths[at]
	}
	return ""
}

var encryptionConfigs = []string{
	"/var/lib/rancher/k3s/server/cred/encryption-config.json", "/var/lib/rancher/rke2/server/cred/encryption-config.json",
	"/etc/kubernetes/ssl/secrets_encryption.yaml", "/etc/kubernetes/ssl/encryption.yaml",
	"/system/secrets/kubernetes/kube-apiserver/encryptionconfig.yaml",
}

var backupPatterns = []string{
	"/etc/kubernetes/tmp/kubeadm-backup-etcd-*/etcd", "/var/backups/etcd*/*.db", "/var/backups/etcd*.db", "/opt/rke/etcd-snapshots/*",
	"/home/core/assets/backup/snapshot_*.db", "/var/lib/etcd.snapshot", "/var/lib/etcd-backup*/*.db", "/snapshots/db*",
}

// backups lists the backups and set-aside data dirs near a data dir, newest first.
func (f *finder) backups(dataDir string) []string {
	found := Siblings(dataDir)
	for _, pattern := range backupPatterns {
		for _, match := range f.glob(pattern) {
			found = append(found, f.path(match))
		}
	}
	snapshots := filepath.Join(filepath.Dir(dataDir), "snapshots")
	names, _ := source.Names(snapshots) // only k3s and rke2 have this folder
	for _, name := range names {
		found = append(found, filepath.Join(snapshots, name))
	}
	modified := func(path string) int64 {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime().UnixNano()
		}
		return 0
	}
	slices.SortStableFunc(found, func(a, b string) int { return cmp.Compare(modified(b), modified(a)) })
	return found[:min(len(found), 20)]
}

// Siblings lists the member folders that people and distributions set aside in or beside a data dir.
func Siblings(dataDir string) []string {
	var out []string
	try := func(dir string, wanted func(name string) bool) {
		names, _ := source.Names(dir) // what cannot be listed is not offered
		for _, name := range names {
			for _, db := range []string{"member/snap/db", "snap/db"} {
				if _, err := os.Stat(filepath.Join(dir, name, db)); wanted(name) && err == nil {
					out = append(out, filepath.Join(dir, name))
					break
				}
			}
		}
	}
	base := filepath.Base(dataDir)
	try(dataDir, func(name string) bool { return name != "member" })
	try(filepath.Join(dataDir, "member"), func(string) bool { return true })
	try(filepath.Dir(dataDir), func(name string) bool {
		return slices.ContainsFunc([]string{"-old", "-backup", ".old", ".bak", "-bak"}, func(mark string) bool { return strings.HasPrefix(name, base+mark) })
	})
	return out
}

// Describe says what was found, a line a fact.
func (n *Node) Describe() []string {
	lines := []string{fmt.Sprintf("Found %s (%s) in %s", n.DataDir, n.Distro, n.Origin)}
	add := func(label, value string) {
		if value != "" {
			lines = append(lines, fmt.Sprintf("  %-18s %s", label, value))
		}
	}
	add("name", n.Name)
	add("WAL dir", n.WALDir)
	add("peer URLs", strings.Join(n.PeerURLs, ","))
	add("client URLs", strings.Join(n.ClientURLs, ","))
	if n.Version.Known() {
		add("version", n.Version.String())
	}
	if n.Quota > 0 {
		add("quota", text.Size(n.Quota))
	}
	add("also started by", text.List(text.Map(n.Rivals, Service.String), 3))
	add("encryption config", n.EncryptionConfig)
	add("backups", text.List(n.Backups, 3))
	return lines
}

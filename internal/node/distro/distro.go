// Package distro finds where this node's etcd keeps its data, from the files that its distribution starts it with.
// Package service stops and starts what is found.
package distro

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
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
	InDocker  Name = "Docker"
	RKE1      Name = "RKE1"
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
	// Variables are those of Flags that the environment gives. ConfigFile is set instead if a YAML file gives them all.
	Variables  []Variable `json:"variables,omitempty"`
	ConfigFile string     `json:"config_file,omitempty"`
	// Etcd and APIServer say what starts each. Rivals would start an etcd on the same data dir too.
	Etcd      Service   `json:"etcd,omitzero"`
	APIServer Service   `json:"api_server,omitzero"`
	Rivals    []Service `json:"rivals,omitempty"`
	Server    Server    `json:"server,omitzero"`
	// Pod is set for a member of a StatefulSet.
	Pod *Pod `json:"pod,omitempty"`
	// Docker is nil unless etcd runs in one of its containers.
	Docker *Docker `json:"docker,omitempty"`
	// Root is the folder under which this process sees the host's files, or "" if it sees them where they are.
	Root string `json:"root,omitempty"`
	// User is nil if the node's files do not say who etcd runs as, and Certificates if it uses none.
	User         *User         `json:"user,omitempty"`
	Certificates *Certificates `json:"certificates,omitempty"`
	// Bitnami is set if that image's start script runs before etcd.
	Bitnami *bitnami.Settings `json:"bitnami,omitempty"`
	// Live is set when the files are those of the running system, not of a mounted disk.
	Live bool `json:"live"`
}

// Search is the result of looking at a machine.
type Search struct {
	Nodes []Node `json:"nodes"`
	// Looked lists the places tried, and Problems the files that could not be understood.
	Looked   []string `json:"looked"`
	Problems []string `json:"problems,omitempty"`

	// vacant are the nodes of distributions that are installed and have no data. They can be written to, but not read.
	vacant []Node
	// tokens go by data dir. They are not in Node, and not exported, so that they never leave the host.
	tokens map[string]Token
}

// Token is a k3s or rke2 token, and the file that gives it.
type Token struct{ Secret, Origin string }

// Token returns the one that a node's configuration sets, if any.
func (s Search) Token(n *Node) Token {
	if n == nil {
		return Token{}
	}
	return s.tokens[n.DataDir]
}

// RootVariable names the folder under which the running host's files are seen, as in a debug container.
const RootVariable = "ETCD_RESCUE_ROOT"

// Discover looks at this machine, or at a disk mounted on root.
func Discover(root string) Search { return discover(root, nil).Search }

// newFinder takes the files in edited to hold what it says.
func newFinder(root string, edited map[string]string) *finder {
	f := &finder{asked: root, root: filepath.Clean(cmp.Or(root, os.Getenv(RootVariable), "/")), contents: map[string]string{}}
	maps.Copy(f.contents, edited)
	f.live = root == "" || f.root == "/"
	if info, err := os.Stat(f.root); err != nil || !info.IsDir() {
		f.Problems = append(f.Problems, f.root+" is not a folder.")
	}
	if full, err := filepath.Abs(f.root); err == nil {
		f.root = full // the paths found are compared with absolute ones
	}
	return f
}

func discover(root string, edited map[string]string) *finder {
	f := newFinder(root, edited)
	// The first file to name a data dir describes it, so a manifest that is only lying around comes last.
	pods, loose := f.staticPods()
	f.addPods(pods)
	f.rancher()
	f.units()
	f.k0s()
	f.kOps()
	f.docker()
	f.addPods(loose)
	f.fallbacks()
	return f
}

// At returns the node whose data dir this is, or nil.
func (s Search) At(dir string) *Node { return cmp.Or(nodeAt(s.Nodes, dir), nodeAt(s.vacant, dir)) }

func nodeAt(nodes []Node, dir string) *Node {
	absolute, _ := filepath.Abs(dir) // a dir that is gone is known only by its name
	for i, n := range nodes {
		if n.DataDir == dir || dir != "" && n.DataDir == absolute || fileio.SameFile(n.DataDir, dir) {
			return &nodes[i]
		}
	}
	return nil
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

// Aside is where printed commands keep a member's files when they empty its data dir. Siblings finds it.
func Aside(dataDir string, member etcd.ID) string { return dataDir + "-old-" + member.String() }

// Siblings lists the member folders that people and distributions set aside in or beside a data dir.
func Siblings(dataDir string) []string {
	var out []string
	try := func(dir string, wanted func(name string) bool) {
		names, _ := fileio.Names(dir) // what cannot be listed is not offered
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
	marks := []string{"-old", "-backup", ".old", ".bak", "-bak"}
	try(filepath.Dir(dataDir), func(name string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return strings.HasPrefix(name, base+mark) })
	})
	return out
}

// Whence tells one of a host's nodes from the others.
func (n *Node) Whence() string {
	if n.Docker != nil {
		return fmt.Sprintf("%s, container %s", n.Distro, n.Docker.Name)
	}
	return fmt.Sprintf("%s, from %s", n.Distro, n.Origin)
}

// Describe says what was found, a line a fact.
func (n *Node) Describe() []string {
	lines := []string{fmt.Sprintf("Found %s (%s) in %s", n.DataDir, n.Distro, n.Origin)}
	add := func(label, value string) {
		if value != "" {
			lines = append(lines, fmt.Sprintf("  %-18s %s", label, value))
		}
	}
	if n.Docker != nil {
		n.Docker.describe(add)
	}
	add("name", n.Name)
	add("WAL dir", n.WALDir)
	add("peer URLs", strings.Join(n.PeerURLs, ","))
	add("client URLs", strings.Join(n.ClientURLs, ","))
	if n.Version.Known() {
		add("version", n.Version.String())
	}
	if n.Quota > 0 {
		add("quota", prose.Size(n.Quota))
	}
	add("also started by", prose.List(xslices.Map(n.Rivals, Service.String), 3))
	add("encryption config", n.EncryptionConfig)
	add("backups", prose.List(n.Backups, 3))
	return lines
}

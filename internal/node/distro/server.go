package distro

import (
	"path/filepath"
	"strings"
)

// Server is how the program that starts etcd is set up, on the distributions that write etcd's settings themselves: k3s,
// rke2, k0s, and kOps with its etcd-manager.
type Server struct {
	// Config is k3s's or rke2's config file, which need not exist, or the unit file of k0s.
	Config string `json:"config,omitempty"`
	// JoinURL is the server through which k3s or rke2 joins when it has no data. With none, it founds a new cluster.
	JoinURL string `json:"join_url,omitempty"`
	// JoinURLInUnit is set if the command line gives JoinURL, so that no config file can change it.
	JoinURLInUnit bool `json:"join_url_in_unit,omitempty"`
	// Port is the one on which k3s or rke2 lets other servers join.
	Port int `json:"port,omitempty"`
	// HasToken is set if the settings of k3s or rke2 give a token. TokenFile is the one that k0s's unit names.
	HasToken  bool   `json:"has_token,omitempty"`
	TokenFile string `json:"token_file,omitempty"`
	// Restores is set if the settings of k3s or rke2 make its next start restore a snapshot.
	Restores bool `json:"restores,omitempty"`
	// BackupStore is where etcd-manager keeps this cluster's backups.
	BackupStore string `json:"backup_store,omitempty"`
}

// JoinsByItself reports whether the distribution adds members itself, so that nothing else may. n may be nil.
func (n *Node) JoinsByItself() bool {
	return n.IsRancher() || n.OwnsMembership() || n != nil && n.Distro == K0s
}

// IsRancher reports whether the node is a k3s or rke2 server. The two share the code that runs etcd. n may be nil.
func (n *Node) IsRancher() bool { return n != nil && (n.Distro == K3s || n.Distro == RKE2) }

// OnHost turns one of the node's paths into the one by which the host's own programs know the file.
func (n *Node) OnHost(path string) string {
	return filepath.Join("/", strings.TrimPrefix(path, n.Root))
}

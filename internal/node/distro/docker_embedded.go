package distro

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// Embedder is a program that runs etcd inside its own process.
type Embedder string

// The embedders.
const (
	Milvus  Embedder = "Milvus"
	Rancher Embedder = "Rancher"
	// K3sImage is k3s by itself, as k3d runs it.
	K3sImage Embedder = "k3s"
)

// anyEtcd describes the container's etcd, whichever program runs it. The embedder is "" for etcd's own.
func (fs containerFS) anyEtcd() (n Node, run launch, by Embedder, err error) {
	run, n = launch{env: fs.Env, workDir: fs.WorkDir}, Node{Origin: fs.Origin, User: fs.User}
	command := strings.Join(fs.Command, " ")
	embeds, _ := strconv.ParseBool(fs.Env["ETCD_USE_EMBED"]) // Milvus takes anything else for false too
	switch {
	case otherWork.MatchString(command) && (embeds || fs.imageName() == "rancher"):
		err = ErrNotEtcd
	case embeds:
		by, err = Milvus, fs.milvus(&n, run)
	case fs.imageName() == "rancher" || fs.Env["CATTLE_SERVER_VERSION"] != "":
		by, err = Rancher, fs.k3s(&n, run)
	case fs.imageName() == "k3s" && slices.Contains(fs.Command, "server"):
		by, err = K3sImage, fs.k3s(&n, run)
	default:
		if run, err = fs.launch(); err == nil {
			fs.guessDataDir(&run)
			n, err = fs.f.containerNode(fs.Container, run)
		}
	}
	return n, run, by, err
}

// guessDataDir takes, for a script that names the data dir itself, the one volume that holds a member.
func (fs containerFS) guessDataDir(run *launch) {
	holders := slices.DeleteFunc(slices.Clone(fs.Mounts), func(m Mount) bool { return !run.guessed || !fs.has(m.Inside+"/member") })
	if len(holders) == 1 {
		run.defaults = Flags{"data-dir": holders[0].Inside}
	}
}

// milvus reads etcd's config file, and then sets the data dir over it (InitEtcdServer in Milvus's pkg/util/etcd).
// Its other ETCD_* variables are Milvus's own.
func (fs containerFS) milvus(n *Node, run launch) (err error) {
	flags := Flags{}
	if file := fs.Env["ETCD_CONFIG_PATH"]; file != "" {
		if flags, n.ConfigFile, err = fs.config(run.absolute(file)); err != nil {
			flags = Flags{} // the data dir does not depend on it
			fs.f.problem(fs.Origin, err)
		}
	}
	flags["data-dir"] = cmp.Or(fs.Env["ETCD_DATA_DIR"], "default.etcd")
	if err := fs.complete(n, flags, run); err != nil || len(flags) > 1 || fs.Env["ETCD_CONFIG_PATH"] == "" {
		return err
	}
	n.Quota = 0 // the file that would give it was not read
	return nil
}

// k3s finds the store of the k3s in a container. Before 2.5, Rancher ran etcd on management-state/etcd. Its entry point
// has since linked k3s's data dir to that, by an absolute path.
func (fs containerFS) k3s(n *Node, run launch) error {
	const db = "/var/lib/rancher/k3s/server/db"
	stores := []string{db + "/etcd", "/var/lib/rancher/management-state/etcd", db + "/state.db"}
	at := slices.IndexFunc(stores, fs.has)
	if at < 0 {
		return ErrNotEtcd
	}
	flags, _, _ := fs.config(path.Join(stores[at], "config")) // k3s writes it at each start, and kine has none
	if flags == nil {
		flags = Flags{}
	}
	// Each start resets the cluster to this one member, at whatever address the container then has.
	for _, name := range []string{"force-new-cluster", "initial-advertise-peer-urls", "initial-cluster"} {
		delete(flags, name)
	}
	for listen := range strings.SplitSeq(flags["listen-client-urls"], ",") {
		if strings.Contains(listen, "//127.0.0.1:") {
			flags["listen-client-urls"] = listen
		}
	}
	flags["data-dir"] = stores[at]
	err := fs.complete(n, flags, run)
	if n.Name == "" {
		onHost, _ := fs.onHost(path.Join(stores[at], "name"))
		name, _ := textfile.Read(fs.f.path(onHost)) // the data has it too
		n.Name = strings.TrimSpace(name)
	}
	if n.EncryptionConfig = ""; fs.has(db + "/../cred/encryption-config.json") {
		onHost, _ := fs.onHost(db + "/../cred/encryption-config.json")
		n.EncryptionConfig = fs.f.path(onHost)
	}
	return err
}

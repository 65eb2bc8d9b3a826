package distro

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
)

// Container is how a runtime starts one container, be it Docker or a kubelet. Env holds passwords, so a Container must not
// be stored or sent. The Node that is made from it has only etcd's own flags.
type Container struct {
	// Origin says where this is written, for messages.
	Origin string
	Image  string
	// Command is the entry point with its arguments. It is empty if the image's own is used, and that is not known.
	Command []string
	Env     map[string]string
	WorkDir string
	// User is nil if it is not known.
	User   *User
	Mounts []Mount
	// Layers are the folders of its own filesystem on the host, the writable one first. They need not be known.
	Layers []string
}

// Mount is a volume. OnHost is empty if the host has no folder for it.
type Mount struct{ Inside, OnHost string }

// ErrNotEtcd is the error for a container that is not seen to run etcd.
var ErrNotEtcd = errors.New("it does not run etcd")

// Settings returns the flags that the command and the variables give etcd, and reads no file. Paths are the container's.
// data-dir is always set and absolute, unless config-file is set, which makes etcd ignore the rest.
func (c Container) Settings() (Flags, error) {
	run, err := c.launch()
	if err != nil {
		return nil, err
	}
	flags, err := run.flags()
	if err == nil && flags["config-file"] == "" {
		flags["data-dir"] = run.dataDir(flags)
	}
	return flags, err
}

// Node describes the container's etcd, on the host that has its mounts. root is as for Discover. Nothing is set to start it.
func (c Container) Node(root string) (Node, error) {
	run, err := c.launch()
	if err != nil {
		return Node{}, err
	}
	n, err := newFinder(root, nil).containerNode(c, run)
	n.Origin = c.Origin
	return n, err
}

// launch is how etcd comes to run in a container.
type launch struct {
	args    []string
	env     map[string]string
	workDir string
	// written is the command line before any variable was filled in.
	written string
	// defaults are what a start script gives where the container says nothing.
	defaults Flags
	// guessed is set if a script that cannot be seen into runs it, and switchesUser if a wrapper picks the user.
	guessed, switchesUser bool
}

// flags leaves out all that is not etcd's own, since ETCD_ROOT_PASSWORD and its like look the same.
func (l launch) flags() (Flags, error) {
	flags := Flags{}
	maps.Copy(flags, l.defaults)
	maps.Copy(flags, settings(l.env, l.args))
	if err := misspelt(flags); err != nil {
		return nil, err
	}
	return onlyEtcds(flags), nil
}

func (l launch) absolute(inside string) string {
	if path.IsAbs(inside) {
		return path.Clean(inside)
	}
	return path.Join("/", l.workDir, inside)
}

func (l launch) dataDir(flags Flags) string {
	return l.absolute(cmp.Or(flags["data-dir"], cmp.Or(flags["name"], "default")+".etcd"))
}

// containerNode reads the config file, if there is one, and maps etcd's paths to the host.
func (f *finder) containerNode(c Container, run launch) (Node, error) {
	flags, err := run.flags()
	if err != nil {
		return Node{}, err
	}
	n, files := Node{Distro: Plain, Origin: c.Origin, User: c.User, Version: c.version()}, containerFS{f, c}
	if run.switchesUser || run.guessed && c.User != nil && c.User.UID == 0 {
		n.User = nil
	}
	if c.isBitnamis() {
		snapshots, _ := files.onHost(bitnami.SnapshotsDir)
		n.Bitnami = bitnami.SettingsOf(bitnami.Container{Image: c.Image, Command: c.Command, Env: run.env, Snapshots: f.path(snapshots)})
	}
	if file := cmp.Or(flags["config-file"], files.bitnamiConfig(run)); file != "" {
		if flags, n.ConfigFile, err = files.config(run.absolute(file)); err != nil {
			return Node{}, err
		}
	} else {
		for _, v := range variables(run.env, run.args, run.written, func(string) string { return f.path(c.Origin) }) {
			if isEtcdFlag(v.Flag) {
				n.Variables = append(n.Variables, v)
			}
		}
	}
	err = files.complete(&n, flags, run)
	return n, err
}

// complete is finder.complete for a container.
func (fs containerFS) complete(n *Node, flags Flags, run launch) error {
	if strings.ContainsAny(cmp.Or(flags["data-dir"], flags["name"])+flags["wal-dir"], "$`") {
		return errLateVariable
	}
	dirs := []string{run.dataDir(flags)}
	if flags["wal-dir"] != "" {
		dirs = append(dirs, run.absolute(flags["wal-dir"]))
	}
	for _, dir := range dirs {
		if !fs.hasFolder(dir) {
			return offHostError{dir}
		}
	}
	n.DataDir, _ = fs.onHost(dirs[0])
	fs.f.complete(n, flags, func(inside string) string {
		onHost, _ := fs.onHost(run.absolute(inside))
		return onHost
	})
	return nil
}

// offHostError is for a data dir or WAL dir that only the container's runtime can open.
type offHostError struct{ dir string }

func (e offHostError) Error() string {
	return fmt.Sprintf("%s is in no volume that is a folder of this host", e.dir)
}

// imageName is the last part of the image's name, without its tag.
func (c Container) imageName() string {
	name, _, _ := strings.Cut(c.Image, "@")
	name, _, _ = strings.Cut(filepath.Base(name), ":")
	return name
}

// version is unknown for a digest, for "latest", and for the image of another program.
func (c Container) version() etcd.Version {
	image, _, _ := strings.Cut(c.Image, "@")
	tag := image[strings.LastIndexByte(image, ':')+1:]
	if c.Env["BITNAMI_APP_NAME"] == "etcd" {
		tag = cmp.Or(c.Env["APP_VERSION"], c.Env["BITNAMI_IMAGE_VERSION"], tag)
	} else if !strings.Contains(c.imageName(), "etcd") {
		return etcd.Version{}
	}
	v, _ := etcd.ParseVersion(tag)
	return v
}

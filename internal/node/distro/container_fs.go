package distro

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// containerFS finds a container's files on its host.
type containerFS struct {
	f *finder
	Container
}

// mountOf returns the longest mount that holds a path.
func (fs containerFS) mountOf(inside string) (best Mount, found bool) {
	for _, m := range fs.Mounts {
		m.Inside = path.Join("/", m.Inside)
		if strings.HasPrefix(inside+"/", m.Inside+"/") && len(m.Inside) > len(best.Inside) {
			best, found = m, true
		}
	}
	return best, found
}

// locate maps a path that has no link in it, but perhaps for its last part. A file that no layer has would be made in the
// writable one.
func (fs containerFS) locate(inside string) (onHost string, mounted bool) {
	if m, found := fs.mountOf(inside); found && m.OnHost == "" {
		return "", true
	} else if found {
		return filepath.Join(m.OnHost, strings.TrimPrefix(inside, m.Inside)), true
	}
	if len(fs.Layers) == 0 {
		return "", false
	}
	at := slices.IndexFunc(fs.Layers, func(layer string) bool { _, err := os.Lstat(fs.entry(layer + inside)); return err == nil })
	return fs.Layers[max(at, 0)] + inside, false
}

// entry is finder.path, but does not follow a link in the last part.
func (fs containerFS) entry(onHost string) string {
	return filepath.Join(fs.f.path(filepath.Dir(onHost)), filepath.Base(onHost))
}

// resolve follows links as the container would. An absolute one would lead the host to a folder of its own.
func (fs containerFS) resolve(inside string) string {
	return followLinks(inside, func(step string) (string, error) {
		onHost, _ := fs.locate(step)
		if m, _ := fs.mountOf(step); onHost == "" || m.Inside == step { // the host follows a link that is itself mounted
			return "", os.ErrNotExist
		}
		return os.Readlink(fs.entry(onHost))
	})
}

// onHost maps an absolute path, or returns "" if the host does not have it.
func (fs containerFS) onHost(inside string) (onHost string, mounted bool) {
	inside = fs.resolve(inside)
	onHost, mounted = fs.locate(inside)
	if info, err := os.Stat(fs.f.path(onHost)); !mounted && err == nil && info.IsDir() {
		onHost = fs.Layers[0] + inside // the image may have the folder too, and etcd's files are made above it
	}
	return onHost, mounted
}

func (fs containerFS) has(inside string) bool {
	onHost, _ := fs.locate(fs.resolve(inside))
	return onHost != "" && fs.f.exists(onHost)
}

// hasFolder reports whether one folder of the host holds all of a data dir or WAL dir. Files that came with the image are
// spread over its layers.
func (fs containerFS) hasFolder(inside string) bool {
	onHost, mounted := fs.onHost(inside)
	if onHost == "" || mounted {
		return onHost != ""
	}
	resolved := fs.resolve(inside)
	return !slices.ContainsFunc(fs.Layers[1:], func(layer string) bool {
		return fs.f.exists(layer+resolved+"/member") || fs.f.glob(layer+resolved+"/*.wal") != nil
	})
}

// config reads etcd's config file. It also returns the path by which this process opens it, if it is on a volume. A file
// of the image must never be edited, so it is not handed to the finder either.
func (fs containerFS) config(inside string) (flags Flags, file string, err error) {
	onHost, mounted := fs.onHost(inside)
	content, err := textfile.Read(fs.f.path(onHost))
	if mounted && err == nil {
		content, _ = fs.f.read(onHost)
		file = fs.f.path(onHost)
	}
	if onHost == "" {
		err = errors.New("it is not a file of this host")
	}
	if err == nil {
		flags, err = flatYAML(content)
	}
	if err != nil {
		return nil, "", fmt.Errorf("its config file %s cannot be used: %w", inside, err)
	}
	return onlyEtcds(flags), file, nil
}

// bitnamiConfig is the config file that Bitnami's start script would give etcd, or "".
func (fs containerFS) bitnamiConfig(run launch) string {
	file := cmp.Or(run.env["ETCD_CONF_FILE"], "/opt/bitnami/etcd/conf/etcd.yaml")
	if _, mounted := fs.onHost(file); fs.isBitnamis() && run.written == "" && mounted && fs.has(file) {
		return file
	}
	return ""
}

// hasProgram looks along the container's PATH.
func (fs containerFS) hasProgram(name string) bool {
	dirs := filepath.SplitList(cmp.Or(fs.Env["PATH"], "/usr/local/bin:/usr/bin:/bin"))
	return slices.ContainsFunc(dirs, func(dir string) bool { return fs.has(path.Join("/", dir, name)) })
}

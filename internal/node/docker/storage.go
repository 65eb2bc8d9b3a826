package docker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// MountPoint is a bind mount, a volume or a tmpfs.
type MountPoint struct {
	Type, Source string
	// Name and Driver are a volume's.
	Name, Driver string
	// RW is nil if the file does not say.
	RW   *bool
	Spec struct{ VolumeOptions struct{ Subpath string } }
}

var generatedName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Anonymous reports whether the mount is a volume that Docker has named, and may delete with its container.
func (m MountPoint) Anonymous() bool { return generatedName.MatchString(m.Name) }

// Store is Docker's data root.
type Store struct {
	// Root is a path on the host, as are those that the methods return. Open maps one to what this process can open.
	Root string
	Open func(onHost string) string
}

// Folder is the host's folder for a mount, whether or not its container runs. It is "" for a tmpfs, and for a volume
// that is mounted only while it is in use, since that looks empty the rest of the time.
func (s Store) Folder(m MountPoint) string {
	switch {
	case m.Type == "tmpfs" || m.Driver != "" && m.Driver != "local":
		return ""
	case m.Name == "":
		return m.Source
	}
	// Source is not used, since it may be empty, and stays as it was when the data root is moved.
	volume := filepath.Join(s.Root, "volumes", m.Name)
	var options struct{ MountOpts, MountDevice string }
	if err := readJSON(s.Open(volume+"/opts.json"), &options); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	isBind := func(option string) bool { return option == "bind" || option == "rbind" }
	switch {
	case options.MountDevice == "":
		return filepath.Join(volume, "_data", m.Spec.VolumeOptions.Subpath)
	case slices.ContainsFunc(strings.Split(options.MountOpts, ","), isBind):
		return filepath.Join(options.MountDevice, m.Spec.VolumeOptions.Subpath)
	}
	return ""
}

// Layers lists the folders of a container's own filesystem, the writable one first. Only overlay2's are known.
func (s Store) Layers(c *Container) []string {
	id, err := textfile.Read(s.Open(filepath.Join(s.Root, "image/overlay2/layerdb/mounts", c.ID, "mount-id")))
	if err != nil || c.Driver != "overlay2" {
		return nil
	}
	top := filepath.Join(s.Root, "overlay2", strings.TrimSpace(id))
	lower, err := textfile.Read(s.Open(top + "/lower"))
	if err != nil {
		return nil
	}
	layers := []string{top + "/diff"}
	for link := range strings.SplitSeq(strings.TrimSpace(lower), ":") {
		layers = append(layers, filepath.Join(s.Root, "overlay2", link))
	}
	return layers
}

// Log is where the json-file driver keeps a container's output.
func (s Store) Log(c *Container) string {
	return filepath.Join(s.Root, "containers", c.ID, c.ID+"-json.log")
}

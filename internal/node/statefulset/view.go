package statefulset

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// View is what the API server says of a member. It goes with each request to the agent, for which it takes the place of
// discovery.
type View struct {
	// Launch has no variable that may hold a password.
	Launch distro.Container
	Pod    distro.Pod
	// Bitnami is nil for any other image.
	Bitnami *bitnami.Settings
	// DataDir is set only where Launch does not say.
	DataDir string
	// ReadOnly is set if the helper pod mounts the volume so, though the member's own pod does not.
	ReadOnly bool
}

// Search describes the member from where its files are mounted.
func (v *View) Search() distro.Search {
	launch := v.Launch
	if v.DataDir != "" {
		launch = v.withDataDir()
	}
	n, err := launch.Node("")
	if err != nil {
		return distro.Search{Problems: []string{launch.Origin + ": " + err.Error() + "."}}
	}
	pod := v.Pod
	n.Distro, n.Pod, n.Bitnami = distro.StatefulSet, &pod, nil
	if v.Bitnami != nil {
		n.Bitnami = new(*v.Bitnami)
		if n.Bitnami.Snapshots != "" {
			n.Bitnami.Snapshots = n.Root + n.Bitnami.Snapshots
		}
	}
	for i := range n.Variables {
		n.Variables[i].File = n.Origin
	}
	isLate := func(value string) bool { return strings.ContainsAny(value, "$`") }
	maps.DeleteFunc(n.Flags, func(_, value string) bool { return isLate(value) })
	n.Name = cmp.Or(n.Flags["name"], pod.Name())
	moves := func(url string) bool { return strings.Contains(url, "//"+anyAddress+":") }
	n.ClientURLs = slices.DeleteFunc(n.ClientURLs, func(url string) bool { return isLate(url) || moves(url) })
	switch inList := listed(n.Flags)[n.Name].StringSlice(); {
	case len(n.PeerURLs) > 0 && !slices.ContainsFunc(n.PeerURLs, isLate) && !slices.ContainsFunc(n.PeerURLs, moves):
	case len(inList) > 0 && !slices.ContainsFunc(inList, moves):
		n.PeerURLs = inList
	case slices.ContainsFunc(n.PeerURLs, moves):
		n.PeerURLs = strings.Fields(pod.PeerURL)
	default:
		n.PeerURLs = nil
	}
	return distro.Search{Nodes: []distro.Node{n}}
}

// withDataDir is the launch with those of its settings that are known, on the data dir that has been found.
func (v *View) withDataDir() distro.Container {
	launch := v.Launch
	flags, _ := launch.Settings() // there may be none
	launch.Command, launch.Env = []string{"etcd", "--data-dir=" + v.DataDir}, nil
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if name != "data-dir" && flags["config-file"] == "" && !strings.ContainsAny(flags[name], "$`") {
			launch.Command = append(launch.Command, "--"+name+"="+flags[name])
		}
	}
	return launch
}

type findRequest struct {
	View *View
	// Mounts are those that may hold the data.
	Mounts []string
}

// findOp lists the data dirs on a member's volumes, if its settings do not lead to one. It returns nil if they do.
var findOp = remote.Define("find-data-dir", func(_ context.Context, _ *remote.Session, r findRequest) (dirs []string, _ error) {
	if r.View.Search().Nodes != nil {
		return nil, nil
	}
	var look func(dir string, depth int)
	look = func(dir string, depth int) {
		here := filepath.Join(os.Getenv(distro.RootVariable), dir)
		if _, err := os.Lstat(filepath.Join(here, "member")); err == nil {
			dirs = append(dirs, dir)
			return
		}
		names, _ := fileio.Names(here) // a file, or lost+found
		for _, name := range names {
			if depth > 0 && !strings.Contains(name, "etcd-rescue") {
				look(path.Join(dir, name), depth-1)
			}
		}
	}
	for _, dir := range r.Mounts {
		look(dir, 2)
	}
	return slices.Compact(dirs), nil
})

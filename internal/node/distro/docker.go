package distro

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/docker"
)

// dockerContainer is one container, and what is known of its etcd.
type dockerContainer struct {
	*docker.Container
	store  docker.Store
	daemon Daemon
	// shift is added to each user and group, where Docker remaps them.
	shift fileio.Owner

	node    Node
	guessed bool
}

func (c *dockerContainer) folder() string { return filepath.Join(c.store.Root, "containers", c.ID) }

// inUse is false for a container that has ended, and that only a person would start.
func (c *dockerContainer) inUse() bool { return c.Active() || c.Revives() }

// hasLastingData is false if the data dir is gone, or is in no volume.
func (c *dockerContainer) hasLastingData() bool {
	_, err := os.Stat(c.node.DataDir)
	return err == nil && c.node.Docker.Loses != OwnFiles
}

// yieldsTo reports whether another container is the likelier one to be meant, if this one is out of use.
func (c *dockerContainer) yieldsTo(other *dockerContainer) bool {
	return !c.hasLastingData() && other.node.DataDir != c.node.DataDir && (other.inUse() || other.hasLastingData())
}

// docker finds the etcds in Docker's containers.
func (f *finder) docker() {
	others, problems := len(f.Nodes), len(f.Problems)
	daemon, root := f.dockerd()
	all := f.dockerContainers(root, daemon)
	troubles := len(f.Problems)
	var servers []*dockerContainer
	for _, c := range all {
		switch err := f.describeContainer(c); {
		case err == nil:
			servers = append(servers, c)
		case !errors.Is(err, ErrNotEtcd) && (c.inUse() || others == 0):
			f.Problems = append(f.Problems, c.explain(err))
		}
	}
	slices.SortStableFunc(servers, byClaim)
	for _, c := range servers {
		f.relate(c, all, servers)
		f.addContainer(c, others, slices.ContainsFunc(servers, func(other *dockerContainer) bool { return c.yieldsTo(other) }))
	}
	if others > 0 { // most hosts' Docker has nothing to do with their etcd
		f.Problems = slices.Delete(f.Problems, problems, troubles)
	}
}

// byClaim puts first, of the containers on one data dir, the one to stop and start. Stopping it does not change the order.
func byClaim(a, b *dockerContainer) int {
	first := func(ofA, ofB bool) int { return strings.Compare(strconv.FormatBool(ofB), strconv.FormatBool(ofA)) }
	return cmp.Or(first(!a.guessed, !b.guessed), first(a.Active(), b.Active()), b.LastUsed().Compare(a.LastUsed()), b.Created.Compare(a.Created))
}

// dockerContainers reads those under a data root. With userns-remap, they are in a folder named after root's numbers.
func (f *finder) dockerContainers(root string, daemon Daemon) (all []*dockerContainer) {
	if root == "" {
		return nil
	}
	f.look(root + "/containers")
	for _, home := range append([]string{root}, f.glob(root+"/[0-9]*.[0-9]*")...) {
		var shift fileio.Owner
		if home != root {
			_, _ = fmt.Sscanf(filepath.Base(home), "%d.%d", &shift.UID, &shift.GID) // any other folder has no containers
		}
		for _, folder := range f.glob(home + "/containers/*") {
			switch c, err := docker.Read(f.path(folder)); {
			case errors.Is(err, fs.ErrNotExist): // it is being made or removed
			case err != nil:
				f.problem(folder, err)
			case !c.Removed() && c.Config.Labels["io.kubernetes.pod.name"] == "": // a kubelet's container is known by its manifest
				all = append(all, &dockerContainer{Container: c, store: docker.Store{Root: home, Open: f.path}, daemon: daemon, shift: shift})
			}
		}
	}
	return all
}

// files gives the container in the terms that all runtimes share.
func (c *dockerContainer) files(f *finder) containerFS {
	spec := Container{
		Origin: filepath.Join(c.folder(), docker.ConfigFile), Image: c.Config.Image, Command: c.Command(), Env: c.Env(),
		WorkDir: c.Config.WorkingDir, Layers: c.store.Layers(c.Container),
	}
	for inside, m := range c.MountPoints {
		spec.Mounts = append(spec.Mounts, Mount{inside, c.store.Folder(m)})
	}
	for inside := range c.Host.Tmpfs {
		spec.Mounts = append(spec.Mounts, Mount{Inside: inside})
	}
	return containerFS{f, spec}
}

// describeContainer fills in the container's node.
func (f *finder) describeContainer(c *dockerContainer) error {
	if !c.mentionsEtcd() {
		return ErrNotEtcd
	}
	files := c.files(f)
	files.User = c.user(files)
	n, run, embedder, err := files.anyEtcd()
	if err != nil {
		return err
	}
	dataDir := files.resolve(run.dataDir(n.Flags))
	mount, mounted := files.mountOf(dataDir)
	volume := c.MountPoints[mount.Inside]
	if readOnly := volume.RW != nil && !*volume.RW; run.guessed && (readOnly || !fileio.IsDir(n.DataDir+"/member")) {
		return ErrNotEtcd
	}
	n.Distro, n.Etcd = InDocker, c.service(f)
	if c.Config.Labels[rkeLabel] != "" {
		n.Distro = RKE1
	}
	n.Docker = &Docker{
		ID: c.ID, Name: c.Name, DataDir: dataDir, TLS: n.Flags.clientTLS(run.absolute), Embedder: embedder,
		Policy: c.Host.RestartPolicy.Name, Revives: c.Revives(), Idle: !c.inUse(),
		AutoRemove: c.Host.AutoRemove, HostNetwork: c.Host.NetworkMode == "host",
		Compose: c.Compose(), SwarmService: c.Config.Labels["com.docker.swarm.service.name"], DaemonDown: c.daemon.Down(),
		Etcdctl: files.hasProgram("etcdctl") || files.Layers == nil && embedder == "",
	}
	for _, name := range etcdctlVariables {
		if files.Env[name] != "" {
			n.Docker.EtcdctlVariables = append(n.Docker.EtcdctlVariables, name)
		}
	}
	switch {
	case !mounted:
		n.Docker.Loses = OwnFiles
	case volume.Anonymous() && c.Host.AutoRemove:
		n.Docker.Loses = AnonymousVolume
	}
	if n.Docker.Journald = c.Host.LogConfig.Type == "journald"; !n.Docker.Journald {
		n.Docker.Log = f.path(c.store.Log(c.Container))
	}
	c.node, c.guessed = n, run.guessed
	return nil
}

// mentionsEtcd spares the other containers of a host the reading of their volumes and layers.
func (c *dockerContainer) mentionsEtcd() bool {
	text := strings.ToLower(strings.Join(slices.Concat(c.Command(), c.Config.Env, []string{c.Config.Image}), " "))
	return slices.ContainsFunc([]string{"etcd", "rancher", "cattle_", "k3s"}, func(word string) bool { return strings.Contains(text, word) })
}

func (c *dockerContainer) service(f *finder) Service {
	return Service{Container: c.Name, ContainerDir: f.path(c.folder()), Daemon: c.daemon}
}

// user is nil if the container names one, and its image's accounts cannot be read.
func (c *dockerContainer) user(files containerFS) *User {
	accounts := &finder{root: "/", accountFiles: func(inside string) string { onHost, _ := files.onHost(inside); return files.f.path(onHost) }}
	name, group, _ := strings.Cut(c.Config.User, ":")
	if name == "" || name == "root" {
		name = "0"
	}
	uid, fields, err := accounts.account("/etc/passwd", name)
	if fields != nil {
		group = cmp.Or(group, fields[3])
	}
	gid, _, groupErr := accounts.account("/etc/group", cmp.Or(group, "0"))
	if err != nil || groupErr != nil {
		return nil
	}
	shift := c.shift
	if c.Host.UsernsMode == "host" {
		shift = fileio.Owner{}
	}
	u := &User{Owner: fileio.Owner{UID: uid + shift.UID, GID: gid + shift.GID}}
	for _, name := range c.Host.GroupAdd {
		if gid, _, err := accounts.account("/etc/group", name); err == nil {
			u.Groups = append(u.Groups, gid+shift.GID)
		}
	}
	return u
}

// explain says why the container's etcd cannot be used, and how to get at data that only Docker can open.
func (c *dockerContainer) explain(err error) string {
	text := fmt.Sprintf("container %s: %v", c.Name, err)
	var off offHostError
	if errors.As(err, &off) {
		text += ". Do not remove the container. Copy that folder out, and name the copy: " + shell.Join("docker", "cp", "-a", c.Name+":"+off.dir, "etcd-copy")
	}
	return text
}

const rkeLabel = "io.rancher.rke.container.name"

// relate finds the container's clients, and the other members of its cluster on this host.
func (f *finder) relate(c *dockerContainer, all, servers []*dockerContainer) {
	n := &c.node
	for _, other := range all {
		switch isServer := slices.Contains(servers, other); {
		case !isServer && n.Distro == RKE1 && other.Name == "kube-apiserver":
			n.APIServer = other.service(f)
			n.APIServer.EtcdServers = ParseFlags(other.Args)["etcd-servers"]
		case !isServer && n.Distro != RKE1 && other.Uses(c.Container):
			n.Docker.Clients = append(n.Docker.Clients, other.Name)
		}
	}
	slices.Sort(n.Docker.Clients)
	fellows := map[string]string{}
	for _, other := range slices.Backward(servers) {
		list := other.node.Flags["initial-cluster"]
		sameProject := other.node.Docker.Compose.Project == n.Docker.Compose.Project
		if list != "" && sameList(list, n.Flags["initial-cluster"]) && sameProject && other.node.Name != n.Name {
			fellows[other.node.Name] = other.node.DataDir
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fellows)) {
		n.Docker.Fellows = append(n.Docker.Fellows, Fellow{name, fellows[name]})
	}
}

// addContainer lists a container's node. The first others of the nodes are not in Docker. A container that is out of use
// is known if its data dir is named, but is only offered where nothing better is.
func (f *finder) addContainer(c *dockerContainer, others int, yields bool) {
	n := c.node
	if first := f.At(n.DataDir); first != nil {
		if c.inUse() && !c.guessed {
			first.Rivals = append(first.Rivals, n.Etcd)
		}
		return
	}
	// A unit that runs `docker run` was taken at its word, but its paths are the container's.
	if at := slices.IndexFunc(f.Nodes[:others], func(own Node) bool { return f.runsContainer(own.Etcd.Unit, c.Name) }); at >= 0 {
		n.Etcd, n.Rivals = Service{Unit: f.Nodes[at].Etcd.Unit}, []Service{n.Etcd}
		f.Nodes[at] = n
		return
	}
	for _, name := range f.unitNames("*") {
		if unit := strings.TrimSuffix(name, ".service"); f.runsContainer(unit, c.Name) {
			n.Etcd, n.Rivals = Service{Unit: unit}, []Service{n.Etcd}
			break
		}
	}
	if !c.inUse() && (others > 0 || yields) {
		f.vacant = append(f.vacant, n)
	} else {
		f.Nodes = append(f.Nodes, n)
	}
}

// runsContainer reports whether a unit's own process is a docker client that runs the container, so that systemd
// starts it again when it is stopped.
func (f *finder) runsContainer(unit, name string) bool {
	if unit == "" {
		return false
	}
	quiet := f.aside()
	file, _ := quiet.unitFiles(unit + ".service")
	if content, _ := quiet.read(file); file == "" || !strings.Contains(content, "docker ") {
		return false
	}
	u, _ := quiet.unit(unit + ".service")
	if len(u.command) < 3 || filepath.Base(u.command[0]) != "docker" || u.oneShot {
		return false
	}
	if u.command[1] == "start" {
		return slices.Contains(u.command[2:], name)
	}
	at := slices.IndexFunc(u.command, func(word string) bool { return word == "--name" || strings.HasPrefix(word, "--name=") })
	return u.command[1] == "run" && at >= 0 && ParseFlags(u.command[at:min(at+2, len(u.command))])["name"] == name
}

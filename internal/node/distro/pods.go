package distro

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// pod is the part of a static pod that says how etcd runs.
type pod struct {
	Kind     string
	Metadata struct{ Namespace string }
	Spec     struct {
		SecurityContext securityContext

		Containers []container
		Volumes    []struct {
			Name     string
			HostPath struct{ Path string }
		}
	}
}

type container struct {
	Name, Image   string
	Command, Args []string
	Env           []struct{ Name, Value string }
	VolumeMounts  []struct{ Name, MountPath, SubPath string }

	SecurityContext securityContext
}

const (
	kubeletManifests = "/etc/kubernetes/manifests"
	rke2Manifests    = "/var/lib/rancher/rke2/agent/pod-manifests"
)

// OpenShiftParked is the folder into which OpenShift's own scripts move a manifest to stop its pod.
const OpenShiftParked = "/home/core/assets/manifests-stopped"

// Parked is where a manifest waits while its pod is stopped. It must be outside the folder that the kubelet reads.
func Parked(manifest string) string {
	return filepath.Join(filepath.Dir(manifest)+"-stopped", filepath.Base(manifest))
}

// foundPod is one container of a manifest, with the place that the kubelet reads it from.
type foundPod struct {
	pod
	container
	file, home string
	flags      Flags
	// script is the whole command, with the pod's variables filled in.
	script string
	// variables have no file yet.
	variables []Variable
}

// pods lists the manifests that run a program: those that the kubelet reads from dir, then those that were moved out.
func (f *finder) pods(program, dir string) []foundPod {
	folders := []string{dir + "/*", dir + "-stopped/*"}
	if dir == kubeletManifests {
		// These are where OpenShift's own script and people move a manifest to stop it.
		folders = append(folders, OpenShiftParked+"/*", "/etc/kubernetes/*.yaml")
	}
	var out []foundPod
	for _, folder := range folders {
		files := f.glob(folder)
		// Of several copies, the one with the usual name is the real one.
		if at := slices.IndexFunc(files, func(file string) bool { return filepath.Base(file) == program+".yaml" }); at > 0 {
			files[0], files[at] = files[at], files[0]
		}
		for _, file := range files {
			if found, ok := f.readPod(file).running(program, file, dir); ok {
				out = append(out, found)
			}
		}
	}
	return out
}

// staticPods finds etcd's manifests. The loose ones may be no more than old copies.
func (f *finder) staticPods() (pods, loose []foundPod) {
	for _, dir := range []string{kubeletManifests, rke2Manifests} {
		f.look(dir)
		for _, p := range f.pods("etcd", dir) {
			if filepath.Dir(p.file) == filepath.Dir(kubeletManifests) {
				loose = append(loose, p)
			} else {
				pods = append(pods, p)
			}
		}
	}
	return pods, loose
}

func (f *finder) readPod(file string) pod {
	var p pod
	if info, err := os.Stat(f.path(file)); err != nil || info.IsDir() {
		return p
	}
	if content, ok := f.read(file); ok {
		err := textfile.YAMLError(content, yaml.Unmarshal([]byte(content), &p))
		if err == nil && filepath.Base(file) == "etcd.yaml" && len(p.Spec.Containers) == 0 {
			err = errors.New("it is empty, or describes no container")
		}
		if err != nil && strings.Contains(filepath.Base(file), "etcd") {
			f.problem(file, err)
		}
	}
	return p
}

var exportedName = regexp.MustCompile(`export ETCD_NAME="?([\w.-]+)`)

var podVariable = regexp.MustCompile(`\$\((\w+)\)|\$\{(\w+)\}`)

func (p pod) running(program, file, dir string) (foundPod, bool) {
	for _, c := range p.Spec.Containers {
		env := map[string]string{}
		for _, v := range c.Env {
			env[v.Name] = v.Value
		}
		fill := func(reference string) string { return cmp.Or(env[reference[2:len(reference)-1]], reference) }
		var command []string
		for _, word := range append(c.Command, c.Args...) {
			command = append(command, podVariable.ReplaceAllStringFunc(word, fill))
		}
		args, ok := etcdArgs(command, program)
		if !ok && c.Name == program {
			args, ok = command, true // the image's own entry point starts it
		}
		if ok && (c.Name == program || len(p.Spec.Containers) == 1) {
			written := strings.Join(slices.Concat(c.Command, c.Args), " ")
			return foundPod{
				p, c, file, filepath.Join(dir, filepath.Base(file)), settings(env, args), strings.Join(command, "\n"),
				variables(env, args, written, func(string) string { return "" }),
			}, true
		}
	}
	return foundPod{}, false
}

func (p foundPod) toHost(path string) string {
	onHost, _ := p.mounted(path)
	return onHost
}

// mounted maps a path in the container through the longest mount that holds it, and reports whether the host has it.
func (p foundPod) mounted(path string) (string, bool) {
	path = filepath.Join("/", path)
	best, out := -1, path
	for _, mount := range p.VolumeMounts {
		rel, err := filepath.Rel(mount.MountPath, path)
		if err != nil || !filepath.IsLocal(rel) || len(mount.MountPath) <= best {
			continue
		}
		for _, v := range p.Spec.Volumes {
			if v.Name == mount.Name && v.HostPath.Path != "" {
				best, out = len(mount.MountPath), filepath.Join(v.HostPath.Path, mount.SubPath, rel)
			}
		}
	}
	return out, best >= 0
}

func (f *finder) service(p foundPod) Service {
	s := Service{Manifest: f.path(p.home), EtcdServers: p.flags["etcd-servers"]}
	if p.file != p.home {
		s.Aside = f.path(p.file)
	}
	return s
}

func (f *finder) apiServerPod(n *Node, dir string) {
	if found := f.pods("kube-apiserver", dir); found != nil {
		n.APIServer = f.service(found[0])
		if config := found[0].flags["encryption-provider-config"]; config != "" {
			n.EncryptionConfig = found[0].toHost(config)
		}
	}
}

func (f *finder) addPods(pods []foundPod) {
	for _, p := range pods {
		dataDir := p.flags["data-dir"]
		if _, onHost := p.mounted(dataDir); !onHost && dataDir != "" && p.flags["config-file"] == "" {
			f.problem(p.file, fmt.Errorf("its data dir %s is on no hostPath volume, so it is not a folder of this host", dataDir))
		} else {
			f.addPod(p)
		}
	}
}

func (f *finder) addPod(p foundPod) {
	n := Node{Distro: Kubeadm, Origin: p.file, Etcd: f.service(p), User: p.user()}
	for _, v := range p.variables {
		v.File = f.path(p.file)
		n.Variables = append(n.Variables, v)
	}
	image, _, _ := strings.Cut(p.Image, "@")
	n.Version, _ = etcd.ParseVersion(image[strings.LastIndexByte(image, ':')+1:]) // a digest or "latest" leaves it unknown
	f.apiServerPod(&n, filepath.Dir(p.home))
	switch {
	case strings.HasPrefix(p.home, rke2Manifests):
		n.Distro, n.Etcd.Unit, n.APIServer = RKE2, rke2Unit, Service{} // one service runs both
	case p.Metadata.Namespace == "openshift-etcd":
		n.Distro, n.DataDir = OpenShift, p.toHost("/var/lib/etcd")
		n.Name = f.hostname()
		if name := exportedName.FindStringSubmatch(p.script); name != nil {
			n.Name = name[1]
		}
		n.EncryptionConfig = cmp.Or(f.openShiftEncryptionConfig(), n.EncryptionConfig)
		if strings.Contains(p.flags["name"], "$") {
			delete(p.flags, "name")
		}
	}
	f.add(n, p.flags, p.toHost)
}

func (f *finder) hostname() string {
	name, _ := f.read("/etc/hostname")
	if f.root == "/" {
		name, _ = os.Hostname() // it is only used to fill in a name
	}
	return strings.TrimSpace(name)
}

package distro

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// pod is the part of a static pod that says how etcd runs.
type pod struct {
	Kind     string
	Metadata struct{ Namespace string }
	Spec     struct {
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
}

const (
	kubeletManifests = "/etc/kubernetes/manifests"
	rke2Manifests    = "/var/lib/rancher/rke2/agent/pod-manifests"
	openShiftStopped = "/home/core/assets/manifests-stopped"
)

// parked is where a manifest waits while its pod is stopped. It must be outside the folder that the kubelet reads.
func parked(manifest string) string {
	return filepath.Join(filepath.Dir(manifest)+"-stopped", filepath.Base(manifest))
}

// foundPod is one container of a manifest, with the place that the kubelet reads it from.
type foundPod struct {
	pod
	container
	file, home string
	flags      Flags
}

func (f *finder) staticPods() {
	for _, dir := range []string{kubeletManifests, rke2Manifests} {
		f.look(dir)
		files := append(f.glob(dir+"/*"), f.glob(dir+"-stopped/*")...)
		if dir == kubeletManifests {
			// These are where people and OpenShift's own script move a manifest to stop it.
			files = append(append(files, f.glob(openShiftStopped+"/*")...), f.glob("/etc/kubernetes/*.yaml")...)
		}
		var apiServer foundPod
		var etcds []foundPod
		for _, file := range files {
			p := f.readPod(file)
			if found, ok := p.running("kube-apiserver", file, dir); ok && apiServer.file == "" {
				apiServer = found
			}
			if found, ok := p.running("etcd", file, dir); ok {
				etcds = append(etcds, found)
			}
		}
		for _, found := range etcds {
			f.addPod(found, apiServer)
		}
	}
}

func (f *finder) readPod(file string) pod {
	var p pod
	if info, err := os.Stat(f.path(file)); err != nil || info.IsDir() {
		return p
	}
	if content, ok := f.read(file); ok {
		if err := yaml.Unmarshal([]byte(content), &p); err != nil && strings.Contains(filepath.Base(file), "etcd") {
			f.problem(file, err)
		}
	}
	return p
}

var podVariable = regexp.MustCompile(`\$\((\w+)\)|\$\{(\w+)\}`)

func (p pod) running(program, file, dir string) (foundPod, bool) {
	for _, c := range p.Spec.Containers {
		env := map[string]string{}
		for _, v := range c.Env {
			env[v.Name] = v.Value
		}
		var command []string
		for _, word := range append(c.Command, c.Args...) {
			command = append(command, podVariable.ReplaceAllStringFunc(word, func(v string) string { return cmp.Or(env[v[2:len(v)-1]], v) }))
		}
		args, ok := etcdArgs(command, program)
		if !ok && c.Name == program {
			args, ok = command, true // the image's own entry point starts it
		}
		if ok && (c.Name == program || len(p.Spec.Containers) == 1) {
			return foundPod{p, c, file, filepath.Join(dir, filepath.Base(file)), settings(env, args)}, true
		}
	}
	return foundPod{}, false
}

// toHost maps a path in the container through the longest mount that holds it.
func (p foundPod) toHost(path string) string {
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
	return out
}

func (f *finder) addPod(p, apiServer foundPod) {
	n := Node{Distro: Kubeadm, Origin: p.file}
	image, _, _ := strings.Cut(p.Image, "@")
	n.Version, _ = etcd.ParseVersion(image[strings.LastIndexByte(image, ':')+1:]) // a digest or "latest" leaves it unknown
	if apiServer.file != "" {
		n.Manifests = append(n.Manifests, f.path(apiServer.home))
		if config := apiServer.flags["encryption-provider-config"]; config != "" {
			n.EncryptionConfig = apiServer.toHost(config)
		}
	}
	n.Manifests = append(n.Manifests, f.path(p.home))
	switch {
	case strings.HasPrefix(p.home, rke2Manifests):
		n.Distro, n.Units = RKE2, []string{"rke2-server"}
	case p.Metadata.Namespace == "openshift-etcd":
		n.Distro, n.DataDir = OpenShift, p.toHost("/var/lib/etcd")
		n.Name = f.hostname()
		if configs := f.glob("/etc/kubernetes/static-pod-resources/kube-apiserver-pod-*/secrets/encryption-config/encryption-config"); len(configs) > 0 {
			n.EncryptionConfig = configs[len(configs)-1]
		}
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

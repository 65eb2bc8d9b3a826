package statefulset

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// etcdContainer picks the one that runs etcd from among any sidecars.
func (s *Set) etcdContainer() core.Container {
	containers := s.object.Spec.Template.Spec.Containers
	for _, fits := range []func(core.Container) bool{
		func(c core.Container) bool { return c.Name == "etcd" },
		func(c core.Container) bool {
			launch := distro.Container{Image: c.Image, Command: slices.Concat(c.Command, c.Args), Env: map[string]string{}}
			for _, v := range c.Env {
				launch.Env[v.Name] = v.Value
			}
			_, err := launch.Settings()
			return err == nil
		},
		func(c core.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(mount core.VolumeMount) bool { return s.hasClaimTemplate(mount.Name) })
		},
	} {
		if at := slices.IndexFunc(containers, fits); at >= 0 {
			return containers[at]
		}
	}
	return containers[0]
}

// environment gives the container's variables as the kubelet would. No Secret is ever read, so those from one are only named, and so
// is any that may hold a password.
func (m *Member) environment(ctx context.Context) (env map[string]string, unresolved []string, _ error) {
	env = map[string]string{"HOSTNAME": m.podName()}
	for _, from := range m.container.EnvFrom {
		if from.ConfigMapRef == nil {
			continue
		}
		data, err := m.Set.configMap(ctx, from.ConfigMapRef.Name)
		if err != nil {
			return nil, nil, err
		}
		for name, value := range data {
			if name = from.Prefix + name; confidential.MatchString(name) {
				unresolved = append(unresolved, name)
			} else {
				env[name] = value
			}
		}
	}
	for _, v := range m.container.Env {
		value, known := expand(v.Value, env), v.ValueFrom == nil
		if !known && v.ValueFrom.FieldRef != nil {
			value, known = m.field(v.ValueFrom.FieldRef.FieldPath)
		} else if !known && v.ValueFrom.ConfigMapKeyRef != nil {
			data, err := m.Set.configMap(ctx, v.ValueFrom.ConfigMapKeyRef.Name)
			if err != nil {
				return nil, nil, err
			}
			value, known = data[v.ValueFrom.ConfigMapKeyRef.Key]
		}
		if env[v.Name] = value; !known || confidential.MatchString(v.Name) { // before a later one can quote it
			delete(env, v.Name)
			unresolved = append(unresolved, v.Name)
		}
	}
	return env, unresolved, nil
}

var confidential = regexp.MustCompile(`(?i)passw|secret|credential|access_key|ETCDCTL_USER`)

// configMap is empty for one that does not exist, with which the pod does not start either.
func (s *Set) configMap(ctx context.Context, name string) (map[string]string, error) {
	if data, known := s.configMaps[name]; known {
		return data, nil
	}
	object, err := get[core.ConfigMap](ctx, s, "configmap", name)
	if err != nil && !isNotFound(err) {
		return nil, err
	}
	s.configMaps[name] = object.Data
	return object.Data, nil
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand fills in $(NAME). As in Kubernetes, an unknown one stays as it is, and $$ stands for $.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, known := env[match[2:len(match)-1]]; known {
			return value
		}
		return match
	})
}

// anyAddress stands for the pod's own, which is another after each start.
const anyAddress = "0.0.0.0"

// field is the downward API.
func (m *Member) field(path string) (string, bool) {
	meta, pod := m.Set.object.Spec.Template.ObjectMeta, cmp.Or(m.pod(), &core.Pod{})
	fields := map[string]string{
		"metadata.name": m.podName(), "metadata.namespace": m.Set.address.Namespace,
		"spec.nodeName": pod.Spec.NodeName, "status.hostIP": pod.Status.HostIP, "status.podIP": anyAddress,
	}
	if pod.Spec.HostNetwork {
		fields["status.podIP"] = cmp.Or(pod.Status.PodIP, anyAddress)
	}
	for name, value := range m.labels() {
		fields["metadata.labels['"+name+"']"] = value
	}
	for name, value := range meta.Annotations {
		fields["metadata.annotations['"+name+"']"] = value
	}
	return fields[path], fields[path] != ""
}

// labels are those that the StatefulSet gives the member's pod.
func (m *Member) labels() map[string]string {
	labels := map[string]string{apps.StatefulSetPodNameLabel: m.podName(), apps.PodIndexLabel: strconv.Itoa(m.ordinal)}
	maps.Copy(labels, m.Set.object.Spec.Template.Labels)
	return labels
}

// listed is the members that some flags name, or nil if that is settled only when the pod starts.
func listed(flags distro.Flags) types.URLsMap {
	if text := flags["initial-cluster"]; text != "" && !strings.ContainsAny(text, "$`") {
		members, _ := types.NewURLsMap(text) // etcd would not start on one that does not parse
		return members
	}
	return nil
}

// isUnlisted reports whether the template lists the members, and this is not one of them. Bitnami's chart lists
// none when there is only one.
func (m *Member) isUnlisted() bool {
	if script := m.View.Bitnami; script != nil && script.Lone {
		return m.ordinal != m.Set.first()
	}
	members, name := listed(m.flags), cmp.Or(m.flags["name"], m.podName())
	return members != nil && members[name] == nil && members[m.podName()] == nil && !strings.ContainsAny(name, "$`")
}

// servicePeerURL is where the StatefulSet's service leads to the pod, in whichever namespace and cluster domain.
func (m *Member) servicePeerURL() string {
	scheme, port := "http", "2380"
	if m.flags["peer-cert-file"] != "" || m.flags["peer-auto-tls"] == "true" {
		scheme = "https"
	}
	listen, _, _ := strings.Cut(m.flags["listen-peer-urls"], ",")
	if u, err := url.Parse(listen); err == nil && u.Port() != "" {
		scheme, port = u.Scheme, u.Port()
	}
	service := m.Set.object.Spec.ServiceName
	if service == "" {
		return ""
	}
	return scheme + "://" + net.JoinHostPort(m.podName()+"."+service+"."+m.Set.address.Namespace+".svc", port)
}

// hasStopHook reports whether the pod takes its member out of the cluster as it stops, as the older Bitnami charts do.
func (m *Member) hasStopHook() bool {
	hooks := m.running().Lifecycle
	if hooks == nil || hooks.PreStop == nil || hooks.PreStop.Exec == nil {
		return false
	}
	return mentions(strings.Join(hooks.PreStop.Exec.Command, " "), "stop", "member remove")
}

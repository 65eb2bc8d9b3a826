package distro

import (
	"cmp"
	"slices"
	"strings"
)

// EncryptionConfigs lists the encryption configs of a machine's API servers, whether or not it has an etcd with data. Each
// comes as a Node that may have nothing else but its Distro.
func EncryptionConfigs(root string) []Node {
	f := discover(root, nil)
	var pod Node
	f.apiServerPod(&pod, kubeletManifests)
	api, _ := f.unit("kube-apiserver.service")
	found := slices.Concat(f.Nodes, f.vacant, []Node{
		{Distro: OpenShift, EncryptionConfig: f.path(f.openShiftEncryptionConfig())},
		{EncryptionConfig: f.path(pod.EncryptionConfig)},
		{EncryptionConfig: f.path(ParseFlags(api.command)["encryption-provider-config"])},
		{EncryptionConfig: f.path(f.first(encryptionConfigs))},
	})
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(found, func(n Node) bool {
		defer func() { seen[n.EncryptionConfig] = true }()
		return seen[n.EncryptionConfig]
	})
}

// openShiftEncryptionConfig is that of the newest revision of the kube-apiserver, or "".
func (f *finder) openShiftEncryptionConfig() string {
	configs := f.glob("/etc/kubernetes/static-pod-resources/kube-apiserver-pod-*/secrets/encryption-config/encryption-config")
	// The newest revision has the highest number, and so the longest or last name.
	return slices.MaxFunc(append(configs, ""), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

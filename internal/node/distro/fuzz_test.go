package distro_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// FuzzDiscover puts its input in the place of one of the files that discovery reads.
func FuzzDiscover(f *testing.F) {
	places := []struct{ path, seed string }{
		{manifests + "/etcd.yaml", "kubeadm-etcd.yaml"}, {manifests + "/etcd-pod.yaml", "openshift-etcd-pod.yaml"},
		{units + "/etcd.service", "debian.service"}, {units + "/etcd.service", "redhat.service"},
		{"/etc/etcd/etcd.conf", "etcd.env"}, {"/etc/etcd/etcd.conf.yml", "etcd.conf.yml"}, {rke2 + "/server/db/etcd/config", "rke2-config.yaml"},
	}
	root := f.TempDir()
	for i, place := range places {
		f.Add(uint8(i), sample(f, place.seed))
	}
	container := plain("a", func(c *box) { c.Command = []string{"sh", "-c", "cd /data && exec etcd --name ${HOSTNAME:-a}"} })
	places = append(places, struct{ path, seed string }{path: container.Folder() + "/config.v2.json"})
	f.Add(uint8(len(places)-1), container.Files(f)[places[len(places)-1].path])
	f.Fuzz(func(t *testing.T, which uint8, content string) {
		path := root + places[int(which)%len(places)].path
		fixtures.WriteFile(t, path, content)
		defer os.Remove(path)
		fuzzing.Within(t, fuzzing.Base, len(content), func() {
			for _, n := range distro.Discover(root).Nodes {
				n.Describe()
				if rel, err := filepath.Rel(root, n.DataDir); err != nil || !filepath.IsLocal(rel) {
					t.Fatalf("the data dir %q is not on the mounted disk", n.DataDir)
				}
			}
		})
	})
}

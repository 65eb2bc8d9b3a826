//go:build all

package packaging_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// The parts of an OCI layout that a runtime needs.
type (
	descriptor struct {
		MediaType, Digest string
		Size              int
		Annotations       map[string]string
	}
	index    struct{ Manifests []descriptor }
	manifest struct {
		Config descriptor
		Layers []descriptor
	}
	config struct {
		OS, Architecture string
		Config           struct{ Entrypoint, Env []string }
		RootFS           struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	dockerEntry struct {
		Config           string
		RepoTags, Layers []string
	}
)

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func read(t *testing.T, dir, file string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, "image", file))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func blob(t *testing.T, dir string, d descriptor, mediaType string) []byte {
	t.Helper()
	content := read(t, dir, d.path())
	equal(t, d, descriptor{"application/vnd.oci.image." + mediaType, fmt.Sprintf("sha256:%x", sha256.Sum256(content)), len(content), d.Annotations})
	return content
}

func decode[T any](t *testing.T, content []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(content, &value); err != nil {
		t.Fatalf("%v in %s", err, content)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("\n got %v\nwant %v", got, want)
	}
}

// checkImage follows the archive's digests to its layer, and runs the program in that alone, as a user whom it does not
// know. `make test-hosts` gives the archive to containerd and Docker.
func checkImage(t *testing.T, dir string) {
	const name = "localhost/etcd-rescue:1.2.3"
	says(t, sh(t, dir, "mkdir image root; tar -C image -xf first/*.oci.tar; cat image/oci-layout"), `"imageLayoutVersion": "1.0.0"`)
	images := decode[index](t, read(t, dir, "index.json")).Manifests
	equal(t, len(images), 1)
	equal(t, images[0].Annotations["io.containerd.image.name"], name)
	m := decode[manifest](t, blob(t, dir, images[0], "manifest.v1+json"))
	equal(t, len(m.Layers), 1)
	blob(t, dir, m.Layers[0], "layer.v1.tar+gzip")
	layer := m.Layers[0].path()
	equal(t, decode[[]dockerEntry](t, read(t, dir, "manifest.json")), []dockerEntry{{m.Config.path(), []string{name}, []string{layer}}})

	c := decode[config](t, blob(t, dir, m.Config, "config.v1+json"))
	equal(t, c.OS+"/"+c.Architecture, "linux/"+runtime.GOARCH)
	equal(t, c.Config.Entrypoint, []string{"/etcd-rescue"})
	equal(t, c.RootFS.DiffIDs, []string{"sha256:" + sh(t, dir, "zcat image/"+layer+" >layer.tar; sha256sum layer.tar")[:64]})
	equal(t, sh(t, dir, "tar -C root -xpf layer.tar; chmod 755 root; cmp packaged root/etcd-rescue; find root ! -type d | sort"),
		"root/etcd-rescue\nroot/usr/local/bin/etcd-rescue\n")

	// An archive is unpacked on scratch before it is read.
	says(t, sh(t, dir, `install -m 644 "$TOP/fixtures/incidents/healthy-3.6.18.tar.zst" root/member.tar.zst
		env -i `+strings.Join(c.Config.Env, " ")+` "$(PATH=$PATH:/usr/sbin command -v chroot)" --userspec 4321:4321 root etcd-rescue inspect /member.tar.zst -o json`),
		`"consistent_index"`)
}

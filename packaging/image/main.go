// Image writes the folder that packaging/dist packs as a container image.
//
//	image NAME ARCH LAYER.tar FOLDER
//
// The folder is an OCI layout. It also has the manifest.json of `docker save`, since Docker before 25 reads only that.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path"
	"strconv"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: image NAME ARCH LAYER.tar FOLDER")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal("image: ", err)
	}
}

func run(reference, arch, layer, folder string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64)
	if err != nil {
		return fmt.Errorf("SOURCE_DATE_EPOCH: %w", err)
	}
	platform := v1.Platform{OS: "linux", Architecture: arch}
	image, err := assemble(layer, platform, v1.Time{Time: time.Unix(seconds, 0).UTC()})
	if err != nil {
		return err
	}
	out, err := layout.Write(folder, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := out.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(names)); err != nil {
		return err
	}
	return listForDocker(out, image, reference)
}

func assemble(layerFile string, platform v1.Platform, created v1.Time) (v1.Image, error) {
	layer, err := tarball.LayerFromFile(layerFile, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/etcd-rescue"}, Env: []string{"PATH=/usr/local/bin"}, WorkingDir: "/tmp"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created, CreatedBy: "make dist"}})
}

func listForDocker(out layout.Path, image v1.Image, reference string) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	list, err := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{reference}, Layers: []string{blob(manifest.Layers[0])}}})
	if err != nil {
		return err
	}
	return out.WriteFile("manifest.json", list, 0o644)
}

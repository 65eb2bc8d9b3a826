package bundlefile_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
)

func TestABundleIsToldFromOtherArchives(t *testing.T) {
	for _, c := range []struct {
		entries []string
		want    bool
	}{
		{[]string{"etcd-rescue-bundle/manifest.json"}, true},
		{[]string{"./", "./._etcd-rescue-bundle", "./etcd-rescue-bundle/"}, true},
		{[]string{"etcd-rescue-bundle-old/manifest.json"}, false},
		{[]string{"m1/", "m1/member/", "m1/member/snap/db"}, false},
		{nil, false},
	} {
		var plain, packed bytes.Buffer
		archive := tar.NewWriter(&plain)
		for _, name := range c.entries {
			if err := archive.WriteHeader(&tar.Header{Name: name}); err != nil {
				t.Fatal(err)
			}
		}
		closeErr := archive.Close()
		compressor := gzip.NewWriter(&packed)
		_, writeErr := compressor.Write(plain.Bytes())
		if err := errors.Join(closeErr, writeErr, compressor.Close()); err != nil {
			t.Fatal(err)
		}
		if asTar, asGzip := bundlefile.Recognise(&plain), bundlefile.Recognise(&packed); asTar != c.want || asGzip != c.want {
			t.Errorf("%q: %t as a tar and %t with gzip, want %t", c.entries, asTar, asGzip, c.want)
		}
	}
}

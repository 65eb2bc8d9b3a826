package fileio_test

import (
	"os"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

func TestIsZero(t *testing.T) {
	for data, want := range map[string]bool{
		"": true, "\x00": true, "\x00\x00\x00": true, "a": false, "aaa": false, "\x00a\x00": false, "\x00\x00a": false,
	} {
		if got := fileio.IsZero([]byte(data)); got != want {
			t.Errorf("%q: got %v", data, got)
		}
	}
}

func TestSameFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(dir, dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for pair, want := range map[[2]string]bool{
		{dir, dir + "/link"}: true, {dir, t.TempDir()}: false, {dir + "/absent", dir + "/absent"}: false,
	} {
		if got := fileio.SameFile(pair[0], pair[1]); got != want {
			t.Errorf("%q: got %v", pair, got)
		}
	}
}

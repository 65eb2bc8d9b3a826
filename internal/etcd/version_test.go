package etcd_test

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

func TestRequestedVersion(t *testing.T) {
	for want, text := range map[string]string{"unknown": "", "3.5": "3.5", "3.5.37": "3.5.37", "3.6.5": " v3.6.5-0\n", "3.2.0": "3.2.0"} {
		v, err := etcd.Requested(text)
		if err != nil || v.String() != want {
			t.Errorf("%q: got %s, %v", text, v, err)
		}
		back := etcd.Latest(4)
		if err := back.UnmarshalText([]byte(want)); err != nil || back != v {
			t.Errorf("%s reads back as %s, %v", want, back, err)
		}
	}
	for _, text := range []string{"3", "2.3.8", "4.0", "3.x", "3.5.", "3.5.1.2", "3.+5", "latest", "3.1", "3.8"} {
		if v, err := etcd.Requested(text); err == nil {
			t.Errorf("%q is taken for %s", text, v)
		}
	}
}

func TestAtLeast(t *testing.T) {
	for _, c := range []struct {
		version etcd.Version
		want    bool
	}{
		{etcd.Version{Minor: 5, Patch: 19}, false},
		{etcd.Version{Minor: 5, Patch: 20}, true},
		{etcd.Version{Minor: 6}, true},
		{etcd.Latest(4), false},
		{etcd.OnDisk("3.5.0"), true}, // the ".0" on disk names no patch
		{etcd.OnDisk("2.3.0"), false},
	} {
		if got := c.version.AtLeast(5, 20); got != c.want {
			t.Errorf("%s is at least 3.5.20: %v", c.version, got)
		}
	}
}

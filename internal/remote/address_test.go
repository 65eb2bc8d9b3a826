package remote

import (
	"path/filepath"
	"testing"
)

func TestParse(t *testing.T) {
	for name, want := range map[string]Address{
		"dir":                       {Path: "dir"},
		"backups/ssh://cp1":         {Path: "backups/ssh://cp1"},
		"cp1:/var/lib/etcd":         {Path: "cp1:/var/lib/etcd"},
		"ssh://cp1":                 {Login: "cp1"},
		"ssh://me@cp1:2222/a b/%20": {Login: "me@cp1", Port: "2222", Path: "/a b/%20"},
		"ssh://me@[fd00::1]:22/x:y": {Login: "me@fd00::1", Port: "22", Path: "/x:y"},
		"k8s://db/etcd":             {Namespace: "db", Set: "etcd", Ordinal: EveryOrdinal},
		"k8s://db/etcd/0":           {Namespace: "db", Set: "etcd"},
		"k8s://db/etcd/12/a b/c":    {Namespace: "db", Set: "etcd", Ordinal: 12, Path: "/a b/c"},
		"ssh://[fd00::1]/x@y":       {Login: "fd00::1", Path: "/x@y"},
	} {
		if got, err := Parse(name); err != nil || got != want || got.On(got.Path) != name {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		if IsAddress(name) != (want.Login != "" || want.Set != "") {
			t.Errorf("%s: IsAddress is %v", name, IsAddress(name))
		}
	}
	for _, name := range []string{
		"ssh:///x", "ssh://cp1:var/lib", "ssh://cp1:70000/x", "ssh://-v/x", "ssh://me@/x",
		"k8s://", "k8s://db", "k8s:///etcd", "k8s://db/--all", "k8s://db/Etcd", "k8s://db/etcd/etcd-0", "k8s://db/etcd/-1", "k8s://db/etcd//x",
	} {
		if got, err := Parse(name); err == nil {
			t.Errorf("%s is taken for %+v", name, got)
		}
	}
}

func TestAbsoluteLeavesAddressesAlone(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, want := range map[string]string{"": "", "m1/": filepath.Join(dir, "m1"), "ssh://cp1/a/../b": "ssh://cp1/a/../b"} {
		if got := Absolute(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

package memory

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestRoomIsTheLeastThatAnyLimitLeaves(t *testing.T) {
	const (
		v1Mount = "30 25 0:26 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
		v2Mount = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
		own     = 10 << 10
	)
	type file struct{ name, text string }
	for _, c := range []struct {
		name, groups, mounts string
		files                []file
		want                 room
	}{
		{"no limit", "0::/a\n", v2Mount, []file{{"a/memory.max", "max\n"}}, room{1000<<10 + own, "on this machine"}},
		{"a limit above what the machine has", "0::/a\n", v2Mount, []file{{"a/memory.max", "9000000\n"}}, room{1000<<10 + own, "on this machine"}},
		{"a neighbour's heap counts and its cache does not", "0::/a\n", v2Mount, []file{
			{"a/memory.max", "500000\n"}, {"a/memory.current", "450000\n"}, {"a/memory.stat", "anon 100000\nactive_file 50000\ninactive_file 300000\n"},
		}, room{400000 + own, "in the cgroup /a"}},
		{"a limit further up", "0::/a/b\n", v2Mount, []file{
			{"a/b/memory.max", "500000\n"}, {"a/memory.max", "max\n"}, {"a/memory.high", "600000\n"}, {"a/memory.current", "400000\n"},
		}, room{200000 + own, "in the cgroup /a"}},
		{"a container with its own namespace", "0::/\n", v2Mount, []file{{"memory.max", "300000\n"}}, room{300000 + own, "in the cgroup /"}},
		{"a limit on data", "0::/\n", v2Mount, []file{
			{"../../../proc/7/limits", "Limit  Soft Limit  Hard Limit  Units\nMax data size  300000  unlimited  bytes\n"},
		}, room{300000 - 50<<10, "by ulimit -d"}},
		{"version 1", "5:cpu:/x\n4:memory:/a\n0::/\n", v1Mount, []file{
			{"memory/memory.limit_in_bytes", "9223372036854771712\n"}, {"memory/a/memory.limit_in_bytes", "500000\n"},
			{"memory/a/memory.usage_in_bytes", "450000\n"}, {"memory/a/memory.stat", "inactive_file 1\ntotal_inactive_file 400000\n"},
		}, room{450000 + own, "in the cgroup /a"}},
		{"a container with only its part of the tree", "4:memory:/docker/c\n", "30 25 0:26 /docker/c /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
			[]file{{"memory/memory.limit_in_bytes", "200000\n"}}, room{200000 + own, "in the cgroup /docker/c"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			files := []file{
				{"proc/meminfo", "MemTotal: 4000 kB\nMemAvailable: 1000 kB\n"},
				{"proc/7/status", "RssAnon:\t10 kB\nVmData:\t55 kB\n"}, {"proc/7/cgroup", c.groups}, {"proc/7/mountinfo", c.mounts},
			}
			for _, f := range c.files {
				files = append(files, file{"sys/fs/cgroup/" + f.name, f.text})
			}
			for _, f := range files {
				path := filepath.Join(root, f.name)
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(f.text), 0o600)); err != nil {
					t.Fatal(err)
				}
			}
			if err := os.Symlink("7", filepath.Join(root, "proc/self")); err != nil {
				t.Fatal(err)
			}
			if got := newGauge(root)(heap{mapped: 5 << 10}); got != c.want {
				t.Fatalf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

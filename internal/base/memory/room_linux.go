package memory

import (
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// newGauge takes the least of what is free on the machine, in each cgroup above the process, and under its limit on data.
// root is "/", but for tests.
func newGauge(root string) gauge {
	proc, err := procfs.NewFS(filepath.Join(root, "proc"))
	if err != nil {
		return func(heap) room { return unlimited }
	}
	self, _ := proc.Self() // without it, reading anything of it fails
	groups := cgroupsOf(self, root)
	limits, _ := self.Limits()
	return func(h heap) room {
		own, r := anonymousOf(self, h.resident), unlimited
		if info, err := proc.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			r = room{int64(*info.MemAvailableBytes) + own, "on this machine"}
		}
		for _, group := range groups {
			if free, limited := group.free(); limited && free+own < r.bytes {
				r = room{free + own, "in the cgroup " + group.name}
			}
		}
		if limits.DataSize != 0 && limits.DataSize < math.MaxInt64 {
			// That limit counts what is mapped, and the runtime maps much besides its heap.
			status, _ := self.NewStatus()
			if left := int64(limits.DataSize) - max(int64(status.VmData)-h.mapped, 0); left < r.bytes {
				r = room{left, "by ulimit -d"}
			}
		}
		return r
	}
}

// anonymous is the memory of the process that the kernel cannot take back. guess is used where the system does not say.
func anonymous(guess int64) int64 {
	self, _ := procfs.Self() // without it, reading anything of it fails
	return anonymousOf(self, guess)
}

func anonymousOf(self procfs.Proc, guess int64) int64 {
	if status, err := self.NewStatus(); err == nil && status.RssAnon != 0 {
		return int64(status.RssAnon)
	}
	return guess
}

// cgroup is one group with the memory controller.
type cgroup struct {
	name, dir string
	files     *controller
}

// controller names the files of one version of cgroups.
type controller struct {
	limits []string
	usage  string
	// cache names the lines of memory.stat that count what the kernel can take back.
	cache []string
}

var (
	v1 = &controller{[]string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}}
	// Above memory.high a process is not killed, but it crawls.
	v2 = &controller{[]string{"memory.max", "memory.high"}, "memory.current", []string{"active_file", "inactive_file", "slab_reclaimable"}}
)

// cgroupsOf lists the groups of a process, from its own up to the top of each mount.
func cgroupsOf(self procfs.Proc, root string) (groups []cgroup) {
	own, _ := self.Cgroups() // a process that cannot see its groups goes by the machine alone
	mounts, _ := self.MountInfo()
	for _, member := range own {
		for _, mount := range mounts {
			_, hasMemory := mount.SuperOptions["memory"]
			files := v1
			if mount.FSType == "cgroup2" && member.HierarchyID == 0 {
				files = v2
			} else if mount.FSType != "cgroup" || !hasMemory || !slices.Contains(member.Controllers, "memory") {
				continue
			}
			// A container is often given only its own part of the tree.
			for name := member.Path; ; name = path.Dir(name) {
				below, err := filepath.Rel(mount.Root, name)
				if err != nil || !filepath.IsLocal(below) {
					break
				}
				groups = append(groups, cgroup{name, filepath.Join(root, mount.MountPoint, below), files})
				if below == "." {
					break
				}
			}
		}
	}
	return groups
}

// free is what the group's processes can still take.
func (c cgroup) free() (bytes int64, limited bool) {
	const noLimit = 1 << 60 // version 1 says so with a huge number, and version 2 with a word
	bytes = noLimit
	for _, file := range c.files.limits {
		if limit, err := strconv.ParseInt(c.read(file), 10, 64); err == nil {
			bytes = min(bytes, limit)
		}
	}
	if bytes == noLimit {
		return 0, false
	}
	used, _ := strconv.ParseInt(c.read(c.files.usage), 10, 64) // without it, the limit is all that is known
	for line := range strings.Lines(c.read("memory.stat")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains(c.files.cache, name) {
			cached, _ := strconv.ParseInt(value, 10, 64)
			used -= cached
		}
	}
	return bytes - max(used, 0), true
}

func (c cgroup) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(c.dir, file)) // a group without the controller has no such file
	return strings.TrimSpace(string(text))
}

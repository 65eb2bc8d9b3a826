package disk

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Holds reports whether what is written in a folder, which must exist, lands in the image. It follows partitions, LVM,
// RAID and loop devices as far as Linux's /sys shows them.
func (f *File) Holds(dir string) (bool, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return false, err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return false, err
	}
	if f.isUnder(deviceOf(info), maxLayers) {
		return true, nil
	}
	// Files on btrfs have a device number that is no disk's, so the mount is asked as well.
	var nearest *mountinfo.Info
	for _, m := range mounts() {
		above := strings.HasPrefix(dir+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/")
		if above && (nearest == nil || len(m.Mountpoint) >= len(nearest.Mountpoint)) {
			nearest = m
		}
	}
	return nearest != nil && f.backs(nearest), nil
}

// WritableAt lists the folders on which the image is mounted for writing.
func (f *File) WritableAt() (dirs []string) {
	for _, m := range mounts() {
		if slices.Contains(strings.Split(m.VFSOptions, ","), "rw") && f.backs(m) {
			dirs = append(dirs, m.Mountpoint)
		}
	}
	return dirs
}

func mounts() []*mountinfo.Info {
	all, _ := mountinfo.GetMounts(nil) // without /proc, device numbers are all that there is to go by
	return all
}

func (f *File) backs(m *mountinfo.Info) bool {
	if f.isUnder(device{uint32(m.Major), uint32(m.Minor)}, maxLayers) {
		return true
	}
	info, err := os.Stat(m.Source)
	return err == nil && isBlockDevice(info) && f.isUnder(asDevice(info), maxLayers)
}

// device is the numbers of a block device.
type device struct{ major, minor uint32 }

func numbered(n uint64) device { return device{unix.Major(n), unix.Minor(n)} }

// deviceOf is the device that a file is on, and asDevice the one that it stands for.
func deviceOf(info fs.FileInfo) device {
	return numbered(uint64(info.Sys().(*syscall.Stat_t).Dev)) //nolint:unconvert // it is 32 bits on macOS
}

func asDevice(info fs.FileInfo) device {
	return numbered(uint64(info.Sys().(*syscall.Stat_t).Rdev)) //nolint:unconvert // as above
}

func (d device) sys(name string) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d/%s", d.major, d.minor, name)
}

// backingFile is the file behind a loop device, or nil.
func (d device) backingFile() fs.FileInfo {
	name, err := os.ReadFile(d.sys("loop/backing_file"))
	if err != nil {
		return nil
	}
	info, _ := os.Stat(strings.TrimSuffix(string(name), "\n")) // one that was deleted cannot be the image
	return info
}

// beneath lists the devices that one is made of: the disk of a partition, or the parts of a volume.
func (d device) beneath() (all []device) {
	var files []string
	if _, err := os.Stat(d.sys("partition")); err == nil {
		files = append(files, d.sys("../dev"))
	}
	parts, _ := filepath.Glob(d.sys("slaves/*/dev")) // the pattern is well formed
	for _, file := range append(files, parts...) {
		var lower device
		text, _ := os.ReadFile(file) // the scan fails too
		if _, err := fmt.Sscanf(string(text), "%d:%d", &lower.major, &lower.minor); err == nil {
			all = append(all, lower)
		}
	}
	return all
}

// maxLayers is far more than any stack of devices has.
const maxLayers = 16

// isUnder reports whether what is written to a device lands in the image.
func (f *File) isUnder(d device, layers int) bool {
	if layers == 0 {
		return false
	}
	image := f.info
	if isBlockDevice(image) {
		if asDevice(image) == d {
			return true
		}
		if file := asDevice(image).backingFile(); file != nil {
			image = file
		}
	}
	lower := d.beneath()
	if file := d.backingFile(); file != nil {
		if os.SameFile(file, image) {
			return true
		}
		if isBlockDevice(file) {
			lower = append(lower, asDevice(file))
		} else {
			lower = append(lower, deviceOf(file))
		}
	}
	return slices.ContainsFunc(lower, func(d device) bool { return f.isUnder(d, layers-1) })
}

//go:build all

package scenarios

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// These tests mount real filesystems from image files of their own. `make disks` runs them.

// filesystem is an image file, and where it is mounted.
type filesystem struct {
	t          *testing.T
	image, dir string
	mounted    bool
}

func system(t testing.TB, words ...string) string {
	t.Helper()
	out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(words, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

func newFilesystem(t *testing.T, mkfs string, size int64) *filesystem {
	f := &filesystem{t: t, image: filepath.Join(t.TempDir(), "disk.img"), dir: t.TempDir()}
	fixtures.WriteFile(t, f.image, "")
	fixtures.Must(t, os.Truncate(f.image, size))
	system(t, append(strings.Fields(mkfs), f.image)...)
	system(t, "mount", "-o", "loop,nodiscard", f.image, f.dir)
	f.mounted = true
	t.Cleanup(f.unmount)
	return f
}

func (f *filesystem) unmount() {
	if f.mounted {
		system(f.t, "umount", f.dir)
		f.mounted = false
	}
}

// fill writes files of up to so many blocks, until it has written some bytes or the disk is full.
func (f *filesystem) fill(name string, longest int, bytes int) (paths []string) {
	random := rand.New(rand.NewPCG(3, 0))
	for n := 0; bytes > 0; n++ {
		path := filepath.Join(f.dir, name, fmt.Sprint(n/500), fmt.Sprint(n))
		data := noise(random, 1+random.IntN(longest*diskBlock), n%3 > 0)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, data, 0o600) != nil {
			break
		}
		paths, bytes = append(paths, path), bytes-len(data)
	}
	syscall.Sync()
	return paths
}

// age leaves only small pieces of the disk free, by filling it and deleting every other file.
func (f *filesystem) age(longest int) {
	for i, path := range f.fill("old", longest, 1<<40) {
		if i%2 == 0 {
			fixtures.Remove(f.t, path)
		}
	}
	syscall.Sync()
}

// live runs a cluster on the filesystem until its db has been compacted and its first segment purged, and stops it.
func (f *filesystem) live(members int, backup bool) *objects {
	t, dirs := f.t, []string{}
	for i := range members {
		dirs = append(dirs, filepath.Join(f.dir, "etcd", fmt.Sprint("m", i+1)))
	}
	fixtures.Must(t, os.Mkdir(filepath.Join(f.dir, "etcd"), 0o700))
	c := fixtures.NewCluster(t, fixtures.V36, members, 1, "--snapshot-count=500", "--max-wals=1")
	for i, m := range c.Members {
		m.Dir = dirs[i]
	}
	o := newObjects(t, c.Start(), "/registry/", 4)
	o.write(2500, 2000)
	if backup {
		fixtures.CopyTo(t, c.Backup(), filepath.Join(f.dir, "etcd", "nightly.db"))
	}
	c.CutSegment()
	for range 3 {
		o.compact()
		o.write(400, 2000)
	}
	c.Stop()
	c.Start() // etcd purges as it starts, and then only twice a minute
	fixtures.Until(t, "the purge", func() bool { return len(fixtures.Segments(t, dirs[0])) == 1 })
	o.write(100, 2000)
	c.Stop()
	syscall.Sync()
	t.Log(system(t, "filefrag", fixtures.DB(dirs[0]), fixtures.LastSegment(t, dirs[0])))
	return o
}

func TestDisksGiveBackADeletedMember(t *testing.T) {
	type past struct {
		members int
		size    int64
		// holes is the most blocks in one piece of free space, or 0 for a new filesystem.
		holes int
		// reused is how many bytes of other files are written after the deletion.
		reused int
	}
	for kind, mkfs := range map[string]string{"ext4": "mkfs.ext4 -q -b 4096", "ext4-1k": "mkfs.ext4 -q -b 1024", "xfs": "mkfs.xfs -q"} {
		for name, p := range map[string]past{
			"new":        {members: 1, size: 512 << 20},
			"three":      {members: 3, size: 1 << 30},
			"fragmented": {members: 1, size: 640 << 20, holes: 32},
			"reused":     {members: 1, size: 640 << 20, holes: 256, reused: 100 << 20},
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				f := newFilesystem(t, mkfs, p.size)
				if p.holes > 0 {
					f.age(p.holes)
				}
				o := f.live(p.members, name != "new")
				system(t, "rm", "-rf", filepath.Join(f.dir, "etcd"))
				syscall.Sync()
				f.fill("later", 64, p.reused)
				f.unmount()
				carved := carveImage(t, f.image)
				carved.judge(o.cluster.Ledger.Keys, o.stillIn(f.image), carved.served(0))
			})
		}
	}
}

func TestDisksAreNotWrittenTo(t *testing.T) {
	f := newFilesystem(t, "mkfs.ext4 -q", 128<<20)
	fixtures.CopyTo(t, fixtures.Incident(t, "backups").Path("good.db"), filepath.Join(f.dir, "good.db"))
	syscall.Sync()
	device, c := system(t, "findmnt", "-no", "SOURCE", f.dir), in(t, t.TempDir())
	before := fixtures.Tree(t, f.dir)
	for _, image := range []string{device, f.image} {
		c.expect(exitRefused, "carve", image, "--to", filepath.Join(f.dir, "carved")).says("would overwrite the deleted files")
	}
	same(t, "the files on the disk", fixtures.Tree(t, f.dir), before)
	c.ok("carve", device, "--to", "mounted", "--scratch-dir", f.dir).says("is mounted for writing on "+f.dir, "--scratch-dir mounted")
	system(t, "mount", "-o", "remount,ro", f.dir)
	if o := c.ok("carve", device, "--to", "read-only"); o.has("mounted for writing") {
		t.Error(o)
	}
}

package scenarios

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

const diskBlock = 4096

// blocksOf reads files, without the blocks at their ends that were never written.
func blocksOf(t testing.TB, paths ...string) [][]byte {
	return xslices.Map(paths, func(path string) []byte {
		data, _ := fixtures.ReadData(t, path)
		return append(data, make([]byte, -len(data)&(diskBlock-1))...)
	})
}

func filesOf(t testing.TB, dir string) [][]byte {
	return blocksOf(t, slices.Concat([]string{fixtures.DB(dir)}, fixtures.Segments(t, dir), fixtures.Snaps(t, dir))...)
}

// scatter writes an image in which files take turns, in fragments of up to so many blocks, between other people's data.
// Some fragments are out of order, and the filesystem starts at sector 63, as a partition once did.
func scatter(t testing.TB, longest int, files ...[]byte) string {
	random, files := rand.New(rand.NewPCG(1, 0)), slices.Clone(files)
	var fragments [][]byte
	for len(files) > 0 {
		i := random.IntN(len(files))
		size := min(len(files[i]), (1+random.IntN(longest))*diskBlock)
		fragments, files[i] = append(fragments, files[i][:size]), files[i][size:]
		if len(files[i]) == 0 {
			files = slices.Delete(files, i, i+1)
		}
		if random.IntN(3) == 0 {
			fragments = append(fragments, noise(random, (1+random.IntN(3))*diskBlock, random.IntN(2) == 0))
		}
		if a, b := len(fragments)-1, len(fragments)-1-random.IntN(20); b >= 0 && random.IntN(4) == 0 {
			fragments[a], fragments[b] = fragments[b], fragments[a]
		}
	}
	path := filepath.Join(t.TempDir(), "disk.img")
	fixtures.Must(t, os.WriteFile(path, append(make([]byte, 63*512), bytes.Join(fragments, nil)...), 0o400))
	return path
}

func TestCarveAFragmentedImage(t *testing.T) {
	t.Parallel()
	stranger := fixtures.NewCluster(t, fixtures.V35, 1, 1).Start()
	theirs := newObjects(t, stranger, "/other/", 1)
	theirs.write(150, 100)
	stranger.Stop()

	c := fixtures.NewCluster(t, fixtures.V36, 1, 2, "--snapshot-count=200").Start()
	ours := newObjects(t, c, "/registry/", 2)
	ours.write(500, 600)
	backup := blocksOf(t, c.Backup())
	ours.compact()
	ours.write(400, 600)
	c.Stop()
	dir := c.Members[0].Dir
	files := filesOf(t, dir)
	db, rest := files[0], files[1:]

	t.Run("beside a backup and another cluster", func(t *testing.T) {
		image := scatter(t, 32, slices.Concat(files, backup, filesOf(t, stranger.Members[0].Dir))...)
		before := fixtures.TreeWithTimes(t, image)
		carved := carveImage(t, image)
		same(t, "the image", fixtures.TreeWithTimes(t, image), before)
		same(t, "the clusters", len(carved.Next), 2)
		ours.judge(t, ours.stillIn(image), carved, carved.served(0, c.Version))
		theirs.judge(t, theirs.stillIn(image), carved, carved.served(1, c.Version))
		snaps, _ := filepath.Glob(filepath.Join(carved.dir, carved.Sources[0].Path, "*.snap"))
		if len(snaps) == 0 {
			t.Error("no raft snapshot was found")
		}
	})
	t.Run("with no log, and the metas overwritten", func(t *testing.T) {
		image := scatter(t, 64, db[2*diskBlock:])
		carved := carveImage(t, image)
		ours.judge(t, ours.stillIn(image), carved, carved.served(0, c.Version))
	})
	t.Run("with no db", func(t *testing.T) {
		image := scatter(t, 512, rest...)
		carved := carveImage(t, image)
		ours.judge(t, ours.stillIn(image), carved, carved.served(0, c.Version))
	})
	t.Run("with a copy of every file", func(t *testing.T) {
		carved := carveImage(t, scatter(t, 512, slices.Concat(files, files)...))
		if len(carved.Sources) != 2 || len(carved.Sources[0].Entries) != 1 || !carved.Sources[1].DB.Whole {
			t.Errorf("want one whole log, and the second db beside it: %+v", carved.Sources)
		}
	})
}

func TestCarveKeepsMembersApart(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "probe-crashloop")
	var files [][]byte
	for _, name := range incident.Names() {
		files = append(files, filesOf(t, incident.Path(name))...)
	}
	carved := carveImage(t, scatter(t, 512, files...))
	same(t, "the commands", len(carved.Next), 1)
	for _, s := range carved.Sources[:3] {
		// Every entry must be there, and be the member's own: another's would not continue the checksum.
		real := carved.ok("inspect", "wal", incident.Path(*s.Name), "-o", "json")
		found := carved.ok("inspect", "wal", s.Path, "-o", "json")
		type log struct {
			Entries []struct{ Index, Term, Size int }
			Damage  []struct{ Offset int }
		}
		if got, want := decode[log](found), decode[log](real); !slices.Equal(got.Entries, want.Entries) || len(got.Damage) > 0 {
			t.Errorf("%s has %d of %d entries, and the damage %v", *s.Name, len(got.Entries), len(want.Entries), got.Damage)
		}
	}
}

func TestWhatIsCarvedStaysSalvage(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "healthy-3.7.4")
	carved := carveImage(t, scatter(t, 1<<20, filesOf(t, incident.Path("m1"))...))
	member := carved.Sources[0].Path
	segments, _ := filepath.Glob(filepath.Join(carved.dir, member, "*.wal"))
	fixtures.CopyTo(t, filepath.Join(carved.dir, member, "db"), filepath.Join(carved.dir, "copied.db"))
	fixtures.CopyTo(t, segments[0], filepath.Join(carved.dir, "copied.wal"))
	fixtures.Must(t, exec.Command("tar", "-C", carved.dir, "-cf", filepath.Join(carved.dir, "moved.tar"), "carved").Run())
	for _, source := range []string{member, "copied.db", "copied.wal", "moved.tar"} {
		carved.refuses("export", source, "--to", "out.db").says("carved from a disk image", "--accept-data-loss")
		if o := carved.expect(exitFound, "diagnose", source).says("is salvage"); o.has("Nothing is lost") {
			t.Error(o)
		}
	}
	place := filepath.Join(carved.dir, "new")
	carved.refuses("restore", place, "--from", member, "--apply").says("carved from a disk image")
	carved.ok("restore", place, "--from", member, "--apply", "--accept-data-loss")
	fixtures.Judge(t, incident.Judging(), place, incident.Acknowledged)
}

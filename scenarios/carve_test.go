package scenarios

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/carve"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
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

// noise makes bytes that are like no others, as text or as if encrypted.
func noise(random *rand.Rand, size int, text bool) []byte {
	data := make([]byte, 0, size+8)
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, random.Uint64())
	}
	if text {
		data = base64.StdEncoding.AppendEncode(nil, data)
	}
	return data[:size]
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

// carving is what carve has made of an image.
type carving struct {
	tool
	carve.Result
}

func carveImage(t testing.TB, image string) carving {
	c := in(t, t.TempDir())
	return carving{c, decode[carve.Result](c.ok("carve", image, "--to", "carved", "-o", "json"))}
}

// served runs the nth export that carve has printed, and returns what real etcd serves from the snapshot.
func (c carving) served(n int) workload.Keys {
	c.t.Helper()
	words, err := shell.Split(c.Next[n])
	fixtures.Must(c.t, err)
	export := words[1:]
	c.ok(export...).says("carved from a disk image", "not proven complete")
	dir := filepath.Join(c.t.TempDir(), "restored")
	etcdutl(c.t, "snapshot", "restore", filepath.Join(c.dir, export[slices.Index(export, "--to")+1]), "--data-dir", dir)
	cluster := fixtures.On(c.t, fixtures.V37, []string{dir}).Start()
	defer cluster.Kill()
	return cluster.Members[0].Served()
}

// judge fails the test unless etcd serves 99% of the keys that are still there. No value may be garbled unless carve has
// said to check it.
func (c carving) judge(want workload.Keys, there []string, served workload.Keys) {
	c.t.Helper()
	missed := slices.DeleteFunc(slices.Clone(there), func(key string) bool { return served[key].Sum == want[key].Sum })
	var inferred, garbled []string
	for _, s := range c.Sources {
		inferred = append(inferred, s.Inferred...)
	}
	for key, got := range served {
		if got.Mod == want[key].Mod && got.Sum != want[key].Sum {
			garbled = append(garbled, key)
		}
	}
	c.t.Logf("%d keys, %d still in the image, %d of those served; %d inferred, %d garbled",
		len(want), len(there), len(there)-len(missed), len(inferred), len(garbled))
	if 100*len(missed) > len(there) || len(there) == 0 {
		c.t.Errorf("%d of the %d keys in the image are not served: %s", len(missed), len(there), prose.List(missed, 5))
	}
	if unsaid := slices.DeleteFunc(garbled, func(key string) bool { return slices.Contains(inferred, key) }); len(unsaid) > 0 {
		c.t.Errorf("these are served with values that they never had: %s", prose.List(unsaid, 5))
	}
}

// judgeAll is judge for an image in which nothing was overwritten. No other key may be served.
func (c carving) judgeAll(want, served workload.Keys) {
	c.t.Helper()
	c.judge(want, slices.Collect(maps.Keys(want)), served)
	for key := range served {
		if _, live := want[key]; !live {
			c.t.Errorf("%s is served, and was deleted or is another cluster's", key)
		}
	}
}

// The two members have the same IDs, as one does that was wiped and started again. The second has a stale db and a
// purged log, and only its backup joins them.
func TestCarveTellsHistoriesApart(t *testing.T) {
	t.Parallel()
	kube, plain := fixtures.Incident(t, "kubernetes"), fixtures.Incident(t, "stale-db-purged-wal")
	image := scatter(t, 16, slices.Concat(filesOf(t, kube.Path("m1")), filesOf(t, plain.Path("m1")), blocksOf(t, plain.Path("backup.db")))...)
	before := fixtures.TreeWithTimes(t, image)
	carved := carveImage(t, image)
	same(t, "the image", fixtures.TreeWithTimes(t, image), before)
	same(t, "the commands", len(carved.Next), 2)
	for i, incident := range []*fixtures.Recorded{kube, plain} {
		carved.judgeAll(incident.Acknowledged, carved.served(i))
	}
}

// The backup is of another run of the same workload, so it has the member's IDs, an index within its log, and many
// of its values.
func TestCarveGivesALogOnlyItsOwnDB(t *testing.T) {
	t.Parallel()
	member := fixtures.Incident(t, "healthy-3.7.4")
	carved := carveImage(t, scatter(t, 64, append(filesOf(t, member.Path("m1")), blocksOf(t, fixtures.Incident(t, "backups").Path("good.db"))...)...))
	same(t, "the db beside the log", uint64(*carved.Sources[0].DB.Index), fixtures.ConsistentIndex(t, fixtures.DB(member.Path("m1"))))
}

func TestCarveWithPartsGone(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "kubernetes")
	files := filesOf(t, incident.Path("m1"))
	for name, left := range map[string][][]byte{"the log and both metas": {files[0][2*diskBlock:]}, "the db": files[1:]} {
		t.Run(name, func(t *testing.T) {
			carved := carveImage(t, scatter(t, 64, left...))
			carved.judgeAll(incident.Acknowledged, carved.served(0))
		})
	}
}

func TestCarveMergesCopiesOfALog(t *testing.T) {
	t.Parallel()
	files := filesOf(t, fixtures.Incident(t, "kubernetes").Path("m1"))
	carved := carveImage(t, scatter(t, 64, slices.Concat(files, files)...))
	if len(carved.Sources) != 2 || len(carved.Sources[0].Entries) != 1 || !carved.Sources[1].DB.Whole {
		t.Errorf("want one whole log, and the second db beside it: %+v", carved.Sources)
	}
}

func TestCarveKeepsMembersApart(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "diverged-member")
	var files [][]byte
	for _, name := range incident.Names() {
		files = append(files, filesOf(t, incident.Path(name))...)
	}
	carved := carveImage(t, scatter(t, 16, files...))
	same(t, "the commands", len(carved.Next), 1)
	for _, s := range carved.Sources[:3] {
		// Every entry must be there, and be the member's own: another's would not continue the checksum.
		original := carved.ok("inspect", "wal", incident.Path(*s.Name), "-o", "json")
		found := carved.ok("inspect", "wal", s.Path, "-o", "json")
		type log struct {
			Entries []struct{ Index, Term, Size int }
			Damage  []string
		}
		if got, want := decode[log](found), decode[log](original); !slices.Equal(got.Entries, want.Entries) || len(got.Damage) > 0 {
			t.Errorf("%s has %d of %d entries, and the damage %v", *s.Name, len(got.Entries), len(want.Entries), got.Damage)
		}
	}
}

func TestWhatIsCarvedStaysSalvage(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "healthy-3.7.4")
	carved := carveImage(t, scatter(t, 1<<20, filesOf(t, incident.Path("m1"))...))
	member := carved.Sources[0].Path
	snaps, _ := filepath.Glob(filepath.Join(carved.dir, member, "*.snap"))
	same(t, "the raft snapshots", len(snaps), len(fixtures.Snaps(t, incident.Path("m1"))))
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
	carved.refuses("snapshot", "restore", "copied.db", "--skip-hash-check", "--data-dir", "new").says("is salvage")
	place := filepath.Join(carved.dir, "new")
	carved.refuses("restore", place, "--from", member, "--apply").says("carved from a disk image")
	carved.ok("restore", place, "--from", member, "--apply", "--accept-data-loss")
	fixtures.Judge(t, incident.Judging(), place, incident.Acknowledged)
}

func TestCarveAFailingDisk(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "healthy-3.6.18")
	files := filesOf(t, incident.Path("m1"))
	image := filepath.Join(t.TempDir(), "disk.img")
	fixtures.Must(t, os.WriteFile(image, bytes.Join(files, nil), 0o400))
	c := in(t, t.TempDir()).failing(image, 10*diskBlock, 19*diskBlock)
	c.ok("carve", image, "--to", "shown").says("40.0 KiB could not be read", "bytes 40960 to 81919", "ddrescue")
	carved := carving{c, decode[carve.Result](c.ok("carve", image, "--to", "carved", "-o", "json"))}
	carved.judgeAll(incident.Acknowledged, carved.served(0))
}

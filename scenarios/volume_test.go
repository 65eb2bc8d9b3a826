package scenarios

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func (v volumes) path(name string) string { return filepath.Join(v.tool.dir, name) }

func (v volumes) has(name string) bool {
	_, err := os.Lstat(v.path(name))
	return err == nil
}

// withOldSnapshot is a stopped cluster, and a snapshot that lacks its last write.
func withOldSnapshot(t *testing.T, size int) (_ volumes, snapshot string) {
	v := onVolumes(t, fixtures.NewGeneration, size)
	v.Swap("/last", "written after the snapshot")
	for _, m := range v.Members {
		v.CatchUp(m)
	}
	v.Kill()
	snapshot = filepath.Join(t.TempDir(), "old.db")
	v.tool.ok("export", "vol0", "--to", snapshot, "--at-revision=5", "--accept-data-loss")
	return v, snapshot
}

// supplant does what the script does with recovery on.
func (v volumes) supplant(i int, snapshot string) {
	m := v.Members[i]
	fixtures.Remove(v.t, m.Dir)
	fresh := filepath.Join(v.t.TempDir(), "fresh")
	v.tool.ok("snapshot", "restore", snapshot, "--data-dir", fresh, "--name", m.Name,
		"--initial-cluster", v.InitialCluster(), "--initial-advertise-peer-urls", m.PeerURL)
	fixtures.Must(v.t, os.Rename(fresh, m.Dir))
}

func TestVolumesKeepTheOriginalsOfASupplantedRescue(t *testing.T) {
	t.Parallel()
	v, snapshot := withOldSnapshot(t, 3)
	before := fixtures.Tree(t, v.tool.dir)
	undo := slices.Concat([]string{"undo", "--apply"}, allVolumes)

	for _, supplanted := range []int{3, 1} {
		v.run("restore", "--apply")
		for i := range supplanted {
			v.supplant(i, snapshot)
		}
		report := v.tool.run(slices.Concat([]string{"diagnose"}, allVolumes)...).says("ERROR rescue-supplanted")
		same(t, "cleanup is offered", report.has("etcd-rescue cleanup"), false)
		v.tool.refuses("cleanup", "vol0", "--apply").says("may be the only copy")
		v.tool.refuses("undo", "vol0", "--apply", "--accept-data-loss")
		v.tool.refuses("export", "vol0", "--to", "out.db").says("undo that job first")
		v.tool.refuses(undo...).says("--accept-data-loss")
		v.run("undo", "--apply", "--accept-data-loss")
		v.run("cleanup", "--apply")
		same(t, "the volumes after undo", fixtures.Tree(t, v.tool.dir), before)
	}

	// A later job on one place, once undone, must not keep that place out of the undo of all.
	v.run("restore", "--apply")
	v.write("vol1/member_removal.log", removalLine)
	v.tool.ok("repair", "vol1", "--apply").says("Repaired")
	v.tool.ok("undo", "vol1", "--apply")
	v.tool.ok(undo...)
	same(t, "the volumes after both undos", fixtures.Tree(t, v.tool.dir), before)

	// One deleted member of three may have made promises to the others.
	v.write("vol1/member_removal.log", removalLine)
	v.tool.ok("repair", "vol1", "--apply")
	fixtures.Remove(t, v.Members[1].Dir)
	v.tool.refuses("undo", "vol1", "--apply", "--accept-data-loss").says("etcd-rescue replace vol1")
	v.tool.ok("cleanup", "vol1", "--apply", "--accept-data-loss")
	same(t, "the journal is left", v.has("vol1/etcd-rescue.data"), false)
}

func TestVolumeJournalOutlastsItsDataDir(t *testing.T) {
	t.Parallel()
	v, _ := withOldSnapshot(t, 1)
	v.write("vol0/member_removal.log", removalLine)
	before := fixtures.Tree(t, v.path("vol0/data/member"))
	v.tool.refuses("repair", "vol0", "--apply", "--keep-originals-in", "vol0/data/keep").says("Name one outside it")

	v.tool.ok("repair", "vol0", "--apply")
	fixtures.Remove(t, v.Members[0].Dir)
	v.tool.refuses("undo", "vol0", "--apply").says("has been deleted")
	v.tool.ok("undo", "vol0", "--apply", "--accept-data-loss")
	same(t, "the member after undo", fixtures.Tree(t, v.path("vol0/data/member")), before)

	v.tool.ok("restore", "vol0", "--apply")
	fixtures.Must(t, os.Rename(v.path("vol0/data"), v.path("vol0/data2")))
	v.tool.refuses("undo", "vol0/data2").says("mv ", "vol0/etcd-rescue.data2")
	fixtures.Must(t, os.Rename(v.path("vol0/etcd-rescue.data"), v.path("vol0/etcd-rescue.data2")))
	v.tool.ok("undo", "vol0/data2", "--apply")
	same(t, "the renamed member after undo", fixtures.Tree(t, v.path("vol0/data2/member")), before)
}

func TestVolumeIsNotMistakenForADataDir(t *testing.T) {
	t.Parallel()
	v, snapshot := withOldSnapshot(t, 1)
	restore := []string{"restore", "--from", snapshot, "--initial-cluster", v.InitialCluster(), "--apply"}
	v.write("vol0/data.bak/notes", "no part of the volume")
	v.tool.refuses(append(restore, "vol0")...).says("vol0/data")
	same(t, "a member beside data", v.has("vol0/member"), false)

	fixtures.Must(t, os.MkdirAll(v.path("x/data"), 0o700))
	v.tool.refuses("snapshot", "restore", snapshot, "--data-dir", "x").says("not empty")
	v.tool.ok(append(restore, "x")...).says("the data dir itself")
	same(t, "a member in x", v.has("x/member"), true)
	same(t, "a member in x/data", v.has("x/data/member"), false)
}

func TestVolumeWithAnOlderStateOfTheSameCluster(t *testing.T) {
	t.Parallel()
	v := onVolumes(t, fixtures.NewGeneration, 1)
	v.Stop()
	older := filepath.Join(t.TempDir(), "older")
	fixtures.Must(t, os.CopyFS(older, os.DirFS(v.Members[0].Dir)))
	v.Start()
	v.Write(40)
	v.Stop()
	v.write("vol0/member_removal.log", removalLine)
	v.tool.ok("repair", "vol0", "--apply")

	fixtures.Remove(t, v.Members[0].Dir)
	fixtures.Must(t, os.Rename(older, v.Members[0].Dir))
	v.tool.run("diagnose", "vol0").says("ERROR rescue-supplanted", "left it at revision")
	v.tool.refuses("cleanup", "vol0", "--apply").says("may be the only copy")
	v.tool.ok("undo", "vol0", "--apply", "--accept-data-loss")
}

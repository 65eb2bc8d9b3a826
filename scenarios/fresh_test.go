package scenarios

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// These make each kind of incident afresh, with other seeds and versions than the recorded ones.

func forEachVersion(t *testing.T, versions []string, test func(t *testing.T, version string, seed uint64)) {
	t.Parallel()
	for i, version := range versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, version, uint64(100+i))
		})
	}
}

func checkFreshStaleDB(t *testing.T, version string, seed uint64) {
	c := fixtures.NewCluster(t, version, 1, seed, "--snapshot-count=100").Start().Write(150)
	c.Stop()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	stale := fixtures.Copy(t, fixtures.DB(dir))
	c.Start().Write(50).CutSegment()
	backup := c.Write(100).Backup()
	c.Write(300).Kill()

	healthy := fixtures.Copy(t, dir)
	tool.diagnose("", healthy, "--deep")
	tool.ok("restore", healthy, "--apply")
	fixtures.Judge(t, version, healthy, c.Ledger.Keys)

	missing := fixtures.Copy(t, dir)
	fixtures.Remove(t, fixtures.DB(missing))
	fixtures.CopyTo(t, stale, fixtures.DB(dir))
	for broken, id := range map[string]string{missing: "db-missing-or-blank", fixtures.Copy(t, dir): "db-behind-snapshot"} {
		same(t, "starts", *tool.diagnose(id, broken).Members[0].Starts, fixtures.Try(t, version, broken).Starts)
		tool.ok("repair", broken, "--apply")
		fixtures.Judge(t, version, broken, c.Ledger.Keys)
	}

	fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	tool.refuses("repair", "m1", "--apply")
	tool.ok("repair", "m1", "--with", backup, "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestFreshStaleDB(t *testing.T) { forEachVersion(t, fixtures.Current, checkFreshStaleDB) }

func TestFreshQuorumLost(t *testing.T) {
	forEachVersion(t, []string{fixtures.V35, fixtures.V37}, func(t *testing.T, version string, seed uint64) {
		c := fixtures.NewCluster(t, version, 3, seed, "--snapshot-count=100").Start().Write(100)
		c.Members[0].Stop()
		c.Members[1].Await(30 * time.Second)
		c.Write(200).Kill()
		fixtures.Remove(t, c.Members[1].Dir)
		in(t, rootOf(c)).ok("restore", "m1", "m2", "m3", "--from", "m1", "--from", "m3", "--apply", "--old-members-stopped")
		c.Judge(c.Ledger.Keys)
	})
}

// fill writes until the quota refuses, and returns what was then stored. The write that crosses the quota lands
// although its client is refused, so the running member is the only witness.
func fill(t *testing.T, c *fixtures.Cluster, key func(n int) string) workload.Keys {
	t.Helper()
	for n := 0; ; n++ {
		if _, err := c.Client().Put(t.Context(), key(n), c.Ledger.Value(64<<10)); errors.Is(err, rpctypes.ErrNoSpace) {
			return c.Members[0].Served()
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

const smallQuota = "--quota-backend-bytes=4194304"

func TestFreshProbeCrashloop(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V354, 3, 11, smallQuota, "--snapshot-count=10").Start().Write(100)
	want := fill(t, c, func(int) string { return "/hot" })
	probe := func(times int) (alarms *clientv3.AlarmResponse) {
		for range times {
			var err error
			alarms, err = c.Client().AlarmList(t.Context())
			fixtures.Must(t, err)
		}
		return alarms
	}
	// Each write that a full member refuses raises its alarm again, which changes nothing either.
	raised := probe(30).Alarms[0]
	_, err := etcdserverpb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(t.Context(),
		&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: raised.MemberID, Alarm: raised.Alarm})
	fixtures.Must(t, err)
	probe(30)
	c.Kill()
	same(t, "etcd starts", fixtures.Try(t, fixtures.V35, c.Members[0].Dir).Starts, false)
	tool := in(t, rootOf(c))
	tool.expect(exitFound, "diagnose", "m1", "m2", "m3").says("only its counter is stale", "etcd-rescue restore m1 m2 m3 --apply")
	tool.ok("restore", "m1", "m2", "m3", "--apply")
	c.Version = fixtures.V35
	c.Judge(want)
}

func checkFreshAuth(t *testing.T, version string, seed uint64) {
	c := fixtures.NewCluster(t, version, 1, seed, "--snapshot-count=100").Start().Write(50)
	stale := c.Backup()
	c.EnableAuth()
	app, err := c.Members[0].Dial("app", "app")
	fixtures.Must(t, err)
	defer app.Close()
	fixtures.Must(t, c.Ledger.Run(t.Context(), app, 200))
	if _, err := app.Put(t.Context(), "/denied", "x"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
		t.Fatalf("the log should hold a write that auth denied, but it gave: %v", err)
	}
	c.Write(100).Stop()
	tool := in(t, rootOf(c))
	tool.ok("inspect", "wal", "m1", "--key", "/denied").says("put /denied (1 B) (user app)")
	tool.diagnose("", "m1", "--deep")
	lostPassword := fixtures.Copy(t, c.Members[0].Dir)
	tool.ok("restore", lostPassword, "--disable-auth", "--apply")
	fixtures.Judge(t, version, lostPassword, c.Ledger.Keys)

	fixtures.CopyTo(t, stale, fixtures.DB(c.Members[0].Dir))
	tool.ok("repair", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
	nobody, err := c.Members[0].Dial("", "")
	fixtures.Must(t, err)
	defer nobody.Close()
	if _, err := nobody.Get(t.Context(), "k"); !errors.Is(err, rpctypes.ErrUserEmpty) {
		t.Fatalf("auth should still be on, but a read gave: %v", err)
	}
}

func TestFreshAuth(t *testing.T) { forEachVersion(t, fixtures.Current, checkFreshAuth) }

// Writes that an alarm refused, and a lease that ran out, must come out of a replay as they did the first time.
func TestReplayOfAlarmsAndExpiry(t *testing.T) {
	forEachVersion(t, []string{fixtures.V36}, checkAlarmsAndExpiry)
}

func checkAlarmsAndExpiry(t *testing.T, version string, seed uint64) {
	c := fixtures.NewCluster(t, version, 1, seed, smallQuota, "--snapshot-count=20").Start().Write(30)
	ctx, client := t.Context(), c.Client()
	lease, err := client.Grant(ctx, 1)
	fixtures.Must(t, err)
	_, err = client.Put(ctx, "/expires", "x", clientv3.WithLease(lease.ID))
	fixtures.Must(t, err)
	c.Members[0].AwaitGone("/expires")
	fill(t, c, func(int) string { return "/hot" })
	_, err = client.Delete(ctx, "/app/users/", clientv3.WithPrefix())
	fixtures.Must(t, err)
	want := c.Members[0].Served()
	c.Stop()
	in(t, rootOf(c)).diagnose("nospace", "m1", "--deep")
	fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
	in(t, rootOf(c)).ok("repair", "m1").says("clear NOSPACE")
	in(t, rootOf(c)).ok("repair", "m1", "--apply")
	c.Judge(want)
}

func TestLiveDataThatFillsTheQuota(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 13).Start().Write(100)
	// How many free pages a db has depends on when etcd happened to commit. So the data is written and defragmented
	// first, and only then meets the quota.
	for n := range 64 {
		_, err := c.Client().Put(t.Context(), fmt.Sprint("/registry/events/default/", n), c.Ledger.Value(64<<10))
		fixtures.Must(t, err)
	}
	_, err := c.Client().Defragment(t.Context(), c.Members[0].ClientURL)
	fixtures.Must(t, err)
	c.Stop()
	c.Flags = []string{smallQuota}
	fill(t, c.Start(), func(int) string { return "/registry/events/default/refused" })
	c.Stop()
	tool := in(t, rootOf(c))
	if o := tool.expect(exitFound, "diagnose", "m1").says("/registry/events/ holds", "--quota-backend-bytes tells"); o.has("--drop-prefix") {
		t.Errorf("it offers to drop keys, though the quota is not known: %s", o)
	}
	tool.expect(exitFound, "diagnose", "m1", "--quota-backend-bytes=3000000").says("Live data alone fills", "--drop-prefix /registry/events/")
	tool.refuses("repair", "m1", "--apply", "--quota-backend-bytes=3000000").says("/registry/events/ holds")
	tool.expect(exitUsage, "restore", "m1", "--drop-prefix", "/registry/event/").says("matches no key")
	tool.ok("restore", "m1", "--drop-prefix", "/registry/events/", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestHashesAndValuesEqualEtcds(t *testing.T) {
	forEachVersion(t, fixtures.Current, func(t *testing.T, version string, seed uint64) {
		c := fixtures.NewCluster(t, version, 1, seed).Start().Write(300)
		fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/app/locks/"))
		compacted := c.Ledger.Revision // a tombstone at the compact revision is the case in which versions differ
		fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), compacted))
		for n := range 30 {
			fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprintf("/app/users/%03d", n%20), c.Ledger.Value(n), 0))
		}
		backup, tool := c.Backup(), in(t, rootOf(c))
		for _, revision := range []int64{compacted, compacted + 1, compacted + 17, 0} {
			at := []string{"--rev", fmt.Sprint(revision), "-o", "json"}
			hash, err := c.Client().HashKV(t.Context(), c.Members[0].ClientURL, revision)
			fixtures.Must(t, err)
			ours := tool.ok(append([]string{"hashkv", backup}, at...)...)
			same(t, "the hash, to etcdutl's", ours.stdout, etcdutl(t, "hashkv", fixtures.Copy(t, backup), "--rev", at[1], "-w", "json").stdout)
			// At the compact revision a running member answers with the hash that it took before compacting.
			if revision != compacted {
				same(t, "the hash, to the running member's", decode[mvcc.KVHash](ours).Hash, hash.Hash)
			}
			reply, err := c.Client().Get(t.Context(), "/app/", clientv3.WithPrefix(), clientv3.WithRev(revision))
			fixtures.Must(t, err)
			got := decode[struct {
				KVs []struct {
					Key   string
					Value []byte
					Mod   int64 `json:"mod_revision"`
				}
			}](tool.ok(append([]string{"get", backup, "/app/", "--prefix"}, at...)...)).KVs
			same(t, "the number of keys", len(got), len(reply.Kvs))
			for i, kv := range reply.Kvs {
				same(t, "a key", fmt.Sprintf("%s %x %d", got[i].Key, got[i].Value, got[i].Mod),
					fmt.Sprintf("%s %x %d", kv.Key, kv.Value, kv.ModRevision))
			}
		}
		tool.expect(exitFailed, "hashkv", backup, "--rev", fmt.Sprint(compacted-1)).says("compacted")
		for _, format := range []string{"json", "simple", "fields"} {
			for _, command := range [][]string{{"snapshot", "status"}, {"hashkv"}} {
				args := append(command, fixtures.Copy(t, backup), "-w", format)
				same(t, fmt.Sprint(args), tool.ok(args...).stdout, etcdutl(t, args...).stdout)
			}
		}
	})
}

// restored describes a restored member as bbolt and etcd's WAL reader see it.
func restored(t *testing.T, dir string) string {
	var out []string
	fixtures.ViewDB(t, fixtures.DB(dir), func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(k, v []byte) error {
				if string(k) != "confState" { // etcdutl leaves the old cluster's, until etcd next saves its own
					out = append(out, fmt.Sprintf("%s %q %x", name, k, mvcc.Sum(v)))
				}
				return nil
			})
		})
	})
	w, err := wal.OpenForRead(zap.NewNop(), filepath.Join(dir, "member", "wal"), &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	fixtures.Must(t, err)
	defer w.Close()
	metadata, state, entries, err := w.ReadAll()
	fixtures.Must(t, err)
	names, _ := os.ReadDir(dir)
	return fmt.Sprint(out, string(metadata), state, entries, filepath.Base(fixtures.Snaps(t, dir)[0]), names)
}

func TestSnapshotRestoreEqualsEtcdutls(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	c := fixtures.NewCluster(t, r.Judging(), 3, 0)
	for _, bump := range [][]string{nil, {"--bump-revision", "1000", "--mark-compacted"}} {
		for i, m := range c.Members {
			args := slices.Concat([]string{
				"snapshot", "restore", r.Path("good.db"), "--name", m.Name, "--initial-cluster", c.InitialCluster(),
				"--initial-cluster-token", "t", "--initial-advertise-peer-urls", m.PeerURL,
			}, bump, []string{"--data-dir"})
			ours, theirs := filepath.Join(t.TempDir(), "d"), filepath.Join(t.TempDir(), "d")
			in(t, r.Dir).ok(append(args, ours)...)
			etcdutl(t, append(args, theirs)...)
			if bump == nil {
				same(t, "the restored member", restored(t, ours), restored(t, theirs))
			}
			m.Dir = []string{ours, theirs}[i%2]
		}
		// Members restored by either tool make one cluster, with one hash.
		c.Judge(r.Acknowledged)
		hashes := map[uint32]bool{}
		for _, m := range c.Members {
			m.Served()
			hash, err := m.Client().HashKV(t.Context(), m.ClientURL, 0)
			fixtures.Must(t, err)
			hashes[hash.Hash] = true
		}
		same(t, fmt.Sprint("distinct hashes among ", slices.Collect(maps.Keys(hashes))), len(hashes), 1)
		c.Kill()
	}
	tool := in(t, r.Dir)
	tool.ok("snapshot", "restore", "good.db.gz")
	tool.refuses("snapshot", "restore", "good.db").says("not empty")
	fixtures.Judge(t, r.Judging(), r.Path("default.etcd"), r.Acknowledged)
}

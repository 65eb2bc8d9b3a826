package recovery_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// life is a lone member that has lost the start of its log, with a backup from before that.
type life struct {
	dir, backup string
	// final is what etcd served at the end, and revision its last.
	final    workload.Keys
	revision etcd.Revision
	// inLog names the keys whose last change is in the log.
	inLog map[string]bool
}

// client writes as an API server does. Some of its transactions rest on a stale read, and lose.
type client struct {
	t      *testing.T
	kv     *clientv3.Client
	random *rand.Rand
	prefix string
	// mods holds each key's revisions, and uids its present UID. A key that is deleted has neither.
	mods    map[string][]int64
	uids    map[string]int
	written map[string]bool
	n       int
}

func (c *client) swap(name string, remove bool) {
	key, compare := c.prefix+name, int64(0)
	if mods := c.mods[key]; len(mods) > 0 {
		compare = mods[len(mods)-1]
		if len(mods) > 1 && c.random.IntN(8) == 0 {
			compare = mods[len(mods)-2]
		}
	}
	c.n++
	uid := cmp.Or(c.uids[key], c.random.IntN(1<<30))
	op := clientv3.OpPut(key, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"uid":"%d"},"data":{"n":"%0600d"}}`, name, uid, c.n))
	if remove && compare != 0 {
		op = clientv3.OpDelete(key)
	}
	reply, err := c.kv.Txn(c.t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", compare)).Then(op).Commit()
	fixtures.Must(c.t, err)
	if !reply.Succeeded {
		return
	}
	c.mods[key], c.uids[key], c.written[key] = append(c.mods[key], reply.Header.Revision), uid, true
	if op.IsDelete() {
		delete(c.mods, key)
		delete(c.uids, key)
	}
}

// churn renews a few heartbeats, and creates, updates and deletes objects of some generations.
func (c *client) churn(n int, generations ...string) {
	for range n {
		if c.random.IntN(3) == 0 {
			c.swap(fmt.Sprint("beat-", c.random.IntN(3)), false)
		} else {
			c.swap(fmt.Sprint(generations[c.random.IntN(len(generations))], c.random.IntN(25)), c.random.IntN(5) == 0)
		}
	}
}

func newClient(t *testing.T, c *fixtures.Cluster, prefix string, seed uint64) *client {
	return &client{
		t: t, kv: c.Client(), random: rand.New(rand.NewPCG(seed, 0)), prefix: prefix,
		mods: map[string][]int64{}, uids: map[string]int{}, written: map[string]bool{},
	}
}

func live(t *testing.T, prefix string) life {
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=50").Start()
	api := newClient(t, c, prefix, 1)
	api.churn(200, "still-", "old-")
	l := life{backup: c.Backup()}
	api.churn(30, "gap-")
	c.CutSegment()
	clear(api.written)
	api.churn(100, "old-")
	api.churn(150, "new-")
	_, err := c.Client().Compact(t.Context(), c.Members[0].Status().Header.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	api.churn(30, "new-", "last-")
	l.final, l.revision = c.Members[0].Served(), etcd.Revision(c.Members[0].Status().Header.Revision)
	_, err = c.Client().Defragment(t.Context(), c.Members[0].ClientURL) // so that no free page has a copy of a row
	fixtures.Must(t, err)
	c.Stop()
	l.dir, l.inLog = c.Members[0].Dir, api.written
	fixtures.Remove(t, fixtures.Segments(t, l.dir)[0])
	return l
}

// rebuilt is a result, with its keys as etcd would serve them.
type rebuilt struct {
	*recovery.Result
	keys workload.Keys
}

func rebuild(t *testing.T, opts recovery.Options, names ...string) rebuilt {
	t.Helper()
	pool := mvcc.NewPool("")
	defer pool.Close()
	var sources []*source.Contents
	for _, name := range names {
		s, err := source.Open(t.Context(), name, source.Options{})
		fixtures.Must(t, err)
		defer s.Close()
		c, err := s.Read(t.Context(), pool, source.Whole)
		fixtures.Must(t, err)
		sources = append(sources, c)
	}
	opts.Deep = true
	result, err := recovery.Run(t.Context(), pool, sources, opts)
	fixtures.Must(t, err)
	r := rebuilt{result, workload.Keys{}}
	if r.Image == nil {
		return r
	}
	for _, row := range r.Image.Live(r.Image.Revision()) {
		value, err := pool.Value(row)
		fixtures.Must(t, err)
		r.keys[string(pool.Key(row.Key))] = workload.Record{
			Sum: sha256.Sum256(value), Create: int64(row.Create), Mod: int64(row.Main), Version: row.Version,
		}
	}
	return r
}

// judge holds a result to what etcd served: in every key that the log changes, and in all that it calls proven.
func (l life) judge(t *testing.T, r rebuilt) {
	t.Helper()
	fixtures.Must(t, r.Refusal())
	if len(r.Proof.Losses) == 0 {
		if diff := r.keys.Diff(l.final); len(diff) > 0 || r.Proof.Revision != l.revision {
			t.Errorf("it is called whole at revision %d, and differs in %q", r.Proof.Revision, diff)
		}
		return
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(l.inLog)), r.Census.Named(verdict.Current)) {
		if got, want := r.keys[key], l.final[key]; got.Sum != want.Sum || got.Mod != want.Mod {
			t.Errorf("%s is at revision %d, and was left at %d", key, got.Mod, want.Mod)
		}
	}
	if r.Proof.Revision < l.revision || r.Image.Compacted() != r.Proof.Revision {
		t.Errorf("it ends at revision %d, compacted at %d, and etcd had reached %d", r.Proof.Revision, r.Image.Compacted(), l.revision)
	}
}

func TestKeyByKey(t *testing.T) {
	for name, prefix := range map[string]string{"Kubernetes": "/registry/configmaps/ns/", "another client": "/toys/"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := live(t, prefix)
			db := fixtures.DB(l.dir)
			exactFromLog := 0
			for n, page := range fixtures.Pages(t, db) {
				sound := fixtures.ReadAt(t, db, page.Offset, page.Size)
				if page.Type != "branch" && (n%2 == 0 || !bytes.Contains(sound, []byte(prefix))) {
					continue
				}
				fixtures.Overwrite(t, db, page.Offset, make([]byte, page.Size))
				alone, joined := rebuild(t, recovery.Options{}, l.dir), rebuild(t, recovery.Options{}, l.dir, l.backup)
				l.judge(t, alone)
				l.judge(t, joined)
				for key, want := range l.final {
					inAFile := alone.keys[key].Sum == want.Sum || strings.Contains(key, "still-")
					if inAFile && joined.keys[key].Sum != want.Sum {
						t.Errorf("with the page at %d lost, the backup does not bring back %s", page.Offset, key)
					}
				}
				if alone.Proof.Base.Base == verdict.Filled && len(alone.Proof.Losses) == 0 {
					exactFromLog++
				}
				fixtures.Overwrite(t, db, page.Offset, sound)
			}
			if t.Logf("the log alone fills %d leaves", exactFromLog); kube.IsKey(prefix) && exactFromLog == 0 {
				t.Error("no leaf below the compact revision is filled exactly from the log")
			}

			fixtures.Remove(t, db)
			alone := rebuild(t, recovery.Options{}, l.dir)
			l.judge(t, alone)
			joined := rebuild(t, recovery.Options{}, l.dir, l.backup)
			l.judge(t, joined)
			if !alone.Census.Remnant || joined.Census.Remnant {
				t.Errorf("a remnant: %v alone, and %v with the backup", alone.Census.Remnant, joined.Census.Remnant)
			}
			for _, key := range joined.Census.Named(verdict.Current) {
				if !l.inLog[key] {
					t.Errorf("%s is older than a gap, and is called current", key)
				}
			}

			earlier := rebuild(t, recovery.Options{At: verdict.Point{Revision: l.revision - 10}}, l.dir, l.backup)
			for key, want := range l.final {
				unchangedSince := want.Mod <= int64(l.revision-10)
				if l.inLog[key] && (earlier.keys[key].Sum == want.Sum) != unchangedSince {
					t.Errorf("ten revisions before the end, %s is at %d. It was left at %d", key, earlier.keys[key].Mod, want.Mod)
				}
			}

			other := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
			newClient(t, other, prefix, 2).churn(200, "still-", "old-")
			if r := rebuild(t, recovery.Options{}, l.dir, other.Backup()); r.Refusal() == nil {
				t.Error("another cluster's backup is joined")
			}
		})
	}
}

func TestARestoredLogIsJoinedToItsBackup(t *testing.T) {
	t.Parallel()
	const prefix = "/registry/configmaps/ns/"
	c := fixtures.NewCluster(t, fixtures.V37, 1, 1).Start()
	api := newClient(t, c, prefix, 1)
	api.churn(100, "still-", "old-")
	l := life{backup: c.Backup(), dir: filepath.Join(t.TempDir(), "m1"), inLog: api.written}
	c.Stop()
	restored := fixtures.On(t, c.Version, nil)
	m := restored.Add("m1", l.dir, fixtures.FreeURL(t))
	restore := exec.Command(fixtures.Etcdutl(t), "snapshot", "restore", l.backup, "--data-dir", l.dir, "--name", m.Name,
		"--initial-cluster", restored.InitialCluster(), "--initial-advertise-peer-urls", m.PeerURL,
		"--bump-revision", "1000000000", "--mark-compacted")
	fixtures.Must(t, restore.Run())
	api.kv = restored.Start().Client()
	api.churn(150, "old-", "new-")
	l.final, l.revision = m.Served(), etcd.Revision(m.Status().Header.Revision)
	restored.Stop()
	fixtures.Remove(t, fixtures.DB(l.dir))

	r := rebuild(t, recovery.Options{}, l.dir, l.backup)
	l.judge(t, r)
	if len(r.keys) != len(l.final) || r.Proof.Losses[0].Cause != verdict.Seeded {
		t.Errorf("%d keys of %d, with the losses %v", len(r.keys), len(l.final), r.Proof.Losses)
	}
	other := fixtures.NewCluster(t, fixtures.V37, 1, 1).Start()
	newClient(t, other, prefix, 2).churn(100, "still-", "old-")
	if r := rebuild(t, recovery.Options{}, l.dir, other.Backup()); r.Refusal() == nil {
		t.Error("another cluster's backup is joined")
	}
}

// Most of the keys that these deletes cover are long gone, and a rebuild passes over those without looking at each.
func TestKeyByKeyFollowsDeletesOfRanges(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=50").Start()
	kv, random := c.Client(), rand.New(rand.NewPCG(1, 2))
	key := func(n int) string { return fmt.Sprintf("/k/%03d", n) }
	write := func(requests int) {
		for request := range requests {
			var ops []clientv3.Op
			from := random.IntN(500)
			for n := range 20 {
				ops = append(ops, clientv3.OpPut(key(from+n), fmt.Sprint(requests, request)))
			}
			if random.IntN(3) == 0 {
				ops = []clientv3.Op{clientv3.OpDelete(key(from), clientv3.WithRange(key(from+1+random.IntN(150))))}
			}
			_, err := kv.Txn(t.Context()).Then(ops...).Commit()
			fixtures.Must(t, err)
		}
	}
	write(60)
	backup := c.Backup()
	c.CutSegment()
	kv = c.Client()
	write(150)
	final := c.Members[0].Served()
	c.Stop()
	dir := c.Members[0].Dir
	fixtures.Remove(t, fixtures.DB(dir), fixtures.Segments(t, dir)[0])

	r := rebuild(t, recovery.Options{Trust: backup}, dir, backup)
	fixtures.Must(t, r.Refusal())
	if r.Census == nil {
		t.Fatal("the state was not rebuilt key by key")
	}
	for n := range 520 {
		if got, want := r.keys[key(n)], final[key(n)]; got.Sum != want.Sum {
			t.Errorf("%s is at revision %d, and etcd left it at %d", key(n), got.Mod, want.Mod)
		}
	}
}

var firstSeed = flag.Uint64("seed", 1, "the seed of the mixed workload")

// The workload has what an API server never sends: ranges, leases, compares on values, and writes in both branches.
func TestKeyByKeyOnMixedRequests(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, *firstSeed, "--snapshot-count=50").Start().Write(150)
	c.Stop()
	old := fixtures.Copy(t, fixtures.DB(c.Members[0].Dir))
	c.Start().Write(30).CutSegment()
	beforeLog := c.Ledger.Revision
	c.Write(400).Stop()
	dir := c.Members[0].Dir
	fixtures.Remove(t, fixtures.Segments(t, dir)[0])

	judge := func(fault string) {
		r := rebuild(t, recovery.Options{}, dir)
		fixtures.Must(t, r.Refusal())
		for _, key := range r.Census.Named(verdict.Current) {
			if r.keys[key].Sum != c.Ledger.Keys[key].Sum {
				t.Errorf("%s: %s is called current, and is not", fault, key)
			}
		}
		inLog, right := 0, 0
		for key, want := range c.Ledger.Keys {
			if want.Mod > beforeLog {
				inLog++
			}
			if want.Mod > beforeLog && r.keys[key].Sum == want.Sum {
				right++
			}
		}
		t.Logf("%s: %d of the %d keys in the log are right, and %d are proven", fault, right, inLog, len(r.Census.Named(verdict.Current)))
		if right*100 < inLog*95 || int64(r.Proof.Revision) < c.Ledger.Revision {
			t.Errorf("%s: too few are right, or revision %d is below %d", fault, r.Proof.Revision, c.Ledger.Revision)
		}
	}
	for _, page := range fixtures.Pages(t, fixtures.DB(dir)) {
		if page.Type == "branch" {
			fixtures.Overwrite(t, fixtures.DB(dir), page.Offset, make([]byte, page.Size))
		}
	}
	fixtures.Overwrite(t, fixtures.DB(dir), 0, make([]byte, 8192))
	judge("no tree")
	fixtures.CopyTo(t, old, fixtures.DB(dir))
	judge("an old db")
	fixtures.Remove(t, fixtures.DB(dir))
	judge("no db")
}

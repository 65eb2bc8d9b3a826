package history

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

var firstSeed = flag.Uint64("seed", 1, "the first seed of the workloads")

// event is a change as real etcd reports it to a watcher.
type event struct {
	key, value string
	deleted    bool
	revision   etcd.Revision
}

// watch records every change. The function that it returns gives those so far.
func watch(t *testing.T, client *clientv3.Client) func() []event {
	stream := client.Watch(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-stream
	var events []event
	return func() []event {
		reply, err := client.Put(t.Context(), "/sync", fmt.Sprint(len(events)))
		fixtures.Must(t, err)
		for len(events) == 0 || int64(events[len(events)-1].revision) < reply.Header.Revision {
			batch := <-stream
			fixtures.Must(t, batch.Err())
			for _, e := range batch.Events {
				events = append(events, event{
					string(e.Kv.Key), string(e.Kv.Value), e.Type == clientv3.EventTypeDelete, etcd.Revision(e.Kv.ModRevision),
				})
			}
		}
		return events
	}
}

// apiServer writes as one does. A quarter of its transactions rest on a stale read, and lose.
type apiServer struct {
	random *rand.Rand
	// reads holds each key's states, of which the last is current. A zero one stands for absent.
	reads map[string][]read
	n     int
	// idle ones only update, as the holders of leases do.
	idle bool
}

type read struct {
	revision int64
	uid      int
}

func (a *apiServer) write(t *testing.T, client *clientv3.Client, count int) {
	for range count {
		name := fmt.Sprint("o", a.random.IntN(map[bool]int{false: 80, true: 10}[a.idle]))
		key := "/registry/configmaps/ns/" + name
		reads := append([]read{{}}, a.reads[key]...)
		seen := reads[len(reads)-1]
		if a.random.IntN(4) == 0 {
			seen = reads[max(0, len(reads)-2-a.random.IntN(2))]
		}
		if a.idle && (seen.revision == 0 || reads[len(reads)-1].revision == 0) {
			continue
		}
		if a.n++; seen.revision == 0 {
			seen.uid = a.n
		}
		op := clientv3.OpPut(key, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"ns","uid":"%d"},"data":{"n":"%d"}}`, name, seen.uid, a.n))
		if seen.revision != 0 && !a.idle && a.random.IntN(4) == 0 {
			op = clientv3.OpDelete(key)
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", seen.revision)
		reply, err := client.Txn(t.Context()).If(unchanged).Then(op).Else(clientv3.OpGet(key)).Commit()
		if errors.Is(err, rpctypes.ErrNoSpace) { // it is in the log all the same
			continue
		}
		fixtures.Must(t, err)
		if reply.Succeeded && op.IsDelete() {
			a.reads[key] = append(a.reads[key], read{})
		} else if reply.Succeeded {
			a.reads[key] = append(a.reads[key], read{reply.Header.Revision, seen.uid})
		}
	}
}

// judge fails the test for any change that did not happen, and returns the share of those after a revision that were
// found with their revision.
func judge(t *testing.T, truth []event, after etcd.Revision, sources ...string) (share float64) {
	t.Helper()
	byKey := map[string][]event{}
	for _, e := range truth {
		byKey[e.key] = append(byKey[e.key], e)
	}
	fixtures.Must(t, Read(t.Context(), sources, Options{}, func(tl *Timeline) error {
		found := 0
		for _, key := range tl.Keys(func(string) bool { return true }) {
			rest := byKey[key]
			if len(rest) > 0 && !tl.Unsettled(key) && rest[len(rest)-1].deleted != (tl.Live(key) == nil) {
				t.Errorf("%s: its state at the end is said to be known, and is wrong", key)
			}
			for _, c := range tl.Changes(key) {
				var value string
				if !c.Deleted {
					value = string(tl.Value(c))
				}
				at := slices.IndexFunc(rest, func(e event) bool {
					return e.deleted == c.Deleted && e.value == value && (c.Revision == 0 || c.Revision == e.revision)
				})
				// A delete that is only presumed says that it may have come earlier than the request that it names.
				if hedged := c.presumed && !tl.PredecessorKnown(c); at < 0 && hedged || hedged && c.PositionKnown() {
					at = slices.IndexFunc(rest, func(e event) bool { return e.deleted })
				}
				if at < 0 {
					t.Errorf("%s never had, at this point, the change %+v", key, *c)
					continue
				}
				if c.Deleted && tl.PredecessorKnown(c) && at > 0 && c.Revision != 0 {
					t.Errorf("%s: the version before the delete at %d is said to be known, and is not", key, c.Revision)
				}
				if rest = rest[at+1:]; c.Revision > after {
					found++
				}
			}
		}
		if slices.ContainsFunc(tl.Notes, func(note string) bool { return strings.Contains(note, "do not fit") }) {
			t.Errorf("the evidence contradicts itself: %q", tl.Notes)
		}
		share = float64(found) / float64(len(slices.DeleteFunc(slices.Clone(truth), func(e event) bool { return e.revision <= after })))
		return tl.Err()
	}))
	return share
}

// judgeDeleted fails the test unless each deleted key's last value is offered to undelete, if it was put after a revision.
func judgeDeleted(t *testing.T, truth []event, after etcd.Revision, source string) {
	t.Helper()
	lastPut, gone := map[string]event{}, map[string]bool{}
	for _, e := range truth {
		if gone[e.key] = e.deleted; !e.deleted {
			lastPut[e.key] = e
		}
	}
	fixtures.Must(t, Read(t.Context(), []string{source}, Options{Attempts: true}, func(tl *Timeline) error {
		for key, put := range lastPut {
			if !gone[key] || put.revision <= after {
				continue
			}
			isLast := func(c *Change) bool { return string(tl.Value(c)) == put.value }
			if end := tl.Gone(key); end == nil || !slices.ContainsFunc(tl.Life(end), isLast) {
				t.Errorf("the log holds the last value of %s, from revision %d, and it is not offered", key, put.revision)
			}
		}
		return tl.Err()
	}))
}

// TestVersionsAreThoseThatEtcdReported holds the timeline against a watcher's account, with the whole log and with one
// that has lost its start. The db is compacted and defragmented, so that only the log has the old versions.
func TestVersionsAreThoseThatEtcdReported(t *testing.T) {
	for i, test := range []struct {
		name, version string
		// least is the share of the changes in the purged log that must be found.
		least float64
	}{
		{"kubernetes", fixtures.V35, 0.95}, {"idle", fixtures.V37, 0.85}, {"plain", fixtures.V36, 0.4}, {"alarm", fixtures.V36, 0.85},
	} {
		t.Run(test.name+"-"+test.version, func(t *testing.T) {
			t.Parallel()
			seed := *firstSeed + uint64(i)
			c := fixtures.NewCluster(t, test.version, 1, seed, "--snapshot-count=100").Start()
			events, api := watch(t, c.Client()), &apiServer{random: rand.New(rand.NewPCG(seed, 0)), reads: map[string][]read{}}
			write := func(n int) etcd.Revision {
				if test.name == "plain" {
					c.Write(n)
				} else {
					api.write(t, c.Client(), n)
				}
				all := events()
				return all[len(all)-1].revision
			}
			write(150)
			early := c.Backup()
			cut := write(150)
			c.CutSegment()
			api.idle = test.name == "idle"
			if write(500); test.name == "alarm" {
				for _, action := range []pb.AlarmRequest_AlarmAction{pb.AlarmRequest_ACTIVATE, pb.AlarmRequest_DEACTIVATE} {
					api.write(t, c.Client(), 60)
					_, err := pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(t.Context(),
						&pb.AlarmRequest{Action: action, MemberID: 1, Alarm: pb.AlarmType_NOSPACE})
					fixtures.Must(t, err)
				}
			}
			middle := c.Backup()
			_, err := c.Client().Compact(t.Context(), int64(write(500)), clientv3.WithCompactPhysical())
			fixtures.Must(t, err)
			truth := events()
			c.Stop()
			loose := fixtures.Copy(t, fixtures.DB(c.Members[0].Dir))
			_, err = c.Start().Client().Defragment(t.Context(), c.Members[0].ClientURL)
			fixtures.Must(t, err)
			c.Stop()
			dir := c.Members[0].Dir
			if share := judge(t, truth, 0, dir); share != 1 {
				t.Errorf("the whole log gives %.3f of the changes", share)
			}
			fixtures.Remove(t, fixtures.Segments(t, dir)[0])
			share := judge(t, truth, cut, dir)
			if t.Logf("the purged log gives %.3f of its changes", share); share < test.least {
				t.Errorf("want at least %.2f", test.least)
			}
			judgeDeleted(t, truth, cut, dir)
			judge(t, truth, cut, dir, early)
			if with := judge(t, truth, cut, dir, early, middle); with <= share && with < 1 {
				t.Errorf("a backup from within the log's reach adds nothing: %.3f", with)
			}
			if with, without := judge(t, truth, 0, loose), judge(t, truth, 0, fixtures.DB(dir)); with <= without {
				t.Errorf("free pages add nothing: %.3f with them, %.3f without", with, without)
			}
			// A db that has lost rows does not give the revision at its index, only a bound on it.
			fixtures.Must(t, os.Rename(middle, fixtures.DB(dir)))
			leaves := slices.DeleteFunc(fixtures.Pages(t, fixtures.DB(dir)), func(p fixtures.Page) bool {
				return p.Type != "leaf" || !bytes.Contains(fixtures.ReadAt(t, fixtures.DB(dir), p.Offset, p.Size), []byte(truth[0].key))
			})
			for _, p := range leaves {
				fixtures.Overwrite(t, fixtures.DB(dir), p.Offset, make([]byte, p.Size))
			}
			judge(t, truth, cut, dir)
			// With a db from before the log's start, nothing ties the two together but that the log comes later.
			fixtures.Must(t, os.Rename(early, fixtures.DB(dir)))
			judge(t, truth, cut, dir)
		})
	}
}

// TestCausesOfPlainKeys goes by the log, and then by the rows alone.
func TestCausesOfPlainKeys(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 0).Start()
	client := c.Client()
	lease, err := client.Grant(t.Context(), 3600)
	fixtures.Must(t, err)
	want := map[string]Cause{
		"/leased/a": LeaseEnded, "/leased/b": LeaseEnded, "/range/a": RangeDelete, "/range/b": RangeDelete, "/one": Direct,
	}
	for key, cause := range want {
		fixtures.Must(t, c.Ledger.Put(t.Context(), client, key, "v", map[Cause]clientv3.LeaseID{LeaseEnded: lease.ID}[cause]))
	}
	_, err = client.Revoke(t.Context(), lease.ID)
	fixtures.Must(t, err)
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), client, "/range/"))
	_, err = client.Delete(t.Context(), "/one")
	fixtures.Must(t, err)
	backup := c.Backup()
	c.Stop()
	for _, source := range []string{c.Members[0].Dir, backup} {
		fixtures.Must(t, Read(t.Context(), []string{source}, Options{}, func(tl *Timeline) error {
			r, err := tl.Deletions("", Range{})
			if err != nil {
				return err
			}
			if len(r.Deletions) != len(want) || len(r.Cascades) != 3 {
				t.Errorf("%s: %d deletions in %d cascades", source, len(r.Deletions), len(r.Cascades))
			}
			for _, d := range r.Deletions {
				if d.Cause != want[d.Key] || (d.Index == nil) != (source == backup) {
					t.Errorf("%s: %+v", source, d)
				}
			}
			return nil
		}))
	}
}

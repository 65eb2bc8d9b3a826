package replay_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// requests makes up every kind of request that can change a key, on few enough keys that they meet.
type requests struct {
	*rand.Rand
	revision int64
	// leases holds some that have ended too.
	leases []clientv3.LeaseID
}

func pick[T any](r *requests, items ...T) T { return items[r.IntN(len(items))] }

func (r *requests) key() string { return fmt.Sprintf("%c%d", 'a'+r.IntN(4), r.IntN(6)) }
func (r *requests) value() string {
	return strings.Repeat(pick(r, "x", "y"), pick(r, 0, 1, 2, 127, 128, 300))
}
func (r *requests) lease() clientv3.LeaseID {
	return r.leases[max(0, len(r.leases)-1-r.IntN(4))]
}

func (r *requests) compare() clientv3.Cmp {
	key, relation := r.key(), pick(r, "=", "!=", "<", ">")
	lately := pick(r, 0, r.revision-r.Int64N(20))
	c := pick(r,
		clientv3.Compare(clientv3.ModRevision(key), relation, lately), clientv3.Compare(clientv3.CreateRevision(key), relation, lately),
		clientv3.Compare(clientv3.Version(key), relation, r.Int64N(3)), clientv3.Compare(clientv3.Value(key), relation, r.value()),
		clientv3.Compare(clientv3.LeaseValue(key), relation, pick(r, 0, r.lease())))
	if r.IntN(8) == 0 {
		return c.WithRange(r.key())
	}
	return c
}

func (r *requests) op(depth int) clientv3.Op {
	switch n := r.IntN(40); {
	case n < 14:
		return clientv3.OpPut(r.key(), r.value())
	case n < 19:
		return clientv3.OpPut(r.key(), r.value(), clientv3.WithLease(r.lease()), clientv3.WithPrevKV())
	case n < 21:
		return pick(r, clientv3.OpPut(r.key(), "", clientv3.WithIgnoreValue()), clientv3.OpPut(r.key(), r.value(), clientv3.WithIgnoreLease()))
	case n < 25:
		return pick(r, clientv3.OpDelete(r.key()), clientv3.OpDelete(r.key(), clientv3.WithPrevKV()))
	case n < 27:
		return clientv3.OpDelete(r.key(), clientv3.WithRange(r.key()))
	case n < 28 && depth == 0: // beside a put, this is the request that recreated.go is about
		return clientv3.OpDelete(r.key(), clientv3.WithFromKey())
	case n < 31 && depth > 0:
		return clientv3.OpGet(r.key(), clientv3.WithRev(pick(r, 0, 0, r.revision+5-r.Int64N(60))))
	case depth == 2:
		return clientv3.OpGet(r.key())
	}
	return r.txn(depth)
}

func (r *requests) txn(depth int) clientv3.Op {
	var compares []clientv3.Cmp
	var branches [2][]clientv3.Op
	for range r.IntN(3) {
		compares = append(compares, r.compare())
	}
	for i := range branches {
		for range r.IntN(4) {
			branches[i] = append(branches[i], r.op(depth+1))
		}
	}
	return clientv3.OpTxn(compares, branches[0], branches[1])
}

// send makes one request. etcd refuses many, which replay must too.
func (r *requests) send(t *testing.T, client *clientv3.Client) {
	switch n := r.IntN(100); {
	case n < 3 || r.leases == nil:
		granted, err := client.Grant(t.Context(), 3600)
		fixtures.Must(t, err)
		r.leases = append(r.leases, granted.ID)
	case n < 5:
		_, _ = client.Revoke(t.Context(), r.lease())
	case n < 8:
		_, _ = client.Compact(t.Context(), r.revision+2-r.Int64N(30), clientv3.WithCompactPhysical())
	default:
		_, _ = client.Do(t.Context(), pick(r, r.op(0), r.txn(0)))
	}
	now, err := client.Get(t.Context(), "none")
	fixtures.Must(t, err)
	r.revision = now.Header.Revision
}

// Real etcd is the judge of the store of keys, both under etcd's applier and with plain writes sent to it directly.
func TestRandomRequestsReplayAsEtcdAppliedThem(t *testing.T) {
	for _, version := range []string{fixtures.V35, fixtures.V37} {
		t.Run(version, func(t *testing.T) {
			c := fixtures.NewCluster(t, version, 1, 1, "--unsafe-no-fsync").Start()
			r, client := &requests{Rand: rand.New(rand.NewPCG(1, 2))}, c.Client()
			var backups []string
			for range 20 {
				for range 120 {
					r.send(t, client)
				}
				backups = append(backups, c.Backup())
			}
			c.Stop()
			pool := mvcc.NewPool("")
			defer pool.Close()
			log := read(t, pool, c.Members[0].Dir).Log
			states := []*mvcc.Image{mvcc.Empty(pool)}
			for _, backup := range backups {
				states = append(states, read(t, pool, backup).DB.Image)
			}
			for _, applier := range []bool{false, true} {
				for from := range states {
					machine := replay.New(states[from])
					if applier {
						machine.AlwaysUseApplier()
					}
					// Some states are passed over, so that compactions pile up unswept.
					for at, to := from, from+1; to < len(states); at, to = to, to+1+from%4 {
						machine.Follow(states[to])
						fixtures.Must(t, machine.Apply(t.Context(), log, log.Between(states[at].Index(), states[to].Index()), func(replay.Effect) {}))
						mustEqual(t, fmt.Sprintf("from backup %d to %d, always with the applier: %v", from, to, applier), machine.Image(), states[to])
					}
					machine.Close()
				}
			}
		})
	}
}

// Package workload writes a seeded mix of requests to a real etcd, and keeps its own account of what was acknowledged.
// The account is built from the replies alone, so it owes nothing to this tool's readers.
package workload

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Record is one live key.
type Record struct {
	Sum                  [sha256.Size]byte
	Create, Mod, Version int64
}

// Keys is every live key.
type Keys map[string]Record

// Diff names the keys in which two states differ.
func (k Keys) Diff(other Keys) []string {
	var keys []string
	for key, record := range k {
		if other[key] != record {
			keys = append(keys, key)
		}
	}
	for key := range other {
		if _, ok := k[key]; !ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Dial connects to one member.
func Dial(config clientv3.Config) (*clientv3.Client, error) {
	config.Logger = zap.NewNop()
	config.MaxCallSendMsgSize = 64 << 20
	return clientv3.New(config)
}

// Read fetches every key through a quorum read.
func Read(ctx context.Context, client clientv3.KV) (Keys, error) {
	reply, err := client.Get(ctx, "\x00", clientv3.WithFromKey())
	if err != nil {
		return nil, err
	}
	keys := Keys{}
	for _, kv := range reply.Kvs {
		keys[string(kv.Key)] = Record{sha256.Sum256(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version}
	}
	return keys, nil
}

// Ledger is a workload and its account.
type Ledger struct {
	Keys     Keys
	Revision int64

	random    *rand.Rand
	leaseOf   map[string]clientv3.LeaseID
	leases    []clientv3.LeaseID
	compacted int64
}

// New starts a workload on an empty cluster.
func New(seed uint64) *Ledger {
	return &Ledger{Keys: Keys{}, Revision: 1, random: rand.New(rand.NewPCG(seed, 1)), leaseOf: map[string]clientv3.LeaseID{}}
}

// Acknowledged returns a copy of the account so far.
func (l *Ledger) Acknowledged() Keys { return maps.Clone(l.Keys) }

func (l *Ledger) wrote(key, value string, lease clientv3.LeaseID, revision int64) {
	old, existed := l.Keys[key]
	if !existed {
		old.Create = revision
	}
	l.Keys[key], l.leaseOf[key], l.Revision = Record{sha256.Sum256([]byte(value)), old.Create, revision, old.Version + 1}, lease, revision
}

func (l *Ledger) deleted(revision int64, match func(key string) bool) {
	maps.DeleteFunc(l.Keys, func(key string, _ Record) bool { return match(key) })
	l.Revision = max(l.Revision, revision)
}

// Put writes one key.
func (l *Ledger) Put(ctx context.Context, client *clientv3.Client, key, value string, lease clientv3.LeaseID) error {
	reply, err := client.Put(ctx, key, value, clientv3.WithLease(lease))
	if err == nil {
		l.wrote(key, value, lease, reply.Header.Revision)
	}
	return err
}

// Swap writes one key as Kubernetes does: on the condition that its mod revision is the one last acknowledged.
func (l *Ledger) Swap(ctx context.Context, client *clientv3.Client, key, value string) error {
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", l.Keys[key].Mod)
	reply, err := client.Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, value)).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return fmt.Errorf("%s is no longer at the acknowledged revision %d", key, l.Keys[key].Mod)
	}
	l.wrote(key, value, 0, reply.Header.Revision)
	return nil
}

// DeletePrefix deletes a range in one request.
func (l *Ledger) DeletePrefix(ctx context.Context, client *clientv3.Client, prefix string) error {
	reply, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
	if err == nil {
		l.deleted(reply.Header.Revision, func(key string) bool { return strings.HasPrefix(key, prefix) })
	}
	return err
}

// Compact compacts at a revision.
func (l *Ledger) Compact(ctx context.Context, client *clientv3.Client, revision int64) error {
	if revision <= l.compacted {
		return nil
	}
	_, err := client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err == nil {
		l.compacted = revision
	}
	return err
}

func (l *Ledger) key() string {
	return fmt.Sprintf("/app/%s/%03d", []string{"users", "orders", "locks", "config"}[l.random.IntN(4)], l.random.IntN(120))
}

// Value makes size random bytes.
func (l *Ledger) Value(size int) string {
	value := make([]byte, size)
	for i := range value {
		value[i] = byte(l.random.Uint32())
	}
	return string(value)
}

func (l *Ledger) value() string {
	switch n := l.random.IntN(100); {
	case n < 3:
		return ""
	case n < 8:
		return "same" // equal values make rows harder to tell apart
	case n < 10:
		return l.Value(5000 + l.random.IntN(5000))
	}
	return l.Value(1 + l.random.IntN(500))
}

// Run sends n requests: puts, deletes, transactions that win and lose, leases and compactions. Refusals by auth are
// part of the mix. Any other error ends it, since the outcome of that request is then unknown.
func (l *Ledger) Run(ctx context.Context, client *clientv3.Client, n int) error {
	for range n {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		err := l.step(ctx, client)
		cancel()
		if err != nil && !errors.Is(err, rpctypes.ErrPermissionDenied) && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
	}
	return nil
}

func (l *Ledger) step(ctx context.Context, client *clientv3.Client) error {
	switch n := l.random.IntN(200); {
	case n < 100:
		return l.Put(ctx, client, l.key(), l.value(), 0)
	case n < 150:
		return l.swap(ctx, client)
	case n < 170:
		key := l.key()
		reply, err := client.Delete(ctx, key)
		if err == nil {
			l.deleted(reply.Header.Revision, func(other string) bool { return other == key })
		}
		return err
	case n < 172:
		key := l.key()
		return l.DeletePrefix(ctx, client, key[:len(key)-1])
	case n < 174:
		return l.Compact(ctx, client, l.Revision-int64(l.random.IntN(40)))
	case n < 180 || len(l.leases) == 0:
		reply, err := client.Grant(ctx, 30*24*3600)
		if err == nil {
			l.leases = append(l.leases, reply.ID)
		}
		return err
	}
	// Revoked leases stay in the list, so that some of these fail.
	lease := l.leases[max(0, len(l.leases)-1-l.random.IntN(6))]
	if l.random.IntN(5) > 0 {
		return l.Put(ctx, client, l.key(), l.value(), lease)
	}
	reply, err := client.Revoke(ctx, lease)
	if err == nil {
		l.deleted(reply.Header.Revision, func(key string) bool { return l.leaseOf[key] == lease })
	}
	return err
}

// swap is a compare-and-swap on the mod revision, as Kubernetes writes. One in four loses.
func (l *Ledger) swap(ctx context.Context, client *clientv3.Client) error {
	key, other, value := l.key(), l.key(), l.value()
	expect := l.Keys[key].Mod
	if l.random.IntN(4) == 0 {
		expect++
	}
	ops := []clientv3.Op{clientv3.OpPut(key, value)}
	both := other != key && l.random.IntN(3) == 0
	if both {
		ops = append(ops, clientv3.OpDelete(other))
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", expect)
	reply, err := client.Txn(ctx).If(unchanged).Then(ops...).Else(clientv3.OpGet(key)).Commit()
	if err == nil && reply.Succeeded {
		l.wrote(key, value, 0, reply.Header.Revision)
		l.deleted(0, func(k string) bool { return both && k == other })
	}
	return err
}

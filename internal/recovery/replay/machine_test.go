package replay_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Each step depends on rows that its own writes do not name. It is replayed from the backup before it, and must give the
// backup after it.
func TestEachKindOfRequestReplaysAsEtcdAppliedIt(t *testing.T) {
	c := fixtures.NewCluster(t, fixtures.V37, 1, 1).Start()
	ctx, client := t.Context(), c.Client()
	var revision int64
	txn := func(when []clientv3.Cmp, ops ...clientv3.Op) {
		reply, err := client.Txn(ctx).If(when...).Then(ops...).Else(clientv3.OpPut("lost", "x")).Commit()
		fixtures.Must(t, err)
		revision = reply.Header.Revision
	}
	when := func(c clientv3.Cmp) []clientv3.Cmp { return []clientv3.Cmp{c} }
	lease, err := client.Grant(ctx, 3600)
	fixtures.Must(t, err)
	for i := range 30 {
		txn(nil, clientv3.OpPut(fmt.Sprint("k", i%20), fmt.Sprint("v", i)))
	}
	txn(nil, clientv3.OpPut("leased", "x", clientv3.WithLease(lease.ID)), clientv3.OpDelete("k19"), clientv3.OpPut("last", "x"))
	steps := []func(){
		func() {
			txn(nil, clientv3.OpPut("k1", "again"), clientv3.OpPut("k19", "back"), clientv3.OpDelete("k2"))
		},
		func() { txn(nil, clientv3.OpPut("k3", "", clientv3.WithIgnoreValue())) },
		func() { txn(when(clientv3.Compare(clientv3.Value("k4"), "=", "v24")), clientv3.OpPut("k4", "won")) },
		func() { txn(when(clientv3.Compare(clientv3.Version("k5"), "=", 2)), clientv3.OpPut("other", "won")) },
		func() {
			txn(nil, clientv3.OpTxn(when(clientv3.Compare(clientv3.Value("k6"), "=", "v26")), []clientv3.Op{clientv3.OpPut("inner", "won")}, nil))
		},
		func() {
			txn(when(clientv3.Compare(clientv3.Version("k"), ">", 0).WithPrefix()), clientv3.OpPut("k", "won"))
		},
		func() { _, err = client.Revoke(ctx, lease.ID) },
		func() { _, err = client.Compact(ctx, revision-3, clientv3.WithCompactPhysical()) },
		func() { txn(nil, clientv3.OpDelete("k1", clientv3.WithPrefix())) },
		func() {
			for _, size := range []int{0, 1, 126, 127, 128, 129, 16383, 16384} { // around the lengths at which a varint grows
				txn(nil, clientv3.OpPut("sized", strings.Repeat("s", size)))
				txn(nil, clientv3.OpPut("sized", "", clientv3.WithIgnoreValue()))
			}
		},
	}
	backups := []string{c.Backup()}
	for _, step := range steps {
		step()
		fixtures.Must(t, err)
		backups = append(backups, c.Backup())
	}
	c.Stop()
	pool := mvcc.NewPool("")
	defer pool.Close()
	log := read(t, pool, c.Members[0].Dir).Log
	for i := range steps {
		before, after := read(t, pool, backups[i]).DB, read(t, pool, backups[i+1]).DB
		entries := log.Between(before.Index(), after.Index())
		if len(entries) == 0 {
			t.Fatalf("step %d made no entry", i)
		}
		machine := replay.New(before.Image)
		fixtures.Must(t, machine.Apply(ctx, log, entries, func(replay.Effect) {}))
		mustEqual(t, fmt.Sprint("step ", i), machine.Image(), after.Image)
		machine.Close()
	}
}

func read(t *testing.T, pool *mvcc.Pool, path string) *source.Contents {
	s, err := source.Open(t.Context(), path, source.Options{})
	fixtures.Must(t, err)
	t.Cleanup(s.Close)
	contents, err := s.Read(t.Context(), pool, source.Whole)
	fixtures.Must(t, err)
	return contents
}

// mustEqual holds a replayed state to etcd's, byte for byte in each row.
func mustEqual(t *testing.T, what string, got, want *mvcc.Image) {
	t.Helper()
	if diffs, _ := mvcc.Diff(got.Rows, want.Rows); len(diffs) > 0 {
		t.Fatalf("%s: differs from etcd in %d rows, first in %+v and %+v", what, len(diffs), diffs[0].A, diffs[0].B)
	}
	if parts := mvcc.DifferingParts(got.BucketDigests(), want.BucketDigests()); len(parts) > 0 {
		t.Fatalf("%s: differs from etcd in its %v", what, parts)
	}
	for at, row := range got.Rows {
		ours, err := got.Pool.Read(row)
		fixtures.Must(t, err)
		if theirs, err := want.Pool.Read(want.Rows[at]); err != nil || !bytes.Equal(ours, theirs) {
			t.Fatalf("%s: revision %d reads as %q, and etcd's as %q (%v)", what, row.Main, ours, theirs, err)
		}
	}
}

package loaders

import (
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

func TestSkimmingRejectsTheRowsThatEtcdDoes(t *testing.T) {
	sound, err := proto.Marshal(&mvccpb.KeyValue{Key: []byte("/a"), CreateRevision: 300, ModRevision: 70000, Version: 2, Value: []byte("b"), Lease: -1})
	if err != nil {
		t.Fatal(err)
	}
	const rows = 100_000
	random, rejected := rand.New(rand.NewPCG(1, 1)), 0
	for range rows {
		row := slices.Clone(sound)
		for range 1 + random.IntN(3) {
			row[random.IntN(len(row))] = byte(random.Uint32())
		}
		row = row[:len(row)-random.IntN(2)*random.IntN(len(row))]
		etcds, ours := proto.Unmarshal(row, new(mvccpb.KeyValue)), skim.Unmarshal(row, new(emptypb.Empty))
		if (etcds == nil) != (ours == nil) {
			t.Fatalf("on %x etcd says %v, and skimming %v", row, etcds, ours)
		}
		if etcds != nil {
			rejected++
		}
	}
	if rejected == 0 || rejected == rows {
		t.Fatalf("etcd rejects %d of %d rows", rejected, rows)
	}
}

//go:build all

package session

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/source/bucket"
)

func TestAllObjectsInASession(t *testing.T) {
	server, backup := fixtures.StartS3(t), fixtures.NewCluster(t, fixtures.V36, 1, 1).Start().Write(20).Backup()
	for _, entry := range server.Env() {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	const key = "etcd/a b+c#d-2026-03-01T14:05:00Z"
	server.Put("s3://backups/"+key, backup, "rke2-cluster-id", "uid", "rke2-node-name", "cp-1", "rke2-token-hash", "0123456789ab")
	server.PutBytes("s3://backups/etcd/deep/empty", nil)
	server.PutBytes("s3://backups/etcd-old/notes", []byte("notes"))
	s, ctx := Open(Options{}), t.Context()
	defer s.Close()
	_, err := s.Locate(ctx, "s3://backups")
	fixtures.Must(t, err)

	for prefix, want := range map[string][]string{
		"etcd": {key, "etcd/deep/empty"}, "etcd/": {key, "etcd/deep/empty"}, "etcd/a b": {key}, "etcd-o": {"etcd-old/notes"}, "etcd-o/": {},
	} {
		objects, err := s.listBucket(ctx, "s3://backups/"+prefix)
		if got := xslices.Map(objects, func(o bucket.Object) string { return o.Key }); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s lists %q, %v", prefix, got, err)
		}
	}
	for name, want := range map[string]bool{key: true, key + "#inner": true, "etcd/deep/empty": true, "etcd": false, "etcd/": false, "none": false} {
		if got, err := s.isObject(ctx, "s3://backups/"+name); got != want || err != nil {
			t.Errorf("%s is an object: %v, %v", name, got, err)
		}
	}
	head, err := s.headObject(ctx, "s3://backups/"+key)
	if err != nil || head.ClusterID != "uid" || head.NodeName != "cp-1" || head.TokenHash != "0123456789ab" {
		t.Errorf("the head is %+v, %v", head, err)
	}

	sites, err := s.Connect(ctx, head.Address, "s3://backups/etcd/deep/empty", "s3://absent/key")
	fixtures.Must(t, err)
	m, err := s.Examine(ctx, sites[0], Check{ReadOptions: source.Whole})
	if fixtures.Must(t, err); m.DB.Checksum != source.GoodChecksum {
		t.Errorf("the checksum is %s", m.DB.Checksum)
	}
	for _, times := range []int64{1, 2} {
		_, err = sites[0].Fingerprint(ctx)
		if got := server.Downloaded()[key]; err != nil || got != times*head.Size {
			t.Errorf("%d bytes of %d were downloaded, %v", got, head.Size, err)
		}
		s.dropObject(head.Address)
	}
	if _, _, err := sites[1].Open(ctx); !errors.As(err, new(*source.NotASourceError)) {
		t.Errorf("an empty object gives %v", err)
	}
	if _, _, err := sites[2].Open(ctx); !bucket.Is(err, bucket.NoBucket) {
		t.Errorf("a missing bucket gives %v", err)
	}
}

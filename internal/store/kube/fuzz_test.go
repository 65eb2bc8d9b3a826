package kube_test

import (
	"bytes"
	"os"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// FuzzEnvelope starts from one value of each resource that a real API server stored. It reads its input as a value,
// and as an encryption config.
func FuzzEnvelope(f *testing.F) {
	r := fixtures.Incident(f, "kubernetes")
	config, err := os.ReadFile(r.Path("encryption.yaml"))
	fixtures.Must(f, err)
	ring, err := kube.ParseKeyring(config)
	fixtures.Must(f, err)
	f.Add("", config)
	seen := map[string]bool{}
	fixtures.ViewDB(f, fixtures.DB(r.Path("m1")), func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("key")).ForEach(func(_, row []byte) error {
			key, value := string(protoscan.Bytes(row, 1)), protoscan.Bytes(row, 5)
			if path, ok := kube.ParseKey(key); ok && len(value) > 0 && !seen[path.Type()] {
				seen[path.Type()] = true
				f.Add(key, bytes.Clone(value))
			}
			return nil
		})
	})
	if len(seen) < 10 {
		f.Fatalf("only %d resources were found", len(seen))
	}
	f.Fuzz(func(t *testing.T, key string, stored []byte) {
		// Errors are answers. Crashes and hangs are not.
		fuzzing.Within(t, 4*fuzzing.Base, len(stored), func() {
			_, _ = ring.Show([]byte(key), stored, 1, false).Text()
			audit := kube.NewAudit(ring)
			audit.Live(audit.Decode([]byte(key), stored))
			audit.Health()
			if o, err := ring.Open([]byte(key), stored); err == nil {
				_, _ = o.Definition()
				o.Stamp()
			}
			if key == "" {
				_, _ = kube.ParseKeyring(stored)
			}
		})
	})
}

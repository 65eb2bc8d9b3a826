package scenarios

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// sealedWithGCM is a value as the API server's aesgcm provider stores it, under a key named "one".
func sealedWithGCM(t *testing.T, secret []byte, key, value string) []byte {
	t.Helper()
	block, err := aes.NewCipher(secret)
	fixtures.Must(t, err)
	gcm, err := cipher.NewGCM(block)
	fixtures.Must(t, err)
	nonce := make([]byte, gcm.NonceSize())
	return slices.Concat([]byte("k8s:enc:aesgcm:v1:one:"), nonce, gcm.Seal(nil, nonce, []byte(value), []byte(key)))
}

func TestKineCopyThatDecryptsIsTaken(t *testing.T) {
	t.Parallel()
	const key, keys = "/registry/secrets/shop/sealed", "--encryption-config=encryption.yaml"
	s, secret := newKineScene(t), []byte("sixteen bytes ok")
	fixtures.WriteFile(t, filepath.Join(s.dir, "encryption.yaml"), fmt.Sprintf(`kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aesgcm: {keys: [{name: one, secret: %s}]}}, {identity: {}}]
`, base64.StdEncoding.EncodeToString(secret)))
	value := sealedWithGCM(t, secret, key, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"sealed","namespace":"shop"}}`)
	store := func() { s.sql(fmt.Sprintf("UPDATE kine SET value = X'%x' WHERE name = '%s'", value, key)) }
	s.sql(createRow(key))
	store()
	s.settle()
	value[len(value)/2] ^= 1
	store()

	judge := func(dir string) {
		m := fixtures.On(t, fixtures.V36, []string{dir}).Start().Members[0]
		defer m.Kill()
		sameKeys(t, fixtures.AsKine(m.Served()), s.want)
	}
	s.refuses("export", "state.db", "backup.db", "--to", "out.db").says(key)
	for _, sources := range [][]string{{"state.db", "backup.db"}, {"backup.db", "state.db"}} {
		out, dir := filepath.Join(t.TempDir(), "out.db"), filepath.Join(t.TempDir(), "m1")
		s.ok("export", sources[0], sources[1], keys, "--to", out).says("Data lost: none")
		etcdutl(t, "snapshot", "restore", out, "--data-dir", dir)
		judge(dir)
	}
	dir := filepath.Join(t.TempDir(), "m1")
	s.ok("restore", "m1="+dir, "--from", "state.db", "--from", "backup.db", keys, "--initial-cluster", "m1="+fixtures.FreeURL(t), "--apply").
		says("Data lost: none")
	judge(dir)
}

package scenarios

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

const (
	k3sServer   = "var/lib/rancher/k3s/server"
	k3sDatabase = k3sServer + "/db/state.db"
	k3sPassword = "0123456789abcdef0123456789abcdef"
)

// k3sNode is the disk of a server whose datastore has a bootstrap record, as k3s writes it, of its cred/passwd.
type k3sNode struct{ tool }

func newK3sNode(t *testing.T) k3sNode {
	n := k3sNode{in(t, t.TempDir())}
	n.tool = n.with("ETCD_RESCUE_ROOT=" + n.dir)
	n.write(k3sServer+"/cred/passwd", "secret,node,node,k3s:agent\n")
	n.write(k3sServer+"/token", "K10"+strings.Repeat("ab", 32)+"::server:"+k3sPassword+"\n")
	plain := fmt.Sprintf(`{"PasswdFile":{"Timestamp":%q,"Content":%q}}`,
		time.Now().Add(-time.Hour).Format(time.RFC3339Nano), base64.StdEncoding.EncodeToString([]byte("secret,node,node,k3s:agent\n")))
	const salt = "0011223344556677"
	key, err := pbkdf2.Key(sha1.New, k3sPassword, []byte(salt), 4096, 32)
	fixtures.Must(t, err)
	block, err := aes.NewCipher(key)
	fixtures.Must(t, err)
	gcm, err := cipher.NewGCM(block)
	fixtures.Must(t, err)
	nonce, sum := []byte("twelve bytes"), sha256.Sum256([]byte(k3sPassword))
	record := salt + ":" + base64.StdEncoding.EncodeToString(gcm.Seal(nonce, nonce, []byte(plain), nil))
	s := newKineScene(t)
	s.sql(strings.Replace(createRow("/bootstrap/"+hex.EncodeToString(sum[:])[:12]), "'v'", "'"+record+"'", 1))
	fixtures.Must(t, os.MkdirAll(filepath.Dir(n.path(k3sDatabase)), 0o700))
	fixtures.CopyTo(t, s.path, n.path(k3sDatabase))
	return n
}

func (n k3sNode) path(name string) string { return filepath.Join(n.dir, name) }

func (n k3sNode) write(name, content string) {
	fixtures.Must(n.t, os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
	fixtures.Must(n.t, os.WriteFile(n.path(name), []byte(content), 0o600))
}

func TestK3sToken(t *testing.T) {
	t.Parallel()
	n := newK3sNode(t)
	n.diagnose("")
	n.ok("export", "--to", "snapshot.db")
	n.write("right", k3sPassword+"\r\n")
	n.write("wrong", "another-token\n")
	for _, source := range []string{k3sDatabase, "snapshot.db"} {
		n.diagnose("", source, "--token-file", "right")
		n.diagnose("k3s-token", source, "--token-file", "wrong")
	}
	n.expect(exitFailed, "diagnose", "--token-file", "absent").says("--token-file")

	n.write("etc/rancher/k3s/config.yaml", "token: another-token\n")
	if o := n.expect(exitFound, "diagnose").says("k3s-token", "config.yaml"); strings.Contains(o.String(), "another-token") {
		t.Fatalf("the token is printed: %s", o)
	}
	fixtures.Remove(t, n.path("etc/rancher/k3s/config.yaml"), n.path(k3sServer+"/token"))
	n.expect(exitFound, "diagnose").says("no token to open it with")

	fixtures.SQL(t, n.path(k3sDatabase), updateRows("/bootstrap/%"))
	n.expect(exitFound, "diagnose", "--token-file", "right").says("The bootstrap record is damaged")
}

func TestK3sFilesNewer(t *testing.T) {
	t.Parallel()
	n := newK3sNode(t)
	passwd := k3sServer + "/cred/passwd"
	n.write(passwd, "changed,node,node,k3s:agent\n")
	same(t, "the file", finding(t, n.diagnose("k3s-files-newer"), "k3s-files-newer").Evidence[0], "cred/passwd")
	// k3s overwrites an older file without complaint.
	fixtures.Must(t, os.Chtimes(n.path(passwd), time.Time{}, time.Now().Add(-2*time.Hour)))
	n.diagnose("")
}

func TestK3sMigration(t *testing.T) {
	t.Parallel()
	n := newK3sNode(t)
	dir := k3sServer + "/db/etcd"
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	c.Stop()
	fixtures.CopyTo(t, c.Members[0].Dir, n.path(dir))
	n.diagnose("kine-migration")
	n.diagnose("kine-migration", k3sDatabase)

	n.ok("restore", dir, "--from", k3sDatabase, "--initial-cluster", "node-0000000a=http://127.0.0.1:1,node-0000000b=http://127.0.0.1:2",
		"--name", "node-0000000a", "--initial-cluster-token", "moved", "--bump-revision", "0", "--apply")
	n.write(dir+"/name", "node-0000000a")
	if o := n.run("diagnose").says("old member with this node's name", "node-0000000b"); strings.Contains(o.stdout, "kine-migration") {
		t.Fatalf("a finished move is reported: %s", o)
	}
}

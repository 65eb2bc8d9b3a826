//go:build all

package scenarios

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// wrapScene is a folder with a backup named db, that in zstd, and some private keys.
func wrapScene(t *testing.T) tool {
	dir := t.TempDir()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	c.Write(100)
	_, err := c.Client().Put(t.Context(), "/large", strings.Repeat("several of age's chunks ", 20_000))
	fixtures.Must(t, err)
	db, err := os.ReadFile(c.Backup())
	fixtures.Must(t, err)
	c.Kill()
	packer, err := zstd.NewWriter(nil)
	fixtures.Must(t, err)
	fixtures.WriteFile(t, dir+"/db", string(db))
	fixtures.WriteFile(t, dir+"/db.zst", string(packer.EncodeAll(db, nil)))
	runShell(t, dir, `age-keygen -o key 2>/dev/null; age-keygen -o other 2>/dev/null; age-keygen -y key > public
		ssh-keygen -q -t ed25519 -N '' -f ed25519; ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -t ed25519 -a 1 -N secret -f guarded`)
	return in(t, dir)
}

func TestAllAgeAndLZ4(t *testing.T) {
	t.Parallel()
	tool := wrapScene(t)
	type status struct{ Hash, Revision, TotalKey int64 }
	want := decode[status](etcdutl(t, "snapshot", "status", tool.dir+"/db", "-w", "json"))
	keys := []string{"--age-identity=other", "--age-identity=key", "--age-identity=ed25519", "--age-identity=rsa"}
	for _, wrap := range []string{
		"lz4 < db", "lz4 -l < db", "lz4 -9 -BD -B4 -BX --content-size -c db", "lz4 --no-frame-crc < db",
		"head -c 9999 db | lz4; tail -c +10000 db | lz4", "head -c 9999 db | lz4 -l; tail -c +10000 db | lz4",
		"age -R public db", "age -a -R public db", "age -a -R public db | sed 's/$/\\r/'", "age -R public db.zst",
		"age -R ed25519.pub db", "age -R rsa.pub db", "tar -cz db | age -R public", "age -R public -o inner db; tar -c inner",
	} {
		runShell(t, tool.dir, "("+wrap+") > wrapped")
		same(t, wrap, decode[status](tool.ok(append([]string{"snapshot", "status", "wrapped", "-w", "json"}, keys...)...)), want)
		tool.diagnose("", append(keys, "wrapped")...)
	}

	for _, wrap := range []string{"lz4 < db", "age -R public db", "age -a -R public db", "age -R public db.zst"} {
		for name, spoil := range map[string]func(path string, size int64){
			"cut":            func(path string, size int64) { fixtures.Must(t, os.Truncate(path, size*2/3)) },
			"cut at its end": func(path string, size int64) { fixtures.Must(t, os.Truncate(path, size-2)) },
			"rotten":         func(path string, size int64) { fixtures.FlipBit(t, path, size*2/3, 1) },
		} {
			runShell(t, tool.dir, wrap+" > spoilt")
			path := filepath.Join(tool.dir, "spoilt")
			info, err := os.Stat(path)
			fixtures.Must(t, err)
			spoil(path, info.Size())
			if o := tool.run("diagnose", "spoilt", "--age-identity=key"); o.exit == exitOK || !o.has("damaged") && !o.has("cut short") {
				t.Errorf("%s, %s: %s", wrap, name, o)
			}
		}
	}
}

func TestAllAgeFilesThatStayClosed(t *testing.T) {
	t.Parallel()
	tool := wrapScene(t)
	// The age program reads a passphrase only from a terminal, so the header of such a file is made from another.
	runShell(t, tool.dir, `age -R public -o sealed db; age -R public -o sealed-key key; head -c 100 key > comments; head -c -9 key > cut
		sed '2s/.*/-> scrypt AAAAAAAAAAAAAAAAAAAAAA 18/' sealed > by-passphrase; mkdir folder; cp db folder/a.db; cp sealed folder/b.db.age`)
	tool.expect(exitFailed, "diagnose", "sealed").says("sealed is encrypted with age, and no --age-identity was given", "--age-identity FILE")
	tool.expect(exitFailed, "diagnose", "by-passphrase", "--age-identity=key").says("under a passphrase")
	for file, says := range map[string]string{
		"other": "no --age-identity that was given opens it", "public": "public key", "ed25519.pub": "public key", "guarded": "SSH key with a passphrase",
		"sealed-key": "itself encrypted", "comments": "only comments", "cut": "line 3 is not a whole", "db": "not a text file", "absent": "no such file",
	} {
		o := tool.expect(exitFailed, "diagnose", "sealed", "--age-identity", file).says(says)
		holdsNoS3Key(t, t.TempDir(), strings.ReplaceAll(o.stderr, "AGE-SECRET-KEY-1…", ""))
	}
	key, err := os.ReadFile(tool.dir + "/key")
	fixtures.Must(t, err)
	holdsNoS3Key(t, t.TempDir(), tool.expect(exitUsage, "diagnose", "sealed", "--age-identity", string(key)).stderr)
	// It may be the newest, so it is not passed over.
	tool.expect(exitFailed, "export", "folder", "--to", "out.db").says("b.db.age is encrypted with age")
}

func TestAllAgeIdentityStaysOnThisMachine(t *testing.T) {
	t.Parallel()
	tool, network := wrapScene(t), fixtures.NewNetwork(t, 1)
	host := network.Hosts[0]
	runShell(t, tool.dir, "mkdir -p "+host.Path("/backups")+"; age -R public -o "+host.Path("/backups/db.zst.age")+" db.zst")
	network.Boot()
	// All that is sent to the host passes through tee.
	fixtures.WriteFile(t, tool.dir+"/tapped", "tee -a "+tool.dir+"/sent | "+network.SSH+` "$@"`)
	export := []string{"export", host.Address("/backups/db.zst.age"), "--to", "out.db", "--ssh-command", "sh tapped"}
	tool.ok(append(export, "--age-identity=key")...).says("Data lost: none")
	type status struct{ Revision int64 }
	same(t, "the revision", decode[status](etcdutl(t, "snapshot", "status", tool.dir+"/out.db", "-w", "json")),
		decode[status](etcdutl(t, "snapshot", "status", tool.dir+"/db", "-w", "json")))
	runShell(t, tool.dir, `test -s sent; if grep -qF "$(tail -1 key)" sent; then exit 1; fi`)
}

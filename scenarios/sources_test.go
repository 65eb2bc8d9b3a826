package scenarios

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func runShell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestASourceIsKnownByItsContent(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.6.18")
	runShell(t, r.Dir, `rm m1/member/wal/0.tmp; ln -s m1 link; tar -cSzf dir.bin m1; tar -cf outer dir.bin; tar -C m1/member -cSf bare.tar .; cp -R m1/member "old member"`)
	tool := in(t, r.Dir)
	want := tool.ok("hashkv", "m1", "--replay").stdout
	for _, name := range []string{"m1/", "m1/member", "./m1/member/", "link", "dir.bin", "outer", "bare.tar", "old member", fixtures.Archive("healthy-3.6.18")} {
		same(t, "the hash of "+name, tool.ok("hashkv", name, "--replay").stdout, want)
	}
	in(t, r.Path("m1/member")).ok("repair", ".").says("needs no repair")
	several := fixtures.Archive("quorum-lost")
	tool.expect(exitFailed, "diagnose", several).says("several sources", "#quorum-lost/m3")
	tool.diagnose("", several+"#m1", several+"#m3")
	tool.expect(exitUsage, "repair", "dir.bin").says("not a data dir")
}

func TestWhatIsNoSourceIsNamed(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	runShell(t, r.Dir, `mkdir empty; : > nothing.db; echo '<html>403 Forbidden</html>' > page.db; gzip -c page.db > page.gz; head -c 50000 good.db.gz > cut.gz; head -c 50000 good.zip > cut.zip`)
	fixtures.Must(t, syscall.Mkfifo(r.Path("pipe"), 0o600))
	member := fixtures.Incident(t, "stale-db").Path("m1")
	for name, says := range map[string]string{
		"absent": "does not exist", "empty": "an empty folder", "nothing.db": "an empty file", "page.db": "403 Forbidden", "page.gz": "inside the gzip is text",
		"pipe": "a pipe", "cut.zip": "cut short", ".": "no member/ in it", filepath.Dir(member): "There are data dirs inside it",
		fixtures.Snaps(t, member)[0]: "a raft snapshot", fixtures.LastSegment(t, member): "one WAL segment",
	} {
		in(t, r.Dir).expect(exitFailed, "diagnose", name).says(says)
	}
	in(t, r.Dir).diagnose("backup-truncated", "cut.gz")
	finding(t, in(t, r.Dir).diagnose("", "good.zip"), "backup-wrapped")
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"frobnicate", "help frobnicate", "completion frob", "diagnose --nope", "diagnose -o yaml x", "export x", "get", "inspect wal x --op frob", "inspect wal x --index 9-3", "restore a b --name x"} {
		in(t, t.TempDir()).expect(exitUsage, strings.Fields(args)...)
	}
}

func TestInspect(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "accidental-delete")
	tool := in(t, r.Dir)
	tool.ok("inspect", "m1").says("cluster 3.7", "http://127.0.0.1:12380", "Revision 1294, compacted at 1294", "consistent index (db) 1546", "The indices line up.")
	tool.ok("inspect", "wal", "m1", "--index", "1500-1510", "--op", "delete", "--key", "/app/users/0001").says("1505 2 delete delete [/app/, /app0)")
	tool.ok("inspect", "snap", "m1").says("00000000000005e1.snap 1505 2 1 0 0 sound")
	tool.ok("inspect", "db", "m1").says("State sound")
	tool.ok("inspect", "keys", "m1").says("40 keys at revision 1294")
	for _, part := range []string{"", "wal", "snap", "db", "keys", "space"} {
		doc := decode[map[string]json.RawMessage](tool.ok(strings.Fields("inspect " + part + " m1 -o json")...))
		same(t, "schema_version of "+part, string(doc["schema_version"]), "1")
	}
	space := decode[struct {
		Prefixes []struct {
			Prefix  string
			History int64 `json:"history_bytes"`
		}
	}](in(t, fixtures.Incident(t, "nospace").Dir).ok("inspect", "space", "m1", "-o", "json"))
	if space.Prefixes[0].Prefix != "/bulk/" || space.Prefixes[0].History < 16<<20/2 {
		t.Fatalf("history should fill most of the 16 MiB quota: %+v", space)
	}
	fixtures.Remove(t, fixtures.DB(r.Path("m1")))
	member := decode[struct{ Members []map[string]json.RawMessage }](tool.expect(exitFound, "diagnose", "m1", "-w", "json")).Members[0]
	same(t, "what could not be read", string(member["consistent_index"])+" "+string(member["revision"]), "null null")
}

func TestControlCodesNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 50).Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/a/\x1b[2J/\u009b", "\x1b]0;title\a\r", 0))
	c.Stop()
	for _, args := range []string{"inspect wal m1", "inspect keys m1", "inspect space m1", "get m1 /a --prefix"} {
		if o := in(t, rootOf(c)).ok(strings.Fields(args)...).says(`\x1b[2J`); strings.ContainsAny(o.stdout, "\x1b\a\r\u009b") {
			t.Fatalf("control codes in %q", o)
		}
		if o := in(t, rootOf(c)).ok(strings.Fields(args + " -o json")...).says(`[2J`); strings.ContainsAny(o.stdout, "\x1b\a\r\u009b") {
			t.Fatalf("control codes in %q", o)
		}
	}
}

func TestExportNeverOverwrites(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	tool := in(t, r.Dir)
	tool.refuses("export", "m1", "backup.db", "--to", "backup.db").says("already exists")
	tool.ok("export", "m1", "backup.db", "--to", "out.db")
	info, err := os.Stat(r.Path("out.db"))
	fixtures.Must(t, err)
	same(t, "the mode", info.Mode(), 0o600)
	etcdutl(t, "snapshot", "restore", r.Path("out.db"), "--data-dir", r.Path("new"))
	fixtures.Judge(t, r.Judging(), r.Path("new"), r.Acknowledged)
}

//go:build all

package scenarios

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
)

// s3Keys has the keys of a server, and leaves its address to the command line.
var s3Keys = append(fixtures.NoAWSSettings(), "AWS_ACCESS_KEY_ID="+fixtures.S3AccessKey, "AWS_SECRET_ACCESS_KEY="+fixtures.S3SecretKey)

// inBucketScene is a tool whose endpoint, unless it is given another, is a closed port of the test's and never Amazon's.
func inBucketScene(t *testing.T, dir string, env ...string) tool {
	return in(t, dir).with(env...).with("AWS_ENDPOINT_URL=" + fixtures.FreeURL(t))
}

// pasteLine runs the printed command that starts with some words, as it stands.
func (c tool) pasteLine(o outcome, start string) string {
	c.t.Helper()
	lines := strings.Split(o.stdout+o.stderr, "\n")
	at := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), start) })
	if at < 0 {
		c.t.Fatalf("no command %q in %s", start, o)
	}
	cmd := exec.Command("sh", "-c", lines[at])
	cmd.Dir, cmd.Env = c.dir, slices.Concat(os.Environ(), []string{"ETCD_RESCUE_ROOT=" + programDir, "PATH=" + programDir + ":" + os.Getenv("PATH")}, c.env)
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", lines[at], err, out)
	}
	return string(out)
}

// holdsNoS3Key searches some text, and every file under a folder.
func holdsNoS3Key(t *testing.T, dir string, texts ...string) {
	t.Helper()
	keys := []string{"-e", fixtures.S3AccessKey, "-e", fixtures.S3SecretKey, "-e", "AGE-SECRET-KEY"}
	search := exec.Command("grep", slices.Concat([]string{"-rlF"}, keys, []string{"-", dir})...)
	search.Stdin = strings.NewReader(strings.Join(texts, "\n"))
	if found, _ := search.CombinedOutput(); search.ProcessState.ExitCode() != 1 {
		t.Errorf("a key is in %s", found)
	}
}

func TestAllRepairFromAnEncryptedObject(t *testing.T) {
	t.Parallel()
	const object = "s3://backups/prod/talos-2026-03-01T14:05:00+01:00 #1.snap.age"
	r, server, private := fixtures.Incident(t, "stale-db-purged-wal"), fixtures.StartS3(t), t.TempDir()
	runShell(t, private, "age-keygen -o key 2>/dev/null; age -e -i key -o sealed "+r.Path("backup.db"))
	server.Put(object, private+"/sealed")
	front, tool := server.NewProxy(true), inBucketScene(t, r.Dir, s3Keys...)
	reach := []string{"--s3-endpoint", front.URL, "--s3-ca", front.CA, "--age-identity", private + "/key"}
	with := func(args ...string) []string { return append(args, reach...) }

	planned := tool.ok(with("repair", "m1", "--with", object, "--save-plan", "plan.json")...).says("Data lost: none")
	info, err := os.Stat(private + "/sealed")
	fixtures.Must(t, err)
	same(t, "the bytes downloaded", front.Downloaded()[strings.TrimPrefix(object, "s3://backups/")], info.Size())
	bundled := tool.ok(with("bundle", "m1", object, "--to", "bundle.tar.gz")...)
	runShell(t, r.Dir, "tar -xf bundle.tar.gz")

	tool.expect(exitUsage, with("repair", object, "--apply")...).says("is in a bucket")
	tool.expect(exitUsage, with("restore", "m1="+object, "--from", "backup.db", "--apply")...).says("is in a bucket")
	tool.expect(exitFailed, with("diagnose", object+"x")...).says("does not exist")
	typed := tool.expect(exitUsage, "repair", "m1", "--s3-endpoint", strings.Replace(front.URL, "//", "//"+fixtures.S3AccessKey+":"+fixtures.S3SecretKey+"@", 1))
	tool.expect(exitUsage, with("export", object, "--to", "s3://backups/out.db")...).says("only ever read")
	tool.with(faultVariable+"=error 1 write scratch").expect(exitFailed, with("diagnose", object)...).says("cannot download", "--scratch-dir")
	// An object that is out of reach is not a data dir that has been wiped.
	if o := tool.run("diagnose", "m1", object, "--s3-endpoint", front.URL).says("certificate is not trusted"); o.has("is gone") {
		t.Errorf("the object is taken for a member: %s", o)
	}

	server.Put(object, r.Path("m1/member/snap/db"))
	tool.refuses(with("apply", "plan.json")...).says("has changed")
	server.Put(object, private+"/sealed")
	applied := tool.pasteLine(planned, "etcd-rescue apply")
	holdsNoS3Key(t, r.Dir, planned.String(), bundled.String(), typed.stderr, applied)
	r.Cluster().Judge(r.Acknowledged)
	for _, request := range front.Requests() {
		if request.Method != http.MethodGet && request.Method != http.MethodHead {
			t.Errorf("the bucket got a %s", request.Method)
		}
	}
}

func TestAllUndeleteCommandReachesTheBucketAgain(t *testing.T) {
	t.Parallel()
	r, server := fixtures.Incident(t, "accidental-delete"), fixtures.StartS3(t)
	runShell(t, r.Dir, "age-keygen -o key 2>/dev/null; tar -c m1 | lz4 | age -e -i key -o sealed")
	server.Put("s3://backups/m1.tar.lz4.age", filepath.Join(r.Dir, "sealed"))
	tool := inBucketScene(t, r.Dir, s3Keys...)
	found := tool.ok("deletions", "s3://backups/m1.tar.lz4.age", "--s3-endpoint", server.URL, "--age-identity", "key")
	tool.pasteLine(found, "etcd-rescue undelete")
}

func TestAllKineInABucketKeepsItsWAL(t *testing.T) {
	t.Parallel()
	r, server := fixtures.Incident(t, "kine-vanished"), fixtures.StartS3(t)
	for _, suffix := range []string{"", "-wal"} {
		server.Put("s3://backups/kine/state.db"+suffix, r.Path(kineBefore+suffix))
	}
	server.Put("s3://backups/alone/state.db", r.Path(kineBefore))
	front, tool := server.NewProxy(false), inBucketScene(t, r.Dir, s3Keys...)
	d := tool.diff("s3://backups/kine/state.db", kineBefore, "--s3-endpoint", front.URL)
	same(t, "what the object lacks", changeLines(d), "")
	if changeLines(tool.diff("s3://backups/alone/state.db", kineBefore, "--s3-endpoint", front.URL)) == "" {
		t.Error("the -wal holds no write, so this shows nothing")
	}
	listed := decode[inspect.BackupReport](tool.run("backups", "s3://backups/kine", "--s3-endpoint", front.URL, "-o", "json"))
	same(t, "the revision under a prefix", *listed.Backups[0].Revision, d.To.Revision)
	front.Spoil(func(r fixtures.S3Request) (fault fixtures.S3Fault) {
		if strings.HasSuffix(r.Key, "-wal") {
			fault.Status = http.StatusForbidden
		}
		return fault
	})
	tool.expect(exitFailed, "export", "s3://backups/kine/state.db", "--to", "out.db", "--s3-endpoint", front.URL).says("the files beside it")
}

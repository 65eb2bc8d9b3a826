package scenarios

import (
	endian "encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
)

// capped runs the tool with 400 MB of writable memory and 20 seconds of processor time, which the kernel enforces.
func (c tool) capped(exit int, args string) outcome {
	c.t.Helper()
	if raceDetector {
		c.t.Skip("the race detector alone needs more memory than the limit allows")
	}
	cmd := exec.Command("sh", "-c", `ulimit -d 400000 && ulimit -t 20 && exec "$0" `+args, program(c.t))
	cmd.Dir, cmd.Env = c.dir, append(os.Environ(), "ETCD_RESCUE_ROOT="+c.dir, "GOMAXPROCS=2")
	out, _ := cmd.CombinedOutput() // the exit code is checked below
	o := outcome{c.t, []string{args}, cmd.ProcessState.ExitCode(), string(out[:min(len(out), 20_000)]), ""}
	if o.exit != exit {
		c.t.Fatalf("want exit %d from %s", exit, o)
	}
	return o
}

// Each file claims more than its limit, and is long enough for the claim to be true.
func TestClaimsBeyondTheLimitsCostLittle(t *testing.T) {
	t.Parallel()
	le := endian.LittleEndian
	const spareSnap = "larger than the limit" // etcd can start without that file
	for finding, claim := range map[string]func(t *testing.T, dir string) (file string){
		"wal-crc": func(t *testing.T, dir string) string {
			segment := fixtures.LastSegment(t, dir)
			fixtures.Overwrite(t, segment, fixtures.Frames(t, segment)[50].Offset, le.AppendUint64(nil, 1<<30))
			return segment
		},
		"bolt-tree-damage": func(t *testing.T, dir string) string {
			fixtures.Overwrite(t, fixtures.DB(dir), firstLeaf(t, dir)+12, le.AppendUint32(nil, 1<<30/4096))
			metas := fixtures.ReadAt(t, fixtures.DB(dir), 0, 8192)
			le.PutUint64(metas[56:], 2<<30/4096)
			le.PutUint64(metas[4096+56:], 2<<30/4096)
			fixtures.Overwrite(t, fixtures.DB(dir), 0, fuzzing.DB(fuzzing.Pages(metas)))
			return fixtures.DB(dir)
		},
		spareSnap: func(t *testing.T, dir string) string {
			snaps := fixtures.Snaps(t, dir)
			return snaps[len(snaps)-1]
		},
	} {
		t.Run(finding, func(t *testing.T) {
			t.Parallel()
			r := fixtures.Incident(t, "healthy-3.5.37")
			fixtures.Must(t, os.Truncate(claim(t, r.Path("m1")), 2<<30))
			exit := exitFound
			if finding == spareSnap {
				exit = exitOK
			}
			in(t, r.Dir).capped(exit, "diagnose m1").says(finding)
		})
	}
}

func TestNestingBeyondTheLimitsCostsLittle(t *testing.T) {
	t.Parallel()
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	deep := strings.Repeat("[", 1<<20)
	c := fixtures.NewCluster(t, fixtures.V37, 1, 52).Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/registry/a.example.com/things/deep", `{"apiVersion":"a.example.com/v1","kind":"Thing","spec":`+deep, 0))
	c.Stop()
	tool := in(t, rootOf(c))
	tool.capped(exitOK, "get m1 /registry/ --prefix").says("max depth")
	for says, content := range map[string]string{"excessive aliasing": laughs, "max depth": "a: " + deep} {
		fixtures.WriteFile(t, filepath.Join(tool.dir, fixtures.Manifests, "etcd.yaml"), content)
		tool.capped(exitFailed, "diagnose").says(says)
		tool.capped(exitUsage, "restore --cluster etc/kubernetes/manifests/etcd.yaml").says(says)
		tool.capped(exitFailed, "get m1 k --encryption-config etc/kubernetes/manifests/etcd.yaml").says("--encryption-config")
	}
	fixtures.WriteFile(t, filepath.Join(tool.dir, "plan.json"), deep)
	tool.capped(exitFailed, "apply plan.json").says("max depth")
}

// etcd advises requests of 10 MiB at most, and allows 128 operations in a transaction, and so 128 levels.
func TestTheLargestRealRequestsAreWithinTheLimits(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 53, "--max-request-bytes=11000000").Start()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{c.Members[0].ClientURL}, MaxCallSendMsgSize: 11 << 20})
	fixtures.Must(t, err)
	defer client.Close()
	for i := range 4 {
		fixtures.Must(t, c.Ledger.Put(t.Context(), client, fmt.Sprint("/big/", i), strings.Repeat("x", 10<<20), 0))
	}
	nested := clientv3.OpPut("/nested", "v")
	for range 127 {
		nested = clientv3.OpTxn(nil, []clientv3.Op{nested}, nil)
	}
	_, err = client.Do(t.Context(), nested)
	fixtures.Must(t, err)
	want := c.Members[0].Served()
	c.Stop()
	tool := in(t, rootOf(c))
	tool.capped(exitOK, "diagnose m1 --deep")
	fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
	tool.capped(exitOK, "repair m1 --apply").says("Data lost: none")
	fixtures.Judge(t, fixtures.V37, c.Members[0].Dir, want)
}

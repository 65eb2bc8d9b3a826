package scenarios

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// calls returns etcd's own count of each gRPC call that a member has been sent.
func calls(t *testing.T, m *fixtures.Member) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, m.ClientURL+"/metrics", nil)
	fixtures.Must(t, err)
	reply, err := http.DefaultClient.Do(request)
	fixtures.Must(t, err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	fixtures.Must(t, err)
	return string(bytes.Join(regexp.MustCompile(`(?m)^grpc_server_started_total.*$`).FindAll(metrics, -1), []byte("\n")))
}

func healthyClusterIsLeftAlone(t *testing.T, version string) {
	h := serving(t, version, 3)
	logEnd := h.Leader().Status().RaftIndex
	r := h.tool.diagnose("", "m1", "m2", "m3")
	for _, f := range r.Findings {
		same(t, "the commands for "+f.ID, strings.Join(f.Next, "\n"), "")
	}
	same(t, "the severity of db-locked", finding(t, r, "db-locked").Severity, "info")
	for i, m := range r.Members {
		same(t, "whether "+m.Source+" serves", *m.Live.Serves, true)
		if version != fixtures.V32 { // which has no HashKV
			want, err := h.Client().HashKV(t.Context(), h.Members[i].ClientURL, 0)
			fixtures.Must(t, err)
			same(t, "its hash", *m.Live.Hash, want.Hash)
		}
	}
	// Up to 3.2 the leader itself writes an entry now and then.
	if status := h.Leader().Status(); version != fixtures.V32 && status.RaftIndex != logEnd {
		t.Errorf("the log has gone from entry %d to %d", logEnd, status.RaftIndex)
	}
}

func TestAHealthyClusterIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, version := range fixtures.Current {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			healthyClusterIsLeftAlone(t, version)
		})
	}
}

func TestOfflineAsksNobody(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 1)
	before := calls(t, h.Members[0])
	h.tool.ok("diagnose", "m1", "--offline").says("m1 is running.")
	h.tool.bundleTo(t.TempDir(), "m1", "--offline")
	same(t, "the calls to etcd", calls(t, h.Members[0]), before)
	h.tool.diagnose("", "m1")
	if calls(t, h.Members[0]) == before {
		t.Error("the count of calls does not move when etcd is asked")
	}
}

// rot changes a value in one member's db. That member goes on serving.
func (h halfAlive) rot(m *fixtures.Member) {
	fixtures.Must(h.t, h.Ledger.Put(h.t.Context(), h.Client(), "/key", "a value to rot", 0))
	h.CatchUp(m)
	m.Stop()
	content, err := os.ReadFile(fixtures.DB(m.Dir))
	fixtures.Must(h.t, err)
	fixtures.Must(h.t, os.WriteFile(fixtures.DB(m.Dir), bytes.ReplaceAll(content, []byte("a value to rot"), []byte("a value to r0t")), 0o600))
	m.Launch()
	m.Served()
}

func TestARunningMemberThatServesWrongData(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3)
	m2 := h.Members[1]
	h.rot(m2)

	two := h.tool.diagnose("member-divergence", "m1", "m2", m2.Dir+"/member")
	if next := fmt.Sprint(two.Findings[0].Next); strings.Contains(next, "--apply") || strings.Contains(next, "kill") {
		t.Errorf("it acts with no quorum to say who is wrong: %s", next)
	}
	all := h.tool.diagnose("member-divergence", "m1", "m2", "m3")
	same(t, "the member that is blamed", all.Findings[0].Source, "m2")
	h.tool.sameDiagnosis(h.tool.bundleTo(t.TempDir(), "m1", "m2", "m3"), []string{"m1", "m2", "m3"})

	fixtures.Must(t, h.Members[0].TakesWrite(10*time.Second))
	m2.Stop()
	h.replace(m2, "--peer", "m1")
	h.requireVoters()
}

func TestAWrongLeaderIsNotCopied(t *testing.T) {
	t.Parallel()
	for size, refused := range map[int]bool{3: true, 5: false} {
		t.Run(fmt.Sprint(size, " members"), func(t *testing.T) {
			t.Parallel()
			h := serving(t, fixtures.V36, size)
			right, wrong, broken := h.Members[0], h.Members[1], h.Members[2]
			h.rot(wrong)
			h.MoveLeader(wrong)
			h.loseLog(broken)
			h.tool.expect(exitRefused, "replace", "m3", "--peer", "m1", "--apply").says("would copy the leader", "etcd-rescue diagnose m3 m1")
			h.MoveLeader(right)
			if refused { // one against one proves nothing
				h.tool.expect(exitRefused, "replace", "m3", "--peer", "m1", "--apply").says("would copy the leader")
				return
			}
			h.replace(broken, "--peer", "m1")
			wrong.Stop()
			h.replace(wrong, "--peer", "m1")
			h.requireVoters()
		})
	}
}

func TestACopyOfAWrongLeaderIsNoWitness(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3, "--snapshot-count=10", "--snapshot-catchup-entries=5")
	wrong, copied, right := h.Members[0], h.Members[1], h.Members[2]
	h.rot(wrong)
	copied.Stop()
	h.MoveLeader(wrong)
	h.Write(60)
	copied.Launch()
	copied.AwaitLog("applied snapshot")
	h.Write(5).CatchUp(copied)
	h.CatchUp(right)
	for _, stopped := range []bool{false, true} {
		if stopped {
			right.Stop()
			fixtures.LoseLastEntries(t, right.Dir, 3)
		}
		if o := h.tool.expect(exitFound, "diagnose", "m1", "m2", "m3").says("may be the one that is right"); o.has("--apply") {
			t.Errorf("it acts on the word of a copy: %s", o)
		}
		h.tool.expect(exitRefused, "replace", "m3", "--peer", "m1", "--peer", "m2", "--apply").says("db was copied to m2", "--accept-data-loss")
	}
}

// fill writes as a client until etcd raises NOSPACE. With few keys, that is all history.
func (h halfAlive) fill(client *clientv3.Client, keys int) {
	value := strings.Repeat("v", 100<<10)
	for i := 0; ; i++ {
		if err := h.Ledger.Put(h.t.Context(), client, fmt.Sprint("/app/orders/", i%keys), value, 0); err != nil {
			same(h.t, "why etcd refuses a write", err.Error(), "etcdserver: mvcc: database space exceeded")
			return
		}
	}
}

func TestNoSpaceIsMendedWhileTheClusterRuns(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 3, "--quota-backend-bytes=4000000")
	h.fill(h.Client(), 2)
	// The write that crosses the quota may land although its client is refused, so etcd says what is there to be kept.
	h.Ledger.Keys = h.Members[0].Served()
	bin := t.TempDir()
	fixtures.Must(t, os.Symlink(fixtures.Etcdctl(t), filepath.Join(bin, "etcdctl")))
	f := finding(t, h.tool.with("PATH="+bin).diagnose("nospace", "m1", "m2", "m3"), "nospace")
	if next := fmt.Sprint(f.Next); strings.Contains(next, "--drop-prefix") || strings.Contains(next, "kill") {
		t.Fatalf("it stops a member or drops keys: %s", next)
	}
	paste := exec.CommandContext(t.Context(), "sh", "-c", strings.Join(f.Next, "\n"))
	paste.Dir, paste.Env = h.tool.dir, append(os.Environ(), "PATH="+bin+":"+programDir)
	if out, err := paste.CombinedOutput(); err != nil {
		t.Fatalf("pasting %s: %v\n%s", f.Next, err, out)
	}
	fixtures.Retry(t, "a write", func(ctx context.Context) error { return h.Ledger.Put(ctx, h.Client(), "/after", "the alarm", 0) })
	h.Judge(h.Ledger.Acknowledged())
}

func TestLiveDataOverTheQuotaNamesItsWriter(t *testing.T) {
	t.Parallel()
	h := serving(t, fixtures.V36, 1, "--quota-backend-bytes=4000000")
	h.EnableAuth()
	app, err := h.Members[0].Dial("app", "app")
	fixtures.Must(t, err)
	defer app.Close()
	h.fill(app, 1000)
	h.Stop()
	o := h.tool.expect(exitFound, "diagnose", "m1", "--quota-backend-bytes=2000000").says("--drop-prefix /app/orders/", "written by app")
	if o.has("--apply") {
		t.Errorf("it drops keys without a look at the plan: %s", o)
	}
	if o := h.tool.expect(exitFound, "diagnose", "m1"); o.has("--drop-prefix") {
		t.Errorf("it offers to drop keys, though the quota is not known: %s", o)
	}
}

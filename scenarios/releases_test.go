package scenarios

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// Releases of etcd differ in what they make of a log. These tests meet the differences on the releases themselves.

func TestADeleteThatSkippedAuthUnderAnAlarmStands(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V3516, 1, 1).Start()
	c.Swap("/not the app's", "v")
	c.EnableAuth()
	app, err := c.Members[0].Dial("app", "app")
	fixtures.Must(t, err)
	defer app.Close()
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		request := &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}
		_, err := pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(t.Context(), request)
		fixtures.Must(t, err)
	}
	alarm(pb.AlarmRequest_ACTIVATE)
	_, err = app.Delete(t.Context(), "/not the app's")
	fixtures.Must(t, err)
	alarm(pb.AlarmRequest_DEACTIVATE)
	c.Swap("/after", "v")
	c.Stop()

	tool := in(t, rootOf(c))
	tool.diagnose("", "m1", "--deep")
	tool.ok("repair", "m1", "--apply").says("needs no repair")
	fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
	tool.refuses("repair", "m1", "--apply").says("under an alarm")
}

func TestKeysThatACompactionLostComeBack(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=5").Start()
	c.Swap("/a key that stays", "v")
	c.CutSegment()
	ops := []clientv3.Op{clientv3.OpDelete("/toys/", clientv3.WithFromKey())}
	for i := range 20 {
		c.Swap(fmt.Sprint("/toys/", i), "before")
		ops = append(ops, clientv3.OpPut(fmt.Sprint("/toys/", i), "after"))
	}
	ops = slices.Insert(ops, 10, clientv3.OpPut("/toys/new", "in between"))
	reply, err := c.Client().Txn(t.Context()).Then(ops...).Commit()
	fixtures.Must(t, err)
	c.Swap("/a later key", "v")
	want := c.Members[0].Served()
	_, err = c.Client().Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	c.Stop()

	for _, purged := range []bool{false, true} {
		dir, with := fixtures.Copy(t, c.Members[0].Dir), []string(nil)
		tool := in(t, filepath.Dir(dir))
		if purged {
			fixtures.Remove(t, fixtures.Segments(t, dir)[0])
			tool.refuses("repair", "m1", "--apply")
			with = []string{"--accept-data-loss"}
		}
		tool.diagnose("mvcc-invalid", "m1")
		tool.ok(append([]string{"repair", "m1", "--apply"}, with...)...)
		tool.diagnose("", "m1", "--deep")
		fixtures.Judge(t, c.Version, dir, want)
	}

	// Once etcd has gone on without them, clients have been answered by the db as it is.
	same(t, "the keys that etcd has left", len(c.Start().Members[0].Served()), 3)
	for i := range 20 {
		_, err = c.Client().Put(t.Context(), fmt.Sprint("/toys/", i), "anew")
		fixtures.Must(t, err)
	}
	c.Stop()
	in(t, rootOf(c)).ok("repair", "m1", "--apply").says("needs no repair")
}

func TestRescueAfterADowngrade(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{fixtures.V37: fixtures.V36, fixtures.V36: fixtures.V35} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			c := fixtures.NewCluster(t, from, 1, 1, "--snapshot-count=20").Start().Write(40)
			awaitStorage := func(version string) {
				fixtures.Retry(t, "storage version "+version, func(context.Context) error {
					if stored := c.Members[0].Status().StorageVersion; stored != version[:3]+".0" {
						return errors.New("it is " + stored)
					}
					return nil
				})
			}
			awaitStorage(from)
			backup := c.Backup()
			_, err := c.Client().Downgrade(t.Context(), clientv3.DowngradeEnable, to[:3])
			fixtures.Must(t, err)
			awaitStorage(to)
			c.Stop()
			c.Version = to
			c.Start().Write(40).Stop()

			// With no raft snapshot, etcd replays the entry that set the newer version.
			dir := fixtures.Copy(t, c.Members[0].Dir)
			fixtures.Remove(t, fixtures.Snaps(t, dir)...)
			tool := in(t, filepath.Dir(dir))
			fate, findings := fixtures.Try(t, to, dir), "snap-file-lost"
			if to == fixtures.V35 && fate.Starts { // it does, until it has ended the downgrade
				findings = ""
			} else if !strings.Contains(fate.Log, "invalid downgrade") {
				t.Fatal(fate)
			}
			same(t, "starts", *tool.diagnose(findings, "m1").Members[0].Starts, fate.Starts)
			tool.ok("repair", "m1", "--apply")
			fixtures.Judge(t, to, dir, c.Ledger.Keys)

			fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
			in(t, rootOf(c)).ok("repair", "m1", "--with", backup, "--apply")
			in(t, rootOf(c)).diagnose("", "m1", "--deep")
			c.Judge(c.Ledger.Keys)
		})
	}
}

func TestADataDirOfEtcd2IsRefused(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.5.37")
	dir, tool := r.Path("m1"), in(t, r.Dir)
	setVersion := func(version string) {
		request := []byte{1 << 3, 1} // a v2 request: its ID, method, path and value
		for i, field := range []string{"PUT", "/0/version", version} {
			request = protowire.AppendString(protowire.AppendTag(request, protowire.Number(i+2), protowire.BytesType), field)
		}
		var last uint64
		for _, frame := range fixtures.Frames(t, fixtures.LastSegment(t, dir)) {
			last = max(last, frame.Index)
		}
		fixtures.AppendToLog(t, dir, func(s *raftpb.HardState) []*raftpb.Entry {
			s.Commit = new(last + 1)
			return []*raftpb.Entry{{Term: s.Term, Index: s.Commit, Data: request}}
		})
	}
	fixtures.Remove(t, fixtures.DB(dir))
	setVersion("2.3.0")
	tool.refuses("diagnose", "m1").says("data dir of etcd 2")
	tool.refuses("export", "m1", "--to", "out.db").says("data dir of etcd 2")
	tool.refuses("repair", "m1", "--apply").says("data dir of etcd 2")
	setVersion("3.5.0") // a cluster that began on etcd 2 is no different from another
	tool.diagnose("db-missing-or-blank", "m1")
}

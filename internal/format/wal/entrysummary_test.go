package wal

import (
	"encoding/json"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

func TestSummaryOfEtcdsOwnRequests(t *testing.T) {
	type request = etcdserverpb.InternalRaftRequest
	put := &etcdserverpb.PutRequest{Key: []byte("/a"), Value: []byte("secret")}
	txn := func(puts int, compares ...*etcdserverpb.Compare) *request {
		r := &request{Txn: &etcdserverpb.TxnRequest{Compare: compares}}
		for range puts {
			r.Txn.Success = append(r.Txn.Success, &etcdserverpb.RequestOp{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: put}})
		}
		return r
	}
	alarm := func(action etcdserverpb.AlarmRequest_AlarmAction, kind etcdserverpb.AlarmType) *request {
		return &request{Alarm: &etcdserverpb.AlarmRequest{Action: action, MemberID: 0xab, Alarm: kind}}
	}
	const a = "put /a (6 B)"
	for _, c := range []struct {
		request *request
		want    string
	}{
		{&request{Put: put, Header: &etcdserverpb.RequestHeader{Username: "bob"}}, a + " (user bob)"},
		{&request{Put: &etcdserverpb.PutRequest{Key: []byte("/\x1b\xff"), Lease: 255}}, `put /\x1b\xff (0 B, lease ff)`},
		{&request{DeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte("/a")}}, "delete /a"},
		{&request{DeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte("/a/"), RangeEnd: []byte("/a0")}}, "delete [/a/, /a0)"},
		{txn(0), "read-txn"},
		{txn(1, &etcdserverpb.Compare{Key: []byte("/a")}), "txn: maybe " + a},
		{txn(4), "txn: " + a + ", " + a + ", " + a + " and " + a},
		{txn(6), "txn: " + a + ", " + a + ", " + a + ", " + a + " and 2 more"},
		{&request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: 255, TTL: 60}}, "grant lease ff for 60 s"},
		{&request{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: 255}}, "revoke lease ff"},
		{&request{Compaction: &etcdserverpb.CompactionRequest{Revision: 12}}, "compact at revision 12"},
		{alarm(etcdserverpb.AlarmRequest_GET, etcdserverpb.AlarmType_NONE), "list alarms (a health check)"},
		{alarm(etcdserverpb.AlarmRequest_ACTIVATE, etcdserverpb.AlarmType_CORRUPT), "raise CORRUPT for member ab"},
		{alarm(etcdserverpb.AlarmRequest_DEACTIVATE, etcdserverpb.AlarmType_NOSPACE), "clear NOSPACE for member ab"},
		{&request{AuthEnable: &etcdserverpb.AuthEnableRequest{}}, "auth enable"},
		{&request{AuthUserAdd: &etcdserverpb.AuthUserAddRequest{Name: "bob", Password: "secret"}}, "auth user add bob"},
	} {
		payload, err := proto.Marshal(c.request)
		if err != nil {
			t.Fatal(err)
		}
		summary := Summarize(Entry{Op: classify(0, payload)}, payload)
		clear(payload)
		var back EntrySummary
		written, err := json.Marshal(summary)
		if err == nil {
			err = json.Unmarshal(written, &back)
		}
		if err != nil || summary.String() != c.want || back.Told != c.want || back.String() != c.want {
			t.Errorf("want %q; got %q, and %q from JSON, %v", c.want, summary, back, err)
		}
	}
	if none := (EntrySummary{}); !none.IsZero() || none.String() != "" {
		t.Errorf("the summary of no entry is %q", none)
	}
}

package plan

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestKeysThatThereIsNoRoomToListAreStillPrinted(t *testing.T) {
	pool, count := mvcc.NewPool(""), verdict.Count{}
	count.Add(pool.Intern([]byte("/a&b/current")), verdict.Current, 0, false)
	count.Add(pool.Intern([]byte("/a&b/stale")), verdict.PossiblyStale, 7, true)
	count.Add(pool.Intern([]byte("\xff")), verdict.LeftOut, 0, false)
	found := new(count.Census(pool))
	found.Date(7, time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC))
	listed, unlisted := Report{Data: &Data{Census: censusOf(found)}}, Report{Data: &Data{Census: censusOf(found)}}
	unlisted.Data.Census.Unproven, unlisted.Data.Census.unlisted = nil, found

	var want, printed, whole strings.Builder
	if err := errors.Join(jsonout.Write(&want, listed), unlisted.WriteJSON(&printed), jsonout.Write(&whole, unlisted)); err != nil {
		t.Fatal(err)
	}
	if printed.String() != want.String() || whole.String() != want.String() {
		t.Errorf("printed %s\nor as a whole %s\nwant %s", &printed, &whole, &want)
	}
	keys, _ := json.Marshal(listed.Data.Census.Unproven)
	if want := `[{"key":"/a\u0026b/stale","state":"possibly-stale","as_of_revision":7,"as_of_time":"2026-01-02T03:04:05.000000006Z",` +
		`"unconfirmed":true},{"key":"\ufffd","key_base64":"/w==","state":"left-out","as_of_revision":null,"as_of_time":null}]`; string(keys) != want {
		t.Errorf("got %s\nwant %s", keys, want)
	}
}

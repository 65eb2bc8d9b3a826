package verdict_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// storedAs holds the JSON of a value, and that reading it back loses nothing.
func storedAs[T any](t *testing.T, value T, want string) {
	t.Helper()
	for range 2 {
		got, err := json.Marshal(value)
		if err != nil || string(got) != want {
			t.Fatalf("\n got %s, %v\nwant %s", got, err, want)
		}
		value = *new(T)
		if err := json.Unmarshal(got, &value); err != nil {
			t.Fatal(err)
		}
	}
}

func TestConclusionsAreStoredAsSentences(t *testing.T) {
	db, backup := verdict.ReplicaID{Source: "m1", File: verdict.MainDB}, verdict.ReplicaID{Source: "nightly.db"}
	storedAs(t, verdict.Loss{Cause: verdict.AppliedAhead, Of: db, At: verdict.Point{Index: 7}, Span: etcd.Span{First: 8, Last: 9}},
		`{"kind":"log-ends-early","text":"the db of m1 has applied entries up to 9, but the result reaches only 7"}`)
	storedAs(t, verdict.Loss{Cause: verdict.V2Store, Keys: []string{"/a"}},
		`{"kind":"v2-keys","text":"a snapshot has no v2 store, so these v2 keys are dropped","keys":["/a"]}`)
	storedAs(t, verdict.Assumption{Premise: verdict.Trusted, Of: backup},
		`{"kind":"trusted","text":"nightly.db is left out, as --trust says"}`)
	storedAs(t, verdict.Conflict{Dispute: verdict.Differ, A: db, B: backup},
		`"the db of m1 and nightly.db differ, and the log does not reach back to where they part"`)
	storedAs(t, verdict.Origin{Base: verdict.AsIs, Replica: backup, Index: 4}, `"nightly.db at index 4"`)
	storedAs(t, verdict.Choice{Ranking: []verdict.Standing{{Source: "m1"}}}, `"it is the only source"`)
	// A proof that has a conflict has neither.
	storedAs(t, verdict.Origin{}, `""`)
	storedAs(t, verdict.Choice{}, `""`)
}

func TestALossInKinesTableIsSortedByItsCause(t *testing.T) {
	for cause, want := range map[kine.Cause]verdict.LossKind{kine.Damage: verdict.SalvageLoss, kine.MissingRows: verdict.UnprovenLoss} {
		if got := (verdict.Loss{Cause: verdict.InTable, Table: &kine.Loss{Cause: cause}}).Kind(); got != want {
			t.Errorf("cause %d is of the kind %s, want %s", cause, got, want)
		}
	}
}

func TestASalvageListsEveryLostRevisionButNotEveryDoubt(t *testing.T) {
	report := verdict.SalvageReport{Uncertain: make([]mvcc.Hole, 30), WithheldKeys: []string{"/a", "/b"}}
	report.Lost = make([]mvcc.Hole, 30)
	got := map[verdict.Cause]int{}
	for _, l := range report.Details() {
		got[l.Cause]++
	}
	if want := (map[verdict.Cause]int{verdict.RevisionsLost: 30, verdict.MaybeMissing: 10, verdict.Withheld: 1}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

package snap_test

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
)

func read(t testing.TB, file []byte) snap.Snapshot {
	s, err := snap.Read(bytes.NewReader(file), int64(len(file)))
	fixtures.Must(t, err)
	return s
}

// FuzzSnap reads its input as a whole file, as the part behind the checksum, and as the v2 store inside that.
func FuzzSnap(f *testing.F) {
	for _, seed := range fixtures.Seeds(f) {
		s := read(f, fuzzing.Snap(seed.SnapBody))
		if c, err := s.Store.Contents(); err != nil || len(c.Membership.Members) != 1 {
			f.Fatalf("a seed holds %+v: %v %s", c, err, s.Damage)
		}
		f.Add(fuzzing.Snap(seed.SnapBody))
		f.Add(seed.SnapBody)
		f.Add([]byte(s.Store))
	}
	f.Add([]byte(`{"Root":{"Children":{"0":{"Children":{"removed_members":{"Children":{"a1":{}}}}},"1":{"Children":{"a":{"Path":"/1/a"}}}}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Within(t, fuzzing.Base, len(data), func() {
			for _, store := range []snap.Store{read(t, data).Store, read(t, fuzzing.Snap(data)).Store, data} {
				first, err := store.Contents()
				if again, _ := store.Contents(); err == nil && !reflect.DeepEqual(first.UserKeys, again.UserKeys) {
					t.Fatalf("one store gives the keys %q, and then %q", first.UserKeys, again.UserKeys)
				}
				_, _ = store.WithCluster(store) // an error is an answer; a panic is not
			}
		})
	})
}

package mvcc_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestKeysAreSortedHoweverManyRunsThatTakes(t *testing.T) {
	for _, n := range []int{0, 1, 1000, 1 << 16, 1<<16 + 1, 200_000} {
		pool := mvcc.NewPool("")
		var keys []mvcc.KeyID
		var want, got, merged []string
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
			name := fmt.Sprint("/", i)
			keys, want = append(keys, pool.Intern([]byte(name))), append(want, name)
		}
		slices.Sort(want)
		for key, name := range mvcc.InOrder(pool, slices.Clone(keys), func(key mvcc.KeyID) mvcc.KeyID { return key }) {
			if merged = append(merged, string(name)); string(pool.Key(key)) != string(name) {
				t.Fatalf("%s comes with the name %s", pool.Key(key), name)
			}
		}
		pool.Sort(keys)
		for _, key := range keys {
			got = append(got, string(pool.Key(key)))
		}
		if !slices.Equal(got, want) || !slices.Equal(merged, want) {
			t.Errorf("%d keys are out of order", n)
		}
	}
}

package lists_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
)

func TestListsHoldWhatAMapOfSlicesWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const n = 6
		numbers, want := rapid.SliceOf(rapid.IntRange(0, n-1)).Draw(t, "numbers"), map[int][]int{}
		for item, number := range numbers {
			want[number] = append(want[number], item)
		}
		got := lists.Of(n, func(yield func(int, int) bool) {
			for item, number := range numbers {
				yield(number, item)
			}
		})
		for number := -1; number <= n; number++ {
			if !slices.Equal(got.At(number), want[number]) {
				t.Fatalf("%d has %v, want %v", number, got.At(number), want[number])
			}
		}
	})
}

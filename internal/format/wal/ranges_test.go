package wal_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func TestRangesCoverWhatOneOfTheirWritesDoes(t *testing.T) {
	key := rapid.SliceOfN(rapid.SampledFrom([]byte("\x00abc")), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		var ranges wal.Ranges
		var writes []wal.Write
		for range rapid.IntRange(0, 12).Draw(t, "writes") {
			w := wal.Write{Key: key.Draw(t, "key"), End: key.Draw(t, "end")}
			writes = append(writes, w)
			ranges.Add(w)
		}
		for range 40 {
			asked := key.Draw(t, "asked")
			if want := slices.ContainsFunc(writes, func(w wal.Write) bool { return w.Covers(asked) }); ranges.Covers(asked) != want {
				t.Fatalf("%q is covered: %v, want %v", asked, !want, want)
			}
		}
	})
}

package clock

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// perKey keeps one busy writer from filling a sample.
const perKey = 16

// Latest is when an image was last written, to the second and on the early side. It reads only the newest few hundred rows.
// It is false if they have no timestamp or cannot be read.
func Latest(im *mvcc.Image, ring *kube.Keyring) (time.Time, bool) {
	t := Around(im, ring, im.Revision()).After
	return t, !t.IsZero()
}

// Around bounds the time of a revision from the few hundred rows nearest to it. Before is the earliest time for which a
// choice by time gives that revision or a later one.
func Around(im *mvcc.Image, ring *kube.Keyring, rev etcd.Revision) Span {
	past := len(mvcc.Through(im.Rows, rev))
	// The nearest rows may all be encrypted.
	for size := sampleSize; ; size *= 8 {
		before, after := sample(im.Pool, slices.Backward(im.Rows[:past]), size), sample(im.Pool, slices.All(im.Rows[past:]), size)
		slices.Reverse(before)
		c, err := Read(context.Background(), im.Pool, ring, WritesOf(append(before, after...), Reach{{Last: im.Revision()}}))
		if err != nil {
			return Span{}
		}
		if !c.Empty() || max(len(before), len(after)) < size || size > 8*sampleSize {
			return c.Of(rev)
		}
	}
}

func sample(pool *mvcc.Pool, rows iter.Seq2[int, mvcc.Row], size int) (picked []mvcc.Row) {
	taken := map[mvcc.KeyID]int{}
	for _, row := range rows {
		if taken[row.Key] < perKey && !row.Bump() && !row.Tombstone && kube.IsKey(pool.Key(row.Key)) {
			taken[row.Key]++
			if picked = append(picked, row); len(picked) == size {
				break
			}
		}
	}
	return picked
}

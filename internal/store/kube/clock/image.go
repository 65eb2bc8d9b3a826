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

const (
	// Sample is how many rows on one side of a revision are enough to tell its time.
	Sample = 300
	// perKey keeps one busy writer from filling a sample.
	perKey = 16
)

func holdsObject(pool *mvcc.Pool, row mvcc.Row) bool {
	return !row.Tombstone && !row.Bump() && kube.IsKey(pool.Key(row.Key))
}

// Read makes the clock of some rows of one history, which are in order and may have gaps.
func Read(ctx context.Context, pool *mvcc.Pool, rows []mvcc.Row, ring *kube.Keyring) (*Clock, error) {
	var positions []int32
	for i, row := range rows {
		if holdsObject(pool, row) {
			positions = append(positions, int32(i))
		}
	}
	var log Log
	last, next := map[mvcc.KeyID]*mvcc.Row{}, positions
	decode := func(key, value []byte) Times { return TimesOf(ring, key, value) }
	err := mvcc.Values(ctx, &mvcc.Image{Pool: pool, Rows: rows}, positions, decode, func(t Times) {
		row := &rows[next[0]]
		log.Add(Write{Revision: row.Main, Key: row.Key, Created: row.Create == row.Main, Follows: Follows(last[row.Key], row)}, t)
		last[row.Key], next = row, next[1:]
	})
	return log.Clock(), err
}

// Follows reports whether a row is the version that replaced another. Either may be nil.
func Follows(before, row *mvcc.Row) bool {
	return before != nil && row != nil && before.Create == row.Create && before.Version+1 == row.Version
}

// Latest is when an image was last written, to the second and never too late. It reads only the newest few hundred rows.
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
	for size := Sample; ; size *= 8 {
		before, after := sample(im.Pool, slices.Backward(im.Rows[:past]), size), sample(im.Pool, slices.All(im.Rows[past:]), size)
		slices.Reverse(before)
		c, err := Read(context.Background(), im.Pool, append(before, after...), ring)
		if err != nil {
			return Span{}
		}
		if !c.Empty() || max(len(before), len(after)) < size || size > 8*Sample {
			return c.Of(rev)
		}
	}
}

func sample(pool *mvcc.Pool, rows iter.Seq2[int, mvcc.Row], size int) (picked []mvcc.Row) {
	taken := map[mvcc.KeyID]int{}
	for _, row := range rows {
		if taken[row.Key] < perKey && holdsObject(pool, row) {
			taken[row.Key]++
			if picked = append(picked, row); len(picked) == size {
				break
			}
		}
	}
	return picked
}

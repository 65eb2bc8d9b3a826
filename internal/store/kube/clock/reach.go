package clock

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Stretch is the revisions from First to Last.
type Stretch struct{ First, Last etcd.Revision }

// Reach is the revisions whose states can be rebuilt exactly. Its stretches are in order, with a gap between each two.
type Reach []Stretch

// With adds a stretch.
func (r Reach) With(first, last etcd.Revision) (joined Reach) {
	all := append(slices.Clone(r), Stretch{max(first, 1), last})
	slices.SortFunc(all, func(a, b Stretch) int { return cmp.Compare(a.First, b.First) })
	for _, s := range all {
		if n := len(joined); n > 0 && s.First <= joined[n-1].Last+1 {
			joined[n-1].Last = max(joined[n-1].Last, s.Last)
		} else if s.First <= s.Last {
			joined = append(joined, s)
		}
	}
	return joined
}

// Holds reports whether a revision can be reached.
func (r Reach) Holds(rev etcd.Revision) bool { return rev > 0 && r.floor(rev) == rev }

// floor is the last revision that can be reached, up to a given one, or 0.
func (r Reach) floor(rev etcd.Revision) etcd.Revision {
	for _, s := range slices.Backward(r) {
		if s.First <= rev {
			return min(s.Last, rev)
		}
	}
	return 0
}

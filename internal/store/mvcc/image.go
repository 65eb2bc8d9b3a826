package mvcc

import (
	"iter"
	"maps"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Bucket is one of etcd's small buckets, held whole.
type Bucket map[string][]byte

// Keys lists the bucket's keys in order.
func (b Bucket) Keys() []string { return slices.Sorted(maps.Keys(b)) }

// Image is the contents of a db.
type Image struct {
	Pool *Pool
	// Rows is the key bucket, in order. Images share rows, so none is changed in place.
	Rows []Row
	// Buckets holds all the others.
	Buckets map[string]Bucket
}

// Empty is the state of a cluster before its first entry.
func Empty(pool *Pool) *Image { return &Image{Pool: pool, Buckets: map[string]Bucket{}} }

// Clone copies the image.
func (im *Image) Clone() *Image {
	out := &Image{Pool: im.Pool, Rows: slices.Clip(im.Rows), Buckets: make(map[string]Bucket, len(im.Buckets))}
	for name, b := range im.Buckets {
		out.Buckets[name] = maps.Clone(b)
	}
	return out
}

// Bucket returns a bucket, making it if need be.
func (im *Image) Bucket(name string) Bucket {
	if im.Buckets[name] == nil {
		im.Buckets[name] = Bucket{}
	}
	return im.Buckets[name]
}

// Revision is the store's current revision.
func (im *Image) Revision() etcd.Revision {
	rev := max(1, im.Compacted())
	if n := len(im.Rows); n > 0 {
		rev = max(rev, im.Rows[n-1].Main)
	}
	return rev
}

// Holds reports whether there is a row in a place.
func Holds(rows []Row, p RevKey) bool {
	at := Search(rows, p)
	return at < len(rows) && rows[at].RevKey() == p
}

// Search returns the position of the first row at or after a revision.
func Search(rows []Row, p RevKey) int {
	if len(rows) == 0 || p.Main > rows[len(rows)-1].Main {
		return len(rows)
	}
	// Most revisions have one row, so counting back from the end comes close, and spares a plain search's cache misses.
	from := len(rows) - 1 - int(min(uint64(rows[len(rows)-1].Main-p.Main), uint64(len(rows)-1)))
	to := from
	for step := 1; from > 0 && rows[from-1].RevKey().Compare(p) >= 0; step *= 4 {
		from, to = max(from-step, 0), from
	}
	for step := 1; to < len(rows) && rows[to].RevKey().Compare(p) < 0; step *= 4 {
		from, to = to, min(to+step, len(rows))
	}
	return from + sort.Search(to-from, func(i int) bool { return rows[from+i].RevKey().Compare(p) >= 0 })
}

// Through returns the rows up to and including a revision.
func Through(rows []Row, rev etcd.Revision) []Row {
	return slices.Clip(rows[:sort.Search(len(rows), func(i int) bool { return rows[i].Main > rev })])
}

// newest marks each key's last row.
func newest(pool *Pool, rows []Row) []bool {
	seen, last := memory.Table[bool](pool.Len()), memory.Table[bool](len(rows))
	defer memory.Free(seen)
	for i := len(rows) - 1; i >= 0; i-- {
		last[i], seen[rows[i].Key] = !seen[rows[i].Key], true
	}
	return last
}

// Current finds the row that each key has at the end of some rows.
type Current struct {
	rows []Row
	at   []int32 // by key: the position plus one, or 0
}

// CurrentOf indexes rows. Call Free afterwards.
func CurrentOf(pool *Pool, rows []Row) Current {
	c := Current{rows, memory.Table[int32](pool.Len())}
	for i := range rows {
		if c.at[rows[i].Key] = int32(i + 1); rows[i].Tombstone {
			c.at[rows[i].Key] = 0
		}
	}
	return c
}

// Row returns a key's row, or nil if the key does not exist.
func (c Current) Row(key KeyID) *Row {
	if int(key) >= len(c.at) || c.at[key] == 0 {
		return nil
	}
	return &c.rows[c.at[key]-1]
}

// All yields those rows in revision order.
func (c Current) All(yield func(*Row) bool) {
	for i := range c.rows {
		if c.at[c.rows[i].Key] == int32(i+1) && !yield(&c.rows[i]) {
			return
		}
	}
}

// Free gives back the index.
func (c Current) Free() { memory.Free(c.at) }

// Newest marks each key's last row.
func (im *Image) Newest() []bool { return newest(im.Pool, im.Rows) }

// Compact returns what is left of rows after a compaction at rev.
func Compact(pool *Pool, rows []Row, rev etcd.Revision) []Row {
	old := Through(rows, rev)
	keep := newest(pool, old)
	defer memory.Free(keep)
	n := 0
	for i, row := range old {
		keep[i] = keep[i] && !row.Tombstone
		if keep[i] {
			n++
		}
	}
	if n == len(old) {
		return rows
	}
	out := memory.Empty[Row](n + len(rows) - len(old))
	for i, row := range old {
		if keep[i] {
			out = append(out, row)
		}
	}
	return append(out, rows[len(old):]...)
}

// Discard gives back what Compact or Live has made of some rows, unless that is those very rows.
func Discard(made, from []Row) {
	if len(made) > 0 && &made[0] != &from[0] {
		memory.Free(made)
	}
}

// Compact drops the history before rev, as etcd's compaction does.
func (im *Image) Compact(rev etcd.Revision) {
	im.Rows = Compact(im.Pool, im.Rows, rev)
	im.MarkCompacted(rev)
}

// Live returns the row of each key that exists at a revision, in revision order.
func (im *Image) Live(rev etcd.Revision) []Row {
	rows := Compact(im.Pool, Through(im.Rows, rev), rev)
	if !slices.ContainsFunc(rows, Row.Bump) {
		return rows
	}
	if &rows[0] == &im.Rows[0] {
		rows = memory.Clone(rows)
	}
	return slices.DeleteFunc(rows, Row.Bump)
}

// Summary is the live keys in brief.
type Summary struct {
	Revision etcd.Revision `json:"revision"`
	Keys     int           `json:"keys"`
	Digest   Digest        `json:"digest"`
}

// Summary counts and checksums the live keys.
func (im *Image) Summary() Summary {
	s := Summary{Revision: im.Revision()}
	isLast := im.Newest()
	defer memory.Free(isLast)
	for i, last := range isLast {
		if row := &im.Rows[i]; last && !row.Tombstone && !row.Bump() {
			s.Keys++
			s.Digest += row.Digest()
		}
	}
	return s
}

// Difference is a revision at which two lists of rows differ. A side that has no row there is nil.
type Difference struct{ A, B *Row }

// Differences yields where two lists of rows differ, in order.
func Differences(a, b []Row) iter.Seq[Difference] {
	return func(yield func(Difference) bool) {
		a, b := a, b
		if len(a) > 0 && len(b) > 0 && &a[0] == &b[0] { // images share rows
			shared := min(len(a), len(b))
			a, b = a[shared:], b[shared:]
		}
		for len(a) > 0 || len(b) > 0 {
			var d Difference
			switch {
			case len(b) == 0 || len(a) > 0 && a[0].RevKey().Compare(b[0].RevKey()) < 0:
				d, a = Difference{A: &a[0]}, a[1:]
			case len(a) == 0 || a[0].RevKey() != b[0].RevKey():
				d, b = Difference{B: &b[0]}, b[1:]
			case a[0].Same(b[0]):
				a, b = a[1:], b[1:]
				continue
			default:
				d, a, b = Difference{&a[0], &b[0]}, a[1:], b[1:]
			}
			if !yield(d) {
				return
			}
		}
	}
}

// Diff lists those differences, and counts the rows that are equal.
func Diff(a, b []Row) (diffs []Difference, equal int) {
	return DiffWhere(a, b, func(Difference) bool { return true })
}

// DiffWhere is Diff, but lists only the differences that matter.
func DiffWhere(a, b []Row, matters func(Difference) bool) (diffs []Difference, equal int) {
	equal = len(a)
	for d := range Differences(a, b) {
		if d.A != nil {
			equal--
		}
		if matters(d) {
			diffs = append(diffs, d)
		}
	}
	return diffs, equal
}

// Clash reports whether both sides have a row there.
func (d Difference) Clash() bool { return d.A != nil && d.B != nil }

// Merge joins two lists of rows. Where both have a row, the one from over stays.
func Merge(rows, over []Row) []Row {
	out := memory.Empty[Row](len(rows) + len(over))
	for _, row := range over {
		at := Search(rows, row.RevKey())
		out, rows = append(out, rows[:at]...), rows[at:]
		if len(rows) > 0 && rows[0].RevKey() == row.RevKey() {
			rows = rows[1:]
		}
		out = append(out, row)
	}
	return append(out, rows...)
}

package mvcc

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// Carving is what a scan of every page finds, live or freed.
type Carving struct {
	// Rows holds each row once, in order.
	Rows []Row

	leaves [][]Row
	// gaps are stretches that some branch page shows to have had no leaf.
	gaps []Hole
	// lists holds the copies of the bucket list, newest first.
	lists []*Image
}

// Carve scans every page of the file for leaves.
func (db *DB) Carve(ctx context.Context) (*Carving, error) {
	c := &Carving{}
	var lists [][]bolt.Bucket
	var branches [][]pointer
	leafAt := map[bolt.PageID][]Row{}
	err := db.file.Carve(ctx, func(id bolt.PageID, leaf bool, items []bolt.Item) {
		if !leaf {
			branches = append(branches, pointers(items))
			return
		}
		var rows []Row
		var buckets []bolt.Bucket
		for _, item := range items {
			if b, ok := item.Bucket(); ok {
				buckets = append(buckets, b)
			} else if row, name, flaw := db.row(item); flaw == "" {
				row.Key = db.Pool.Intern(name)
				rows = append(rows, row)
			}
		}
		if len(rows) > 0 {
			c.leaves, leafAt[id] = append(c.leaves, rows), rows
		}
		if len(buckets) > 0 {
			lists = append(lists, buckets)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, buckets := range lists {
		list := &DB{Image: Empty(db.Pool)}
		tree := db.file.Tree(bolt.Meta{HighWater: db.file.Pages()})
		for _, b := range buckets {
			if b.Name != KeyBucket {
				if err := list.loadSmall(tree, b); err != nil {
					return nil, err
				}
			}
		}
		c.lists = append(c.lists, list.Image)
	}
	slices.SortStableFunc(c.lists, func(a, b *Image) int {
		return cmp.Or(cmp.Compare(b.Index(), a.Index()), cmp.Compare(b.Compacted(), a.Compacted()), cmp.Compare(b.Finished(), a.Finished()))
	})
	c.Rows, c.gaps = distinct(slices.Concat(c.leaves...)), gapsBetween(branches, leafAt)
	return c, nil
}

// pointer is one element of a branch of the key bucket.
type pointer struct {
	first RevKey
	child bolt.PageID
}

func pointers(items []bolt.Item) (out []pointer) {
	for _, item := range items {
		if len(item.Key) >= revisionLen {
			out = append(out, pointer{DecodeRevKey(item.Key), item.Child()})
		}
	}
	return out
}

// gapsBetween finds the stretches between neighbours in a branch, live or stale, whose leaves are both still there.
func gapsBetween(branches [][]pointer, leafAt map[bolt.PageID][]Row) []Hole {
	intact := func(p pointer) bool { return len(leafAt[p.child]) > 0 && leafAt[p.child][0].RevKey() == p.first }
	seen := map[Hole]bool{}
	for _, branch := range branches {
		for i := 1; i < len(branch); i++ {
			if intact(branch[i-1]) && intact(branch[i]) {
				left := leafAt[branch[i-1].child]
				seen[Hole{left[len(left)-1].RevKey(), branch[i].first}] = true
			}
		}
	}
	return slices.Collect(maps.Keys(seen))
}

// distinct sorts rows and keeps one for each place: the version found most often, should copies differ.
func distinct(rows []Row) []Row {
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(a.RevKey().Compare(b.RevKey()), cmp.Compare(a.Sum, b.Sum)) })
	out, best := rows[:0], 0
	for len(rows) > 0 {
		row, n := rows[0], 1
		for n < len(rows) && rows[n].Same(row) {
			n++
		}
		switch last := len(out) - 1; {
		case last < 0 || out[last].RevKey() != row.RevKey():
			out, best = append(out, row), n
		case n > best:
			out[last], best = row, n
		}
		rows = rows[n:]
	}
	return out
}

// Salvage says how far a salvaged image can be trusted.
type Salvage struct {
	// Proven counts the rows that the tree still leads to, and Inferred those taken from loose pages.
	Proven   int `json:"proven_rows"`
	Inferred int `json:"inferred_rows"`
	// Lost lists revisions of which no row was found. Below the compact revision such a gap is normal, so none shows.
	Lost []Hole `json:"lost,omitempty"`
	// MaybeDeleted keys were restored from a stale page. A compaction may have dropped their tombstones.
	MaybeDeleted []KeyID `json:"-"`
	// Withheld keys were found on stale pages only, where all the evidence says that they had been deleted.
	Withheld []KeyID `json:"-"`
	// Guessed names the small buckets that were taken from the newest loose copy.
	Guessed []string `json:"guessed_buckets,omitempty"`
}

// Salvage fills the db's holes from loose pages.
func (db *DB) Salvage(ctx context.Context) (*Image, Salvage, error) {
	c, err := db.Carve(ctx)
	if err != nil {
		return nil, Salvage{}, err
	}
	im, report := db.Clone(), Salvage{Proven: len(db.Rows), Guessed: db.Lost}
	for _, name := range db.Lost {
		for _, list := range c.lists {
			if list.Buckets[name] != nil {
				for key, value := range list.Buckets[name] {
					if im.Bucket(name)[key] == nil {
						im.Bucket(name)[key] = value
					}
				}
				break
			}
		}
	}
	if len(db.Suspect) > 0 {
		c.leaves = append(c.leaves, slices.Collect(slices.Chunk(db.Suspect, 1))...)
	}
	all := Merge(distinct(slices.Concat(c.Rows, db.Suspect)), db.Rows)
	fates := judgeRows(im, all, c, db.Holes)
	leafLost := db.lostLeaves()
	var found []Row
	var doubted []bool
	for i, row := range all {
		switch v := fates[i]; {
		case !InHoles(db.Holes, row.RevKey()), v == dead:
		case v == onStaleLeaf && !leafLost:
			report.Withheld = append(report.Withheld, row.Key)
		default:
			found, doubted = append(found, row), append(doubted, v == onStaleLeaf || leafLost && row.Main <= im.Compacted())
		}
	}
	im.Rows, report.Inferred = Merge(Merge(im.Rows, found), db.logged), len(found)
	last := newest(im.Pool, im.Rows)
	for i, row := range found {
		if doubted[i] && !row.Tombstone && last[Search(im.Rows, row.RevKey())] {
			report.MaybeDeleted = append(report.MaybeDeleted, row.Key)
		}
	}
	present := map[KeyID]bool{}
	for _, row := range im.Rows {
		present[row.Key] = true
	}
	report.Withheld = slices.DeleteFunc(report.Withheld, func(id KeyID) bool { return present[id] })
	report.Lost = missingRevisions(im)
	im.mendHistory()
	return im, report, nil
}

// lostLeaves reports whether leaves themselves were destroyed, and not just the way to them.
func (db *DB) lostLeaves() bool {
	truncated := slices.ContainsFunc(db.Damage, func(d bolt.Damage) bool { return d.Kind == bolt.Missing })
	return len(db.Rows) > 0 || len(db.Suspect) > 0 || truncated
}

// fate is what the loose pages show of one row.
type fate uint8

const (
	onStaleLeaf fate = iota
	onCleanLeaf
	dead
)

// judgeRows tells live rows from those that a compaction removed. Rows are only ever appended or removed, so a leaf
// that steps over a row proves that the row was removed, and a leaf that holds a removed row is stale.
func judgeRows(im *Image, all []Row, c *Carving, holes []Hole) []fate {
	fates := make([]fate, len(all))
	compacted := im.Finished()
	old := Through(all, compacted)
	for i, last := range newest(im.Pool, old) {
		if !last || old[i].Tombstone && old[i].Main < compacted {
			fates[i] = dead
		}
	}
	for _, row := range old {
		outside := !InHoles(holes, row.RevKey())
		if at := Search(im.Rows, row.RevKey()); outside && (at == len(im.Rows) || im.Rows[at].RevKey() != row.RevKey()) {
			fates[Search(all, row.RevKey())] = dead
		}
	}
	for _, leaf := range c.leaves {
		for i := 1; i < len(leaf); i++ {
			for at := Search(all, leaf[i-1].RevKey()) + 1; at < len(old) && all[at].RevKey().Compare(leaf[i].RevKey()) < 0; at++ {
				fates[at] = dead
			}
		}
	}
	// No leaf steps over a row that was removed from the edge of one, but the branch above its neighbours does.
	skipped := make([]bool, len(all))
	for _, gap := range c.gaps {
		for at := Search(all, gap.After) + 1; at < len(old) && gap.Holds(all[at].RevKey()); at++ {
			skipped[at] = true
		}
	}
	for _, leaf := range c.leaves {
		stale := slices.ContainsFunc(leaf, func(row Row) bool {
			return fates[Search(all, row.RevKey())] == dead && (!row.Tombstone || row.Main != compacted)
		})
		for _, row := range leaf {
			if at := Search(all, row.RevKey()); fates[at] != dead && (!stale && !skipped[at] || row.Main > compacted) {
				fates[at] = onCleanLeaf
			}
		}
	}
	return fates
}

func missingRevisions(im *Image) []Hole {
	var lost []Hole
	last := RevKey{Main: max(im.Compacted(), 1)}
	for _, row := range im.Rows[len(Through(im.Rows, last.Main)):] {
		if row.Main > last.Main+1 && !row.Bump() {
			lost = append(lost, Hole{last, row.RevKey()})
		}
		last = row.RevKey()
	}
	return lost
}

// mendHistory makes a salvaged image one that etcd could have written: history with gaps is compacted away, and
// every key's lease exists.
func (im *Image) mendHistory() {
	probe := &DB{Image: im.Clone()}
	probe.Rows = slices.Clone(probe.Rows)
	probe.checkHistory()
	probe.dropUnswept()
	if !probe.Whole() {
		im.Compact(im.Revision())
	}
	im.AdoptOrphans(im.Revision())
}

// orphanTTL is the life, in seconds, of a lease whose own TTL is not known. It is the one that Kubernetes gives events.
const orphanTTL = 3600

// AdoptOrphans grants a lease for each key, live at rev, whose lease does not exist. It returns how many it granted.
func (im *Image) AdoptOrphans(rev etcd.Revision) int {
	granted := 0
	for _, row := range im.Live(rev) {
		if row.Lease != 0 && !im.HasLease(row.Lease) {
			im.Grant(row.Lease, orphanTTL)
			granted++
		}
	}
	return granted
}

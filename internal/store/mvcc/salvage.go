package mvcc

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// Salvage says how far a salvaged image can be trusted.
type Salvage struct {
	// Proven counts the rows that the tree still leads to, and Inferred those taken from loose pages.
	Proven   int `json:"proven_rows"`
	Inferred int `json:"inferred_rows"`
	// Lost lists revisions of which no row was found. Below the compact revision such a gap is normal, so none shows.
	Lost []Hole `json:"lost,omitempty"`
	// MaybeDeleted keys are kept though they may have been deleted, and Withheld ones are left out since they most likely
	// were. A rebuild fills both in.
	MaybeDeleted []KeyID `json:"-"`
	Withheld     []KeyID `json:"-"`
	// Guessed names the small buckets that were taken from the newest loose copy.
	Guessed []string `json:"guessed_buckets,omitempty"`
}

// Remains is all that can be found of one db, in its tree and on its loose pages.
type Remains struct {
	// Image has the tree's rows, and in its holes those that the loose pages do not speak against. Its history may have
	// gaps, so etcd could not start on it.
	*Image
	Report Salvage
	// Tree holds the rows that the tree leads to or that the log shows it must have. Loose holds the file's others.
	Tree, Loose []Row
	Holes       []Hole
	// LeavesLost is set if leaves themselves were destroyed, and not just the way to them.
	LeavesLost bool
	// MostlyGone is set if under a tenth of the pages that the db has ever used can be found. A freed page keeps its rows.
	MostlyGone bool

	carving *Carving
}

// Salvage reads every page of the db, and fills its holes from the loose ones.
func (db *DB) Salvage(ctx context.Context) (*Remains, error) {
	tree := Overlay(db.Rows, db.logged)
	c, err := db.carve(ctx, tree)
	if err != nil {
		return nil, err
	}
	r := &Remains{Image: db.Clone(), Tree: tree, Loose: c.Rows, Holes: db.Holes, LeavesLost: db.lostLeaves(c), carving: c}
	r.MostlyGone = 10*c.pages*int64(db.file.PageSize) < db.Allocated
	if err := r.guessBuckets(db); err != nil {
		return nil, err
	}
	for i := range db.Suspect {
		c.addSpot(&db.Suspect[i])
		c.endLeaf(len(c.spots) - 1)
	}
	if len(db.Suspect) > 0 {
		r.Loose = slices.DeleteFunc(distinct(memory.Append(r.Loose, db.Suspect...)), r.InTree)
	}

	var found []Row
	if slices.ContainsFunc(r.Loose, func(row Row) bool { return InHoles(r.Holes, row.RevKey()) }) {
		found = r.looseInHoles()
	}
	r.Rows = Overlay(r.Tree, found)
	r.Report = Salvage{Proven: len(db.Rows), Inferred: len(found), Lost: missingRevisions(r.Image), Guessed: db.Lost}
	return r, nil
}

// looseInHoles returns the loose rows that lie in a hole, and may be live.
func (r *Remains) looseInHoles() (found []Row) {
	all := Overlay(r.Loose, r.Tree)
	fates, finder := r.Judge(all), finder{rows: all}
	for _, row := range r.Loose {
		at, _ := finder.find(row.RevKey())
		mayBeLive := fates[at] == OnCleanLeaf || fates[at] == OnNoLeaf || fates[at] == OnStaleLeaf && r.LeavesLost
		if mayBeLive && InHoles(r.Holes, row.RevKey()) {
			found = memory.Append(found, row)
		}
	}
	if memory.Free(fates); len(r.Tree) > 0 {
		memory.Free(all)
	}
	return found
}

// Overlay is Merge, but makes no copy if one of the lists is empty.
func Overlay(rows, over []Row) []Row {
	switch {
	case len(over) == 0:
		return slices.Clip(rows)
	case len(rows) == 0:
		return slices.Clip(over)
	}
	return Merge(rows, over)
}

// InTree reports whether the tree has a row in the same place.
func (r *Remains) InTree(row Row) bool { return Holds(r.Tree, row.RevKey()) }

// guessBuckets completes each small bucket that a db has lost from its newest loose copy.
func (r *Remains) guessBuckets(db *DB) error {
	type list struct {
		buckets []bolt.Bucket
		meta    *Image
	}
	var lists []list
	for _, buckets := range r.carving.lists {
		meta, err := db.looseBucket(buckets, MetaBucket)
		if err != nil {
			return err
		}
		lists = append(lists, list{buckets, meta})
	}
	slices.SortStableFunc(lists, func(x, y list) int {
		a, b := x.meta, y.meta
		return cmp.Or(cmp.Compare(b.Index(), a.Index()), cmp.Compare(b.Compacted(), a.Compacted()), cmp.Compare(b.Finished(), a.Finished()))
	})
	for _, name := range db.Lost {
		named := func(b bolt.Bucket) bool { return b.Name == name }
		at := slices.IndexFunc(lists, func(l list) bool { return slices.ContainsFunc(l.buckets, named) })
		if at < 0 || name == KeyBucket {
			continue
		}
		newest, err := db.looseBucket(lists[at].buckets, name)
		if err != nil {
			return err
		}
		bucket := r.Bucket(name)
		for key, value := range newest.Buckets[name] {
			if bucket[key] == nil {
				bucket[key] = value
			}
		}
	}
	return nil
}

// looseBucket reads one small bucket of a copy of the bucket list. If it has pages of its own, the buckets before it are
// walked first, since a page that has been used again belongs to the first that reaches it.
func (db *DB) looseBucket(buckets []bolt.Bucket, name string) (*Image, error) {
	list := &DB{}
	for _, alone := range []bool{true, false} {
		tree := db.file.Tree(bolt.Meta{HighWater: db.file.Pages()})
		list.Image = Empty(db.Pool)
		unwalked := tree.InUse()
		for _, b := range buckets {
			var err error
			if b.Name == name {
				err = list.loadSmall(tree, b)
			} else if !alone && b.Name < name && b.Name != KeyBucket {
				_, err = tree.Walk(b, func(bolt.Item) {})
			}
			if err != nil {
				return nil, err
			}
		}
		if tree.InUse() == unwalked {
			break
		}
	}
	return list.Image, nil
}

func (db *DB) lostLeaves(c *Carving) bool {
	if db.file.Carved {
		return true // any of its pages may have been overwritten
	}
	branches, others, wasBranch := 0, 0, c.lostBranches(db.Holes)
	for _, d := range db.Damage {
		switch {
		case d.Kind == bolt.Missing:
			return true
		case d.Bucket != KeyBucket:
		case wasBranch[d.Page]:
			branches++
		default:
			others++
		}
	}
	onlyRoot, onlyBranches := len(db.Rows) == 0, others == 0 && branches >= len(db.Holes)
	return len(db.Suspect) > 0 || !onlyRoot && !onlyBranches
}

// Fate is what a db's pages show of one row.
type Fate uint8

// The fates.
const (
	// OnNoLeaf: no page has the row, and none speaks against it.
	OnNoLeaf Fate = iota
	// OnCleanLeaf: a leaf has it that shows no sign of being out of date.
	OnCleanLeaf
	// OnStaleLeaf: only leaves that are out of date have it, or a branch leaves no room for it.
	OnStaleLeaf
	// Dead: a compaction has removed it, so its key had been changed or deleted by then.
	Dead
)

// Judge tells live rows from those that a compaction removed. all is in order, and has every row of the db among others.
// Rows are only ever appended or removed, so a leaf that steps over a row proves that the row was removed, and a leaf
// that holds a removed row is stale.
func (r *Remains) Judge(all []Row) []Fate {
	fates := memory.Table[Fate](len(all))
	compacted, c := r.Finished(), r.carving
	old := Through(all, compacted)
	isLast := newest(r.Pool, old)
	defer memory.Free(isLast)
	for i, last := range isLast {
		if !last || old[i].Tombstone && old[i].Main < compacted {
			fates[i] = Dead
		}
	}
	reach := compacted
	if n := len(r.Tree); n > 0 {
		reach = max(reach, r.Tree[n-1].Main)
	}
	inTree := finder{rows: r.Tree}
	for i := range Through(all, reach) {
		if _, found := inTree.find(all[i].RevKey()); !found && !InHoles(r.Holes, all[i].RevKey()) {
			fates[i] = Dead
		}
	}
	for at := range between(old, c.steps()) {
		fates[at] = Dead
	}
	// No leaf steps over a row that was removed from the edge of one, but the branch above its neighbours does.
	skipped := memory.Table[bool](len(all))
	defer memory.Free(skipped)
	for at := range between(old, c.gaps()) {
		skipped[at], fates[at] = true, max(fates[at], OnStaleLeaf)
	}
	inAll := finder{rows: all}
	var positions []int
	for _, extent := range c.leaves {
		leaf, stale := c.spots[extent.from:extent.to], false
		positions = positions[:0]
		for _, row := range leaf {
			at, _ := inAll.find(row.place())
			positions, stale = append(positions, at), stale || fates[at] == Dead && (!row.tombstone || row.main != compacted)
		}
		for i, at := range positions {
			switch {
			case fates[at] == Dead:
			case !stale && !skipped[at], leaf[i].main > compacted:
				fates[at] = OnCleanLeaf
			case fates[at] == OnNoLeaf:
				fates[at] = OnStaleLeaf
			}
		}
	}
	return fates
}

// steps yields the stretches between neighbours on a leaf.
func (c *Carving) steps() iter.Seq[Hole] {
	return func(yield func(Hole) bool) {
		for _, leaf := range c.leaves {
			for i := leaf.from + 1; i < leaf.to; i++ {
				if !yield(Hole{c.spots[i-1].place(), c.spots[i].place()}) {
					return
				}
			}
		}
	}
}

// between yields, once each, the positions of the rows inside some stretches, each of which starts at one of the rows or
// past them all. However much the stretches overlap, it passes over the rows only once.
func between(rows []Row, stretches iter.Seq[Hole]) iter.Seq[int] {
	return func(yield func(int) bool) {
		// ends has the furthest end of the stretches that start at each row.
		ends, finder := memory.Table[int32](len(rows)), finder{rows: rows}
		defer memory.Free(ends)
		for h := range stretches {
			if from, _ := finder.find(h.After); from+1 < len(rows) && h.Holds(rows[from+1].RevKey()) {
				ends[from+1] = max(ends[from+1], int32(Search(rows, h.Before)))
			}
		}
		var end int32
		for at := range rows {
			if end = max(end, ends[at]); int32(at) < end && !yield(at) {
				return
			}
		}
	}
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

// Coherent reports whether etcd could have written the image's history.
func (im *Image) Coherent() bool {
	probe := &DB{Image: im}
	probe.findSkips()
	for range im.unswept {
		return false
	}
	return probe.Whole() && len(im.brokenChains()) == 0
}

// OrphanTTL is the life, in seconds, of a lease whose own TTL is not known. It is the one that Kubernetes gives events.
const OrphanTTL = 3600

// AdoptOrphans grants a lease for each key, live at rev, whose lease does not exist. It returns how many it granted.
func (im *Image) AdoptOrphans(rev etcd.Revision) int {
	granted, current := 0, CurrentOf(im.Pool, Through(im.Rows, rev))
	defer current.Free()
	for row := range current.All {
		if row.Lease != 0 && !im.HasLease(row.Lease) {
			im.Grant(row.Lease, OrphanTTL)
			granted++
		}
	}
	return granted
}

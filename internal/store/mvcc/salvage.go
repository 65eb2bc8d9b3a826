package mvcc

import (
	"context"
	"slices"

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
	c, err := db.Carve(ctx)
	if err != nil {
		return nil, err
	}
	c.leaves = append(c.leaves, slices.Collect(slices.Chunk(db.Suspect, 1))...)
	r := &Remains{Image: db.Clone(), Tree: Merge(db.Rows, db.logged), Holes: db.Holes, LeavesLost: db.lostLeaves(c), carving: c}
	r.MostlyGone = 10*c.pages*int64(db.file.PageSize) < db.Allocated
	r.guessBuckets(db.Lost)
	r.Loose = slices.DeleteFunc(distinct(slices.Concat(c.Rows, db.Suspect)), r.InTree)

	all := Merge(r.Loose, r.Tree)
	var found []Row
	for i, fate := range r.Judge(all) {
		mayBeLive := fate == OnCleanLeaf || fate == OnNoLeaf || fate == OnStaleLeaf && r.LeavesLost
		if mayBeLive && InHoles(r.Holes, all[i].RevKey()) && !r.InTree(all[i]) {
			found = append(found, all[i])
		}
	}
	r.Rows = Merge(r.Tree, found)
	r.Report = Salvage{Proven: len(db.Rows), Inferred: len(found), Lost: missingRevisions(r.Image), Guessed: db.Lost}
	return r, nil
}

// InTree reports whether the tree has a row in the same place.
func (r *Remains) InTree(row Row) bool { return Holds(r.Tree, row.RevKey()) }

// guessBuckets completes each of some small buckets from its newest loose copy.
func (r *Remains) guessBuckets(lost []string) {
	for _, name := range lost {
		at := slices.IndexFunc(r.carving.lists, func(list *Image) bool { return list.Buckets[name] != nil })
		if at < 0 {
			continue
		}
		bucket := r.Bucket(name)
		for key, value := range r.carving.lists[at].Buckets[name] {
			if bucket[key] == nil {
				bucket[key] = value
			}
		}
	}
}

func (db *DB) lostLeaves(c *Carving) bool {
	if db.file.Carved {
		return true // any of its pages may have been overwritten
	}
	branches, others := 0, 0
	for _, d := range db.Damage {
		switch {
		case d.Kind == bolt.Missing:
			return true
		case d.Bucket != KeyBucket:
		case c.wasBranch(d.Page, db.Holes):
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
	fates := make([]Fate, len(all))
	compacted := r.Finished()
	old := Through(all, compacted)
	for i, last := range newest(r.Pool, old) {
		if !last || old[i].Tombstone && old[i].Main < compacted {
			fates[i] = Dead
		}
	}
	reach := compacted
	if n := len(r.Tree); n > 0 {
		reach = max(reach, r.Tree[n-1].Main)
	}
	for i, row := range Through(all, reach) {
		if !InHoles(r.Holes, row.RevKey()) && !r.InTree(row) {
			fates[i] = Dead
		}
	}
	for _, leaf := range r.carving.leaves {
		for i := 1; i < len(leaf); i++ {
			for at := Search(all, leaf[i-1].RevKey()) + 1; at < len(old) && all[at].RevKey().Compare(leaf[i].RevKey()) < 0; at++ {
				fates[at] = Dead
			}
		}
	}
	// No leaf steps over a row that was removed from the edge of one, but the branch above its neighbours does.
	skipped := make([]bool, len(all))
	for _, gap := range r.carving.gaps {
		for at := Search(all, gap.After) + 1; at < len(old) && gap.Holds(all[at].RevKey()); at++ {
			skipped[at], fates[at] = true, max(fates[at], OnStaleLeaf)
		}
	}
	for _, leaf := range r.carving.leaves {
		stale := slices.ContainsFunc(leaf, func(row Row) bool {
			return fates[Search(all, row.RevKey())] == Dead && (!row.Tombstone || row.Main != compacted)
		})
		for _, row := range leaf {
			switch at := Search(all, row.RevKey()); {
			case fates[at] == Dead:
			case !stale && !skipped[at], row.Main > compacted:
				fates[at] = OnCleanLeaf
			case fates[at] == OnNoLeaf:
				fates[at] = OnStaleLeaf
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

// Coherent reports whether etcd could have written the image's history.
func (im *Image) Coherent() bool {
	probe := &DB{Image: im.Clone()}
	probe.Rows = slices.Clone(probe.Rows)
	probe.checkHistory()
	probe.dropUnswept()
	return probe.Whole()
}

// OrphanTTL is the life, in seconds, of a lease whose own TTL is not known. It is the one that Kubernetes gives events.
const OrphanTTL = 3600

// AdoptOrphans grants a lease for each key, live at rev, whose lease does not exist. It returns how many it granted.
func (im *Image) AdoptOrphans(rev etcd.Revision) int {
	granted := 0
	for _, row := range im.Live(rev) {
		if row.Lease != 0 && !im.HasLease(row.Lease) {
			im.Grant(row.Lease, OrphanTTL)
			granted++
		}
	}
	return granted
}

package mvcc

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// Hole is a stretch of the key bucket whose rows are lost or cannot be trusted. Both ends are outside it.
type Hole struct {
	After  RevKey `json:"after"`
	Before RevKey `json:"before"`
}

// Holds reports whether a revision is inside the hole.
func (h Hole) Holds(p RevKey) bool { return h.After.Compare(p) < 0 && p.Compare(h.Before) < 0 }

// InHoles reports whether a revision is inside one of the holes, which are in order.
func InHoles(holes []Hole, p RevKey) bool {
	at := sort.Search(len(holes), func(i int) bool { return p.Compare(holes[i].Before) < 0 })
	return at < len(holes) && holes[at].Holds(p)
}

// BadRow is a row that is not as etcd writes it.
type BadRow struct {
	Revision etcd.Revision `json:"revision"`
	Offset   int64         `json:"offset"`
	Kind     DamageKind    `json:"flaw"`
}

func (b BadRow) String() string {
	return fmt.Sprintf("revision %d (offset %d): %s", b.Revision, b.Offset, b.Kind)
}

// BucketSize is the weight of one bucket.
type BucketSize struct {
	Name    string `json:"name"`
	Entries int    `json:"entries"`
	Bytes   int64  `json:"bytes"`
}

// Condition is what reading one commit of a db found out about the file.
type Condition struct {
	// InUse is the size of the pages that the tree reaches. Allocated adds the free ones.
	InUse      int64         `json:"in_use"`
	Allocated  int64         `json:"allocated"`
	Sizes      []BucketSize  `json:"buckets"`
	Damage     []bolt.Damage `json:"damage,omitempty"`
	BadRows    []BadRow      `json:"bad_rows,omitempty"`
	BadRecords []BadRecord   `json:"bad_records,omitempty"`
	Holes      []Hole        `json:"holes,omitempty"`
	// Lost names the small buckets that could not be read whole.
	Lost []string `json:"lost_buckets,omitempty"`
}

// Whole reports whether all the data could be read. A bad freelist hides none.
func (c *Condition) Whole() bool { return len(c.Holes) == 0 && len(c.Lost) == 0 }

// DB is one commit of a db file.
type DB struct {
	*Image
	Condition
	// Suspect holds rows from inside the holes that decode but cannot be trusted.
	Suspect []Row
	// Summed is set at that depth.
	Summed RowsSum

	file   *bolt.File
	fileID uint16
	// keyRoot is the top of the key bucket's tree.
	keyRoot bolt.PageID
	// logged holds rows from inside the holes that are known from the log.
	logged []Row
}

// Depth is how much of a db to read.
type Depth int

// The depths. Heads reads a few pages, and leaves the image with no row but the revision of the last. Summed leaves
// it so too, but checks every page, and takes a checksum of the rows.
const (
	Heads Depth = iota
	Everything
	Summed
)

// Load reads one commit of a db. With an invalid meta, the result is one hole. It fails only when reading does.
func Load(ctx context.Context, pool *Pool, r io.ReaderAt, f *bolt.File, meta bolt.Meta, depth Depth) (*DB, error) {
	db := &DB{Image: Empty(pool), file: f, fileID: pool.addFile(file{r, wholeRows})}
	tree := f.Tree(meta)
	var buckets []bolt.Bucket
	var whole bool
	var err error
	if meta.Valid {
		if buckets, whole, err = tree.Buckets(); err != nil {
			return nil, err
		}
	}
	for _, b := range buckets {
		switch {
		case b.Name != KeyBucket:
			err = db.loadSmall(tree, b)
		case depth == Heads:
			err = db.loadLastRow(tree, b)
		case depth == Summed:
			err = db.sumRows(ctx, tree, b)
		default:
			db.keyRoot = tree.Root(b)
			err = db.loadRows(ctx, tree, b)
		}
		if err != nil {
			return nil, err
		}
	}
	var stale []bolt.Damage
	if whole && len(buckets) == 0 && meta.HighWater > newFilePages {
		whole, stale = false, []bolt.Damage{f.Damage(meta.Root, "", bolt.Stale)}
	}
	// A bucket is absent from a db that etcd has only just made. Beside one that etcd never makes, its name has rotted.
	strange := slices.ContainsFunc(buckets, func(b bolt.Bucket) bool { return !slices.Contains(Buckets, b.Name) })
	for _, name := range Buckets {
		switch {
		case whole && !strange || slices.ContainsFunc(buckets, func(b bolt.Bucket) bool { return b.Name == name }):
		case name == KeyBucket:
			db.Holes = []Hole{{Before: End}}
		default:
			db.Lost = append(db.Lost, name)
		}
	}
	if depth != Heads && meta.Valid {
		if err := tree.CheckFreelist(); err != nil {
			return nil, err
		}
	}
	if depth == Everything && meta.Valid {
		if db.Whole() {
			db.checkHistory()
		} else {
			db.findSkips()
		}
		db.dropUnswept()
	}
	db.Damage, db.InUse, db.Allocated = tree.Damage(), tree.InUse(), int64(meta.HighWater)*int64(f.PageSize)
	if depth == Everything && len(db.Damage) > 0 {
		fatal, err := f.Rejections(ctx, meta)
		if err != nil {
			return nil, err
		}
		for _, d := range fatal {
			if !slices.ContainsFunc(db.Damage, func(known bolt.Damage) bool { return known.Page == d.Page && known.Kind == d.Kind }) {
				db.Damage = append(db.Damage, d)
			}
		}
	}
	db.Damage = append(db.Damage, stale...)
	return db, nil
}

// newFilePages is more than a file takes before its first bucket: four pages, and a few for a freelist that has moved.
const newFilePages = 8

func (db *DB) loadSmall(tree *bolt.Tree, b bolt.Bucket) error {
	bucket, size, sound := db.Bucket(b.Name), BucketSize{Name: b.Name}, true
	whole, err := tree.Walk(b, func(item bolt.Item) {
		size.Entries++
		size.Bytes += int64(len(item.Key) + len(item.Value))
		if decodes, sensible := checkRecord(b.Name, string(item.Key), item.Value); !decodes || !sensible {
			sound, db.BadRecords = false, append(db.BadRecords, BadRecord{b.Name, !decodes})
			return
		}
		bucket[string(item.Key)] = append([]byte{}, item.Value...)
	})
	db.Sizes = append(db.Sizes, size)
	if !whole || !sound {
		db.Lost = append(db.Lost, b.Name)
	}
	return err
}

func (db *DB) loadLastRow(tree *bolt.Tree, b bolt.Bucket) error {
	key, ok, err := tree.LastKey(b)
	if len(key) >= revisionLen {
		db.Rows = []Row{{Main: DecodeRevKey(key).Main, Key: db.Pool.Intern(nil)}}
	} else if !ok {
		db.Holes = []Hole{{Before: End}}
	}
	return err
}

// maxBadRows keeps the report of a ruined file short.
const maxBadRows = 1000

func (db *DB) distrust(row Row, flaw DamageKind) {
	if flaw == "" || flaw == BadChain || flaw == Unswept {
		db.Suspect = append(db.Suspect, row)
	}
	if flaw != "" && len(db.BadRows) < maxBadRows {
		db.BadRows = append(db.BadRows, BadRow{row.Main, row.offset, flaw})
	}
}

// setRows keeps the sound rows, and turns each run of zero rows into a hole.
func (db *DB) setRows(rows []Row) {
	db.Rows = rows[:0]
	var last RevKey
	open := false
	for _, row := range rows {
		if row.Main == 0 || row.Dropped || row.RevKey().Compare(last) <= 0 {
			open = true
			continue
		}
		if open {
			db.Holes = append(db.Holes, Hole{last, row.RevKey()})
		}
		db.Rows, last, open = append(db.Rows, row), row.RevKey(), false
	}
	if open {
		db.Holes = append(db.Holes, Hole{last, End})
	}
}

// checkHistory holds the rows above the compact revision to etcd's rules: no revision is skipped, and each row of a
// key follows from the one before.
func (db *DB) checkHistory() {
	db.findSkips()
	if len(db.Holes) > 0 {
		return // skipped revisions explain any break
	}
	broken := db.brokenChains()
	for _, i := range broken {
		db.distrust(db.Rows[i], BadChain)
		db.Rows[i] = Row{}
	}
	if len(broken) > 0 {
		db.setRows(db.Rows)
	}
}

// brokenChains returns the positions of the rows, above the compact revision, that do not follow from their key's last.
func (im *Image) brokenChains() []int {
	compacted := im.Compacted()
	previous := memory.Table[int32](im.Pool.Len()) // position+1
	defer memory.Free(previous)
	var broken, before []int
	for i, row := range im.Rows {
		var prior Row
		at := int(previous[row.Key]) - 1
		previous[row.Key] = int32(i + 1)
		if row.Main <= compacted {
			continue
		}
		if at >= 0 {
			prior = im.Rows[at]
		}
		existed := at >= 0 && !prior.Tombstone
		if !row.Bump() && !follows(prior, existed, row) {
			broken = append(broken, i)
			if existed && prior.Main <= compacted {
				before = append(before, at)
			}
		}
	}
	if len(broken) == 1 {
		return append(broken, before...) // nothing says which of the two is wrong
	}
	return broken
}

// findSkips makes a hole wherever revisions above the compact revision are missing, and no hole says so yet.
func (db *DB) findSkips() {
	if slices.Contains(db.Lost, MetaBucket) {
		return
	}
	last := RevKey{Main: max(db.Compacted(), 1)}
	var skips []Hole
	for i := len(Through(db.Rows, db.Compacted())); i < len(db.Rows); i++ {
		here := db.Rows[i].RevKey()
		next := here == RevKey{last.Main + 1, 0} || here == RevKey{last.Main, last.Sub + 1} || db.Rows[i].Bump()
		last = here
		if next {
			continue
		}
		// The gap reaches back to the row before, since rows that the compaction kept may have gone with the others.
		if !InHoles(db.Holes, RevKey{here.Main, here.Sub - 1}) {
			db.distrust(db.Rows[i], Skipped)
			skips = append(skips, db.gapAt(i))
		}
	}
	db.addHoles(skips)
}

// gapAt is the stretch between the row at a position and the one before.
func (db *DB) gapAt(i int) Hole {
	gap := Hole{Before: End}
	if i > 0 {
		gap.After = db.Rows[i-1].RevKey()
	}
	if i < len(db.Rows) {
		gap.Before = db.Rows[i].RevKey()
	}
	return gap
}

// addHoles keeps the holes in order, and joins those that overlap.
func (db *DB) addHoles(more []Hole) {
	all := slices.Concat(db.Holes, more)
	slices.SortFunc(all, func(a, b Hole) int { return a.After.Compare(b.After) })
	db.Holes = nil
	for _, h := range all {
		last := len(db.Holes) - 1
		if last < 0 || db.Holes[last].Before.Compare(h.After) <= 0 {
			db.Holes = append(db.Holes, h)
		} else if db.Holes[last].Before.Compare(h.Before) < 0 {
			db.Holes[last].Before = h.Before
		}
	}
}

func follows(prior Row, existed bool, row Row) bool {
	switch {
	case row.Tombstone:
		return existed
	case existed:
		return row.Create == prior.Create && row.Version == prior.Version+1
	}
	return row.Version == 1
}

// Blank reports whether the db has never applied an entry.
func (db *DB) Blank() bool { return db.Whole() && db.Index() == 0 && len(db.Rows) == 0 }

// Match selects keys: one key, or all that start with it.
type Match struct {
	Key    []byte
	Prefix bool
}

// Holds reports whether key is selected.
func (m Match) Holds(key []byte) bool {
	return m.Prefix && bytes.HasPrefix(key, m.Key) || bytes.Equal(key, m.Key)
}

// Select returns the rows whose keys match.
func (im *Image) Select(rows []Row, m Match) []Row {
	var out []Row
	for _, row := range rows {
		if m.Holds(im.Pool.Key(row.Key)) {
			out = memory.Append(out, row)
		}
	}
	return out
}

package mvcc

import (
	"context"
	"slices"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// batchRows is how many rows a worker decodes before it tries the locks, and patientRows how many before it waits for them.
const batchRows, patientRows = 256, 8192

// collector gathers the rows of leaves that come in any order. It keeps them in one array and puts that in order at
// the end, since a second copy would double the peak of memory.
type collector struct {
	db *DB

	mu   sync.Mutex
	rows []Row
	// runs says where in rows each leaf's are, and seen counts the leaves so far.
	runs []run
	seen int
}

type run struct{ start, count int32 }

// batch is one worker's rows that have yet to be handed in. A row at revision 0 stands for one that is lost.
type batch struct {
	*collector
	pending []Row
	names   *Names
	leaves  []leafEnd
}

type leafEnd struct{ ordinal, end int }

func (db *DB) loadRows(ctx context.Context, tree *bolt.Tree, b bolt.Bucket) error {
	leaves, err := tree.Leaves(b)
	if err != nil {
		return err
	}
	add, done := progress.Start(ctx, "reading the db", int64(leaves.Len()))
	defer done()
	c := &collector{db: db, runs: memory.Table[run](leaves.Len())}
	defer memory.Free(c.runs)
	var batches []*batch
	err = leaves.Scan(ctx, func() bolt.Visitor {
		batches = append(batches, &batch{collector: c, names: db.Pool.Names()})
		return batches[len(batches)-1].leaf
	}, add)
	if err != nil {
		return err
	}
	for _, b := range batches {
		b.handIn(b.names.Intern())
	}
	rows := c.inOrder()
	if len(db.Suspect) > 0 {
		db.findBackwards(rows)
	}
	db.setRows(rows)
	slices.SortFunc(db.BadRows, func(a, b BadRow) int { return int(a.Offset - b.Offset) })
	size := BucketSize{Name: KeyBucket, Entries: len(db.Rows)}
	for i := range db.Rows {
		size.Bytes += int64(db.Rows[i].Size) + revisionLen
	}
	db.Sizes = append(db.Sizes, size)
	return nil
}

// findBackwards looks through the rows, in the order in which etcd would index them, for the first one that it panics on
// (keyIndex.put in storage/mvcc/key_index.go).
func (db *DB) findBackwards(rows []Row) {
	latest := memory.Table[RevKey](db.Pool.Len())
	defer memory.Free(latest)
	for _, row := range rows {
		if row.Main == 0 {
			continue
		}
		if row.RevKey().Compare(latest[row.Key]) <= 0 {
			db.distrust(row, Backwards)
			return
		}
		latest[row.Key] = row.RevKey()
	}
}

func (db *DB) row(item bolt.Item) (Row, []byte, DamageKind) {
	row, name, flaw := decodeRow(item.Key, item.Value)
	row.file, row.offset = db.fileID, item.Offset
	return row, name, flaw
}

func (b *batch) leaf(ordinal int, items []bolt.Item, sound bool) {
	for _, item := range items {
		row, key, flaw := b.db.row(item)
		if flaw != "" || !sound {
			row.Key = b.db.Pool.Intern(key)
			b.mu.Lock()
			b.db.distrust(row, flaw)
			b.mu.Unlock()
			row.Dropped = true
			if flaw != "" {
				row = Row{}
			}
		}
		b.add(row, key)
	}
	if !sound {
		b.add(Row{}, nil)
	}
	b.leaves = append(b.leaves, leafEnd{ordinal, len(b.pending)})
	if len(b.pending) >= patientRows || b.names.bulky() {
		b.handIn(b.names.Intern())
	} else if len(b.pending) >= batchRows {
		if keys, done := b.names.internIfFree(); done {
			b.handIn(keys)
		}
	}
}

func (b *batch) add(row Row, key []byte) {
	b.pending = append(b.pending, row)
	b.names.Add(key)
}

func (b *batch) handIn(keys []KeyID) {
	for i, id := range keys {
		b.pending[i].Key = id
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	start := 0
	for _, leaf := range b.leaves {
		b.runs[leaf.ordinal], start = run{int32(len(b.rows) + start), int32(leaf.end - start)}, leaf.end
	}
	b.seen += len(b.leaves)
	b.reserve(len(b.rows) + len(b.pending))
	b.rows = append(b.rows, b.pending...)
	b.pending, b.leaves = b.pending[:0], b.leaves[:0]
}

// reserve makes room for n rows, and for as many more as the leaves so far suggest. It trusts a small sample only so far.
func (c *collector) reserve(n int) {
	if n > cap(c.rows) {
		likely := n + n*(len(c.runs)-c.seen)/c.seen*17/16
		old := c.rows
		c.rows = append(memory.Empty[Row](min(likely, 32*n)), old...)
		memory.Free(old)
	}
}

func (c *collector) inOrder() []Row {
	from := memory.Empty[int32](len(c.rows))
	defer memory.Free(from)
	for _, r := range c.runs {
		for i := range r.count {
			from = append(from, r.start+i)
		}
	}
	// Each cycle of the permutation is followed once, and marks its rows as in place.
	for first := range int32(len(from)) {
		at, displaced := first, c.rows[first]
		for from[at] != first {
			next := from[at]
			c.rows[at], from[at] = c.rows[next], at
			at = next
		}
		c.rows[at], from[at] = displaced, at
	}
	return c.rows
}

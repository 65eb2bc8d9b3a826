package pages

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Row names one version of a key.
type Row struct {
	Key      string
	Revision etcd.Revision
}

// Doubts lists the rows whose bytes lay in more than one fragment, and could not be shown to belong together.
type Doubts struct {
	// Inferred rows were written, with the only blocks that fit. Dropped ones were not, as none or several did.
	Inferred, Dropped []Row
}

// Size is about how many bytes of disk the db will take.
func (db *DB) Size() (size int64) {
	for _, n := range slices.AppendSeq(slices.Clone(db.spares), maps.Values(db.nodes)) {
		size += int64(n.pages) * db.heap.pageSize
	}
	return size
}

// Write writes the db as a new file, with each node in its place and zeros for those that are lost. The whole rows of a
// leaf that has lost a part go into new leaves after the file's end, where a salvage finds them.
func (db *DB) Write(ctx context.Context, path string, advance func(bytes int64)) (Doubts, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Doubts{}, err
	}
	defer file.Close()
	nodes := slices.SortedFunc(maps.Values(db.nodes), func(a, b *Node) int { return cmp.Compare(a.id, b.id) })
	w := &writer{file: file, out: bufio.NewWriterSize(file, 256<<10), pageSize: db.heap.pageSize, end: db.highWater()}
	p := &puzzle{heap: db.heap, grain: db.grain(nodes)}
	for i, n := range nodes {
		var next *Node
		if i+1 < len(nodes) {
			next = nodes[i+1]
		}
		switch {
		case n.holds == commit:
			meta := make([]byte, bolt.MarkOffset)
			db.heap.image.Read(meta, n.at)
			w.put(n.id, meta)
		case p.solve(db.tree, n, next):
			w.take(p, true)
		}
		if err := cmp.Or(w.err, ctx.Err()); err != nil {
			return Doubts{}, err
		}
		advance(int64(n.pages) * w.pageSize)
	}
	for _, n := range db.spares {
		if p.solve(db.tree, n, n.following()) {
			w.take(p, false)
		}
		if err := cmp.Or(w.err, ctx.Err()); err != nil {
			return Doubts{}, err
		}
		advance(int64(n.pages) * w.pageSize)
	}
	if db.lacksOnlyMetas() {
		w.put(0, bolt.EncodeMeta(0, int(w.pageSize), db.tree.list.id, db.highWater()))
		w.put(1, bolt.EncodeMeta(1, int(w.pageSize), db.tree.list.id, db.highWater()))
	}
	err = errors.Join(w.err, w.out.Flush())
	_, markErr := file.WriteAt([]byte(bolt.CarvedMark), bolt.MarkOffset)
	return w.doubts, errors.Join(err, markErr, file.Truncate(int64(w.end)*w.pageSize), file.Sync())
}

// highWater is the page after the db's last.
func (db *DB) highWater() (end bolt.PageID) {
	if db.tree.limit != noLimit {
		return db.tree.limit
	}
	for id := range db.ends {
		end = max(end, id)
	}
	for id := range db.tree.promised {
		end = max(end, min(id+1, db.heap.limit))
	}
	return end
}

// lacksOnlyMetas reports whether a db without metas has a tree that nothing is later than. A meta can then be made
// for it, which keeps the rows on its free pages from being taken for live ones.
func (db *DB) lacksOnlyMetas() bool {
	if db.tree.list == nil || db.tree.limit != noLimit {
		return false
	}
	for _, n := range slices.AppendSeq(slices.Clone(db.spares), maps.Values(db.nodes)) {
		if n.holds == rows && n.age > db.tree.revision || n.holds == bucketList && n.age > db.tree.list.age {
			return false
		}
	}
	return true
}

// grain is the size of the filesystem's blocks, as far as the places of the nodes show it.
func (db *DB) grain(nodes []*Node) int {
	grain := int64(commonPageSize)
	for _, n := range nodes {
		for grain > disk.Sector && (n.at-nodes[0].at)%grain != 0 {
			grain /= 2
		}
	}
	return int(grain)
}

// writer leaves holes for the pages that it is not given.
type writer struct {
	file     *os.File
	out      *bufio.Writer
	at       int64
	err      error
	pageSize int64
	// end is the page after the file's last.
	end    bolt.PageID
	doubts Doubts
}

func (w *writer) put(id bolt.PageID, data []byte) {
	if at := int64(id) * w.pageSize; at != w.at {
		err := w.out.Flush()
		_, seekErr := w.file.Seek(at, 0)
		w.at, w.err = at, cmp.Or(w.err, err, seekErr)
	}
	_, err := w.out.Write(data)
	w.at, w.err = w.at+int64(len(data)), cmp.Or(w.err, err)
}

// take writes what was found of a node. It goes in its own place only if it has one, and is whole.
func (w *writer) take(p *puzzle, hasPlace bool) {
	// Only what a tree leads to is worth a guess.
	usable := func(s state) bool { return s == certain || s == inferred && p.inTree }
	_, decodes := bolt.Items(p.data)
	whole := hasPlace && decodes && usable(p.stateOf(0, p.head.Used()))
	if whole {
		w.put(p.node.id, p.data)
	}
	if p.node.holds != rows || !p.node.leaf || !whole && !slices.Contains(p.states, lost) && p.inTree {
		return
	}
	// A leaf that steps over a row says that the row was compacted away, so only neighbours may share a new one.
	var neighbours []bolt.Item
	for _, e := range p.head.Elements {
		known := p.stateOf(e.Key, e.End)
		if known != certain && p.inTree {
			w.doubt(p, e, known)
		}
		if !usable(known) {
			w.spare(neighbours)
			neighbours = nil
		} else if !whole {
			neighbours = append(neighbours, bolt.Item{Key: p.data[e.Key:e.Value], Value: p.data[e.Value:e.End]})
		}
	}
	w.spare(neighbours)
}

// spare adds a leaf at the end of the file.
func (w *writer) spare(items []bolt.Item) {
	if len(items) > 0 {
		leaf, pages := bolt.EncodeLeaf(w.end, int(w.pageSize), items)
		w.put(w.end, leaf)
		w.end += pages
	}
}

// doubt notes a row, if enough of it was found to name it.
func (w *writer) doubt(p *puzzle, e bolt.Element, known state) {
	name := protoscan.Bytes(p.data[e.Value:e.End], 1)
	const beforeName = 3
	if len(name) == 0 || !isRevision(p.data[e.Key:e.Value]) || p.stateOf(e.Key, min(e.Value+beforeName+len(name), e.End)) == lost {
		return
	}
	row := Row{string(name), mvcc.DecodeRevKey(p.data[e.Key:]).Main}
	if known == inferred {
		w.doubts.Inferred = append(w.doubts.Inferred, row)
	} else {
		w.doubts.Dropped = append(w.doubts.Dropped, row)
	}
}

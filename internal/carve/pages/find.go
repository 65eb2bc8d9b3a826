// Package pages finds bbolt's pages on a disk, and puts them together again as etcd's dbs.
//
// A page carries its own number, but nothing that says which file it is from, and only the two meta pages have a
// checksum. A branch does promise the number and the first key of each child, which is what tells files apart.
//
//	node    a leaf or branch. It may run on into further pages, which have no header
//	extent  nodes that lie on the disk as they did in their file
//	db      the nodes that a meta page leads to, and the free ones around them
package pages

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// content is what a node holds.
type content uint8

const (
	// records are of one of etcd's small buckets, or of some other program's db.
	records content = iota
	rows
	bucketList
	commit
)

// Node is a leaf, a branch or a meta page.
type Node struct {
	at int64
	id bolt.PageID
	// first is a hash of its first key. sample is one of the start of its first row, which names the key that was written.
	first  uint64
	sample uint32
	// pages and used are its length in pages and in bytes. A meta has the size of its file's pages in used.
	pages, used int32
	holds       content
	leaf        bool
	// taken is set once a db has it.
	taken bool
	// age orders versions of a node: by a meta's transaction, a bucket list's consistent index, or the last revision in sight.
	age    uint64
	extent *extent
}

func (n *Node) end() bolt.PageID { return n.id + bolt.PageID(n.pages) }

// Find returns the nodes that start in the first n bytes of data, which lies at base in the image.
func Find(data []byte, n int, base int64) (nodes []*Node) {
	var head bolt.Head
	for off := 0; off < n; off += disk.Sector {
		page, at := data[off:], base+int64(off)
		if meta, id, pageSize := bolt.ReadMeta(page); meta.Valid {
			nodes = append(nodes, &Node{at: at, id: id, pages: 1, used: int32(pageSize), holds: commit, age: meta.Txid})
		} else if head.Read(page) {
			nodes = append(nodes, describe(&head, page, at))
		}
	}
	return nodes
}

// leastBlock is the smallest block of any filesystem that etcd runs on, and so how much of a node is surely its own.
const leastBlock = 1024

func describe(head *bolt.Head, page []byte, at int64) *Node {
	first := head.Elements[0]
	key := page[first.Key:first.Value]
	n := &Node{at: at, id: head.ID, first: xxhash.Sum64(key), pages: int32(head.Pages), used: int32(head.Used()), leaf: head.Leaf}
	switch {
	case isRevision(key):
		const sampled = 64
		n.holds = rows
		if end := min(first.End, first.Value+sampled); end <= min(len(page), leastBlock) && head.Leaf {
			n.sample = crc.Sum(page[first.Value:end])
		}
		for _, e := range head.Elements {
			if e.Value <= min(len(page), commonPageSize) && isRevision(page[e.Key:e.Value]) {
				n.age = uint64(mvcc.DecodeRevKey(page[e.Key:]).Main)
			}
		}
	case slices.Contains(mvcc.Buckets, string(key)):
		n.holds, n.age = bucketList, metaValue(page[:min(len(page), head.Used())], "consistent_index")
	}
	return n
}

// metaValue returns the number that follows a key of the meta bucket, or 0. That bucket is small enough to lie in the
// bucket list.
func metaValue(list []byte, key string) uint64 {
	if _, value, _ := bytes.Cut(list, []byte(key)); len(value) >= 8 {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

// isRevision reports whether a key is one of the key bucket's: two numbers that are far from full, and a tombstone's mark.
func isRevision(key []byte) bool {
	const length = 17
	shaped := len(key) == length || len(key) == length+1 && key[length] == 't'
	return shaped && key[0] == 0 && string(key[8:13]) == "_\x00\x00\x00\x00"
}

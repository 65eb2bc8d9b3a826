package bolt

// This file takes pages one at a time, for those that are found outside any file.

// ReadMeta decodes the meta page at the start of data, and returns its number and the size of its file's pages.
func ReadMeta(data []byte) (m Meta, id PageID, pageSize int) {
	if len(data) < metaSize || le.Uint64(data) > 1 {
		return m, 0, 0
	}
	id = PageID(le.Uint64(data))
	m, pageSize = decodeMeta(data, uint64(id))
	return m, id, pageSize
}

// Head is what the start of a leaf or branch says of all of it.
type Head struct {
	ID    PageID
	Pages int
	Leaf  bool
	// Elements lie back to back, and the node's bytes end with the last.
	Elements []Element
}

// Element is where one key starts in its node, and where its value starts and ends.
type Element struct{ Key, Value, End int }

// Read decodes the leaf or branch that starts data, of which the table of elements and the first key must be there. It
// reports false unless those are packed as bbolt packs them, which other bytes are all but never by chance.
func (h *Head) Read(data []byte) bool {
	if len(data) < headerSize+elementSize || !startsNode(data, PageID(le.Uint64(data))) {
		return false
	}
	h.ID, h.Pages, h.Leaf = PageID(le.Uint64(data)), int(le.Uint32(data[12:]))+1, le.Uint16(data[8:]) == leafFlag
	table := headerSize + int(le.Uint16(data[10:]))*elementSize
	if h.ID < 2 || h.Pages > maxNode/minPageSize || table > len(data) {
		return false
	}
	h.Elements = h.Elements[:0]
	for at, used := headerSize, table; at < table; at += elementSize {
		pos, keySize, valueSize := le.Uint32(data[at:]), le.Uint32(data[at+4:]), uint32(0)
		if h.Leaf {
			pos, keySize, valueSize = le.Uint32(data[at+4:]), le.Uint32(data[at+8:]), le.Uint32(data[at+12:])
		}
		e := Element{Key: at + int(pos)}
		e.Value = e.Key + int(keySize)
		e.End = e.Value + int(valueSize)
		if e.Key != used || keySize == 0 || e.End > maxNode {
			return false
		}
		h.Elements, used = append(h.Elements, e), e.End
	}
	return h.Elements[0].Value <= len(data)
}

// Used is the number of bytes in the node. The rest of its last page is zeros.
func (h *Head) Used() int { return h.Elements[len(h.Elements)-1].End }

// Items decodes a whole leaf or branch. It reports false if that is damaged.
func Items(data []byte) ([]Item, bool) {
	var n node
	_, fault := n.decode(data, 0)
	return n.items, fault == ""
}

// RootPage is the page at the top of the bucket's tree, or 0 if the bucket lies in the bucket list.
func (b Bucket) RootPage() PageID { return b.root }

// EncodeLeaf makes a leaf of some items, without the zeros at its end, and returns how many pages it takes.
func EncodeLeaf(id PageID, pageSize int, items []Item) (leaf []byte, pages PageID) {
	var table, body []byte
	for i, item := range items {
		pos := (len(items)-i)*elementSize + len(body)
		for _, n := range []int{0, pos, len(item.Key), len(item.Value)} {
			table = le.AppendUint32(table, uint32(n))
		}
		body = append(append(body, item.Key...), item.Value...)
	}
	pages = PageID((headerSize + len(table) + len(body) + pageSize - 1) / pageSize)
	return append(append(appendHeader(nil, id, leafFlag, len(items), pages), table...), body...), pages
}

// EncodeMeta makes a meta page, without the zeros at its end, for a commit that stores no freelist.
func EncodeMeta(id PageID, pageSize int, root, highWater PageID) []byte {
	return appendCommit(nil, id, pageSize, Meta{Root: root, Freelist: noFreelist, HighWater: highWater})
}

package bolt

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
)

// DamageKind says what is wrong with a page.
type DamageKind string

// The faults that a page can have.
const (
	Missing    DamageKind = "past the end of the file"
	OutOfRange DamageKind = "outside the pages in use"
	Unreadable DamageKind = "cannot be read from the disk"
	Zeroed     DamageKind = "all zeros"
	WrongID    DamageKind = "has another page's number"
	WrongType  DamageKind = "not a branch or leaf"
	Repeated   DamageKind = "reached twice"
	Unbounded  DamageKind = "has elements that point outside it"
	Disordered DamageKind = "has keys out of order"
	// Misshapen pages can be read, and bbolt reads them, but it never writes them that way.
	Misshapen   DamageKind = "is not laid out as bbolt writes"
	BadFreelist DamageKind = "not a valid freelist"
	FreeButUsed DamageKind = "is in use and on the freelist"
	Leaked      DamageKind = "is neither in use nor on the freelist"
	// Overlaid and Stale pages are what a lost write leaves: bytes that were right once. bbolt takes them as they are.
	Overlaid DamageKind = "runs on into a page that holds another node"
	Stale    DamageKind = "is left over from an earlier commit"
)

// OfFreelist reports whether the fault is the freelist's, and so hides no data.
func (f DamageKind) OfFreelist() bool { return f == BadFreelist || f == FreeButUsed || f == Leaked }

// Damage is one bad page.
type Damage struct {
	Page   PageID     `json:"page"`
	Offset int64      `json:"offset"`
	Bucket string     `json:"bucket"`
	Kind   DamageKind `json:"fault"`
}

func (d Damage) String() string {
	where := "the bucket list"
	if d.Bucket != "" {
		where = fmt.Sprintf("bucket %q", d.Bucket)
	}
	if d.Kind.OfFreelist() {
		where = "the freelist"
	}
	return fmt.Sprintf("page %d (offset %d) of %s: %s", d.Page, d.Offset, where, d.Kind)
}

// Item is one element of a page. Key and Value are valid only until the callback returns.
type Item struct {
	Key, Value []byte
	// Offset is where Value starts in the file.
	Offset int64

	child  PageID
	bucket bool
}

// Packed is the keys and values of a sound page's items, which lie back to back.
func Packed(items []Item) []byte {
	first, last := items[0], items[len(items)-1]
	return first.Key[:int(last.Offset-first.Offset)+len(first.Key)+len(last.Value)]
}

// node is a decoded page.
type node struct {
	leaf  bool
	pages int
	items []Item
}

// load reads and checks the page id. Pages from limit on are not part of the file's tree.
func (w *window) load(n *node, id, limit PageID, ahead int) (DamageKind, error) {
	n.items, n.pages = n.items[:0], 1
	switch {
	case id < 2 || id >= limit:
		return OutOfRange, nil
	case id >= w.file.Pages():
		return Missing, nil
	}
	data, err := w.pages(id, 1, ahead)
	if err != nil {
		return "", err
	}
	flags, pages := le.Uint16(data[8:]), int(le.Uint32(data[12:]))+1
	switch self := PageID(le.Uint64(data)); {
	case badsector.Of(w.file.r).Touch(w.file.offset(id), headerSize):
		return Unreadable, nil
	case self == 0 && flags == 0:
		return Zeroed, nil
	case self != id:
		return WrongID, nil
	case flags != branchFlag && flags != leafFlag:
		return WrongType, nil
	case id+PageID(pages) > limit || pages*w.file.PageSize > maxNode:
		return OutOfRange, nil
	case id+PageID(pages) > w.file.Pages():
		return Missing, nil
	}
	if data, err = w.pages(id, pages, ahead); err != nil {
		return "", err
	}
	n.pages = pages
	used, fault := n.decode(data, w.file.offset(id))
	// Nothing but the disk's word shows that the middle of a value is filler.
	if lost := badsector.Of(w.file.r); lost.Touch(w.file.offset(id), int64(max(used, headerSize+count(data)*elementSize))) {
		n.keepReadable(lost)
		return Unreadable, nil
	}
	// Old bbolt gives a node that exactly fills its pages one more (spill in boltdb/bolt's node.go; bbolt 1.3.6 does not).
	if fault == "" && pages > used/w.file.PageSize+1 {
		fault = Misshapen
	}
	for i := 1; fault == "" && i*w.file.PageSize < used; i++ {
		if startsNode(data[i*w.file.PageSize:], id+PageID(i)) {
			fault = Overlaid
		}
	}
	return fault, nil
}

// count is the number of elements that a page claims.
func count(page []byte) int { return int(le.Uint16(page[10:])) }

// keepReadable drops the items that lie in unreadable ranges. The others are as sound as any.
func (n *node) keepReadable(lost badsector.Ranges) {
	n.items = slices.DeleteFunc(n.items, func(item Item) bool {
		return !n.leaf || lost.Touch(item.Offset-int64(len(item.Key)), int64(len(item.Key)+len(item.Value)))
	})
}

// startsNode reports whether a page begins as a branch or leaf with this number does: with the number, the type, and a
// first key that lies right behind the elements.
func startsNode(page []byte, id PageID) bool {
	if PageID(le.Uint64(page)) != id {
		return false
	}
	elements := uint32(count(page)) * elementSize
	switch le.Uint16(page[8:]) {
	case branchFlag:
		return elements > 0 && le.Uint32(page[headerSize:]) == elements
	case leafFlag:
		return elements > 0 && le.Uint32(page[headerSize+4:]) == elements
	}
	return false
}

// decode fills the node from a page and returns the bytes used. bbolt packs keys and values without gaps, which
// makes a wrong count, position or size show even though pages have no checksum.
func (n *node) decode(data []byte, offset int64) (used int, fault DamageKind) {
	n.leaf = le.Uint16(data[8:]) == leafFlag
	used = headerSize + count(data)*elementSize
	if used > len(data) {
		return 0, Unbounded
	}
	for i := range count(data) {
		at := headerSize + i*elementSize
		e := data[at : at+elementSize]
		var item Item
		var pos, keySize, valueSize int
		if n.leaf {
			pos, keySize, valueSize = int(le.Uint32(e[4:])), int(le.Uint32(e[8:])), int(le.Uint32(e[12:]))
			item.bucket = le.Uint32(e)&bucketFlag != 0
		} else {
			pos, keySize, item.child = int(le.Uint32(e)), int(le.Uint32(e[4:])), PageID(le.Uint64(e[8:]))
		}
		start := at + pos
		end := start + keySize + valueSize
		if end > len(data) {
			n.items = n.items[:0]
			return 0, Unbounded
		}
		item.Key, item.Value = data[start:start+keySize], data[start+keySize:end]
		item.Offset = offset + int64(start+keySize)
		if i > 0 && bytes.Compare(n.items[i-1].Key, item.Key) >= 0 {
			fault = Disordered
		}
		if fault == "" && (start != used || keySize == 0) {
			fault = Misshapen
		}
		used = end
		n.items = append(n.items, item)
	}
	if count(data) == 0 && !n.leaf {
		fault = Unbounded
	}
	return used, fault
}

// Package sqlite reads SQLite files that may be damaged, and never writes to one. SQLite itself stops at the first bad
// page, says nothing of a -wal that it cuts short, and writes when it merely opens a file. It is therefore left three
// jobs, in engine.go: parsing the schema and its own integrity check, both through this reader, and writing a new file.
//
// A file is pages, numbered from 1. Page 1 starts with a header of 100 bytes, big-endian:
//
//	0 magic   16 page size   18, 19 2 in WAL mode   20 unused bytes of each page   24 change counter
//	28 pages, valid if offset 92 repeats the counter   32 first freelist trunk   36 free pages   56 text encoding
package sqlite

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
)

const (
	magic       = "SQLite format 3\x00"
	headerSize  = 100
	defaultPage = 4096
	modeOffset  = 18
)

var be = binary.BigEndian

// HasMagic reports whether a file starts as a database does.
func HasMagic(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }

// HasTablePage reports whether a table's root follows page 1, as in a database that has lost its header.
func HasTablePage(head []byte) bool {
	return len(head) >= 2*defaultPage && (head[defaultPage] == tableLeaf || head[defaultPage] == tableInterior)
}

// Damage is a page that is not as SQLite writes it. It quotes nothing from the file.
type Damage struct {
	Page uint32     `json:"page"`
	Kind DamageKind `json:"flaw"`
}

func (d Damage) Error() string { return fmt.Sprintf("page %d %s", d.Page, d.Kind) }

// DamageKind says what is wrong with a page.
type DamageKind string

// The flaws that a page can have.
const (
	NoHeader    DamageKind = "has no valid header"
	PastEnd     DamageKind = "lies past the end of the file"
	Unreadable  DamageKind = "cannot be read from the disk"
	LostFrame   DamageKind = "was last written in a damaged frame of the -wal"
	WrongType   DamageKind = "is not of the type that its parent expects"
	TwoParents  DamageKind = "has two parents"
	TooDeep     DamageKind = "lies deeper than any tree grows"
	BadCell     DamageKind = "holds a row that does not decode"
	OutOfOrder  DamageKind = "holds a row that is out of order"
	BadOverflow DamageKind = "holds a row whose overflow pages are lost"
)

// Shape is what the headers say of a database.
type Shape struct {
	PageSize int `json:"page_size"`
	// Pages counts those of the last commit, and Present those that the files reach.
	Pages   uint32 `json:"pages"`
	Present uint32 `json:"pages_present"`
	Free    uint32 `json:"free_pages"`
	// Headless is set if page 1 is lost, and with it the schema and the freelist.
	Headless bool `json:"headless,omitempty"`
	Log      Log  `json:"wal"`
}

// Truncated reports whether the file is shorter than its header says.
func (s Shape) Truncated() bool { return s.Present < s.Pages }

// Size is that of the database with its -wal applied.
func (s Shape) Size() int64 { return int64(s.Pages) * int64(s.PageSize) }

// File is a database as of its last commit. It is safe for concurrent use.
type File struct {
	Shape
	// WALMode is the journal mode that the file asks for.
	WALMode bool

	db, wal *io.SectionReader
	// frames says where in the -wal the pages are that it replaces.
	frames   map[uint32]int64
	usable   int
	trunk    uint32
	revisits sync.Pool
}

// Open reads the headers and the -wal. An absent -wal or -shm is given as an empty one. It fails only when reading does.
func Open(db, wal, shm *io.SectionReader) (*File, error) {
	f := &File{db: db, wal: wal, frames: map[uint32]int64{}, WALMode: true}
	head := make([]byte, headerSize)
	if _, err := db.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if HasMagic(head) {
		f.PageSize = pageSizeIn(head)
	}
	committed, err := f.readLog(shm)
	if err != nil {
		return nil, err
	}
	if f.PageSize == 0 {
		f.PageSize = defaultPage
	}
	f.Pages = uint32(min(db.Size()/int64(f.PageSize), 1<<32-2))
	f.Present = f.Pages
	for page := range f.frames {
		if page <= committed {
			f.Present = max(f.Present, page)
		}
	}
	if at := f.frames[1]; at > 0 {
		if _, err := wal.ReadAt(head, at); err != nil {
			return nil, err
		}
	}
	if err := f.readHeader(head); err != nil {
		return nil, err
	}
	if committed != 0 {
		f.Pages = committed
	}
	// What the headers claim must not size anything beyond what the files could hold.
	f.Present = min(f.Present, f.Pages, uint32(min(2*(db.Size()+wal.Size())/int64(f.PageSize), 1<<32-2)))
	return f, nil
}

// minUsable is the least that SQLite lets a page hold beside its unused bytes.
const minUsable = 480

// readHeader takes what the first 100 bytes say, unless they are not a header for pages of f.PageSize.
func (f *File) readHeader(head []byte) error {
	usable := f.PageSize - int(head[20])
	if !HasMagic(head) || pageSizeIn(head) != f.PageSize || usable < minUsable {
		f.usable, f.Headless = f.PageSize, true
		return nil
	}
	if encoding := be.Uint32(head[56:]); encoding == 2 || encoding == 3 {
		return errors.New("its text is UTF-16, which kine never writes")
	}
	f.usable, f.WALMode = usable, head[modeOffset] == 2
	f.trunk, f.Free = be.Uint32(head[32:]), be.Uint32(head[36:])
	if pages := be.Uint32(head[28:]); pages != 0 && bytes.Equal(head[24:28], head[92:96]) {
		f.Pages = pages
	}
	return nil
}

// pageSizeIn returns 0 for a size that SQLite does not allow.
func pageSizeIn(head []byte) int {
	size := int(be.Uint16(head[16:]))
	if size == 1 {
		return 1 << 16
	}
	return validPageSize(size)
}

func validPageSize(size int) int {
	if size < 512 || size > 1<<16 || size&(size-1) != 0 {
		return 0
	}
	return size
}

// read fills buf from an offset within a page. Its error is a Damage unless reading failed.
func (f *File) read(page uint32, offset int, buf []byte) error {
	from, at := f.wal, f.frames[page]
	if at == 0 {
		from, at = f.db, (int64(page)-1)*int64(f.PageSize)
	}
	if at == badFrame {
		return Damage{page, LostFrame}
	}
	if page == 0 || page > f.Pages || at+int64(f.PageSize) > from.Size() {
		return Damage{page, PastEnd}
	}
	_, err := from.ReadAt(buf, at+int64(offset))
	if file, start, _ := from.Outer(); err == nil && badsector.Of(file).Touch(start+at+int64(offset), int64(len(buf))) {
		return Damage{page, Unreadable}
	}
	return err
}

// freePages marks the pages of the freelist, and says whether it is as long as the header claims.
func (f *File) freePages() (free []bool, whole bool, err error) {
	free, buf, count := make([]bool, f.Present+1), make([]byte, f.usable), 0
	mark := func(page uint32) (isNew bool) {
		if isNew = page <= f.Present && !free[page]; isNew {
			free[page], count = true, count+1
		}
		return isNew
	}
	for trunk := f.trunk; trunk != 0; trunk = be.Uint32(buf) {
		if err := f.read(trunk, 0, buf); err != nil {
			return free, false, unlessDamage(err)
		}
		if !mark(trunk) {
			break
		}
		for i := range min(int(be.Uint32(buf[4:])), len(buf)/4-2) {
			mark(be.Uint32(buf[8+4*i:]))
		}
	}
	return free, !f.Headless && count == int(f.Free), nil
}

func unlessDamage(err error) error {
	if _, damage := errors.AsType[Damage](err); damage {
		return nil
	}
	return err
}

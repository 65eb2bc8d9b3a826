package sqlite

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
)

// A -wal is a header and then frames, each a header and a page:
//
//	header  0 magic   8 page size   16 salt (8 bytes)   24 checksum (8 bytes)
//	frame   0 page    4 pages in the database, if it ends a commit   8 salt   16 checksum
//
// Each checksum goes on from the one before. The file is reused from its start under a new salt, so it ends in stale frames.
const (
	logMagic       = 0x377f0682
	logHeaderSize  = 32
	frameHeadSize  = 24
	indexSize      = 100
	indexBackfills = 96
	// badFrame stands for the place of a page whose last frame is damaged.
	badFrame = -1
)

// HasLogMagic reports whether a file starts as a -wal does.
func HasLogMagic(head []byte) bool { return len(head) >= 4 && be.Uint32(head)&^1 == logMagic }

// HasJournalMagic reports whether a file is the -journal of a transaction that has yet to be rolled back.
func HasJournalMagic(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"))
}

// Log describes a -wal.
type Log struct {
	Size int64 `json:"size"`
	// Frames counts those up to the end of the last commit.
	Frames  int `json:"frames"`
	Commits int `json:"commits"`
	// BadFrames counts the damaged ones among them, and FirstBad is 0 for the header. SQLite stops there, and so drops
	// the Stranded commits without a word. This reader keeps them.
	BadFrames int `json:"bad_frames,omitempty"`
	FirstBad  int `json:"first_bad_frame,omitempty"`
	Stranded  int `json:"stranded_commits,omitempty"`
	// Stale counts the bad frames whose page no later one replaces.
	Stale int `json:"stale_pages,omitempty"`
	// Missing counts the committed frames that the -shm knows of and that neither file holds, or else the Unreadable ones.
	Missing int `json:"missing_frames,omitempty"`
	// Unreadable counts the frames after the last commit that the disk did not return. They may hold later commits.
	Unreadable int `json:"unreadable_frames,omitempty"`
}

type checksum struct {
	order binary.ByteOrder
	a, b  uint32
}

func (c *checksum) add(data []byte) {
	for ; len(data) >= 8; data = data[8:] {
		c.a += c.order.Uint32(data) + c.b
		c.b += c.order.Uint32(data[4:]) + c.a
	}
}

// meets holds the sum to a stored one, and goes on from that, so that one bad frame does not condemn the rest.
func (c *checksum) meets(stored []byte) bool {
	a, b := c.a, c.b
	c.a, c.b = be.Uint32(stored), be.Uint32(stored[4:])
	return a == c.a && b == c.b
}

// placed says where in the -wal a page is.
type placed struct {
	page uint32
	at   int64
}

// readLog fills in f.frames and f.Log, and returns the size in pages that the last commit gives, or 0.
func (f *File) readLog(shm *io.SectionReader) (pages uint32, err error) {
	f.Log.Size = f.wal.Size()
	head := make([]byte, logHeaderSize)
	if _, err := f.wal.ReadAt(head, 0); errors.Is(err, io.EOF) {
		return 0, f.countMissing(shm, nil)
	} else if err != nil {
		return 0, err
	}
	sum, salt := checksum{order: binary.LittleEndian}, head[16:24]
	if HasLogMagic(head) && head[3]&1 == 1 {
		sum.order = binary.BigEndian
	}
	sum.add(head[:24])
	seen := f.Log
	if sum.meets(head[24:]) && HasLogMagic(head) {
		f.PageSize = cmp.Or(f.PageSize, validPageSize(int(be.Uint32(head[8:]))))
	} else {
		salt, seen.BadFrames = nil, 1
	}
	frame := make([]byte, frameHeadSize+cmp.Or(f.PageSize, defaultPage))
	// A map would cost every commit as much as the largest before it.
	var pending []placed
	var end logEnd
	in := bufio.NewReaderSize(io.NewSectionReader(f.wal, logHeaderSize, f.wal.Size()-logHeaderSize), 1<<20)
	for at := int64(logHeaderSize); at+int64(len(frame)) <= f.wal.Size(); at += int64(len(frame)) {
		if _, err := io.ReadFull(in, frame); err != nil {
			return 0, err
		}
		seen.Frames++
		sum.add(frame[:8])
		sum.add(frame[frameHeadSize:])
		sound := sum.meets(frame[16:]) && be.Uint32(frame) != 0
		if sound && salt == nil {
			salt = bytes.Clone(frame[8:16])
		}
		if !sound || !bytes.Equal(salt, frame[8:16]) {
			seen.BadFrames++
			if seen.BadFrames == 1 {
				seen.FirstBad = seen.Frames
			}
			pending = append(pending, placed{be.Uint32(frame), badFrame})
			end.see(frame, salt)
			continue
		}
		pending = append(pending, placed{be.Uint32(frame), at + frameHeadSize})
		if size := be.Uint32(frame[4:]); size != 0 {
			seen.Commits++
			if seen.BadFrames > 0 {
				seen.Stranded++
			}
			for _, p := range pending {
				f.frames[p.page] = p.at
			}
			f.Log, pages, end, pending = seen, size, logEnd{}, pending[:0]
		}
	}
	for _, at := range f.frames {
		if at == badFrame {
			f.Log.Stale++
		}
	}
	err = f.countMissing(shm, salt)
	f.Log.Missing, f.Log.Unreadable = max(f.Log.Missing, end.unreadable), end.unreadable
	return pages, err
}

// logEnd is what the bad frames since the last commit show.
type logEnd struct {
	unreadable int
	// passed is set from the first frame of an earlier use of the file. No commit lies behind that one.
	passed bool
}

func (e *logEnd) see(frame, salt []byte) {
	switch {
	case e.passed:
	case badsector.HasFiller(frame):
		e.unreadable++
	case salt != nil && !bytes.Equal(salt, frame[8:16]):
		e.passed = true
	}
}

// countMissing asks the -shm, which outlives a -wal that someone has deleted or cut. It is in its writer's byte order,
// and holds its header twice: 12 initialised, 16 frames committed, 32 salt.
func (f *File) countMissing(shm *io.SectionReader, salt []byte) error {
	index := make([]byte, indexSize)
	if _, err := shm.ReadAt(index, 0); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	readable := index[12] == 1 && index[13] == 0 && bytes.Equal(index[:48], index[48:96]) // initialised, little-endian, and not torn
	ofAnotherLog := salt != nil && !bytes.Equal(salt, index[32:40])
	if !readable || ofAnotherLog {
		return nil
	}
	committed, copied := binary.LittleEndian.Uint32(index[16:]), binary.LittleEndian.Uint32(index[indexBackfills:])
	f.Log.Missing = max(0, int(committed)-max(int(copied), f.Log.Frames))
	return nil
}

package source

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// Unreadable is a stretch of one of a source's files that the disk did not return.
type Unreadable struct {
	// File is its name within the source, or "" for the archive that the source came in.
	File string `json:"file"`
	badsector.Range
}

// Unreadable returns the ranges of the file that reads have lost so far. They read as filler.
func (f *File) Unreadable() badsector.Ranges {
	if f.inherited != nil {
		return f.inherited
	}
	return badsector.Of(f.blob)
}

// Unreadable lists what reads have lost so far. Bytes that nothing has asked for are not known to be sound.
func (s *Source) Unreadable() (all []Unreadable) {
	add := func(name string, ranges badsector.Ranges) {
		for _, r := range ranges {
			all = append(all, Unreadable{name, r})
		}
	}
	add("", s.lostInArchive)
	for _, f := range s.Files {
		add(f.Name, f.Unreadable())
	}
	return all
}

// ReadFreePages reads what is left of a member's db, to find any bad sector in it. etcd asks for every page at its start.
func (s *Source) ReadFreePages(ctx context.Context) error {
	if f := s.File(DBName); f != nil && s.Kind == DataDir {
		if onDisk, ok := f.blob.(diskBlob); ok {
			return onDisk.sectors.ReadRest(ctx)
		}
	}
	return nil
}

// inherit gives the copy of a source the ranges that were unreadable in the original.
func (s *Source) inherit(all []Unreadable) {
	for _, u := range all {
		if f := s.File(u.File); f != nil {
			f.inherited = f.inherited.Append(u.Range)
		} else {
			s.lostInArchive = s.lostInArchive.Append(u.Range)
		}
	}
}

// tarBlock is the unit in which a tar lays out its entries.
const tarBlock = 512

// findFiller adds the blocks of an entry that came from an unreadable part of its tar. data lies at off in the entry.
func findFiller(found badsector.Ranges, data []byte, off int64) badsector.Ranges {
	for at := 0; at < len(data); at += tarBlock {
		if block := data[at:min(at+tarBlock, len(data))]; badsector.IsFiller(block, 0) {
			found = found.Append(badsector.Range{Offset: off + int64(at), Length: int64(len(block))})
		}
	}
	return found
}

// DescribeUnreadable says where in this source each range is.
func (h Header) DescribeUnreadable(all []Unreadable) []string {
	return xslices.Map(all, func(u Unreadable) string {
		file := u.File
		switch {
		case file == "":
			file = "the archive"
		case h.Kind == Backup:
			file = "the db"
		}
		text := fmt.Sprintf("%s at offset %d of %s", prose.Size(u.Length), u.Offset, file)
		if u.Skipped {
			text += " (skipped after too many failed reads)"
		}
		return text
	})
}

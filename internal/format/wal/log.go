package wal

import (
	"cmp"
	"io"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// Entry locates one raft entry. Its payload stays on disk.
type Entry struct {
	Index etcd.Index
	Term  uint64

	offset int64
	// Size and Sum are the length and CRC-32C of the payload.
	Size, Sum uint32
	file      uint16
	Op        Op
	// Displaces is set when the entry was written over others, of which some were not inert.
	Displaces bool
}

// decodeEntry reads a record as an entry. It also continues the log's checksum over the record, in the same pass.
func decodeEntry(f frame, file int, sum uint32) (Entry, uint32) {
	e := Entry{file: uint16(file)}
	var kind uint64
	var payload []byte
	start := len(f.data)
	for m := protoscan.Read(f.data); m.Next(); {
		switch m.Field {
		case 1:
			kind = m.Uint()
		case 2:
			e.Term = m.Uint()
		case 3:
			e.Index = etcd.Index(m.Uint())
		case 4:
			payload = m.Bytes()
			start = len(f.data) - m.Rest() - len(payload)
			e.offset = f.dataAt + int64(start)
		}
	}
	e.Size, e.Sum, e.Op = uint32(len(payload)), crc.Sum(payload), classify(kind, payload)
	return e, crc.Update(crc.Join(crc.Update(sum, f.data[:start]), e.Sum, e.Size), f.data[start+len(payload):])
}

func byIndex(e Entry, index etcd.Index) int { return cmp.Compare(e.Index, index) }

// Same reports whether two logs hold the same entry.
func (e Entry) Same(other Entry) bool {
	return e.Index == other.Index && e.Term == other.Term && e.Size == other.Size && e.Sum == other.Sum
}

// Log is a member's raft log after later entries have replaced earlier ones. It may have gaps.
type Log struct {
	Summary
	Entries []Entry

	files []File
}

// First is the index of the first entry, or 0.
func (l *Log) First() etcd.Index {
	if len(l.Entries) == 0 {
		return 0
	}
	return l.Entries[0].Index
}

// Last is the last entry, or the zero Entry.
func (l *Log) Last() Entry {
	if len(l.Entries) == 0 {
		return Entry{}
	}
	return l.Entries[len(l.Entries)-1]
}

// At returns the entry with this index.
func (l *Log) At(index etcd.Index) (Entry, bool) {
	if at, ok := slices.BinarySearchFunc(l.Entries, index, byIndex); ok {
		return l.Entries[at], true
	}
	return Entry{}, false
}

// Between returns the entries present in (after, through].
func (l *Log) Between(after, through etcd.Index) []Entry {
	if through <= after {
		return nil
	}
	from, _ := slices.BinarySearchFunc(l.Entries, after+1, byIndex)
	to, found := slices.BinarySearchFunc(l.Entries, through, byIndex)
	if found {
		to++
	}
	return l.Entries[from:to]
}

// Runs lists the stretches of consecutive entries.
func (l *Log) Runs() []etcd.Span {
	var runs []etcd.Span
	for rest := l.Entries; len(rest) > 0; {
		n := sort.Search(len(rest), func(i int) bool { return rest[i].Index != rest[0].Index+etcd.Index(i) })
		runs, rest = append(runs, etcd.Span{First: rest[0].Index, Last: rest[n-1].Index}), rest[n:]
	}
	return runs
}

// Missing lists the parts of want that the runs do not cover.
func Missing(runs []etcd.Span, want etcd.Span) []etcd.Span {
	var missing []etcd.Span
	for _, run := range runs {
		if run.Last < want.First || run.First > want.Last {
			continue
		}
		if run.First > want.First {
			missing = append(missing, etcd.Span{First: want.First, Last: run.First - 1})
		}
		want.First = run.Last + 1
	}
	if want.Len() > 0 {
		missing = append(missing, want)
	}
	return missing
}

// Locate returns the file that holds an entry's payload, and the payload's offset in it.
func (l *Log) Locate(e Entry) (io.ReaderAt, int64) { return l.files[e.file].ReaderAt, e.offset }

// Agreement is how far two logs are known to be one history.
type Agreement struct {
	// Through is the highest index at which both hold the same entry. By raft's log matching, all below it is shared.
	Through etcd.Index
	// Conflict is the first index at which they differ in a way that raft rules out, or 0.
	Conflict etcd.Index
}

// Agree compares two logs entry by entry.
func Agree(a, b *Log) Agreement {
	var out Agreement
	var forked etcd.Index
	committed := min(a.State.Commit, b.State.Commit)
	others := b.Entries
	for _, e := range a.Entries {
		for len(others) > 0 && others[0].Index < e.Index {
			others = others[1:]
		}
		if len(others) == 0 {
			break
		}
		switch other := others[0]; {
		case other.Index != e.Index:
		case e.Same(other) && forked == 0:
			// Every cluster's first entries, and every leader's empty one, look alike. Requests carry a random ID.
			if e.Op != OpEmpty && e.Op != OpConfChange {
				out.Through = e.Index
			}
		case e.Term == other.Term || e.Index <= committed:
			out.Conflict = cmp.Or(forked, e.Index)
			return out
		default:
			forked = cmp.Or(forked, e.Index) // an uncommitted tail that a later leader replaced
		}
	}
	return out
}

// Fill returns l with its gaps, up to through, filled from other.
func (l *Log) Fill(other *Log, through etcd.Index) *Log {
	out := &Log{Summary: l.Summary, Entries: slices.Clip(l.Entries), files: slices.Concat(l.files, other.files)}
	for _, gap := range Missing(l.Runs(), etcd.Span{First: 1, Last: through}) {
		for _, e := range other.Between(gap.First-1, gap.Last) {
			e.file += uint16(len(l.files))
			out.Entries = memory.Append(out.Entries, e)
		}
	}
	if len(out.Entries) > len(l.Entries) {
		slices.SortFunc(out.Entries, func(a, b Entry) int { return byIndex(a, b.Index) })
	}
	out.BornEmpty = l.BornEmpty || other.BornEmpty && out.First() == 1
	return out
}

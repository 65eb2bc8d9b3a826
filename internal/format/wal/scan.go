package wal

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// HardState is raft's durable state. The commit index on disk may lag the real one.
type HardState struct {
	Term   uint64     `json:"term"`
	Vote   etcd.ID    `json:"vote"`
	Commit etcd.Index `json:"commit"`
}

// SnapshotRecord records that a raft snapshot was saved.
type SnapshotRecord struct {
	Index     etcd.Index     `json:"index"`
	Term      uint64         `json:"term"`
	ConfState etcd.ConfState `json:"conf_state"`
}

// Segment describes one file of the log.
type Segment struct {
	Name string     `json:"name"`
	Seq  uint64     `json:"seq"`
	From etcd.Index `json:"from"` // the index in its name
	Size int64      `json:"size"`
	// Used is the offset just past the last sound record.
	Used    int64     `json:"used"`
	Entries etcd.Span `json:"entries"`
}

// Progress is what a reader knows at one point of the log. etcd never reads past damage, so this is its whole view.
type Progress struct {
	State HardState  `json:"state"`
	Last  etcd.Index `json:"last"`
	// SnapshotRecords counts the snapshot records.
	SnapshotRecords int `json:"markers"`
}

// Damage is a stretch of a segment that could not be read.
type Damage struct {
	Segment int        `json:"segment"`
	Offset  int64      `json:"offset"`
	End     int64      `json:"end"`
	Kind    DamageKind `json:"fault"`
	// Length is what the frame claims.
	Length int64 `json:"length,omitempty"`
	// Torn is etcd's verdict that the record was never written whole.
	Torn bool `json:"torn,omitempty"`
	// Truncated is set when the record ends inside a field, which etcd before 3.7 takes for a torn write too: its
	// generated decoder returns io.ErrUnexpectedEOF (server/storage/wal/walpb/record.pb.go in 3.6, and repair.go beside it).
	Truncated bool `json:"truncated,omitempty"`
	// Unreadable is set when the disk did not return some of the stretch. Kind is then what its filler looks like.
	Unreadable bool `json:"unreadable,omitempty"`
	// Tail is set when no sound record follows in the whole log.
	Tail bool `json:"tail,omitempty"`
	// Unchecked counts the frames inside that decode but cannot be checked.
	Unchecked int `json:"unchecked,omitempty"`
	// Label is the wrong type of a Mislabelled record.
	Label  uint64   `json:"label,omitempty"`
	Before Progress `json:"before"`
}

// Overruns reports whether the damage starts inside a record and goes on past its end. An unfinished write stops
// short of the end, and stray bytes after the log start where a record would.
func (d Damage) Overruns() bool {
	return (d.Kind == BadCRC || d.Kind == Undecodable) && d.End > d.Offset+d.Length+2*wordSize
}

// Jump is an entry that does not follow the one before it.
type Jump struct {
	After   etcd.Index `json:"after"`
	Next    etcd.Index `json:"next"`
	Segment int        `json:"segment"`
	// Damages is how many damaged stretches come before it.
	Damages int `json:"damages"`
}

// Summary is all that is known of a log apart from its entries.
type Summary struct {
	Member          etcd.ID          `json:"member"`
	Cluster         etcd.ID          `json:"cluster"`
	State           HardState        `json:"state"`
	Segments        []Segment        `json:"segments"`
	SnapshotRecords []SnapshotRecord `json:"markers"`
	Damage          []Damage         `json:"damage,omitempty"`
	Jumps           []Jump           `json:"jumps,omitempty"`
	// StateInDoubt is set when damage follows the last HardState, so that a later vote may be lost.
	StateInDoubt bool `json:"state_in_doubt,omitempty"`
	// BornEmpty is set when the log starts at entry 1 of a cluster that was not restored from a backup.
	BornEmpty bool `json:"born_empty"`
	// Restored is set when the log starts with a restore from a backup.
	Restored bool `json:"restored,omitempty"`
	// Largest is the length of the longest sound record.
	Largest int64 `json:"largest"`
	// Carved is set if a segment was carved from a disk image, and Loose if the segments lie in no member.
	Carved bool `json:"carved,omitempty"`
	Loose  bool `json:"loose,omitempty"`
}

// Describe says where a stretch of damage is and what it is.
func (s *Summary) Describe(d Damage) string {
	what := string(d.Kind)
	if d.Unreadable {
		what = "sectors that the disk could not read"
	}
	return fmt.Sprintf("wal/%s, offset %d, after entry %d: %s", s.Segments[d.Segment].Name, d.Offset, d.Before.Last, what)
}

// scanner folds records into a Log.
type scanner struct {
	*Log
	crc      uint32
	chained  bool // crc is the true running value
	damaged  bool // damage came after the last entry
	commitAt etcd.Index
	last     etcd.Index
	// earlierCommit is the commit index before it last rose.
	earlierCommit etcd.Index
}

// Scan reads segments, which must be in name order, and checks every checksum. It fails only when reading does.
func Scan(ctx context.Context, files []File, advance func(bytes int64)) (*Log, error) {
	s := scanner{Log: &Log{files: files}}
	r := &reader{}
	for i, file := range files {
		*r = reader{File: file, buf: r.buf[:0]}
		if sparse, ok := file.ReaderAt.(sparseFile); ok {
			r.hole = file.Size - fileio.DataEnd(file.Size, sparse.NextData)
		}
		seq, from, _ := ParseName(file.Name)
		s.Segments = append(s.Segments, Segment{Name: file.Name, Seq: seq, From: from, Size: file.Size})
		s.segment(r, i)
		if err := cmp.Or(r.err, ctx.Err()); err != nil {
			return nil, err
		}
		advance(file.Size)
	}
	s.BornEmpty = s.BornEmpty && !s.Restored && s.First() == 1
	return s.Log, nil
}

func (s *scanner) segment(r *reader, n int) {
	for off := int64(0); off < r.Size && r.err == nil; {
		f := r.frameAt(off)
		// A segment ends in zeros, which may stop short of a whole word. A file that is shorter than one word is damaged.
		mayBeEnd := f.fault == ZeroWord || f.fault == CutShort && off > 0
		if mayBeEnd && r.endsAt(off) {
			return
		}
		entry, sum := decodeEntry(f, n, s.crc)
		switch {
		case f.fault != "":
		case off == 0 && len(f.data) == 0 && f.kind == crcType:
			if s.chained && s.crc != 0 && f.crc != s.crc {
				s.report(Damage{Segment: n, Kind: BadSeed})
			}
			sum, s.Carved = f.crc, s.Carved || f.carved
		case sum != f.crc:
			f.fault = BadCRC
		case len(f.data) == 0:
			f.fault = Undecodable
		default:
			s.record(f, entry, off)
		}
		if f.fault != "" {
			off = s.skip(r, off, f, entry, sum)
			continue
		}
		s.crc, s.chained, off = sum, true, f.end
		s.Segments[n].Used, s.Largest = off, max(s.Largest, f.length)
	}
}

// skip reports the damage at off and returns where to go on.
func (s *scanner) skip(r *reader, off int64, f frame, entry Entry, computed uint32) int64 {
	d := Damage{Segment: int(entry.file), Offset: off, Kind: f.fault, Length: f.length, Truncated: f.truncated}
	if f.fault == BadCRC || f.fault == Undecodable {
		d.Torn = r.torn(off+wordSize, f.end)
	}
	// If the next record continues the checksum computed here, only this record's stored one is wrong.
	if f.fault == BadCRC && len(f.data) > 0 && s.chained {
		if next := r.frameAt(f.end); next.fault == "" && len(next.data) > 0 && crc.Update(computed, next.data) == next.crc {
			d.End = f.end
			damaged := s.damaged
			s.report(d)
			s.damaged = damaged
			s.record(r.frameAt(off), entry, off)
			s.crc = computed
			return f.end
		}
	}
	seeds := []uint32{f.crc, s.crc}
	if head := r.bytes(off+wordSize, min(16, max(r.Size-off-wordSize, 0))); head != nil {
		seeds = append(seeds, uint32(protoscan.Uint(head, 2))) // the length word may be all that is wrong
	}
	next, seed, unchecked := r.resync(off, seeds...)
	d.End, d.Unchecked = next, unchecked
	s.crc, s.chained = seed, next < r.Size
	if !s.chained {
		d.End = r.lastData(off)
	}
	d.Unreadable = r.unreadable(off, d.End)
	s.report(d)
	return next
}

func (s *scanner) report(d Damage) {
	d.Tail, d.Before = true, Progress{s.State, s.last, len(s.SnapshotRecords)}
	s.Damage = append(s.Damage, d)
	if d.Kind != Mislabelled {
		if !s.damaged {
			s.commitAt = s.State.Commit
		}
		s.damaged, s.StateInDoubt = true, true
	}
}

// record takes one record whose data is sound. entry is what it holds if it is one.
func (s *scanner) record(f frame, entry Entry, off int64) {
	kind, n := s.trueType(f), int(entry.file)
	if kind != f.kind {
		s.report(Damage{Segment: n, Offset: off, End: f.end, Kind: Mislabelled, Label: f.kind})
	}
	for i := len(s.Damage) - 1; i >= 0 && s.Damage[i].Tail; i-- {
		s.Damage[i].Tail = false
	}
	switch kind {
	case metadataType:
		member, cluster := etcd.ID(protoscan.Uint(f.data, 1)), etcd.ID(protoscan.Uint(f.data, 2))
		if s.Member != 0 && (member != s.Member || cluster != s.Cluster) {
			s.report(Damage{Segment: n, Offset: off, End: f.end, Kind: Foreign})
			return
		}
		s.Member, s.Cluster = member, cluster
	case stateType:
		state := HardState{protoscan.Uint(f.data, 1), etcd.ID(protoscan.Uint(f.data, 2)), etcd.Index(protoscan.Uint(f.data, 3))}
		if state.Commit > s.State.Commit {
			s.earlierCommit = s.State.Commit
		}
		s.State, s.StateInDoubt = state, false
		// Elections start at term 2. Only a restore writes a vote at term 1 (etcdutl/snapshot/v3_snapshot.go).
		s.Restored = s.Restored || s.State.Term == 1 && s.State.Vote != 0
	case snapshotType:
		m := SnapshotRecord{Index: etcd.Index(protoscan.Uint(f.data, 1)), Term: protoscan.Uint(f.data, 2)}
		m.ConfState, _ = etcd.DecodeConfState(protoscan.Bytes(f.data, 3))
		s.snapshot(m)
	case entryType:
		if entry.Index > 0 {
			s.entry(entry)
		} else { // raft counts from 1
			s.report(Damage{Segment: n, Offset: off, End: f.end, Kind: Undecodable, Length: f.length})
		}
	}
}

// snapshot takes the record of a raft snapshot. One from the leader replaces a log that does not lead to it, so the
// entries that were not yet committed when it came are void.
func (s *scanner) snapshot(m SnapshotRecord) {
	s.SnapshotRecords = append(s.SnapshotRecords, m)
	e, held := s.At(m.Index)
	switch {
	case held && e.Term == m.Term:
	case m.Index > s.State.Commit:
		s.dropAbove(s.State.Commit)
	case held || m.Index > s.Last().Index:
		// Old releases save the commit index that comes with the snapshot first (etcdserver/raft.go in 3.2 and 3.3).
		s.dropAbove(s.earlierCommit)
	}
}

// trueType tells a record's type from its shape, since the checksum leaves the type out.
func (s *scanner) trueType(f frame) uint64 {
	// metadata{1 member, 2 cluster}; entry{1 type, 2 term, 3 index, 4 data}; state{1 term, 2 vote, 3 commit};
	// snapshot{1 index, 2 term, 3 ConfState}
	var v [5]uint64
	var has [5]bool
	nested := false
	for m := protoscan.Read(f.data); m.Next(); {
		switch {
		case m.Field > 4:
		case m.IsBytes():
			has[m.Field], nested = true, nested || m.Field == 3
		default:
			has[m.Field], v[m.Field] = true, m.Uint()
		}
	}
	// IDs are random 64-bit numbers, and terms and indices never get that far.
	const id = 1 << 36
	switch {
	case nested:
		return snapshotType
	case !has[3] && v[1] > id:
		return metadataType
	case !has[3] && (f.kind == metadataType && s.Member == 0 && v[1] != 0):
		return metadataType
	case !has[3]:
		return snapshotType
	case has[4] || v[1] == 0:
		return entryType
	}
	return stateType
}

func (s *scanner) entry(e Entry) {
	if s.last != 0 && e.Index > s.last+1 || s.last == 0 && e.Index > 1 {
		s.Jumps = append(s.Jumps, Jump{s.last, e.Index, int(e.file), len(s.Damage)})
	}
	if n := len(s.Entries); n > 0 {
		// A new leader's entries may have replaced the uncommitted ones inside the damage.
		if s.damaged && s.Entries[n-1].Term != e.Term {
			s.dropAbove(s.commitAt)
		}
		if s.last >= e.Index {
			e.Displaces = slices.ContainsFunc(s.Between(e.Index-1, s.last), func(old Entry) bool { return !old.Op.Inert() })
		}
		s.dropAbove(e.Index - 1)
	}
	if e.Term > 1 && len(s.Damage) == 0 {
		s.BornEmpty = true // the first HardState, which would give a restore away, has been seen whole
	}
	s.Entries = memory.Append(s.Entries, e)
	s.last, s.damaged = e.Index, false
	span := &s.Segments[e.file].Entries
	span.First, span.Last = cmp.Or(span.First, e.Index), e.Index
}

func (s *scanner) dropAbove(index etcd.Index) {
	if n := len(s.Entries); n > 0 && s.Entries[n-1].Index > index {
		at, _ := slices.BinarySearchFunc(s.Entries, index+1, byIndex)
		s.Entries = s.Entries[:at]
	}
}

// FirstIndex returns the index of a segment's first entry without reading the rest, or 0.
func FirstIndex(file File) (etcd.Index, error) {
	r := &reader{File: file}
	for f := r.frameAt(0); f.fault == ""; f = r.frameAt(f.end) {
		if f.kind == entryType {
			return etcd.Index(protoscan.Uint(f.data, 3)), nil
		}
	}
	return 0, r.err
}

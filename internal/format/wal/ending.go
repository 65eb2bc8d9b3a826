package wal

// Ending is how a log ends. It tells whether the bytes after the last entry can hide a later one.
type Ending string

// The ways in which a log ends.
const (
	// CleanEnd has room for no further entry.
	CleanEnd Ending = "clean"
	// TornWrite is a last record that, by etcd's own test, was never written whole.
	TornWrite Ending = "torn"
	// StrayBytes start where a record would, stop short of its end, and have nothing after them.
	StrayBytes Ending = "stray-bytes"
	// Truncated is a segment cut inside a record. A torn write would have left the preallocated file its size.
	Truncated Ending = "truncated"
	// Overwritten is garbage from inside a record to past its end.
	Overwritten Ending = "overwritten"
	// BadLastRecord was written whole, and has changed since.
	BadLastRecord Ending = "bad-last-record"
	// RecordsFollow is damage that is large enough to have been an entry, with records after it.
	RecordsFollow Ending = "records-follow"
	// Unreadable is an end that the disk did not return. Any number of entries may be there.
	Unreadable Ending = "unreadable"
	// EmptySegment is a last segment without a record.
	EmptySegment Ending = "empty-segment"
	// Trimmed is loose segments of which the last has no room left. etcd trims one only to go on to the next.
	Trimmed Ending = "trimmed"
)

// Unfinished reports whether the log ends as it does when a write is cut off before it is acknowledged.
func (e Ending) Unfinished() bool { return e == TornWrite || e == StrayBytes }

// MayHideEntries reports whether the log ends in more than an unfinished write.
func (e Ending) MayHideEntries() bool { return e != CleanEnd && !e.Unfinished() }

// Ending classifies the end of a log whose last entry is at end, and counts the bytes there that do not decode.
func (s *Summary) Ending(end Position) (ending Ending, undecoded int64) {
	ending = CleanEnd
	for _, d := range s.Damage {
		// A mislabelled record and a bad seed leave every byte readable.
		if d.Before.Last < end.Index || d.Kind == Mislabelled || d.Kind == BadSeed {
			continue
		}
		size := d.End - d.Offset
		switch {
		case d.Unreadable:
			return Unreadable, size
		case !d.Tail && size <= MaxStateFrame:
		case !d.Tail:
			return RecordsFollow, size
		case s.Segments[d.Segment].Size < SegmentSize:
			return Truncated, size
		case d.Overruns():
			return Overwritten, size
		case d.Unchecked > 0:
			return RecordsFollow, size
		case d.Torn:
			ending, undecoded = TornWrite, size
		case d.Kind == BadCRC && size > max(d.Length, MaxStateFrame):
			return BadLastRecord, size
		default:
			ending, undecoded = StrayBytes, size
		}
	}
	if n := len(s.Segments); n == 0 || s.Segments[n-1].Used == 0 {
		return EmptySegment, 0
	}
	if last := s.Segments[len(s.Segments)-1]; s.Loose && last.Used == last.Size {
		return Trimmed, 0
	}
	return ending, undecoded
}

package facts

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// UnreadableIn returns the ranges of one file that the disk did not return.
func (m *Source) UnreadableIn(file string) (ranges badsector.Ranges) {
	for _, u := range m.Unreadable {
		if u.File == file {
			ranges = append(ranges, u.Range)
		}
	}
	return ranges
}

// UnreadableInSegment is UnreadableIn for a segment of the WAL.
func (m *Source) UnreadableInSegment(s wal.Segment) badsector.Ranges {
	return m.UnreadableIn("wal/" + s.Name)
}

// WALUnreadable reports whether any part of the WAL is unreadable, even one that holds no record.
func (m *Source) WALUnreadable() bool {
	return m.WAL != nil && slices.ContainsFunc(m.WAL.Segments, func(s wal.Segment) bool { return m.UnreadableInSegment(s) != nil })
}

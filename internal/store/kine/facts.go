package kine

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Facts is what is known of a table. It holds keys, and no values.
type Facts struct {
	sqlite.Shape
	// Damage holds the first few of the Damaged pages of the table and the schema.
	Damage  []sqlite.Damage `json:"damage,omitempty"`
	Damaged int             `json:"damaged_pages,omitempty"`
	// Complaints are those of SQLite's integrity check, if it was run.
	Checked    bool     `json:"checked"`
	Complaints []string `json:"complaints,omitempty"`
	// Unreadable counts the lost rows that the indexes name, and Blind the stretches of which not even that is known.
	Unreadable int `json:"unreadable_rows,omitempty"`
	Blind      int `json:"unreadable_stretches,omitempty"`

	// UniqueIndexMissing is set if the unique index is missing. Recent is set if a kine later than 0.14 has run on the file.
	UniqueIndexMissing bool     `json:"unique_index_missing,omitempty"`
	Recent             bool     `json:"recent_schema"`
	OtherTables        []string `json:"other_tables,omitempty"`

	// Revision is the highest id that can be read, and Sequence the highest that SQLite has given out.
	Revision etcd.Revision `json:"revision"`
	Sequence etcd.Revision `json:"sequence"`
	// Marker is the compact revision, and Markers counts the rows that hold one.
	Marker  etcd.Revision `json:"compact_revision"`
	Markers int           `json:"markers"`

	// The rest is known only when every row was read. Dead rows are tombstones and those that have been replaced.
	Live      int   `json:"live_rows"`
	Dead      int   `json:"dead_rows"`
	LiveBytes int64 `json:"live_bytes"`
	DeadBytes int64 `json:"dead_bytes"`
	// Marked is the live key whose row the marker points at, or "".
	Marked string `json:"marked_key,omitempty"`
	// Broken chains would make a compaction go wrong. Missing rows are ones that a later row names.
	Broken  BadRows `json:"broken_chains"`
	Missing BadRows `json:"missing_rows"`
	// Gaps holds the first few stretches of the Absent ids: those after the marker that nothing accounts for.
	Gaps   []Span `json:"gaps,omitempty"`
	Absent int64  `json:"absent_ids,omitempty"`
	// Leftovers counts the replaced rows that compaction has passed by, and will not come back for.
	Leftovers int `json:"leftover_rows,omitempty"`
}

// Span is the ids First to Last, both included.
type Span struct {
	First etcd.Revision `json:"first"`
	Last  etcd.Revision `json:"last"`
}

func (s Span) String() string {
	if s.First == s.Last {
		return fmt.Sprint(s.First)
	}
	return fmt.Sprintf("%d to %d", s.First, s.Last)
}

func (s Span) holds(id etcd.Revision) bool { return s.First <= id && id <= s.Last }

func (s Span) size() int64 { return int64(s.Last-s.First) + 1 }

// DamageKind says what is wrong with a row, given the id of another.
type DamageKind string

// The ways in which a row can be wrong.
const (
	Crossed    DamageKind = "says that it replaces row %d, which is not its key's, so compaction deletes that row"
	Forked     DamageKind = "does not name row %d, which it replaces, so compaction never deletes that row"
	Recreated  DamageKind = "creates a key that row %d had left live"
	Unborn     DamageKind = "changes a key that does not exist, and names row %d"
	Revives    DamageKind = "deletes the key, but compaction has passed by row %d, so the key will come back"
	LostParent DamageKind = "replaces row %d, which is missing"
)

// BadRow is a row that does not fit the rows before it.
type BadRow struct {
	Key      string        `json:"key"`
	Revision etcd.Revision `json:"revision"`
	Kind     DamageKind    `json:"flaw"`
	Other    etcd.Revision `json:"other"`
}

func (f BadRow) String() string {
	return fmt.Sprintf("%s: row %d ", f.Key, f.Revision) + fmt.Sprintf(string(f.Kind), f.Other)
}

// BadRows counts such rows, and keeps the first few.
type BadRows struct {
	Count int      `json:"count"`
	Some  []BadRow `json:"some,omitempty"`
}

const kept = 10

// Malformed reports whether SQLite would fail on the files, or would drop commits from them.
func (f *Facts) Malformed() bool {
	return f.Damaged > 0 || len(f.Complaints) > 0 || f.Log.Stranded > 0 || f.Log.Missing > 0
}

// RowsReadable reports whether damage hides no row.
func (f *Facts) RowsReadable() bool { return f.Unreadable+f.Blind == 0 }

// InUse is the size of the database less its free pages.
func (f *Facts) InUse() int64 { return int64(f.Pages-min(f.Free, f.Pages)) * int64(f.PageSize) }

// MarkerWrong reports whether the marker is missing, doubled or past the last row.
func (f *Facts) MarkerWrong() bool {
	// A table that has a row for every id has never been compacted, and needs no marker.
	missing := f.Markers == 0 && int(f.Revision) > f.Live+f.Dead
	outOfRange := f.Marker < 0 || f.Marker > f.Revision
	return missing || f.Markers > 1 || outOfRange
}

// RevisionKnown reports whether the last row could be read.
func (f *Facts) RevisionKnown() bool {
	return f.Revision != 0 && (f.Damaged == 0 || f.Revision == f.Sequence)
}

// Sound reports whether the files, the chains and the marker are as kine leaves them.
func (f *Facts) Sound() bool {
	chainsWhole := f.Broken.Count+f.Missing.Count+f.Leftovers == 0 && f.Absent == 0
	return !f.Malformed() && !f.MarkerWrong() && !f.UniqueIndexMissing && chainsWhole
}

// The bounds of bloat. kine compacts every five minutes, so a busy cluster always has some thousands of dead rows.
const (
	bloatRows  = 20_000
	bloatBytes = 256 << 20
	bloatRatio = 4
	bloatFree  = 16 << 20
	bloatLog   = 128 << 20
)

// Backlogged reports whether dead rows far outweigh live ones.
func (f *Facts) Backlogged() bool {
	byCount := f.Dead >= bloatRows && f.Dead > bloatRatio*f.Live
	bySize := f.DeadBytes >= bloatBytes && f.DeadBytes > bloatRatio*f.LiveBytes && f.Dead > 2*retained
	return byCount || bySize
}

// MostlyFree reports whether most of the file is free pages.
func (f *Facts) MostlyFree() bool {
	return int64(f.Free)*int64(f.PageSize) >= bloatFree && f.Free > f.Pages/3*2
}

// LogSwollen reports whether the -wal is far past the 4 MB at which SQLite empties it.
func (f *Facts) LogSwollen() bool { return f.Log.Size >= bloatLog }

// Bloated reports whether any of those holds.
func (f *Facts) Bloated() bool { return f.Backlogged() || f.MostlyFree() || f.LogSwollen() }

// count fills in the numbers of live and dead rows, and grants the leases.
func (t *Table) count() {
	for _, row := range t.Image.Rows {
		t.Dead, t.DeadBytes = t.Dead+1, t.DeadBytes+int64(row.Size)
	}
	eachLive(t.Image, func(row *mvcc.Row) {
		t.Live, t.LiveBytes = t.Live+1, t.LiveBytes+int64(row.Size)
		if row.Main == t.Marker {
			t.Marked = t.key(row.Key)
		}
	})
	t.Dead, t.DeadBytes, t.Unreadable, t.Blind = t.Dead-t.Live, t.DeadBytes-t.LiveBytes, len(t.lost), len(t.blind)
	grantLeases(t.Image)
}

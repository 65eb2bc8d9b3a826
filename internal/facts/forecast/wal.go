package forecast

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// The types of WAL record that a damaged type may be taken for.
const (
	entryRecord = 2
	stateRecord = 3
	crcRecord   = 4
)

// metadataOffset is where the first segment has the record with the member's ID, after its seed.
const metadataOffset = 16

// reaction is how etcd's reader takes a stretch of damage: as the end, as a torn write, or as fatal with this message.
func (r *run) reaction(d wal.Damage) (torn bool, fatal string) {
	last := d.Segment == len(r.m.WAL.Segments)-1
	switch {
	case d.Length >= recordLimit && r.etcd.limitsRecords(), d.Kind == wal.BadLength && r.etcd.diesOnOverlongRecord():
		return false, "wal: max entry size limit exceeded"
	case d.Kind == wal.BadLength && r.etcd.allocatesAnyLength() && d.Length > 1<<36:
		return false, "runtime error: makeslice: len out of range, or out of memory"
	case d.Kind == wal.ZeroWord && last:
		return false, ""
	case d.Kind == wal.BadLength, d.Kind == wal.CutShort, d.Torn, d.Truncated && r.etcd.usesGogo():
		return true, ""
	case d.Kind == wal.Undecodable:
		return false, "proto: cannot parse invalid wire-format data, or illegal tag"
	case d.Kind == wal.Foreign:
		return false, "wal: conflicting metadata found"
	case d.Kind == wal.BadCRC, r.etcd.hasOneCRCError():
		return false, "walpb: crc mismatch"
	}
	return false, "wal: crc mismatch"
}

// scanWAL is ValidSnapshotEntries, which reads every segment, even far below the snapshot.
func (r *run) scanWAL() {
	w := r.m.WAL
	r.view = wal.Progress{State: w.State, SnapshotRecords: len(w.SnapshotRecords)}
	if n := len(w.Runs); n > 0 {
		r.view.Last = w.Runs[n-1].Last
	}
	// The facts do not say which segment has the largest record, so 3.2.32, which skips old ones, is taken to meet it.
	if w.Largest >= recordLimit && r.etcd.limitsRecords() {
		r.die(OversizeItem, "wal: max entry size limit exceeded")
	}
	if r.etcd.scansWholeWAL() {
		r.meetDamage(0)
	}
}

// meetDamage finds the first damage from a segment on, and what etcd then knows.
func (r *run) meetDamage(from int) {
	r.meetBadSectors(from)
	w := r.m.WAL
	at := slices.IndexFunc(w.Damage, func(d wal.Damage) bool {
		return d.Segment >= from && !r.passesOver(d, from)
	})
	if at < 0 {
		return
	}
	r.damage = &w.Damage[at]
	if _, fatal := r.reaction(*r.damage); fatal != "" {
		r.die(ReadWAL, "%s", fatal)
	} else {
		r.view = r.damage.Before
	}
}

// passesOver reports whether a decoder that starts at a segment reads on past some damage.
func (r *run) passesOver(d wal.Damage, first int) bool {
	switch d.Kind {
	case wal.Mislabelled: // the checksum does not cover the type, so only a record that is taken for a seed stops it
		return d.Label != crcRecord
	case wal.BadSeed: // there is no segment before the first to hold it to
		return d.Segment == first
	case wal.ZeroWord: // an empty first segment, with another after it
		return d.Offset == 0 && d.Segment == first && first < len(r.m.WAL.Segments)-1
	default:
		return false
	}
}

// chooseSnapshot finds the raft snapshot that etcd starts from. A record past the commit index does not count.
func (r *run) chooseSnapshot() {
	uncommitted := func(k wal.SnapshotRecord) bool { return k.Index > r.view.State.Commit }
	records := slices.DeleteFunc(slices.Clone(r.m.WAL.SnapshotRecords[:r.view.SnapshotRecords]), uncommitted)
	if !r.etcd.readsSnapFiles() {
		if n := len(records); n > 0 {
			r.Snapshot = records[n-1].Index
		}
		return
	}
	for _, s := range slices.Backward(r.m.Snaps) {
		recorded := slices.ContainsFunc(records, func(k wal.SnapshotRecord) bool { return k.Index == s.Index && k.Term == s.Term })
		if s.Damage == "" && (recorded || !r.etcd.scansWholeWAL()) {
			r.Snapshot, r.snap = s.Index, s
			break
		}
	}
	if r.etcd.refusesAllV2() && r.snap.V2Keys > 0 {
		r.die(V2Content, "detected disallowed custom content in v2store for stage --v2-deprecation=write-only")
	}
}

// readWAL is Open and ReadAll, from the last segment that starts at or before the snapshot.
func (r *run) readWAL() {
	w := r.m.WAL
	opening := r.etcd.wording("failed to open WAL", "open wal error")
	reading := r.etcd.wording("failed to read WAL, cannot be repaired", "read wal error")
	from := -1
	for i, s := range w.Segments {
		if s.From <= r.Snapshot {
			from = i
		}
	}
	if from < 0 {
		r.die(FindSegment, "%s: wal: file not found", opening)
	}
	for i := max(from, 0) + 1; i < len(w.Segments); i++ {
		if w.Segments[i].Seq != w.Segments[i-1].Seq+1 {
			r.die(FindSegment, "%s: wal: file sequence numbers do not increase continuously", opening)
		}
	}
	if r.damage == nil || r.damage.Segment < from {
		r.damage = nil
		r.meetDamage(max(from, 0))
	}
	r.Commit, r.Last = r.view.State.Commit, max(r.view.Last, r.Snapshot)
	seen := len(w.Damage)
	if d := r.damage; d != nil {
		seen = slices.Index(w.Damage, *d)
		r.Cuts = d.Segment == len(w.Segments)-1
		if !r.Cuts {
			r.die(ReadWAL, "%s: unexpected EOF", reading)
		}
	}
	for _, d := range w.Damage[:seen] {
		// A record that is taken for an entry or a hard state does no harm before the snapshot.
		harmless := (d.Label == entryRecord || d.Label == stateRecord) && d.Before.Last < r.Snapshot
		if d.Kind == wal.Mislabelled && d.Segment >= from && !harmless {
			r.die(ReadWAL, "%s: unexpected block type %d", reading, d.Label)
		}
	}
	for _, j := range w.Jumps {
		if j.Damages <= seen && j.Segment >= from && j.Next > max(j.After, r.Snapshot)+1 {
			r.die(EntryOrder, "%s: wal: slice bounds out of range, snapshot[Index: %d], current entry[Index: %d]", reading, r.Snapshot, j.Next)
		}
	}
	metadataHidden := r.damage != nil && r.damage.Segment == 0 && r.damage.Offset <= metadataOffset
	if w.Member == 0 || metadataHidden {
		r.die(Identity, "cannot use none as id")
	}
	r.Cuts = r.Cuts && r.Starts()
}

// loadHardState is raft holding the commit index to the log (raft.go in go.etcd.io/raft v3.6.0).
func (r *run) loadHardState() {
	s := r.view.State
	if s != (wal.HardState{}) && (s.Commit < r.Snapshot || s.Commit > r.Last) {
		r.die(CommitRange, "state.commit %d is out of range [%d, %d]", s.Commit, r.Snapshot, r.Last)
	}
}

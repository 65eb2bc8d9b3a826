package rebuild

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// Position is how far a log goes. Raft ranks logs by the term of the last entry, then by its index.
type Position struct {
	Term  uint64     `json:"term"`
	Index etcd.Index `json:"index"`
}

// Compare orders positions as raft does.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Term, q.Term), cmp.Compare(p.Index, q.Index))
}

// EndOf is the position of a log's last entry, or of a snapshot that replaced its entries.
func EndOf(log *wal.Log) Position {
	end := Position{log.Last().Term, log.Last().Index}
	for _, m := range log.Markers {
		if m.Index > end.Index && m.Index <= log.State.Commit {
			end = Position{m.Term, m.Index}
		}
	}
	return end
}

// mergeLogs takes the log that is furthest ahead, and fills its gaps from those that are shown to share its history.
func (e *engine) mergeLogs() {
	e.log = &wal.Log{}
	var holders []*source.Contents
	for _, s := range e.sources {
		if s.Log != nil && len(s.Log.Entries) > 0 {
			holders = append(holders, s)
		}
	}
	slices.SortStableFunc(holders, func(a, b *source.Contents) int { return EndOf(b.Log).Compare(EndOf(a.Log)) })
	if at := slices.IndexFunc(holders, func(s *source.Contents) bool { return s.Name == e.opts.Trust }); at >= 0 {
		trusted := holders[at]
		holders = slices.DeleteFunc(holders, func(s *source.Contents) bool {
			conflict := logConflict(trusted, s)
			if conflict != "" {
				e.excluded[s] = true
				e.note("%s is left out, as --trust says: %s", s.Name, conflict)
			}
			return conflict != ""
		})
	}
	if len(holders) == 0 {
		return
	}
	e.holders, e.log = holders, holders[0].Log
	for _, s := range holders {
		if at := slices.IndexFunc(s.Log.Damage, func(d wal.Damage) bool { return d.Fault == wal.Foreign }); at >= 0 {
			e.proof.Conflict = fmt.Sprintf("the WAL of %s has segments of two members, such as %s; move the stray ones out of it", s.Name, s.Log.Segments[s.Log.Damage[at].Segment].Name)
			return
		}
	}
	for _, other := range holders[1:] {
		if conflict := logConflict(holders[0], other); conflict != "" {
			e.proof.Conflict = conflict
			return
		}
		e.log = e.log.Fill(other.Log, wal.Agree(e.log, other.Log).Through)
	}
}

func logConflict(a, b *source.Contents) string {
	if a.Log.Cluster != b.Log.Cluster && a.Log.Cluster != 0 && b.Log.Cluster != 0 {
		return fmt.Sprintf("%s belongs to cluster %s and %s to cluster %s", a.Name, a.Log.Cluster, b.Name, b.Log.Cluster)
	}
	if at := wal.Agree(a.Log, b.Log).Conflict; at != 0 {
		return fmt.Sprintf("the logs of %s and %s hold different entries at index %d, so they are two histories under one cluster ID", a.Name, b.Name, at)
	}
	return ""
}

// checkEnd records the signs that entries once existed beyond the result.
func (e *engine) checkEnd(end etcd.Index) {
	for _, s := range e.sources {
		if s.Kind != source.DataDir || e.excluded[s] {
			continue
		}
		if snap := s.NewestSnap(maxIndex); s.Log != nil && s.Log.State.Commit > end {
			e.lose(TailLoss, "%s has committed entries up to %d, but no source holds any past %d", s.Name, s.Log.State.Commit, end)
			return
		} else if snap != nil && snap.Index > end {
			e.lose(TailLoss, "%s has a raft snapshot at index %d, but no source holds anything past %d", s.Name, snap.Index, end)
			return
		}
	}
	if len(e.holders) == 0 {
		if slices.ContainsFunc(e.sources, func(s *source.Contents) bool { return s.Kind == source.DataDir }) {
			e.lose(TailLoss, "there is no log, so writes after index %d, which the db had not yet taken, cannot be ruled out", end)
		}
		return
	}
	best := e.holders[0]
	if last := EndOf(best.Log).Index; end > last {
		e.lose(TailLoss, "the db is at index %d but the log ends at %d, so more writes may have followed", end, last)
		return
	}
	for _, d := range best.Log.Damage {
		switch {
		case d.Before.Last < best.Log.Last().Index || d.Fault == wal.Mislabelled || d.Fault == wal.BadSeed:
		case d.Tail && best.Log.Segments[d.Segment].Size < wal.SegmentSize:
			// A torn write leaves the preallocated file its size. This one was cut, and nothing says how much went.
			e.lose(TailLoss, "the last WAL segment of %s has been truncated inside a record, so entries after %d may be lost", best.Name, end)
			return
		case d.Tail && d.Overruns():
			e.lose(TailLoss, "garbage covers the end of the log of %s from inside a record on, so acknowledged entries after %d may be under it", best.Name, end)
			return
		case d.Tail && (best.DB == nil || slices.Contains(best.DB.Lost, mvcc.MetaBucket)):
			e.lose(TailLoss, "the log of %s ends in bytes that do not decode, and with its consistent index lost, nothing shows that no applied entry after %d is under them", best.Name, end)
			return
		case d.Tail && d.Unchecked == 0:
			e.note("the log of %s ends in %d bytes that do not decode, past both the commit and the consistent index. They are taken for a write that was never acknowledged", best.Name, d.End-d.Offset)
		case d.End-d.Offset > wal.MaxStateFrame || d.Tail:
			e.lose(TailLoss, "records follow the damage at the end of the log of %s, so an acknowledged entry after %d may be lost in it", best.Name, end)
			return
		}
	}
	if last := best.Log.Segments[len(best.Log.Segments)-1]; last.Used == 0 {
		e.lose(TailLoss, "the last WAL segment of %s, %s, holds no record, so entries after %d may be lost", best.Name, last.Name, end)
	}
}

const maxIndex = ^etcd.Index(0)

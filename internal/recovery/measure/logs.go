// Package measure is the engine's first stage. It reads and replays, and writes down what it sees as Evidence. It
// chooses what is worth measuring, and forms no opinion on which source is right.
package measure

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const maxIndex = etcd.Index(math.MaxUint64)

// Logs measures all that is needed to tell which logs are one history.
func Logs(sources []*source.Contents) (e evidence.Evidence, err error) {
	var logged []*source.Contents
	for _, c := range sources {
		s, err := describeSource(c)
		if err != nil {
			return e, err
		}
		e.Sources = append(e.Sources, s)
		if s.Log != nil {
			logged = append(logged, c)
		}
	}
	slices.SortFunc(logged, func(a, b *source.Contents) int { return cmp.Compare(a.Name, b.Name) })
	for i, a := range logged {
		for _, b := range logged[i+1:] {
			pair, err := pairLogs(a, b)
			if err != nil {
				return e, err
			}
			e.LogPairs = append(e.LogPairs, pair)
		}
	}
	return e, nil
}

func describeSource(c *source.Contents) (s evidence.Source, err error) {
	s = evidence.Source{Name: c.Name, DataDir: c.Kind.OfMember(), Carved: c.Carved(), Terms: termsOf(c)}
	if c.DB != nil {
		s.DB = &verdict.Point{Index: c.DB.Index(), Revision: c.DB.Revision()}
	}
	s.IndexLost = c.DB == nil || slices.Contains(c.DB.Lost, mvcc.MetaBucket)
	if snap := c.NewestSnap(maxIndex); snap != nil {
		s.Snapshot = snap.Index
	}
	if s.Eras, s.Members, err = raftview.Latest(c); err != nil {
		return s, err
	}
	if s.V2, err = V2Keys(c); err != nil {
		return s, err
	}
	for _, b := range c.Broken {
		members, known := s.Eras.At(b.Cut)
		if !known {
			members = s.Members
		}
		if lost := b.Lost(true); len(lost) > 0 && len(members.ConfState().Voters) <= 1 && !b.Purged() {
			s.Cuts = append(s.Cuts, verdict.Cut{Source: c.Name, File: b.File.Name, After: b.Cut, Writes: len(lost)})
		}
	}
	if c.Log == nil || c.Log.End().Index == 0 {
		return s, nil
	}
	s.Log = SummariseLog(&c.Log.Summary, c.Log.Runs(), c.Log.End())
	reader := c.Log.Reader()
	for _, e := range c.Log.Entries {
		switch {
		case e.Op.Writes():
			s.Log.LastWrite = e.Index
		case e.Op == wal.OpConfChange && e.Term > 1:
			payload, err := reader.Payload(e)
			if err != nil {
				return s, err
			}
			// No client asked for the changes that --force-new-cluster adds (CreateConfigChangeEnts in storage/util.go).
			if protoscan.Uint(payload, 1) == 0 {
				s.Log.Resets = append(s.Log.Resets, e.Index)
			}
		}
	}
	return s, nil
}

// SummariseLog is what can be said of a log without its entries.
func SummariseLog(log *wal.Summary, runs []etcd.Span, end wal.Position) *evidence.Log {
	l := &evidence.Log{Member: log.Member, Cluster: log.Cluster, Runs: runs, End: end, State: log.State}
	switch {
	case log.Restored:
		l.Birth = evidence.Restored
	case log.BornEmpty:
		l.Birth = evidence.BornEmpty
	}
	l.Ending, l.Undecoded = log.Ending(end)
	if n := len(log.Segments); n > 0 {
		l.LastSegment = log.Segments[n-1].Name
	}
	if at := slices.IndexFunc(log.Damage, func(d wal.Damage) bool { return d.Kind == wal.Foreign }); at >= 0 {
		l.StraySegment = log.Segments[log.Damage[at].Segment].Name
	}
	return l
}

// termsOf lists the terms of a source's entries, and then those of its raft snapshots.
func termsOf(c *source.Contents) (terms []evidence.TermSpan) {
	add := func(index etcd.Index, term uint64) {
		if n := len(terms); n > 0 && terms[n-1].Term == term && terms[n-1].Last+1 == index {
			terms[n-1].Last = index
		} else if index > 0 {
			terms = append(terms, evidence.TermSpan{Span: etcd.Span{First: index, Last: index}, Term: term})
		}
	}
	log := cmp.Or(c.Log, &wal.Log{})
	for _, e := range log.Entries {
		add(e.Index, e.Term)
	}
	for _, m := range log.SnapshotRecords {
		add(m.Index, m.Term)
	}
	for _, s := range c.Snaps {
		// Beside a log, a .snap file that it does not record may be left over from before a restore.
		if s.Damage == "" && len(log.Entries) == 0 {
			add(s.Index, s.Term)
		}
	}
	return terms
}

func pairLogs(a, b *source.Contents) (pair evidence.LogPair, err error) {
	agreement := wal.Agree(a.Log, b.Log)
	pair = evidence.LogPair{A: a.Name, B: b.Name, SharedThrough: agreement.Through, ForkAt: agreement.Conflict}
	if pair.ForkAt != 0 {
		pair.Entry = describeEntry(a.Log, pair.ForkAt)
	}
	if pair.ForkAt != 0 || pair.SharedThrough == 0 {
		if pair.Later, err = laterLog(a, b, pair.SharedThrough); err != nil {
			return pair, err
		}
	}
	behind, ahead := a, b
	if a.Log.End().Compare(b.Log.End()) > 0 {
		behind, ahead = b, a
	}
	outlived, err := servesAfter(ahead.Log, behind.Log.Member, behind.Log.End().Index)
	if outlived {
		pair.Outlived = behind.Name
	}
	return pair, err
}

// describeEntry says what an entry asks for. The summary is zero if the entry cannot be read.
func describeEntry(log *wal.Log, index etcd.Index) wal.EntrySummary {
	entry, ok := log.At(index)
	if !ok {
		return wal.EntrySummary{}
	}
	payload, err := log.Reader().Payload(entry)
	if err != nil {
		return wal.EntrySummary{}
	}
	return wal.Summarize(entry, payload)
}

// merge takes the leading log, and fills its gaps from the others as far as each is shown to share its entries.
func merge(sources []*source.Contents, scope evidence.Scope) *wal.Log {
	merged := &wal.Log{}
	for _, name := range scope.Logs {
		at := slices.IndexFunc(sources, func(c *source.Contents) bool { return c.Name == name })
		switch {
		case at < 0: // it was measured on its own host
		case len(merged.Entries) == 0:
			merged = sources[at].Log
		default:
			merged = merged.Fill(sources[at].Log, usableThrough(merged, sources[at].Log))
		}
	}
	return merged
}

// usableThrough is how far another log may fill the gaps of the merged one. One that ends before that starts gives its
// committed entries, for its own member's sake. A gap stays between the two, since nothing shows that they join.
func usableThrough(merged, other *wal.Log) etcd.Index {
	if first := merged.First(); other.End().Index < first {
		return min(other.State.Commit, max(first, 2)-2)
	}
	return wal.Agree(merged, other).Through
}

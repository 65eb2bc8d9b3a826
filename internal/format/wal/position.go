package wal

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Position is how far a log goes.
type Position struct {
	Term  uint64     `json:"term"`
	Index etcd.Index `json:"index"`
}

// Compare ranks logs as raft does in an election: by the term of the last entry, then by its index.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Term, q.Term), cmp.Compare(p.Index, q.Index))
}

// End is the position of the last entry, or of a raft snapshot that replaced the entries.
func (l *Log) End() Position {
	end := Position{l.Last().Term, l.Last().Index}
	for _, m := range l.SnapshotRecords {
		if m.Index > end.Index && m.Index <= l.State.Commit {
			end = Position{m.Term, m.Index}
		}
	}
	return end
}

// Through returns the log without its entries past an index.
func (l *Log) Through(index etcd.Index) *Log {
	return &Log{Summary: l.Summary, Entries: l.Between(0, index), files: l.files}
}

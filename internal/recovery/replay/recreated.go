package replay

import (
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A transaction can delete a key and put it again. From 3.4.34 and 3.5.16 on, a compaction at that very revision keeps the
// tombstone and removes the put (doCompact in storage/mvcc/key_index.go). etcd's index remembers the key until etcd
// restarts, and then it is gone. Replay keeps the put, as its client was promised.

// survives reports whether the row at a position is its key's value at the compact revision, and was written in it.
func survives(im *mvcc.Image, at int) bool {
	row := im.Rows[at]
	if row.Tombstone || row.Main != im.Compacted() {
		return false
	}
	later := mvcc.Through(im.Rows, row.Main)[at+1:]
	return !slices.ContainsFunc(later, func(other mvcc.Row) bool { return other.Key == row.Key })
}

// recreated returns the keys that the rows of one revision delete and then put.
func recreated(rows []mvcc.Row) (keys []mvcc.KeyID) {
	if len(rows) < 2 || !slices.ContainsFunc(rows, func(row mvcc.Row) bool { return !row.Tombstone }) {
		return nil
	}
	deleted := map[mvcc.KeyID]bool{}
	for _, row := range rows {
		if row.Tombstone {
			deleted[row.Key] = true
		} else if deleted[row.Key] {
			keys = append(keys, row.Key)
		}
	}
	return keys
}

// doubtRecreated casts doubt on such a transaction, and on its compaction, if etcd may have gone on without the keys.
func (m *Machine) doubtRecreated(log *wal.Log, s *step) (err error) {
	rows := m.rows
	if c := s.request.GetCompaction(); c != nil && s.Refusal == nil {
		rows = mvcc.Through(m.backend.image.Rows, etcd.Revision(c.Revision))
		rows = rows[mvcc.Search(rows, mvcc.RevKey{Main: etcd.Revision(c.Revision)}):]
	}
	keys := recreated(rows)
	if keys == nil {
		return nil
	}
	if m.compactions == nil {
		if m.compactions, err = compactionsIn(log); err != nil {
			return err
		}
	}
	compaction, found := m.compactions[rows[0].Main]
	if !found {
		return nil
	}
	missed, err := usedAfterRestart(m.backend.image.Pool, log, compaction, keys)
	if missed {
		s.Doubt = verdict.RecreatedKeys
	}
	return err
}

// compactionsIn maps each revision to the first entry that asks for a compaction at it.
func compactionsIn(log *wal.Log) (map[etcd.Revision]etcd.Index, error) {
	found, reader := map[etcd.Revision]etcd.Index{}, log.Reader()
	for _, e := range slices.Backward(log.Entries) {
		if e.Op != wal.OpCompact {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return nil, err
		}
		found[etcd.Revision(protoscan.Uint(wal.DecodeRequest(payload).Body, 1))] = e.Index
	}
	return found, nil
}

// usedAfterRestart reports whether, past an index, a member starts and a request then depends on one of the keys.
func usedAfterRestart(pool *mvcc.Pool, log *wal.Log, after etcd.Index, keys []mvcc.KeyID) (bool, error) {
	entries := log.Between(after, math.MaxUint64)
	// A member publishes its attributes at every start.
	restart := slices.IndexFunc(entries, func(e wal.Entry) bool { return e.Op == wal.OpMemberAttributes })
	if restart < 0 {
		return false, nil
	}
	reader, b := log.Reader(), new(batch)
	for _, e := range entries[restart:] {
		if !e.Op.Writes() {
			continue
		}
		b.steps, b.payloads = b.steps[:0], b.payloads[:0]
		b.add(pool, reader, e)
		s := b.steps[0]
		if s.err != nil {
			return false, s.err
		}
		named := slices.ContainsFunc(s.reach.keys, func(key mvcc.KeyID) bool { return slices.Contains(keys, key) })
		if named || s.reach.ranges || e.Op == wal.OpRevoke {
			return true, nil
		}
	}
	return false, nil
}

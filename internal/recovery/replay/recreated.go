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

// recreated returns the keys that the rows of one revision delete and then put.
func recreated(rows []mvcc.Row) (keys []mvcc.KeyID) {
	first := slices.IndexFunc(rows, func(row mvcc.Row) bool { return row.Tombstone })
	if first < 0 || !slices.ContainsFunc(rows[first:], func(row mvcc.Row) bool { return !row.Tombstone }) {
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
// rows are those of the revision that the entry made, or that it compacted at.
func (m *Machine) doubtRecreated(log *wal.Log, s *Effect, rows []mvcc.Row) (err error) {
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
	missed, err := usedAfterRestart(m.store.pool, log, compaction, keys)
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
	reader := log.Reader()
	for _, e := range entries[restart:] {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return false, err
		}
		r, err := decodeRequest(payload, 0)
		if err != nil {
			return false, err
		}
		named := slices.ContainsFunc(r.keys, func(key []byte) bool { return slices.Contains(keys, pool.Intern(key)) })
		if named || r.ranges || e.Op == wal.OpRevoke {
			return true, nil
		}
	}
	return false, nil
}

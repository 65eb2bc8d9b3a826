package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// One db and the log show what a row would be if it had rotted. The other sources can speak against setting it right.

// mayHaveForked reports whether a row may be what a client wrote to a clone: it does not look like damage, no later row
// is the log's, and its db is from outside and has gone on past the log.
func (b *Bench) mayHaveForked(r *replica, m mendedRow) bool {
	return m.shows == anyBytes && m.Main > r.audit.lastTie().revision && !r.logged && r.Index > b.log.Last().Index
}

// vouchedFor reports whether the trusted source holds a row, or two members do. A backup has any rot of its member.
func (b *Bench) vouchedFor(row mvcc.Row) bool {
	members := map[etcd.ID]bool{}
	for _, r := range b.replicas {
		rows := r.db.Rows
		if at := mvcc.Search(rows, row.RevKey()); at == len(rows) || !rows[at].Same(row) {
			continue
		}
		if r.ID.Source == b.scope.Trusted {
			return true
		}
		if r.logged && r.source.Log.Member != 0 {
			members[r.source.Log.Member] = true
		}
	}
	return len(members) > 1
}

// describeRot names the key that a row is given, and the one that it had if that is another.
func (b *Bench) describeRot(m mendedRow) (flaws []evidence.Contradiction) {
	for _, key := range slices.Compact([]mvcc.KeyID{m.Key, m.was.Key}) {
		flaws = append(flaws, evidence.Contradiction{Key: string(b.pool.Key(key)), Revision: m.Main, Index: m.index, Guessed: m.guessed})
	}
	return flaws
}

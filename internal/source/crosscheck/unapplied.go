package crosscheck

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// keyValue identifies what a put writes.
type keyValue struct {
	key mvcc.KeyID
	sum uint32
}

// Unapplied takes entries of old, a log that etcd has cut short and has since continued as present, and returns those
// that the db is not shown to have applied. The consistent index cannot tell, since the indices have been used again.
func Unapplied(db *mvcc.Image, present, old *wal.Log, entries []wal.Entry) ([]wal.Entry, error) {
	if db.Index() > present.End().Index { // no new entry has got as far as the db
		return after(entries, db.Index()), nil
	}
	proofs, err := putsOnlyIn(db.Pool, entries, old, present)
	if err != nil {
		return nil, err
	}
	stored, live := map[keyValue]bool{}, memory.Table[etcd.Revision](db.Pool.Len())
	defer memory.Free(live)
	for _, row := range db.Rows {
		if live[row.Key] = 0; row.Tombstone || row.Bump() {
			continue
		}
		live[row.Key] = row.Main
		if put := (keyValue{row.Key, row.ValueSum}); proofs[put] != 0 {
			stored[put] = true
		}
	}
	// Entries are applied in order, so one that left its row vouches for those before it, whose rows may be compacted.
	var applied etcd.Index
	reader := old.Reader()
	for _, e := range entries {
		r, err := requestOf(reader, e)
		if err != nil {
			return nil, err
		}
		if stillPending(db.Pool, r, live) {
			break
		}
		if slices.ContainsFunc(putsOf(db.Pool, r), func(put keyValue) bool { return proofs[put] == e.Index && stored[put] }) {
			applied = e.Index
		}
	}
	return after(entries, applied), nil
}

// stillPending reports whether a compare-and-swap would succeed now, and so has never been applied.
func stillPending(pool *mvcc.Pool, r wal.Request, live []etcd.Revision) bool {
	if r.Guard == nil || r.Guard.Mod == 0 {
		return false
	}
	if key := pool.Intern(r.Guard.Key); int(key) >= len(live) || live[key] != r.Guard.Mod {
		return false
	}
	return slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.IfGuardHolds && w.Covers(r.Guard.Key) })
}

// putsOnlyIn maps the puts of some entries of old to the first that makes each. It leaves out any that an earlier entry
// makes too, or one of present, as when a client has tried again.
func putsOnlyIn(pool *mvcc.Pool, entries []wal.Entry, old, present *wal.Log) (map[keyValue]etcd.Index, error) {
	first := map[keyValue]etcd.Index{}
	err := eachPut(pool, old, entries, func(put keyValue, at etcd.Index) { first[put] = cmp.Or(first[put], at) })
	if err != nil {
		return nil, err
	}
	forget := func(put keyValue, _ etcd.Index) { delete(first, put) }
	if err := eachPut(pool, old, old.Between(0, entries[0].Index-1), forget); err != nil {
		return nil, err
	}
	return first, eachPut(pool, present, present.Entries, forget)
}

func eachPut(pool *mvcc.Pool, log *wal.Log, entries []wal.Entry, visit func(keyValue, etcd.Index)) error {
	reader := log.Reader()
	for _, e := range entries {
		r, err := requestOf(reader, e)
		if err != nil {
			return err
		}
		for _, put := range putsOf(pool, r) {
			visit(put, e.Index)
		}
	}
	return nil
}

// requestOf gives the zero Request for an entry that cannot write.
func requestOf(reader *wal.Reader, e wal.Entry) (wal.Request, error) {
	if !e.Op.Writes() {
		return wal.Request{}, nil
	}
	payload, err := reader.Payload(e)
	if err != nil {
		return wal.Request{}, err
	}
	return wal.DecodeRequest(payload), nil
}

func putsOf(pool *mvcc.Pool, r wal.Request) (puts []keyValue) {
	for _, w := range r.Writes {
		if !w.Delete && !w.Inherits {
			puts = append(puts, keyValue{pool.Intern(w.Key), mvcc.Sum(w.Value)})
		}
	}
	return puts
}

func after(entries []wal.Entry, index etcd.Index) []wal.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e wal.Entry) bool { return e.Index <= index })
}

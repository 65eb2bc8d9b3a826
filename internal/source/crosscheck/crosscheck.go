// Package crosscheck holds a db to its own log without replaying it, cheaply enough to do so whenever one is read.
//
// It tells a suspicion from a proof. A suspicion is only a reason to replay, so a sound db may raise one. A proof needs
// the lost row itself, on a page that the tree does not lead to or in a request that cannot have failed, and becomes a
// hole in the db.
package crosscheck

import (
	"cmp"
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Run reports whether the db is at odds with the log, which may be nil. Where there is cause, it searches the file and
// adds the holes that it can prove.
func Run(ctx context.Context, db *mvcc.DB, log *wal.Log) (atOdds bool, err error) {
	if log == nil {
		log = &wal.Log{}
	}
	search := !db.Whole()
	if db.Whole() && !db.Blank() {
		t, err := readTail(db.Image, log)
		if err != nil {
			return false, err
		}
		defer t.rows.Free()
		atOdds = !t.explainsDB()
		lost, err := t.lostRecreated()
		if err != nil {
			return false, err
		}
		db.MarkMissing(lost)
		search = atOdds || db.EndsEarly() && !t.mayEndInDelete()
	}
	if !search {
		return atOdds, nil
	}
	puts := &lastPuts{image: db.Image, log: log}
	defer func() { memory.Free(puts.byKey) }()
	err = db.FindLost(ctx, func(row mvcc.Row) bool { return puts.live(ctx, row) })
	return atOdds, cmp.Or(puts.err, err)
}

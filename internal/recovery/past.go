package recovery

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Past is some rows of the result's history. The revisions from First to Last can be asked for in Options.At, and there
// are none if Last is 0.
type Past struct {
	Rows        []mvcc.Row
	First, Last etcd.Revision
	// In is the source whose db holds them, and is nil for rows that were replayed.
	In *source.Contents
}

// Pasts lists what the result and its sources hold of the history. It needs Options.KeepReplays.
func (r *Result) Pasts(sources []*source.Contents) (pasts []Past) {
	if k := r.Kine; k != nil {
		if !k.Mended.PastHolds() {
			return nil
		}
		at := slices.IndexFunc(sources, func(c *source.Contents) bool { return c.Name == k.Table.Name })
		return []Past{{k.Table.Image.Rows, k.Table.Image.Compacted(), k.Table.Revision, sources[at]}}
	}
	for _, c := range sources {
		for _, db := range append([]*source.DBFile{c.DB}, c.SpareDBs...) {
			if db == nil {
				continue
			}
			file := source.DBName
			if db != c.DB {
				file = db.File.Name
			}
			if v, _ := r.Proof.Verdict(c.Name, file); v.State.Agrees() && db.Whole() {
				pasts = append(pasts, Past{db.Rows, db.Compacted(), db.Revision(), c})
			}
		}
	}
	for _, replay := range r.Replays {
		past := Past{Rows: replay.Rows, First: replay.From.Revision, Last: replay.To.Revision}
		for i, index := range replay.MadeBy {
			if index > r.certain {
				past.Last = min(past.Last, replay.Rows[i].Main-1)
			}
		}
		pasts = append(pasts, past)
	}
	if r.Census == nil {
		last := Past{Rows: r.Image.Rows}
		if r.Proof.Index <= r.certain {
			last.First, last.Last = r.Image.Revision(), r.Image.Revision()
		}
		pasts = append(pasts, last)
	}
	return pasts
}

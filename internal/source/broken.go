package source

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source/crosscheck"
)

// BrokenSuffix ends the name of a BrokenSegment's file.
const BrokenSuffix = ".wal.broken"

// BrokenSegment is the copy that etcd makes of its last segment before it cuts that at a record which looks torn
// (server/storage/wal/repair.go). Any zeroed sector looks torn, so acknowledged entries may follow the cut.
type BrokenSegment struct {
	File *File
	// Log holds the file's whole entries, on both sides of the cut. Its State.Commit says which were committed.
	Log *wal.Log
	// Cut is the last entry that etcd kept.
	Cut etcd.Index
	// Dropped are the entries of Log past the cut that neither the member's log nor its db is shown to hold, in order.
	Dropped []wal.Entry

	// present is the member's log as it is now.
	present *wal.Log
}

// Committed reports whether the file shows that one of its entries was committed.
func (b *BrokenSegment) Committed(e wal.Entry) bool { return e.Index <= b.Log.State.Commit }

// Lost returns the dropped entries that change data and that may have been acknowledged. lone says whether the member
// was its cluster's only voter at the cut.
func (b *BrokenSegment) Lost(lone bool) []wal.Entry {
	return slices.DeleteFunc(slices.Clone(b.Dropped), func(e wal.Entry) bool {
		changesData := e.Op.Writes() || e.Op == wal.OpAuth || e.Op == wal.OpConfChange
		// A lone member commits whatever it has logged, and the commit index on disk lags.
		return !changesData || !lone && (!b.Committed(e) || b.caughtUpPast(e))
	})
}

// Purged reports whether the member's log has lost entries since the cut. Nothing then shows which of the dropped writes
// have been overtaken by later ones, so none can be put back.
func (b *BrokenSegment) Purged() bool {
	return len(wal.Missing(b.present.Runs(), etcd.Span{First: b.Cut + 1, Last: b.present.End().Index})) > 0
}

// caughtUpPast reports whether the log has gone on beyond an entry and no longer holds its index. A member of a larger
// cluster gets that far only by taking all that was committed from its leader.
func (b *BrokenSegment) caughtUpPast(e wal.Entry) bool {
	_, held := b.present.At(e.Index)
	return !held && e.Index <= b.present.End().Index
}

// readBroken needs the log and all the rows of the db.
func (c *Contents) readBroken(ctx context.Context) error {
	for _, f := range c.match("wal/*" + BrokenSuffix) {
		name := strings.TrimSuffix(path.Base(f.Name), ".broken")
		log, err := wal.Scan(ctx, []wal.File{{Name: name, Size: f.Size, ReaderAt: f}}, func(int64) {})
		if err != nil {
			return err
		}
		b := &BrokenSegment{File: f, Log: log, Cut: cutOf(log), present: c.Log}
		if b.present == nil {
			b.present = &wal.Log{}
		}
		if b.Dropped, err = c.dropped(b); err != nil {
			return err
		}
		c.Broken = append(c.Broken, b)
	}
	return nil
}

// cutOf is the last entry before a segment's first damage, which is as far as etcd reads.
func cutOf(log *wal.Log) etcd.Index {
	if len(log.Damage) == 0 {
		return log.Last().Index
	}
	if last := log.Damage[0].Before.Last; last != 0 {
		return last
	}
	return max(log.Segments[0].From, 1) - 1
}

func (c *Contents) dropped(b *BrokenSegment) ([]wal.Entry, error) {
	// A restore can leave the old cluster's file behind in a separate WAL folder.
	if theirs, ours := b.Log.Cluster, b.present.Cluster; theirs != 0 && ours != 0 && theirs != ours {
		return nil, nil
	}
	entries := slices.DeleteFunc(slices.Clone(b.Log.Between(b.Cut, b.Log.Last().Index)), func(e wal.Entry) bool {
		now, held := b.present.At(e.Index)
		return held && now.Same(e)
	})
	if len(entries) == 0 || c.DB == nil {
		return entries, nil
	}
	return crosscheck.Unapplied(c.DB.Image, b.present, b.Log, entries)
}

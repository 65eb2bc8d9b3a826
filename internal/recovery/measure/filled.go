package measure

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/bykey"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// filled takes the rows in a db's holes from the latest earlier state that has them all, or returns nil. It is for a
// db beyond a gap in the log, which no replay leads to.
func (b *Bench) filled(r *replica) *candidate {
	if !r.Damaged || len(r.db.Lost) > 0 || !r.onLog() {
		return nil
	}
	var best *candidate
	for _, donor := range b.candidates {
		earlier := donor.ID.Base != verdict.Partial && donor.onLog() && donor.End.Index < r.Index
		if earlier && covers(donor.end, r.image, r.db.Holes) && (best == nil || donor.End.Index > best.End.Index) {
			best = donor
		}
	}
	if best == nil {
		return nil
	}
	im := r.image.Clone()
	im.Rows = mvcc.Merge(im.Rows, rowsFor(r.db, best.end))
	if b.writes != nil {
		if a := b.writes.auditor(b.log).audit(im, r.Index, false, !r.logged); a.contradicts() {
			return nil
		}
	}
	c := newCandidate(verdict.Filled, r, im, r.Index)
	c.Donor = best.ID
	return c
}

// covers reports whether an earlier state has every row of a db's holes, and has seen every delete that the db's
// compaction has since erased.
func covers(donor, im *mvcc.Image, holes []mvcc.Hole) bool {
	past := mvcc.RevKey{Main: donor.Revision() + 1}
	return donor.Revision() >= im.Compacted() && donor.Compacted() <= im.Compacted() && holes[len(holes)-1].Before.Compare(past) <= 0
}

// rowsFor returns the rows of an earlier state that fall in a db's holes, and that its compaction would have left.
func rowsFor(db *mvcc.DB, donor *mvcc.Image) []mvcc.Row {
	rows := memory.Clone(mvcc.Compact(db.Pool, donor.Rows, db.Compacted()))
	return slices.DeleteFunc(rows, func(row mvcc.Row) bool { return !mvcc.InHoles(db.Holes, row.RevKey()) })
}

// fillFromLog adds a candidate for a db whose holes are all below its compact revision, where no rewind reaches, if the
// log proves which rows they held. An earlier state can only add the create revisions and versions of those rows.
func (b *Bench) fillFromLog(ctx context.Context, r *replica) error {
	holes := r.db.Holes
	reached := slices.ContainsFunc(b.candidates, func(c *candidate) bool {
		return c.ID.Base != verdict.Partial && c.Start.Index <= r.Index && r.Index <= c.End.Index
	})
	fit := b.writes != nil && r.onLog() && len(r.db.Lost) == 0 && r.audit.covered && !r.audit.contradicts() && !r.audit.resembles
	if reached || !fit {
		return nil
	}
	compacted := mvcc.RevKey{Main: r.image.Compacted()}
	if r.image.Finished() != compacted.Main || holes[len(holes)-1].Before.Compare(compacted) > 0 {
		return nil
	}
	if err := r.salvage(ctx); err != nil {
		return err
	}
	donors := []*candidate{newCandidate("", nil, mvcc.Empty(b.pool), 0)}
	donors[0].end = donors[0].base
	for _, c := range slices.Backward(b.candidates) {
		if c.ID.Base != verdict.Partial && c.onLog() && c.End.Index < r.Index {
			donors = append(donors, c)
		}
	}
	for _, donor := range donors {
		sources := bykey.Sources{
			Log: b.log, Whole: donor.end, WholeIndex: donor.End.Index, Damaged: []bykey.Damaged{{Remains: r.remains, At: r.Index}},
		}
		im, err := bykey.Fill(ctx, sources)
		if err != nil {
			return err
		}
		if im == nil {
			continue
		}
		if a := b.writes.auditor(b.log).audit(im, r.Index, false, !r.logged); !a.contradicts() {
			c := newCandidate(verdict.Filled, r, im, r.Index)
			c.Donor = donor.ID
			return b.follow(ctx, c)
		}
	}
	return nil
}

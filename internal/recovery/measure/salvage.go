package measure

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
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
	rows := slices.Clone(mvcc.Compact(db.Pool, donor.Rows, db.Compacted()))
	return slices.DeleteFunc(rows, func(row mvcc.Row) bool { return !mvcc.InHoles(db.Holes, row.RevKey()) })
}

// Take makes a measurement that Decide has asked for.
func (b *Bench) Take(ctx context.Context, want evidence.Want) error {
	switch c, r := b.candidate(want.ID), b.replica(want.ID.Replica); {
	case want.Onward != nil && c != nil && c.Onward == nil:
		return b.carryOn(ctx, c, *want.Onward)
	case c == nil && want.ID.Base == verdict.Nothing:
		b.addUnreplayed(newCandidate(verdict.Nothing, nil, mvcc.Empty(b.pool), 0))
		return nil
	case c == nil && want.ID.Base == verdict.Seed:
		seed := newCandidate(verdict.Seed, nil, r.db.Image, 0)
		seed.ID = want.ID
		b.addUnreplayed(seed)
		return nil
	case c == nil && want.ID.Base == verdict.Salvaged:
		return b.salvage(ctx, r)
	}
	return fmt.Errorf("the engine asked for a measurement that cannot be made: %v", want)
}

// addUnreplayed adds a candidate that is not fit to replay the log on.
func (b *Bench) addUnreplayed(c *candidate) {
	c.End, c.end = c.Start, c.base
	b.candidates = append(b.candidates, c)
}

func (r *replica) salvage(ctx context.Context) (err error) {
	if r.remains == nil {
		db := *r.db
		db.Image = r.image
		r.remains, err = db.Salvage(ctx)
	}
	return err
}

// salvage makes a candidate of what is left of a damaged db.
func (b *Bench) salvage(ctx context.Context, r *replica) error {
	if err := r.salvage(ctx); err != nil {
		return err
	}
	im := r.remains.Image
	c := newCandidate(verdict.Salvaged, r, im, b.placeSalvaged(r, im))
	c.Salvage = &verdict.SalvageReport{Salvage: r.remains.Report}
	for _, h := range r.db.Holes {
		if h.After.Main < im.Compacted() && h != (mvcc.Hole{Before: mvcc.End}) {
			h.Before.Main = min(h.Before.Main, im.Revision())
			c.Salvage.Uncertain = append(c.Salvage.Uncertain, h)
		}
	}
	found := mvcc.Merge(r.remains.Loose, r.remains.Tree)
	for _, other := range b.replicas {
		if _, shared := mvcc.Diff(found, other.image.Rows); shared > 0 && other != r {
			c.SharesRows = append(c.SharesRows, other.ID)
		}
	}
	b.addUnreplayed(c)
	return nil
}

// placeSalvaged returns the entry that a salvaged db has come to, or 0 if it holds nothing. Its own word may be lost, or
// its last rows gone. The entry that wrote its last row is then the place from which to go on.
func (b *Bench) placeSalvaged(r *replica, im *mvcc.Image) etcd.Index {
	indexInDoubt := lostLastRows(r.db) || len(r.db.Lost) > 0 || r.audit.ahead
	if b.writes != nil && r.onLog() && indexInDoubt {
		if a, _ := b.writes.auditor(b.log).align(im, b.log.Last().Index); a.lastTie().revision == im.Revision() {
			return a.lastTie().index
		}
	}
	if im.Index() != 0 || len(im.Rows) == 0 {
		return im.Index()
	}
	if snap := r.source.NewestSnap(maxIndex); snap != nil {
		return snap.Index // a db is never behind its raft snapshot
	}
	return 1
}

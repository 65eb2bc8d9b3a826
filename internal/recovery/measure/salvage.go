package measure

import (
	"cmp"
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
	switch c := b.candidate(want.ID); {
	case want.Onward && c != nil && c.Onward == nil:
		return b.carryOn(ctx, c)
	case c == nil && want.ID.Base == verdict.Nothing:
		return b.follow(ctx, newCandidate(verdict.Nothing, nil, mvcc.Empty(b.pool), 0))
	case c == nil && want.ID.Base == verdict.Salvaged:
		return b.salvage(ctx, b.replica(want.ID.Replica), want.Donor)
	}
	return fmt.Errorf("the engine asked for a measurement that cannot be made: %v", want)
}

// salvage makes a candidate of the most that can be had from a damaged db.
func (b *Bench) salvage(ctx context.Context, r *replica, donor *evidence.CandidateID) error {
	db := *r.db
	db.Image = r.image
	if donor != nil {
		// An earlier state is a better witness than loose pages, but it may hold keys that were deleted since.
		db.Suspect = slices.Concat(db.Suspect, rowsFor(r.db, b.candidate(*donor).end))
	}
	im, report, err := db.Salvage(ctx)
	if err != nil {
		return err
	}
	c := newCandidate(verdict.Salvaged, r, im, b.placeSalvaged(r, im))
	c.Salvage = &verdict.SalvageReport{Salvage: report, MaybeDeletedKeys: b.names(report.MaybeDeleted), WithheldKeys: b.names(report.Withheld)}
	for _, h := range db.Holes {
		if h.After.Main < im.Compacted() && h != (mvcc.Hole{Before: mvcc.End}) {
			h.Before.Main = min(h.Before.Main, im.Revision())
			c.Salvage.Uncertain = append(c.Salvage.Uncertain, h)
		}
	}
	return b.follow(ctx, c)
}

func (b *Bench) names(ids []mvcc.KeyID) (names []string) {
	for _, id := range ids {
		names = append(names, string(b.pool.Key(id)))
	}
	slices.Sort(names)
	return slices.Compact(names)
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

// carryOn replays what is left of the log on a candidate, across its gaps.
func (b *Bench) carryOn(ctx context.Context, c *candidate) error {
	w := b.startWalk(c, c.end, c.End.Index)
	defer w.close()
	onward := &evidence.Onward{}
	for c.onLog() {
		rest := b.log.Between(w.now.Index, maxIndex)
		if len(rest) == 0 {
			break
		}
		if gap := (etcd.Span{First: w.now.Index + 1, Last: rest[0].Index - 1}); gap.Len() > 0 {
			onward.Gaps = append(onward.Gaps, evidence.Gap{Span: gap, Revision: w.now.Revision})
			from := w.image()
			w.now.Index = gap.Last
			w.restart(from)
		}
		if err := w.advance(ctx, maxIndex); err != nil {
			return err
		}
	}
	onward.End, onward.Stop, c.Onward = w.now.point(), w.stop, onward
	end := w.image()
	if c.ID.Base == verdict.Salvaged && b.writes != nil && c.onLog() {
		return b.rewrite(end, onward)
	}
	return nil
}

// rewrite brings a salvaged state into line with the log: each key whose last write there is certain gets that write
// again, as a new revision, since the one that it had is lost.
func (b *Bench) rewrite(end *mvcc.Image, onward *evidence.Onward) error {
	au, im := b.writes.auditor(b.log), end.Clone()
	a, _ := au.align(im, onward.End.Index)
	if !a.covered {
		return nil
	}
	live, reader := map[mvcc.KeyID]mvcc.Row{}, b.log.Reader()
	for _, row := range im.Live(im.Revision()) {
		live[row.Key] = row
	}
	var keys []mvcc.KeyID
	for _, w := range au.missingWrites(im, &a) {
		if w.compared {
			continue
		}
		rev, old := im.Revision()+1, live[w.key]
		row, err := au.rowOf(reader, w, mvcc.Row{Main: rev, Create: cmp.Or(old.Create, rev), Version: old.Version + 1, Tombstone: w.remove})
		if err != nil {
			return err
		}
		im.Rows, keys = append(im.Rows, row), append(keys, w.key)
	}
	onward.Rewritten, onward.End.Revision, b.rewrites[end] = b.names(keys), im.Revision(), im
	return nil
}

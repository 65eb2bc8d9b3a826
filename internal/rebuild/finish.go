package rebuild

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// finish takes the chosen line, which may be nil, to the end of the log. Where nothing sound leads there, it falls
// back on a damaged db, and then replays what is readable across the gaps. Both are recorded as loss.
func (e *engine) finish(ctx context.Context, l *line) (_ *line, err error) {
	if l != nil {
		if err := l.advance(ctx, maxIndex); err != nil {
			return nil, err
		}
	}
	if l, err = e.lastResort(ctx, l); err != nil {
		return nil, err
	}
	if l == nil {
		if len(e.log.Entries) == 0 {
			return nil, fail.New("%w: %s no readable db and no log entry", ErrNothing, e.sourcesHave())
		}
		l = e.newLine(&base{image: mvcc.Empty(e.pool)})
		if e.log.First() == 1 {
			l.losses = append(l.losses, Lossf(GapLoss, "the cluster may have been restored from a backup, whose keys are in no source; only the writes in the log are kept"))
		}
	}
	for {
		if err := l.advance(ctx, maxIndex); err != nil {
			return nil, err
		}
		rest := e.log.Between(l.index, maxIndex)
		if len(rest) == 0 {
			return l, e.reconcile(l)
		}
		gap := etcd.Span{First: l.index + 1, Last: rest[0].Index - 1}
		l.losses = append(l.losses, Lossf(GapLoss,
			"no source holds %s (%s), so the writes in them are lost. Later entries are applied without them, and may come out differently than they did; the last exact state is index %d, revision %d",
			plural(gap, "entry", "entries"), text.Count(gap.Len(), "entry"), l.index, l.now.Revision))
		l.index = gap.Last
	}
}

// reconcile brings a salvaged state into line with the log: each key whose last write there is unconditional gets that
// write again, as a new revision, since the one that it had is lost.
func (e *engine) reconcile(l *line) error {
	if e.proof.Salvage == nil || e.offers == nil || l.point != nil {
		return nil
	}
	im := l.machine.Image()
	a := e.align(im, l.index)
	if a.run.Last != l.index {
		return nil
	}
	live, reader := map[mvcc.KeyID]mvcc.Row{}, e.log.Reader()
	for _, row := range im.Live(im.Revision()) {
		live[row.Key] = row
	}
	var keys []string
	for _, f := range slices.Backward(e.unmetWrites(im, a)) {
		entry, _ := e.log.At(f.index)
		payload, err := reader.Payload(entry)
		if err != nil {
			return err
		}
		w, rev, old := wal.DecodeRequest(payload).Writes[f.nth], im.Revision()+1, live[f.key]
		row, err := e.pool.Put(mvcc.Row{Main: rev, Create: cmp.Or(old.Create, rev), Version: old.Version + 1, Tombstone: w.Delete}, w.Key, w.Value)
		if err != nil {
			return err
		}
		im.Rows, keys = append(im.Rows, row), append(keys, string(w.Key))
	}
	if len(keys) > 0 {
		l.jump(&base{image: im, index: l.index, origin: l.root.origin})
		slices.Sort(keys)
		l.losses = append(l.losses, Loss{SalvageLoss, text.Count(len(keys), "key") + " set right from the log, under new revisions and versions", keys})
	}
	return nil
}

func plural(s etcd.Span, one, many string) string {
	if s.Len() == 1 {
		return one + " " + s.String()
	}
	return many + " " + s.String()
}

func (e *engine) sourcesHave() string {
	if len(e.sources) == 1 {
		return e.sources[0].Name + " has"
	}
	return "the sources have"
}

// lastResort moves the line to the latest db that is ahead of it but could not be built on, unless --trust is against it.
func (e *engine) lastResort(ctx context.Context, l *line) (*line, error) {
	complete := l != nil && len(e.log.Entries) > 0 && l.index >= e.log.Last().Index
	// Of two at one index, one that is only damaged is better than one that is known to be wrong.
	rank := func(c *dbCopy) int { return map[bool]int{false: 1}[c.whole() && c.contradicted()] }
	copies := slices.Clone(e.copies)
	slices.SortStableFunc(copies, func(a, b *dbCopy) int { return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(rank(a), rank(b))) })
	for _, c := range slices.Backward(copies) {
		unknown := slices.Contains(c.lost, mvcc.MetaBucket)
		if l != nil && (c.index <= l.index && (complete || !unknown) || l.verdicts[c] == nil || l.verdicts[c].State.Wrong() && c.image.Revision() <= l.now.Revision) {
			continue
		}
		if l != nil && l.verdicts[c].Grounds == ByTrust {
			continue
		}
		image, loss, err := e.makeDo(ctx, c, l)
		if err != nil {
			return nil, err
		}
		index := e.trueIndex(c, image)
		if l != nil && image.Revision() < l.now.Revision || len(image.Rows) == 0 && image.Index() == 0 {
			e.proof.Salvage = nil
			continue
		}
		b := &base{image: image, index: index, origin: c}
		// The losses come first, since the base may itself be the point at which to stop.
		if l == nil {
			l = e.newLine(b, loss...)
			for _, other := range e.copies {
				if other.source != c.source && other.file == source.DBName && (!other.whole() || other.contradicted()) {
					l.verdicts[other] = e.rulingOfUnfit(other)
				}
			}
		} else {
			l.losses = append(l.losses, loss...)
			l.jump(b)
		}
		l.verdicts[c] = e.rulingOfUnfit(c)
		return l, nil
	}
	return l, nil
}

// rulingOfUnfit is the verdict on a db that is damaged or that the log contradicts.
func (e *engine) rulingOfUnfit(c *dbCopy) *ruling {
	r := newRuling(c)
	if r.State = Damaged; c.whole() {
		r.State, r.Grounds = Diverged, ByReplay
		e.explainAudit(c, &r.Verdict)
	}
	return r
}

// trueIndex is the entry that a salvaged or contradicted db has really come to. Its own word may be lost or wrong, or
// its last rows may be gone; the entry that wrote its last row is then the place from which to go on.
func (e *engine) trueIndex(c *dbCopy, image *mvcc.Image) etcd.Index {
	index := image.Index()
	tailLost := len(c.holes) > 0 && c.holes[len(c.holes)-1].Before == mvcc.End
	if e.offers != nil && (tailLost || len(c.lost) > 0 || c.audit.early || len(c.audit.broken) > 0) {
		if a := e.align(image, e.log.Last().Index); len(a.matches) > 0 && a.matches[0].exact && a.matches[0].revision == image.Revision() {
			return a.matches[0].index
		}
	}
	if index == 0 { // a db is never behind its raft snapshot
		index = 1
		if snap := c.source.NewestSnap(maxIndex); snap != nil {
			index = snap.Index
		}
	}
	return index
}

func (e *engine) explainAudit(c *dbCopy, v *Verdict) {
	for _, f := range slices.Backward(c.audit.broken) {
		v.Keys = append(v.Keys, KeyDiff{string(e.pool.Key(f.key)), Changed})
		if v.FirstIndex == 0 {
			e.describe(v, f.index)
		}
	}
	for _, s := range c.audit.strays {
		v.FirstRevision = s.row.Main
		if key := string(e.pool.Key(s.row.Key)); !slices.Contains(v.KeyNames(), key) && len(v.Keys) < 1000 {
			v.Keys = append(v.Keys, KeyDiff{key, Changed})
		}
	}
	if c.audit.early {
		v.State = Misindexed
	}
}

// makeDo returns the most that can be had from a db that is damaged or that the log contradicts.
func (e *engine) makeDo(ctx context.Context, c *dbCopy, l *line) (*mvcc.Image, []Loss, error) {
	if c.whole() {
		var v Verdict
		e.explainAudit(c, &v)
		loss := Lossf(UnprovenLoss, "%s does not match the log, and no earlier state is at hand to rebuild it from", c)
		loss.Keys = v.KeyNames()
		return c.image, []Loss{loss}, nil
	}
	db := *c.db
	db.Image = c.image
	if l != nil {
		// An earlier state is a better witness than loose pages, but it may hold keys that were deleted since.
		filled, _ := fillHoles(c.image, c.holes, l.machine.Image())
		diffs, _ := mvcc.Diff(c.image.Rows, filled.Rows)
		db.Suspect = slices.Concat(db.Suspect, theirRows(diffs))
	}
	image, report, err := db.Salvage(ctx)
	if err != nil {
		return nil, nil, err
	}
	e.proof.Salvage = &report
	names := func(ids []mvcc.KeyID) []string {
		out := text.Map(ids, func(id mvcc.KeyID) string { return string(e.pool.Key(id)) })
		slices.Sort(out)
		return slices.Compact(out)
	}
	losses := []Loss{Lossf(SalvageLoss,
		"%s is damaged and was salvaged: %s proven by its tree, %s inferred from loose pages. It cannot be proven that no key is missing, or that none had been deleted",
		c, text.Count(report.Proven, "row"), text.Count(report.Inferred, "row"))}
	for _, h := range report.Lost {
		losses = append(losses, Lossf(SalvageLoss, "revisions %d to %d are lost", h.After.Main+1, h.Before.Main-1))
	}
	for _, h := range c.holes {
		if h.After.Main < image.Compacted() && len(losses) < 12 && (h != mvcc.Hole{Before: mvcc.End}) {
			losses = append(losses, Lossf(SalvageLoss, "keys last written between revisions %d and %d may be missing", h.After.Main, min(h.Before.Main, image.Revision())))
		}
	}
	if keys := names(report.MaybeDeleted); len(keys) > 0 {
		losses = append(losses, Loss{SalvageLoss, text.Count(len(keys), "key") + " came from stale copies and may have been deleted since", keys})
	}
	if keys := names(report.Withheld); len(keys) > 0 {
		losses = append(losses, Loss{SalvageLoss, text.Count(len(keys), "key") + " found on stale pages only had most likely been deleted, and stay out", keys})
	}
	if len(report.Guessed) > 0 {
		losses = append(losses, Lossf(SalvageLoss, "these buckets come from their newest loose copy: %s", strings.Join(report.Guessed, ", ")))
	}
	return image, losses, nil
}

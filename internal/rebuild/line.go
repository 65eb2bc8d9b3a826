package rebuild

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/replay"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// base is a state that replay can start from.
type base struct {
	image *mvcc.Image
	index etcd.Index
	// origin is nil for the empty state before entry 1.
	origin  *dbCopy
	rewound bool
}

func (b *base) String() string {
	switch {
	case b.origin == nil:
		return "an empty store"
	case b.rewound:
		return fmt.Sprintf("%s, wound back to index %d", b.origin, b.index)
	}
	return fmt.Sprintf("%s at index %d", b.origin, b.index)
}

// made is one row that replay wrote.
type made struct {
	revision etcd.Revision
	index    etcd.Index
	key      mvcc.KeyID
	sum      uint32
}

type doubt struct {
	index etcd.Index
	why   string
	// forced is as in replay.Effect.
	forced bool
}

// point is the state at which the operator asked to stop.
type point struct {
	image *mvcc.Image
	index etcd.Index
	// from and the counts say how the line stood when it passed.
	from   *base
	losses int
}

// stretch is a run of states that a line passed through.
type stretch struct{ first, last Checkpoint }

// line is one account of the history: a base, moved forward by the log and by later dbs that agree with it.
type line struct {
	e       *engine
	machine *replay.Machine
	index   etcd.Index
	// start is the first base, and root the one under the rows in made. from is where the machine last started, which
	// may be a later db.
	start, root, from *base
	made              []made
	doubts            []doubt
	losses            []Loss

	live      []mvcc.Digest // by key
	now       Checkpoint
	trail     []Checkpoint
	stretches []stretch
	point     *point

	verdicts map[*dbCopy]*ruling
}

// newLine starts a line at a base. losses are what the base already lacks.
func (e *engine) newLine(b *base, losses ...Loss) *line {
	l := &line{e: e, start: b, verdicts: map[*dbCopy]*ruling{}, losses: losses}
	e.lines = append(e.lines, l)
	l.jump(b)
	return l
}

// jump restarts the line at a base that replay cannot reach.
func (l *line) jump(b *base) {
	l.root, l.made, l.doubts = b, nil, nil
	l.live, l.now = make([]mvcc.Digest, l.e.pool.Len()), Checkpoint{Index: b.index, Revision: b.image.Revision()}
	l.track(b.image.Rows)
	l.stretches = append(l.stretches, stretch{l.now, l.now})
	l.adopt(b)
	l.record()
}

// adopt restarts the machine from a state with the same keys.
func (l *line) adopt(b *base) {
	if l.machine != nil {
		l.machine.Close()
	}
	l.machine, l.index, l.from = replay.New(b.image), b.index, b
}

func (l *line) track(rows []mvcc.Row) {
	for _, row := range rows {
		if int(row.Key) >= len(l.live) {
			l.live = append(l.live, make([]mvcc.Digest, l.e.pool.Len()-len(l.live))...)
		}
		l.now.Digest += row.Digest() - l.live[row.Key]
		l.live[row.Key] = row.Digest()
	}
}

// record notes the state just reached, and keeps it if it is the one asked for.
func (l *line) record() {
	if n := len(l.trail); n == 0 || l.trail[n-1].Index < l.index {
		l.trail = append(l.trail, l.now)
	}
	l.stretches[len(l.stretches)-1].last = l.now
	at := l.e.opts.At
	if l.point == nil && (at.Revision != 0 && l.now.Revision == at.Revision || at.Index != 0 && (l.index == at.Index || at.OrLater && l.index > at.Index)) {
		l.keep()
	}
}

func (l *line) keep() {
	l.point = &point{l.machine.Image(), l.index, l.from, len(l.losses)}
}

// advance replays towards an index, as far as the log has no gap.
func (l *line) advance(ctx context.Context, to etcd.Index) error {
	entries := l.e.log.Between(l.index, to)
	return l.apply(ctx, entries[:sort.Search(len(entries), func(i int) bool { return entries[i].Index != l.index+1+etcd.Index(i) })])
}

func (l *line) apply(ctx context.Context, entries []wal.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	return l.machine.Apply(ctx, l.e.log, entries, func(effect replay.Effect) {
		l.index, l.now.Index, l.now.Revision = effect.Entry.Index, effect.Entry.Index, effect.Revision
		l.track(effect.Rows)
		for _, row := range effect.Rows {
			l.made = append(l.made, made{row.Main, l.index, row.Key, row.Sum})
		}
		if effect.Doubt != "" {
			l.doubts = append(l.doubts, doubt{l.index, effect.Doubt, effect.Forced})
		}
		if l.e.opts.Observe != nil {
			l.e.opts.Observe(effect)
		}
		l.record()
	})
}

// madeAt returns the rows that replay wrote at a revision.
func (l *line) madeAt(rev etcd.Revision) []made {
	rest := l.made[sort.Search(len(l.made), func(i int) bool { return l.made[i].revision >= rev }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].revision > rev })]
}

// revisionAt is the revision that an entry made, or 0.
func (l *line) revisionAt(index etcd.Index) etcd.Revision {
	if at := slices.IndexFunc(l.made, func(m made) bool { return m.index == index }); at >= 0 {
		return l.made[at].revision
	}
	return 0
}

// held reports whether the line has ever had this very row.
func (l *line) held(row mvcc.Row) bool {
	return holds(l.root.image, row) || slices.ContainsFunc(l.madeAt(row.Main), func(m made) bool { return m.sum == row.Sum })
}

// follow carries the line through the dbs, in index order, and judges each.
func (l *line) follow(ctx context.Context) error {
	for _, c := range l.e.copies {
		if l.verdicts[c] != nil || c.index < l.index && c != l.root.origin {
			continue
		}
		if err := l.meet(ctx, c); err != nil {
			return err
		}
		l.verdicts[c].stretch = len(l.stretches)
	}
	return nil
}

func (l *line) meet(ctx context.Context, c *dbCopy) error {
	if err := l.advance(ctx, c.index); err != nil {
		return err
	}
	im := l.machine.Image()
	if l.index < c.index && c.image.Revision() >= im.Revision() || l.index < c.index && len(c.holes) > 0 {
		return l.bridge(ctx, c, im)
	}
	r := l.judge(c, im)
	l.verdicts[c] = r
	forced := slices.IndexFunc(l.doubts, func(d doubt) bool { return d.forced })
	switch {
	case r.State == Disputed && forced >= 0 && c.whole() && !c.contradicted() && (l.e.owns(c) || c.audit.tied):
		l.e.note("%s could not be checked by replay past entry %d: %s", c, l.doubts[forced].index, l.doubts[forced].why)
		*r = *newRuling(c)
		r.State = Unverified
		l.retreat(c)
	case r.State == Verified && r.adoptable, r.State == Unverified && c == l.root.origin:
		// The db itself is the truer copy of what replay cannot reproduce, such as password salts.
		if r.State == Verified {
			l.adopt(&base{image: c.image, index: c.index, origin: c})
		} else if l.root.rewound {
			l.retreat(c)
		}
		l.doubts = nil
	}
	// A db has applied only committed entries, so its index raises the commit index, which lags on disk.
	if at := l.e.opts.At; at.OrLater && l.index >= at.Index && c.source == l.e.sources[0] && r.State != Misindexed && r.State != Diverged && l.index == c.index {
		l.keep()
	}
	return nil
}

// retreat gives up what was replayed from a rewound db, and takes the db as it is.
func (l *line) retreat(c *dbCopy) {
	if l.point != nil && l.point.index >= l.root.index {
		l.point = nil
	}
	l.trail, l.stretches = nil, l.stretches[:len(l.stretches)-1]
	l.jump(&base{image: c.image, index: c.index, origin: c})
}

// bridge moves the line over a gap in the log to a later db, if the rows that both hold agree.
func (l *line) bridge(ctx context.Context, c *dbCopy, im *mvcc.Image) error {
	r, image := l.judgeAcrossGap(c, im)
	if r.State == Disputed && c == l.root.origin && c.whole() && !c.contradicted() {
		// The db was wound back without knowing which leases the lost entries ended, so the fault may be the rewind's.
		r = newRuling(c)
		r.State, l.verdicts[c] = Unverified, r
		l.retreat(c)
		return nil
	}
	if image == nil {
		l.verdicts[c] = r
		return nil
	}
	mended := *c
	if !c.whole() {
		if filled, proven := fillHoles(image, c.holes, im); proven && len(c.lost) == 0 && r.shared > 0 {
			image, mended.holes = filled, nil
		}
	}
	if mended.image = image; image != c.image && l.e.offers != nil {
		mended.audit = l.e.audit(&mended)
	}
	// A db that still has holes serves only if it can be wound back to before them, and no further than the gap.
	b := l.e.baseOf(&mended)
	if b == nil || !mended.whole() && (b.index <= l.index || r.shared == 0 && !l.e.owns(c) && !c.audit.tied) {
		if r.State == Unverified { // it is whole, so it is the log that speaks against it
			r.State, r.Grounds = Diverged, ByReplay
			l.e.explainAudit(c, &r.Verdict)
		}
		l.verdicts[c] = r
		return nil
	}
	if b.rewound && b.index <= l.index {
		b = &base{image: image, index: c.index}
	}
	b.origin = c
	l.jump(b)
	if r.State != Unverified || !b.rewound {
		l.verdicts[c] = r
		return l.advance(ctx, c.index)
	}
	if err := l.meet(ctx, c); err != nil {
		return err
	}
	l.verdicts[c].shared += r.shared
	return nil
}

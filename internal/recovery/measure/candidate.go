package measure

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// candidate is a base, and what replay made of it.
type candidate struct {
	evidence.Candidate
	// origin is nil for an empty base.
	origin    *replica
	base, end *mvcc.Image
	// committed is its state at the commit index, or nil if it did not pass that.
	committed *mvcc.Image
	// made holds the rows that replay wrote, and trail each state that it passed.
	made  []madeRow
	trail []Checkpoint
	// rows is set with Options.KeepRows, and has an item for each of made.
	rows []mvcc.Row
}

// madeRow is one row that replay wrote.
type madeRow struct {
	revision etcd.Revision
	index    etcd.Index
	key      mvcc.KeyID
	sum      uint32
}

// Checkpoint is the live keys at one index, in brief.
type Checkpoint struct {
	Index    etcd.Index    `json:"index"`
	Revision etcd.Revision `json:"revision"`
	Digest   mvcc.Digest   `json:"digest"`
}

func (c Checkpoint) point() verdict.Point { return verdict.Point{Index: c.Index, Revision: c.Revision} }

func newCandidate(kind verdict.Base, origin *replica, base *mvcc.Image, index etcd.Index) *candidate {
	c := &candidate{origin: origin, base: base}
	c.ID.Base, c.Start = kind, verdict.Point{Index: index, Revision: base.Revision()}
	if origin != nil {
		c.ID.Replica = origin.ID
	}
	return c
}

// onLog reports whether the candidate's indices are those of the merged log.
func (c *candidate) onLog() bool { return c.origin == nil || c.origin.onLog() }

// madeAt returns the rows that replay wrote at a revision.
func (c *candidate) madeAt(rev etcd.Revision) []madeRow {
	return narrow(c.made, func(m madeRow) int { return cmp.Compare(m.revision, rev) })
}

// held reports whether the candidate has ever had this very row.
func (c *candidate) held(row mvcc.Row) bool {
	at := mvcc.Search(c.base.Rows, row.RevKey())
	return at < len(c.base.Rows) && c.base.Rows[at].Same(row) ||
		slices.ContainsFunc(c.madeAt(row.Main), func(m madeRow) bool { return m.sum == row.Sum })
}

// walk is a replay under way.
type walk struct {
	*Bench
	c       *candidate
	machine *replay.Machine
	// from is the state that the machine started on, at fromIndex.
	from      *mvcc.Image
	fromIndex etcd.Index
	now       Checkpoint
	live      []mvcc.Digest // by key
	// stop is where it passed the point that was asked for, or nil.
	stop *verdict.Point
}

// startWalk sets out from a state of a candidate's.
func (b *Bench) startWalk(c *candidate, from *mvcc.Image, index etcd.Index) *walk {
	w := &walk{Bench: b, c: c, now: Checkpoint{Index: index, Revision: from.Revision()}}
	w.track(from.Rows)
	w.restart(from)
	return w
}

// restart has the machine go on from a state with the same keys.
func (w *walk) restart(from *mvcc.Image) {
	w.close()
	w.machine, w.from, w.fromIndex = replay.New(from), from, w.now.Index
}

func (w *walk) close() {
	if w.machine != nil {
		w.machine.Close()
	}
}

func (w *walk) track(rows []mvcc.Row) {
	for _, row := range rows {
		if int(row.Key) >= len(w.live) {
			keys := w.pool.Len()
			w.live = memory.Grow(w.live, keys-len(w.live))[:keys]
		}
		digest := row.Digest()
		w.now.Digest += digest - w.live[row.Key]
		w.live[row.Key] = digest
	}
}

// image returns the state so far, and shelves it for Build.
func (w *walk) image() *mvcc.Image {
	if w.now.Index == w.fromIndex {
		return w.from
	}
	key := replayKey{w.from, w.now.Index}
	if w.replays[key] == nil {
		w.replays[key] = w.machine.Image()
	}
	return w.replays[key]
}

// record notes the state just reached.
func (w *walk) record() {
	w.c.trail = memory.Append(w.c.trail, w.now)
	asked := w.opts.Stop
	reached := asked.Revision != 0 && w.now.Revision == asked.Revision || asked.Index != 0 && w.now.Index == asked.Index
	if reached && w.stop == nil {
		w.stop = new(w.now.point())
		w.image()
	}
	if w.now.Index == w.scope.Committed {
		w.c.committed = w.image()
	}
}

// advance replays towards an index, as far as the log has no gap.
func (w *walk) advance(ctx context.Context, to etcd.Index) error {
	entries, next := w.log.Between(w.now.Index, to), w.now.Index+1
	entries = entries[:sort.Search(len(entries), func(i int) bool { return entries[i].Index != next+etcd.Index(i) })]
	if len(entries) == 0 {
		return nil
	}
	c := w.c
	c.trail = memory.Grow(c.trail, len(entries))
	if w.writes != nil {
		c.made = memory.Grow(c.made, len(w.writes.between(w.now.Index, entries[len(entries)-1].Index)))
	}
	return w.machine.Apply(ctx, w.log, entries, func(effect replay.Effect) {
		w.now.Index, w.now.Revision = effect.Entry.Index, effect.Revision
		w.track(effect.Rows)
		for _, row := range effect.Rows {
			c.made = memory.Append(c.made, madeRow{row.Main, w.now.Index, row.Key, row.Sum})
		}
		if w.opts.KeepRows {
			c.rows = memory.Append(c.rows, effect.Rows...)
		}
		if effect.Doubt != "" {
			c.Doubts = append(c.Doubts, evidence.Doubt{Index: w.now.Index, Why: effect.Doubt})
		}
		w.record()
	})
}

// follow replays the log on a base, holds each replica to it on the way, and adds it to the candidates.
func (b *Bench) follow(ctx context.Context, c *candidate) (err error) {
	w := b.startWalk(c, c.base, c.Start.Index)
	defer func() { w.close(); memory.Free(w.live) }()
	w.record()
	if c.onLog() {
		err = w.meetAll(ctx)
	}
	switch {
	case err == nil:
		c.End, c.end, c.Stop = w.now.point(), w.image(), w.stop
		b.findElsewhere(c)
	case ctx.Err() == nil && c.ID.Base == verdict.AsIs && b.met(c.origin):
		// A db that is not what the log leads to can be beyond etcd's applier. It is then a witness only of what it holds.
		c.trail, c.made, c.rows, c.Meetings, c.Doubts, c.committed = c.trail[:1], nil, nil, nil, nil, nil
		c.End, c.end = c.Start, c.base
	default:
		return err
	}
	b.candidates = append(b.candidates, c)
	return nil
}

func (b *Bench) met(r *replica) bool {
	return slices.ContainsFunc(b.candidates, func(c *candidate) bool { return c.Meeting(r.ID).Outcome != "" })
}

func (w *walk) meetAll(ctx context.Context) error {
	for _, r := range w.replicas {
		if !w.c.meets(r) || r.Index < w.now.Index {
			continue
		}
		w.machine.Follow(r.image)
		if err := w.advance(ctx, r.Index); err != nil {
			return err
		}
		if w.now.Index < r.Index && r != w.c.origin {
			continue
		}
		m := w.meet(r)
		w.c.Meetings = append(w.c.Meetings, m)
		if m.Adopted {
			w.restart(r.image)
		}
	}
	return w.advance(ctx, maxIndex)
}

// meets reports whether there is something to learn from holding a replica to the candidate.
func (c *candidate) meets(r *replica) bool {
	switch base := c.ID.Base; {
	case base == verdict.AsIs && c.origin.Audit.Contradicts(), !c.onLog():
		return false
	case r == c.origin:
		return base == verdict.Rewound
	}
	return !r.Damaged && !r.PastCommit
}

// Trail returns the states that a candidate passed, in index order.
func (b *Bench) Trail(id evidence.CandidateID) []Checkpoint {
	if c := b.candidate(id); c != nil {
		return c.trail
	}
	return nil
}

// Replay is a stretch of the log that was replayed, with the rows that it wrote.
type Replay struct {
	// From is the state before its first entry, and To the one after its last.
	From, To verdict.Point
	Rows     []mvcc.Row
	// MadeBy holds each row's entry.
	MadeBy []etcd.Index
}

// ReplayOf returns what a candidate's replay wrote, up to its first gap. It needs Options.KeepRows.
func (b *Bench) ReplayOf(id evidence.CandidateID) Replay {
	c := b.candidate(id)
	n := sort.Search(len(c.made), func(i int) bool { return c.made[i].index > c.End.Index })
	r := Replay{From: c.Start, To: c.End, Rows: c.rows[:n:n], MadeBy: memory.Table[etcd.Index](n)}
	for i := range r.MadeBy {
		r.MadeBy[i] = c.made[i].index
	}
	return r
}

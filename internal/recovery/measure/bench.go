package measure

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/bykey"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Options says how much to measure.
type Options struct {
	// Deep holds the dbs to the log, and replays from as far back as it can. Without it they are taken at their word.
	Deep bool
	// Stop is a revision or an index to watch for, or zero.
	Stop verdict.Point
	// KeepRows keeps the rows that each replay writes, for ReplayOf.
	KeepRows bool
}

// Bench is the states that have been measured. It keeps them, so that Build need not replay them again.
type Bench struct {
	pool  *mvcc.Pool
	opts  Options
	scope evidence.Scope
	log   *wal.Log
	// writes is nil unless the dbs are held to the log.
	writes *writeIndex
	// replicas are in index order.
	replicas   []*replica
	candidates []*candidate
	edges      []evidence.Edge
	replays    map[replayKey]*mvcc.Image
	byKey      map[replayKey]*bykey.State
}

// replayKey names the state that some entries lead to from another.
type replayKey struct {
	from    *mvcc.Image
	through etcd.Index
}

// Replicas measures the dbs of the sources in a scope against its logs, and against each other.
func Replicas(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, scope evidence.Scope, opts Options) (b *Bench, err error) {
	b = &Bench{
		pool: pool, opts: opts, scope: scope, log: merge(sources, scope),
		replays: map[replayKey]*mvcc.Image{}, byKey: map[replayKey]*bykey.State{},
	}
	b.gatherReplicas(sources)
	if opts.Deep && len(b.log.Entries) > 0 {
		if b.writes, err = indexWrites(ctx, pool, b.log); err != nil {
			return nil, err
		}
		if err := b.findForced(sources); err != nil {
			return nil, err
		}
		var audits errgroup.Group
		for _, r := range b.replicas {
			audits.Go(func() error { return b.auditReplica(ctx, r) })
		}
		if err := audits.Wait(); err != nil {
			return nil, err
		}
	}
	if err := b.followAll(ctx); err != nil {
		return nil, err
	}
	for i, x := range b.candidates {
		for _, y := range b.candidates[i+1:] {
			// What is left of a damaged file is no witness against what was made from it.
			if !x.ID.Replica.SameFile(y.ID.Replica) || x.ID.Base != verdict.Partial && y.ID.Base != verdict.Partial {
				b.edges = append(b.edges, b.compare(x, y))
			}
		}
	}
	return b, nil
}

func (b *Bench) findForced(sources []*source.Contents) error {
	for _, s := range sources {
		if slices.Contains(b.scope.Logs, s.Name) {
			forced, err := raftview.Forced(s)
			if err != nil {
				return err
			}
			b.writes.forced = append(b.writes.forced, forced...)
		}
	}
	slices.Sort(b.writes.forced)
	b.writes.forced = slices.Compact(b.writes.forced)
	return nil
}

// followAll replays once from the earliest base, and again only from the replicas that no replay has led to.
func (b *Bench) followAll(ctx context.Context) error {
	anyWhole := slices.ContainsFunc(b.replicas, func(r *replica) bool { return !r.Damaged })
	if b.log.BornEmpty && (b.opts.Deep || !anyWhole) {
		if err := b.follow(ctx, newCandidate(verdict.Empty, nil, mvcc.Empty(b.pool), 0)); err != nil {
			return err
		}
	}
	for _, r := range b.earliestFirst() {
		for _, base := range []func(*replica) *candidate{b.rewound, b.asIs, b.filled} {
			if b.reproduced(r) {
				break
			}
			if c := base(r); c != nil {
				if err := b.follow(ctx, c); err != nil {
					return err
				}
			}
		}
		if r.Damaged {
			if err := b.fillFromLog(ctx, r); err != nil {
				return err
			}
			b.addUnreplayed(newCandidate(verdict.Partial, r, r.image, r.Index))
		}
	}
	return nil
}

// earliestFirst orders the replicas by the earliest state that each can vouch for.
func (b *Bench) earliestFirst() []*replica {
	start := map[*replica]etcd.Index{}
	for _, r := range b.replicas {
		start[r] = r.Index
		if r.Damaged {
			start[r] = maxIndex // any whole replica is the better base, and may fill its holes
		} else if anchor, found := b.anchorOf(r); found {
			start[r] = anchor.index
		}
	}
	return slices.SortedStableFunc(slices.Values(b.replicas), func(x, y *replica) int { return cmp.Compare(start[x], start[y]) })
}

// reproduced reports whether a replay has led to this very replica. One from a rewound base counts only if it also led
// back to the db that was rewound.
func (b *Bench) reproduced(r *replica) bool {
	return slices.ContainsFunc(b.candidates, func(c *candidate) bool {
		return c.Meeting(r.ID).Adopted && (c.ID.Base != verdict.Rewound || c.Meeting(c.ID.Replica).Adopted)
	})
}

func (b *Bench) anchorOf(r *replica) (tie, bool) {
	if b.writes == nil || len(r.db.Lost) > 0 || !r.onLog() {
		return tie{}, false
	}
	if b.log.Restored && !r.logged && r.audit.contradicts() && !r.audit.hasGuardedTie() {
		return tie{}, false // it may be from before the restore, and a client have put its last values again since
	}
	anchor, found := b.writes.anchor(r.image, r.db.Holes, &r.audit)
	// Only a point that is asked for by its index needs more of the log than the ties lead to.
	if b.opts.Stop.Index == 0 || r.Damaged || !r.audit.covered || r.audit.contradicts() {
		return anchor, found
	}
	if !found {
		anchor = tie{revision: r.Revision, index: r.Index}
	}
	anchor = b.writes.auditor(b.log).countBack(r.image, r.audit.open, anchor)
	return anchor, found || anchor.index < r.Index
}

func (b *Bench) rewound(r *replica) *candidate {
	anchor, found := b.anchorOf(r)
	if !found {
		return nil
	}
	if r.Damaged && (!r.audit.covered || !anchor.firm && lostLastRows(r.db)) {
		return nil // nothing would confirm the rewind
	}
	past := b.writes.rewind(r.image, anchor, len(r.db.Holes) > 0, r.audit.open.run)
	if past == nil {
		return nil
	}
	if r.audit.contradicts() && !r.audit.hasGuardedTie() && len(b.writes.auditor(b.log).overtaking(past, anchor.index)) > 0 {
		return nil // the log's clients had seen later revisions there, so its rows only look like those entries'
	}
	c := newCandidate(verdict.Rewound, r, past, anchor.index)
	if anchor.firm && r.audit.covered && !r.audit.resembles {
		c.Anchor = evidence.Certain
	}
	return c
}

func lostLastRows(db *mvcc.DB) bool {
	return len(db.Holes) > 0 && db.Holes[len(db.Holes)-1].Before == mvcc.End
}

func (b *Bench) asIs(r *replica) *candidate {
	if r.Damaged {
		return nil
	}
	index := r.Index
	if r.audit.ahead { // replaying from its own index would apply entries twice
		index = b.writes.auditor(b.log).firstWith(r.audit.lastTie(), r.Revision)
	}
	return newCandidate(verdict.AsIs, r, r.image, index)
}

// AddTo completes the evidence with what has been measured so far.
func (b *Bench) AddTo(e evidence.Evidence) evidence.Evidence {
	e.Replicas, e.Candidates, e.Edges = slices.Clip(e.Replicas), slices.Clip(e.Candidates), slices.Concat(e.Edges, b.edges)
	for _, r := range b.replicas {
		e.Replicas = append(e.Replicas, r.Replica)
	}
	for _, c := range b.candidates {
		e.Candidates = append(e.Candidates, c.Candidate)
	}
	return e
}

// EndMeasuring gives back the tables that only measuring needs. The states, the trails and the replays stay.
func (b *Bench) EndMeasuring() {
	for _, r := range b.replicas {
		r.audit.free()
		r.audit = audit{}
	}
	for _, c := range b.candidates {
		if !b.opts.KeepRows {
			memory.Free(c.made)
			c.made = nil
		}
	}
	if b.writes != nil {
		b.writes.free()
		b.writes = &writeIndex{historic: b.writes.historic}
	}
}

// Log is the merged log, which may have no entries.
func (b *Bench) Log() *wal.Log { return b.log }

// HistoricTxns counts the transactions that write and also read at a fixed revision, in a deep run.
func (b *Bench) HistoricTxns() int {
	if b.writes == nil {
		return 0
	}
	return b.writes.historic
}

func (b *Bench) candidate(id evidence.CandidateID) *candidate {
	if at := slices.IndexFunc(b.candidates, func(c *candidate) bool { return c.ID == id }); at >= 0 {
		return b.candidates[at]
	}
	return nil
}

func (b *Bench) replica(id verdict.ReplicaID) *replica {
	if at := slices.IndexFunc(b.replicas, func(r *replica) bool { return r.ID == id }); at >= 0 {
		return b.replicas[at]
	}
	return nil
}

// Base returns a base that has been measured, or nil. The caller must not change it.
func (b *Bench) Base(kind verdict.Base, id verdict.ReplicaID) *mvcc.Image {
	if r := b.replica(id); kind == verdict.AsIs && r != nil {
		return r.image
	}
	if c := b.candidate(evidence.CandidateID{Replica: id, Base: kind}); c != nil {
		return c.base
	}
	return nil
}

// Replayed returns the state that the entries through an index were seen to lead to from another, or nil.
func (b *Bench) Replayed(from *mvcc.Image, through etcd.Index) *mvcc.Image {
	return b.replays[replayKey{from, through}]
}

// ByKey returns the state that was rebuilt key by key from another through an index, or nil.
func (b *Bench) ByKey(from *mvcc.Image, through etcd.Index) *bykey.State {
	return b.byKey[replayKey{from, through}]
}

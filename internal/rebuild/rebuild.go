// Package rebuild is the one engine that turns any mix of a cluster's dbs, backups and logs into its best state, and
// says what it can prove about it. It writes only to scratch space.
//
// It merges the logs that are shown to share a history, starts from the earliest sound state, replays forward with
// etcd's applier, and judges every later db as it passes that db's index. A db that it cannot prove wrong starts an
// account of its own, and the accounts are then put to a vote.
package rebuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/replay"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// ErrNothing means that no source holds any data.
var ErrNothing = errors.New("there is nothing to rebuild from")

// Point is where to stop. The zero value is the end of the log.
type Point struct {
	Revision etcd.Revision
	Index    etcd.Index
	// OrLater takes Index as the first source's commit index: any later state that is known to be committed will do.
	OrLater bool
}

// Options tunes a rebuild.
type Options struct {
	// Deep replays from as far back as it can, to check the dbs. Without it they are taken at their word.
	Deep bool
	// Trust names the source that is right where nothing proves which is.
	Trust string
	At    Point
	// Observe sees each entry that is replayed. An entry may come more than once.
	Observe func(replay.Effect)
}

// Result is the best state. Image is nil if the proof has a conflict.
type Result struct {
	Image *mvcc.Image
	// Log is the merged log, which may have no entries.
	Log   *wal.Log
	Proof Proof
	// HistoricTxns counts the transactions that write and also read at a fixed revision, in a deep run.
	HistoricTxns int
	// LeftOut names the sources of another history than the result's.
	LeftOut []string
}

// Refusal is the error for a result that has a conflict, or nil.
func (r *Result) Refusal() error { return r.Proof.Refusal() }

type engine struct {
	// forced lists the entries that --force-new-cluster wrote over requests.
	forced []etcd.Index

	pool    *mvcc.Pool
	opts    Options
	sources []*source.Contents
	// holders are the sources whose logs were merged, furthest ahead first.
	holders  []*source.Contents
	excluded map[*source.Contents]bool
	log      *wal.Log
	offers   *offers
	copies   []*dbCopy
	lines    []*line
	proof    Proof
}

func (e *engine) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(e.proof.Notes, note) {
		e.proof.Notes = append(e.proof.Notes, note)
	}
}

func (e *engine) lose(kind LossKind, format string, args ...any) {
	e.proof.Losses = append(e.proof.Losses, Lossf(kind, format, args...))
}

// Run rebuilds the state from sources, which must have been read with one pool.
func Run(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, opts Options) (*Result, error) {
	if slices.ContainsFunc(sources, func(c *source.Contents) bool { return c.Kine != nil }) {
		return runKine(ctx, sources, opts)
	}
	e := &engine{pool: pool, opts: opts, sources: sources, excluded: map[*source.Contents]bool{}}
	defer func() {
		for _, l := range e.lines {
			l.machine.Close()
		}
	}()
	image, err := e.run(ctx)
	if err != nil {
		return nil, err
	}
	result := &Result{Image: image, Log: e.log, Proof: e.proof}
	for _, s := range sources {
		if e.excluded[s] {
			result.LeftOut = append(result.LeftOut, s.Name)
		}
	}
	if e.offers != nil {
		result.HistoricTxns = e.offers.historic
	}
	return result, nil
}

func (e *engine) run(ctx context.Context) (_ *mvcc.Image, err error) {
	if e.mergeLogs(); e.proof.Conflict != "" {
		return nil, nil
	}
	e.gatherCopies()
	if e.opts.Deep && len(e.log.Entries) > 0 {
		if e.offers, err = readOffers(ctx, e.pool, e.log); err != nil {
			return nil, err
		}
		for _, s := range e.holders {
			forced, err := raftview.Forced(s)
			if err != nil {
				return nil, err
			}
			e.forced = append(e.forced, forced...)
		}
		if err := e.auditCopies(); err != nil {
			return nil, err
		}
	}
	if e.dropForeign(); e.proof.Conflict != "" {
		return nil, nil
	}
	if err := e.drawLines(ctx); err != nil {
		return nil, err
	}
	l := e.elect()
	if e.proof.Conflict != "" {
		return nil, nil
	}
	if l, err = e.finish(ctx, l); err != nil {
		return nil, err
	}
	return e.conclude(l)
}

func (e *engine) dropForeign() {
	e.copies = slices.DeleteFunc(e.copies, func(c *dbCopy) bool {
		why := e.foreign(c)
		if why == "" {
			return false
		}
		if c.source.Name == e.opts.Trust {
			for _, s := range e.holders {
				e.excluded[s] = true
			}
			return false
		}
		e.reject(c, fmt.Sprintf("%s is from another history than the log of %s: %s", c, e.holders[0].Name, why))
		return true
	})
	if len(e.holders) > 0 && e.excluded[e.holders[0]] {
		e.note("the log of %s is left out, as --trust says", e.holders[0].Name)
		e.copies = slices.DeleteFunc(e.copies, func(c *dbCopy) bool { return e.excluded[c.source] })
		e.holders, e.log, e.offers = nil, &wal.Log{}, nil
	}
}

// reject records a foreign db. That is a conflict unless the operator has said whom to trust.
func (e *engine) reject(c *dbCopy, why string) {
	r := newRuling(c)
	r.State = Foreign
	e.proof.Verdicts = append(e.proof.Verdicts, r.Verdict)
	if e.excluded[c.source] = !e.owns(c); e.opts.Trust == "" {
		e.proof.Conflict = cmp.Or(e.proof.Conflict, why)
	} else {
		e.note("%s. It is left out, as --trust says", why)
	}
}

// drawLines follows the history from the earliest base, and again from each db that no line so far has settled.
func (e *engine) drawLines(ctx context.Context) error {
	var bases []*base
	for _, c := range e.copies {
		if b := e.baseOf(c); b != nil {
			bases = append(bases, b)
		}
	}
	slices.SortStableFunc(bases, func(a, b *base) int { return cmp.Compare(a.index, b.index) })
	if e.log.BornEmpty && (e.opts.Deep || len(bases) == 0) {
		bases = slices.Insert(bases, 0, &base{image: mvcc.Empty(e.pool)})
	}
	for _, b := range bases {
		trusted := b.origin != nil && b.origin.source.Name == e.opts.Trust
		if slices.ContainsFunc(e.lines, func(l *line) bool {
			r := l.verdicts[b.origin]
			own := r != nil && r.State == Damaged && l.root.origin != nil && l.root.origin.source == b.origin.source
			return r != nil && (r.agrees() || r.settled() && (!trusted || own || r.Grounds == ByReplay))
		}) {
			continue
		}
		if err := e.newLine(b).follow(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) publishVerdicts(l *line) {
	for _, c := range e.copies {
		r := l.verdicts[c]
		if r == nil {
			continue
		}
		if len(c.mended) > 0 && (r.agrees() || r.State == Disputed) {
			r.State, r.Grounds, r.FirstRevision, r.Keys = Rotten, ByReplay, c.mended[0].Main, DiffKeys(c.image, c.db.Image)
			if found := e.offers.matching(c.mended[0]); len(found) > 0 {
				e.describe(&r.Verdict, e.offers.all[found[0]].index)
			}
		}
		e.proof.Verdicts = append(e.proof.Verdicts, r.Verdict)
	}
}

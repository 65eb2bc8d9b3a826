package recovery

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/check"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Kine is the table that a result is made from.
type Kine struct {
	Table  *kine.Table
	Mended *kine.Mended
	// Tables holds every copy of its history, itself included, furthest ahead first.
	Tables []*kine.Table
}

// runKine mends each table from the others, which judges them all, and takes the one that is furthest ahead. For a
// repair it mends only that one, and the result's image is the table's own and not one for etcd.
func runKine(ctx context.Context, sources []*source.Contents, opts Options) (*Result, error) {
	e := measure.Tables(sources)
	scope, agreed := decide.Scope(e, opts.policy())
	if !agreed {
		return conflictOf(e, decide.Decide(e, opts.policy()).Decision), nil
	}
	if slices.Contains(scope.LeftOut, opts.Member) {
		return nil, errs.Refusef(errs.SourcesConflict, "%s and %s are not shown to share a history, so one cannot mend the other", opts.Member, opts.Trust).
			Because("To go back to that copy, put it in this one's place, and move the -wal and -shm away.", "Nothing was changed.")
	}
	k := &Kine{}
	for _, name := range scope.Logs {
		k.Tables = append(k.Tables, sources[slices.IndexFunc(sources, func(c *source.Contents) bool { return c.Name == name })].Kine)
	}
	mended := map[string]*kine.Mended{}
	for _, t := range k.Tables {
		if opts.Member == "" || opts.Member == t.Name {
			m, err := measure.Mend(ctx, &e, t, k.Tables, kine.Options{Trust: opts.Trust, Ring: opts.Ring, PutBack: opts.PutBack})
			if err != nil {
				return nil, err
			}
			mended[t.Name] = m
		}
	}
	d := decide.Decide(e, decide.Policy{Trust: opts.Trust})
	k.Table, k.Mended = k.Tables[slices.Index(scope.Logs, d.Replica.Source)], mended[d.Replica.Source]
	if len(k.Mended.Image.Rows) == 0 && k.Table.Malformed() {
		return nil, errs.New("%w: no row of %s can be read", ErrNothing, k.Table.Name)
	}
	if err := refuseFailed(check.Table(k.Table, k.Mended, k.Tables)); err != nil {
		return nil, err
	}
	result := &Result{Image: k.Mended.Image, Log: &wal.Log{}, Proof: proofOf(e, d.Decision, d.Result), Kine: k}
	k.describe(&result.Proof, opts.Member != "")
	if opts.Member == "" {
		im, err := k.forEtcd(opts.At)
		if err != nil {
			return nil, err
		}
		result.Image = im
	}
	result.Proof.Summary, result.Proof.Parts = result.Image.Summary(), result.Image.BucketDigests()
	return result, nil
}

func (k *Kine) forEtcd(at verdict.Point) (im *mvcc.Image, err error) {
	from := max(k.Table.Image.Compacted(), 1)
	switch {
	case at == verdict.Point{}:
		im = k.Mended.ForEtcd()
	case at.Revision < from || at.Revision > k.Table.Revision || !k.Mended.PastHolds():
		return nil, errs.New("that point cannot be reached from %s", k.Table.Name).
			Because(fmt.Sprintf("kine has no indices. A table that lacks no row, and that no other copy contradicts, "+
				"reaches the revisions since its last compaction, here %d to %d.", from, k.Table.Revision))
	default:
		im = k.Table.ForEtcd(at.Revision)
	}
	im.Stamp(1, 1, etcd.Version{})
	return im, nil
}

// describe restates a proof in the terms of a table, which has no indices and replays nothing.
func (k *Kine) describe(p *Proof, repair bool) {
	p.Index, p.Term, p.Replayed = 0, 0, etcd.Span{First: 1}
	p.Best = k.Table.Name
	p.Why = verdict.Choice{Ranking: k.ranking(p), Store: store.Kine, ToMend: repair}
	p.Base = verdict.Origin{Replica: verdict.ReplicaID{Source: k.Table.Name}, Store: store.Kine}
	for _, l := range k.Mended.Losses {
		if l.Cause == kine.MissingOwner && !repair {
			p.Notes = append(p.Notes, verdict.Note{MissingOwners: &l})
		} else {
			p.Losses = append(p.Losses, verdict.Loss{Cause: verdict.InTable, Table: &l, Keys: l.Keys})
		}
	}
	if repair {
		p.Verdicts = nil // the plan's steps say what is wrong with it
		return
	}
	for _, c := range slices.Concat(k.Mended.Returned, k.Mended.Revived) {
		p.Notes = append(p.Notes, verdict.Note{Change: &c})
	}
}

// ranking lists the chosen table, and then the others.
func (k *Kine) ranking(p *Proof) []verdict.Standing {
	others := slices.DeleteFunc(slices.Clone(k.Tables), func(t *kine.Table) bool { return t == k.Table })
	return xslices.Map(append([]*kine.Table{k.Table}, others...), func(t *kine.Table) verdict.Standing {
		v, _ := p.Verdict(t.Name, verdict.MainDB)
		return verdict.Standing{Source: t.Name, Reach: wal.Position{Index: etcd.Index(t.Top())}, Wrong: v.State.Wrong()}
	})
}

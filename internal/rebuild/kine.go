package rebuild

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/kine"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// Tables returns the sources' tables that can be joined. With trust, it leaves out those that contradict that one;
// without, they are a conflict.
func Tables(sources []*source.Contents, trust string) (tables []*kine.Table, proof Proof) {
	for _, c := range sources {
		if c.Kine == nil {
			proof.Conflict = fmt.Sprintf("%s is etcd's, and cannot be joined with kine's database", c.Name)
			return nil, proof
		}
		tables = append(tables, c.Kine)
	}
	first := tables[max(0, slices.IndexFunc(tables, func(t *kine.Table) bool { return t.Name == trust }))]
	var kin []*kine.Table
	for _, t := range tables {
		why := ""
		if t != first {
			for _, other := range append([]*kine.Table{first}, Others(kin, first)...) {
				why = cmp.Or(why, kine.Kinship(other, t))
			}
		}
		switch {
		case why == "":
			kin = append(kin, t)
			continue
		case trust == "":
			proof.Conflict = cmp.Or(proof.Conflict, why)
		default:
			proof.Notes = append(proof.Notes, why+". It is left out, as --trust says")
		}
		proof.Verdicts = append(proof.Verdicts, Verdict{Source: t.Name, File: source.DBName, State: Foreign, Revision: t.Revision})
	}
	return kin, proof
}

// Others is tables without one.
func Others(tables []*kine.Table, own *kine.Table) []*kine.Table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *kine.Table) bool { return t == own })
}

// runKine mends each table from the others, which judges them all, and gives the state of the one that is furthest ahead.
func runKine(ctx context.Context, sources []*source.Contents, opts Options) (*Result, error) {
	tables, proof := Tables(sources, opts.Trust)
	if proof.Conflict != "" {
		return &Result{Log: &wal.Log{}, Proof: proof}, nil
	}
	var lead *kine.Table
	var best *kine.Mended
	faults := func(m *kine.Mended) int { return len(m.Losses) + m.Corrections() }
	for _, t := range tables {
		m, err := t.Mend(ctx, kine.Options{Others: Others(tables, t), Trust: opts.Trust})
		if err != nil {
			return nil, err
		}
		proof.Verdicts = append(proof.Verdicts, verdictOn(t, m))
		if lead == nil || cmp.Or(cmp.Compare(t.Top(), lead.Top()), cmp.Compare(faults(best), faults(m))) > 0 {
			lead, best = t, m
		}
	}
	if len(best.Image.Rows) == 0 && lead.Malformed() {
		return nil, fail.New("%w: no row of %s can be read", ErrNothing, lead.Name)
	}
	var im *mvcc.Image
	if at := opts.At; at == (Point{}) {
		im = best.ForEtcd()
	} else {
		from := max(lead.Image.Compacted(), 1)
		if at.Revision < from || at.Revision > lead.Revision || !best.PastHolds() {
			return nil, fail.New("that point cannot be reached from %s", lead.Name).
				Because(fmt.Sprintf("kine has no indices. A table that lacks no row, and that no other copy contradicts, reaches the revisions since its last compaction, here %d to %d.", from, lead.Revision))
		}
		im = lead.ForEtcd(at.Revision)
	}
	im.Stamp(1, 1, etcd.Version{})
	// A missing owner is only a sign of loss, and the result has all that kine would serve.
	proof.Describe(lead, slices.DeleteFunc(best.Losses, func(l kine.Loss) bool {
		if l.Cause == kine.MissingOwner {
			proof.Notes = append(proof.Notes, l.Text+". It may have vanished; an older copy as a second source brings it back")
		}
		return l.Cause == kine.MissingOwner
	}))
	proof.Summary, proof.Parts = im.Summary(), im.Parts()
	if others := Others(tables, lead); len(others) > 0 {
		proof.Why = fmt.Sprintf("it reaches revision %d; %s", lead.Top(), strings.Join(text.Map(others, func(t *kine.Table) string {
			if v, _ := proof.Verdict(t.Name, source.DBName); v.State.Wrong() {
				return t.Name + " has lost rows"
			}
			return fmt.Sprintf("%s reaches %d", t.Name, t.Top())
		}), ", "))
	}
	for _, c := range slices.Concat(best.Returned, best.Revived) {
		proof.Notes = append(proof.Notes, fmt.Sprintf("%s is set right from %s, under a new revision: %s", c.Key, c.From, c.Why))
	}
	return &Result{Image: im, Log: &wal.Log{}, Proof: proof}, nil
}

// Describe records that the result is a mended table.
func (p *Proof) Describe(t *kine.Table, losses []kine.Loss) {
	p.Best, p.Why, p.Base = t.Name, "it is the only source", "the rows of "+t.Name
	p.Replayed = etcd.Span{First: 1} // nothing
	for _, l := range losses {
		loss := Loss{UnprovenLoss, l.Text, l.Keys}
		if l.Cause == kine.Damage {
			loss.Kind = SalvageLoss
		}
		p.Losses = append(p.Losses, loss)
	}
}

func verdictOn(t *kine.Table, m *kine.Mended) Verdict {
	v := Verdict{Source: t.Name, File: source.DBName, State: Unverified, Revision: t.Revision}
	for _, c := range m.Returned {
		v.Keys = append(v.Keys, KeyDiff{c.Key, map[bool]KeyState{false: Missing, true: Changed}[c.Present]})
	}
	for _, c := range m.Revived {
		v.Keys = append(v.Keys, KeyDiff{c.Key, Extra})
	}
	changed := func(key string) KeyDiff { return KeyDiff{key, Changed} }
	switch {
	case v.Keys != nil:
		v.State, v.Grounds = Diverged, ByCopy
	case m.Rotten != nil:
		v.State, v.Grounds, v.Keys = Rotten, ByCopy, text.Map(m.Rotten, changed)
	case m.Disputed != nil:
		v.State, v.Keys = Disputed, text.Map(m.Disputed, changed)
	case t.Unreadable+t.Blind > 0:
		v.State = Damaged
	}
	return v
}

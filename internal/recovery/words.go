package recovery

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// words puts a decision into sentences. Package redact must know each one, or a bundle withholds it.
type words struct{ e evidence.Evidence }

const onlySource = "it is the only source"

// db names a replica, or a whole source.
func (w words) db(id verdict.ReplicaID) string {
	switch {
	case id.Source == "":
		return "an empty store"
	case id.File == "" || !w.e.Source(id.Source).DataDir:
		return id.Source
	case id.File == verdict.MainDB:
		return "the db of " + id.Source
	}
	return id.File + " of " + id.Source
}

// proof describes a decision and one of its results. It leaves out what only the built image can say.
func (w words) proof(d verdict.Decision, r verdict.Result) Proof {
	p := Proof{
		Best: d.Ranking[0].Source, Why: whyBest(d.Ranking), Base: w.base(r.Derivation),
		Replayed: etcd.Span{First: r.Start.Index + 1, Last: r.End.Index}, Index: r.End.Index, Term: r.End.Term,
		Verdicts: d.Verdicts, Losses: w.losses(r.Losses), ClusterLosses: w.losses(d.ClusterLosses), Members: d.Members,
	}
	for _, a := range r.Assumptions {
		p.Assumptions = append(p.Assumptions, Assumption{a.Premise, w.assumption(a)})
	}
	for _, l := range r.Losses {
		if l.Salvage != nil {
			p.Salvage = &l.Salvage.Salvage
		}
	}
	for _, repair := range d.Repairs {
		p.Repairs = append(p.Repairs, Repair{
			Source: repair.Source, Lone: repair.Lone, Index: repair.End.Index, Losses: w.losses(repair.Losses),
			TermKnown: repair.TermKnown, InOwnLog: repair.InOwnLog, Members: repair.Members, Tail: repair.Tail, V2Keys: repair.V2Keys,
		})
	}
	return p
}

func (w words) base(d verdict.Derivation) string {
	switch d.Base {
	case verdict.Empty, verdict.Nothing:
		return "an empty store"
	case verdict.Rewound:
		return fmt.Sprintf("%s, wound back to index %d", w.db(d.Replica), d.Start.Index)
	default:
		return fmt.Sprintf("%s at index %d", w.db(d.Replica), d.Start.Index)
	}
}

func whyBest(ranking []verdict.Standing) string {
	if len(ranking) == 1 {
		return onlySource
	}
	others := xslices.Map(ranking[1:], func(s verdict.Standing) string {
		switch {
		case s.Foreign:
			return s.Source + " is of another history"
		case s.Wrong:
			return s.Source + " holds wrong data"
		case s.Reach.Index > ranking[0].Reach.Index:
			return fmt.Sprintf("%s reaches %d at the earlier term %d", s.Source, s.Reach.Index, s.Reach.Term)
		}
		return fmt.Sprintf("%s reaches %d", s.Source, s.Reach.Index)
	})
	return fmt.Sprintf("it reaches index %d at term %d; %s", ranking[0].Reach.Index, ranking[0].Reach.Term, strings.Join(others, ", "))
}

func (w words) assumption(a verdict.Assumption) string {
	of := w.db(a.Of)
	switch a.Premise {
	case verdict.Trusted:
		return of + " is left out, as --trust says"
	case verdict.Outvoted:
		return fmt.Sprintf("%s is wrong, since %d voters agree against it. The log does not reach back far enough to prove that", of, a.Count)
	case verdict.UnfinishedWrite:
		return fmt.Sprintf("the log of %s ends in %d bytes that do not decode, past both the commit and the consistent index. They are taken for a write that was never acknowledged", a.Of.Source, a.Count)
	case verdict.DBStands:
		return fmt.Sprintf("%s is right, though replay gives something else from entry %d: %s", of, a.Index, a.Detail)
	case verdict.Ancestor:
		return fmt.Sprintf("%s is from before a restore. It holds an earlier state of the same keys, and is left out", of)
	case verdict.OnlyLags:
		return of + " only lags behind. Its log ends before the leading one starts, so no entry shows that they are one history"
	case verdict.LaterParts:
		if a.Index != 0 {
			return fmt.Sprintf("revision %d comes from the history in %s. Keys are as they were then; users are as of revision %d, and a lease that has ended since lives for an hour unless the log still holds its grant", a.Revision, of, a.Until)
		}
		return fmt.Sprintf("revision %d comes from the history in %s. Keys are as they were then; leases, users and members are as of revision %d", a.Revision, of, a.Until)
	case verdict.DBAtItsWord:
	}
	if a.Revision == 0 {
		return fmt.Sprintf("%s is right as it is. No log or other member at hand can confirm its rows", of)
	}
	return fmt.Sprintf("%s is right in its rows before revision %d. No log or other member at hand can confirm those", of, a.Revision)
}

// refused is the result of sources that are in conflict.
func (w words) refused(d verdict.Decision) *Result {
	r := &Result{Log: &wal.Log{}, Proof: Proof{Conflict: w.conflict(*d.Conflict), Verdicts: d.Verdicts}}
	if c := d.Conflict; (c.Dispute == verdict.Fork || c.Dispute == verdict.Emptied) && c.At.Index != 0 {
		r.Fork = &Fork{c.At.Index, c.Detail}
	}
	return r
}

func (w words) conflict(c verdict.Conflict) string {
	a, b := w.db(c.A), w.db(c.B)
	switch c.Dispute {
	case verdict.TwoStores:
		return fmt.Sprintf("%s is etcd's, and cannot be joined with kine's database", c.A.Source)
	case verdict.TwoClusters:
		return fmt.Sprintf("%s belongs to cluster %s and %s to cluster %s", c.A.Source, c.Clusters[0], c.B.Source, c.Clusters[1])
	case verdict.StraySegment:
		return fmt.Sprintf("the WAL of %s has segments of two members, such as %s; move the stray ones out of it", c.A.Source, c.Detail)
	case verdict.Fork:
		if c.At.Index == 0 {
			return fmt.Sprintf("%s and %s are from different histories: they differ at revision %d", a, b, c.At.Revision)
		}
		return fmt.Sprintf("the logs of %s and %s hold different entries at index %d, so they are two histories under one cluster ID", c.A.Source, c.B.Source, c.At.Index)
	case verdict.OutOfOrder:
		return fmt.Sprintf("the log of %s has lower indices than that of %s and cannot be older, so they are two histories under one cluster ID", c.A.Source, c.B.Source)
	case verdict.Emptied:
		return fmt.Sprintf("%s started again on an empty data dir after %s had stopped, so they are two histories under one cluster ID", c.A.Source, c.B.Source)
	case verdict.RestoredUnderOldLog:
		return fmt.Sprintf("%s comes from a restore, and the WAL beside it is from before that restore", a)
	case verdict.Misfit:
		return fmt.Sprintf("%s is from another history than the log of %s: it is not what that log leads to at its index", a, c.B.Source)
	case verdict.Strangers:
		if !w.e.Source(c.A.Source).Store.HasRaft() {
			return fmt.Sprintf("%s and %s cannot be shown to share a history: they have no row in common", a, b)
		}
		return fmt.Sprintf("%s and %s are from different histories: they have no row in common", a, b)
	case verdict.NoLink:
		return unjoined(a, c.B.Source)
	case verdict.Unexplained:
		return fmt.Sprintf("%s is not what its log leads to, and holds %s that the log does not explain", a, prose.Count(c.Count, "row"))
	case verdict.DigestsDiffer:
		return fmt.Sprintf("%s and %s differ %s, and bundles that were made apart cannot show which is right", c.A.Source, c.B.Source, where(c))
	case verdict.Differ:
	}
	differ := fmt.Sprintf("%s and %s differ, and the log does not reach back to where they part", a, b)
	if at := slices.IndexFunc(c.Keys, func(k verdict.KeyDiff) bool { return k.State == verdict.Changed }); at >= 0 {
		return fmt.Sprintf("%s: they hold different bytes for %s", differ, c.Keys[at].Key)
	}
	return differ
}

func unjoined(db, log string) string {
	return fmt.Sprintf("%s and the log of %s cannot be shown to share a history: they have no write in common", db, log)
}

func where(c verdict.Conflict) string {
	switch {
	case c.At.Revision != 0:
		return fmt.Sprintf("by revision %d", c.At.Revision)
	case c.At.Index != 0:
		return fmt.Sprintf("at index %d", c.At.Index)
	}
	return "in " + strings.Join(c.Parts, ", ")
}

func (w words) nothing() error {
	if len(w.e.Sources) == 1 {
		return errs.New("%w: %s has no readable db and no log entry", ErrNothing, w.e.Sources[0].Name)
	}
	return errs.New("%w: the sources have no readable db and no log entry", ErrNothing)
}

func (w words) unreachable(at verdict.Point, r *decide.Reachable) error {
	what := fmt.Sprintf("index %d", at.Index)
	if at.Revision != 0 {
		what = fmt.Sprintf("revision %d", at.Revision)
	}
	failure := errs.New("%s cannot be reached from these sources", what)
	if r.Uncommitted {
		return failure.Because("It is past the commit index, and a later leader may have replaced those entries. Add another voter's data dir to settle that.")
	}
	points := xslices.Map(r.Stretches, func(s decide.Stretch) string {
		if s.In.Source != "" {
			return fmt.Sprintf("  revisions %d to %d, from the history in %s", s.First.Revision, s.Last.Revision, w.db(s.In))
		}
		return fmt.Sprintf("  revisions %d to %d (indices %d to %d)", s.First.Revision, s.Last.Revision, s.First.Index, s.Last.Index)
	})
	return failure.Because("These points can:").Because(slices.Compact(points)...).
		Because("An earlier point needs a backup from before it, and a WAL that reaches back to that backup.")
}

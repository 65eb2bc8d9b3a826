package recovery

import (
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

func (w words) losses(all []verdict.Loss) (out []Loss) {
	for _, l := range all {
		if out = append(out, w.loss(l)); l.Salvage != nil {
			out = append(out, salvageDetails(l.Salvage)...)
		}
	}
	return out
}

func (w words) loss(l verdict.Loss) Loss {
	of, source, end := w.db(l.Of), l.Of.Source, l.At.Index
	switch l.Cause {
	case verdict.Gap:
		return Lossf(verdict.GapLoss,
			"no source holds %s (%s), so the writes in them are lost. Later entries are applied without them, and may come out differently than they did; the last exact state is index %d, revision %d",
			entries(l.Span), prose.Count(l.Span.Len(), "entry"), end, l.At.Revision)
	case verdict.NoBase:
		return Lossf(verdict.GapLoss, "the cluster may have been restored from a backup, whose keys are in no source; only the writes in the log are kept")
	case verdict.CommitAhead:
		return Lossf(verdict.TailLoss, "%s has committed entries up to %d, but no source holds any past %d", source, l.Span.Last, end)
	case verdict.SnapshotAhead:
		return Lossf(verdict.TailLoss, "%s has a raft snapshot at index %d, but no source holds anything past %d", source, l.Span.Last, end)
	case verdict.AppliedAhead:
		return Lossf(verdict.TailLoss, "%s has applied entries up to %d, but the result reaches only %d", of, l.Span.Last, end)
	case verdict.NoLog:
		return Lossf(verdict.TailLoss, "there is no log, so writes after index %d, which the db had not yet taken, cannot be ruled out", end)
	case verdict.DBAhead:
		return Lossf(verdict.TailLoss, "the db is at index %d but the log ends at %d, so more writes may have followed", end, l.Span.Last)
	case verdict.BadEnding:
		return badEnding(l)
	case verdict.RevisionAhead:
		return Lossf(verdict.TailLoss, "%s holds revision %d, but the result reaches only %d", of, l.Revision, l.At.Revision)
	case verdict.TailReplaced:
		return Lossf(verdict.TailLoss, "%s is later than the log, whose uncommitted entries from %d on are left out, so writes after index %d cannot be ruled out", source, l.Span.First, end)
	case verdict.Doubt:
		return Lossf(verdict.UnprovenLoss, "the etcd that wrote the log may have made something else of entry %d than replay does: %s", end, l.Detail)
	case verdict.Contradicted:
		return Lossf(verdict.UnprovenLoss, "%s does not match the log, and no earlier state is at hand to rebuild it from", of).in(l.Keys)
	case verdict.Misplaced:
		return Lossf(verdict.UnprovenLoss, "entries past the consistent index of %s put the values of its last rows. Either it has applied them already or they repeat those values, and only a later db would show which", of)
	case verdict.Likeness:
		return Lossf(verdict.UnprovenLoss, "%s looks like a damaged copy of what the first entries of the log write, and is set right from those. They may instead have failed; a peer or a backup would show it", of).in(l.Keys)
	case verdict.Dissent:
		return Lossf(verdict.UnprovenLoss, "%s and what is left of %s hold different bytes, and only another source or --trust can say which is right", of, w.db(l.Other)).in(l.Keys)
	case verdict.Unjoined:
		return Loss{Kind: verdict.UnprovenLoss, Text: unjoined(of, l.Other.Source)}
	case verdict.Superseded:
		if l.Of.File != "" {
			return Lossf(verdict.NewerLoss, "%s was left there from before the member was restored, and is not used. To restore from it instead, give that file as the only source", of)
		}
		return Lossf(verdict.NewerLoss, "%s is from before the restore or --force-new-cluster that %s went on from, and is left out with whatever only it holds. Leave it out of the sources, or choose it with --trust", of, l.Other.Source)
	case verdict.Unordered:
		return Lossf(verdict.UnprovenLoss, "the log of %s begins with a restore, and nothing shows that to be older than the log of %s. If it is newer, the writes since it are left out; --trust decides", source, l.Other.Source)
	case verdict.Salvage:
		return Lossf(verdict.SalvageLoss,
			"%s is damaged and was salvaged: %s proven by its tree, %s inferred from loose pages. It cannot be proven that no key is missing, or that none had been deleted",
			of, prose.Count(l.Salvage.Proven, "row"), prose.Count(l.Salvage.Inferred, "row"))
	case verdict.Rewritten:
		return Lossf(verdict.SalvageLoss, "%s set right from the log, under new revisions and versions", prose.Count(len(l.Keys), "key")).in(l.Keys)
	case verdict.FewLogs:
		return Lossf(verdict.QuorumLoss, "the whole logs of only %d of %d voters are at hand; %s could have acknowledged later writes by themselves. Add one of their data dirs as a source to rule that out",
			l.Count-len(l.Keys), l.Count, prose.List(l.Keys, 5))
	case verdict.V2Store:
		return Lossf(verdict.V2Loss, "a snapshot has no v2 store, so these v2 keys are dropped").in(l.Keys)
	case verdict.Told:
	}
	return Loss{l.Kind, l.Detail, l.Keys}
}

func entries(s etcd.Span) string {
	if s.Len() == 1 {
		return "entry " + s.String()
	}
	return "entries " + s.String()
}

func badEnding(l verdict.Loss) Loss {
	source, end := l.Of.Source, l.At.Index
	switch l.Ending {
	case wal.Truncated:
		return Lossf(verdict.TailLoss, "the last WAL segment of %s has been truncated inside a record, so entries after %d may be lost", source, end)
	case wal.Overwritten:
		return Lossf(verdict.TailLoss, "garbage covers the end of the log of %s from inside a record on, so acknowledged entries after %d may be under it", source, end)
	case wal.BadLastRecord:
		return Lossf(verdict.TailLoss, "the last record in the log of %s was written whole and has changed since, so an acknowledged entry after %d may be lost in it", source, end)
	case wal.RecordsFollow:
		return Lossf(verdict.TailLoss, "records follow the damage at the end of the log of %s, so an acknowledged entry after %d may be lost in it", source, end)
	case wal.EmptySegment:
		return Lossf(verdict.TailLoss, "the last WAL segment of %s, %s, holds no record, so entries after %d may be lost", source, l.Detail, end)
	default:
		return Lossf(verdict.TailLoss, "the log of %s ends in bytes that do not decode, and with its consistent index lost, nothing shows that no applied entry after %d is under them", source, end)
	}
}

// maxUncertain keeps the plan for a ruined file readable. The salvage's first loss covers the stretches left out.
const maxUncertain = 10

func salvageDetails(r *verdict.SalvageReport) (out []Loss) {
	for _, h := range r.Lost {
		out = append(out, Lossf(verdict.SalvageLoss, "revisions %d to %d are lost", h.After.Main+1, h.Before.Main-1))
	}
	for _, h := range r.Uncertain[:min(len(r.Uncertain), maxUncertain)] {
		out = append(out, Lossf(verdict.SalvageLoss, "keys last written between revisions %d and %d may be missing", h.After.Main, h.Before.Main))
	}
	if keys := r.MaybeDeletedKeys; len(keys) > 0 {
		out = append(out, Lossf(verdict.SalvageLoss, "%s came from stale copies and may have been deleted since", prose.Count(len(keys), "key")).in(keys))
	}
	if keys := r.WithheldKeys; len(keys) > 0 {
		out = append(out, Lossf(verdict.SalvageLoss, "%s found on stale pages only had most likely been deleted, and stay out", prose.Count(len(keys), "key")).in(keys))
	}
	if len(r.Guessed) > 0 {
		out = append(out, Lossf(verdict.SalvageLoss, "these buckets come from their newest loose copy: %s", strings.Join(r.Guessed, ", ")))
	}
	return out
}

package verdict

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// String is the loss with the first of its keys.
func (l Loss) String() string {
	if len(l.Keys) == 0 {
		return l.Text()
	}
	return l.Text() + ": " + prose.List(l.Keys, 5)
}

// Text is the loss without its keys.
func (l Loss) Text() string {
	of, source, end := l.Of.Name(), l.Of.Source, l.At.Index
	switch l.Cause {
	case Gap:
		text := fmt.Sprintf("no source holds %s (%s), so a write in them is lost unless a db still has it",
			entries(l.Span), prose.Count(l.Span.Len(), "entry"))
		if l.At.Index != 0 {
			text += fmt.Sprintf("; the last exact state is index %d, revision %d", end, l.At.Revision)
		}
		return text
	case Seeded:
		return fmt.Sprintf("the cluster was restored, and %s is taken for the backup that it was restored from. If that "+
			"was another backup, the keys that differ between the two are wrong, unless the log writes them again", of)
	case CutLog:
		return fmt.Sprintf("etcd cut the log of %s after entry %d, and what was in the damaged block is lost. %s after it "+
			"are put back from %s under new revisions, except to keys that have been written since. Changes to users "+
			"and members are not", source, end, prose.Count(l.Count, "write"), l.Segment)
	case NoBase:
		return "the cluster may have been restored from a backup, whose keys are in no source; only the writes in the log are kept"
	case CommitAhead:
		return fmt.Sprintf("%s has committed entries up to %d, but no source holds any past %d", source, l.Span.Last, end)
	case SnapshotAhead:
		return fmt.Sprintf("%s has a raft snapshot at index %d, but no source holds anything past %d", source, l.Span.Last, end)
	case AppliedAhead:
		return fmt.Sprintf("%s has applied entries up to %d, but the result reaches only %d", of, l.Span.Last, end)
	case NoLog:
		return fmt.Sprintf("there is no log, so writes after index %d, which the db had not yet taken, cannot be ruled out", end)
	case DBAhead:
		return fmt.Sprintf("the db is at index %d but the log ends at %d, so more writes may have followed", end, l.Span.Last)
	case BadEnding:
		return badEnding(l)
	case RevisionAhead:
		return fmt.Sprintf("%s holds revision %d, but the result reaches only %d", of, l.Revision, l.At.Revision)
	case TailReplaced:
		return fmt.Sprintf("%s is later than the log, whose uncommitted entries from %d "+
			"on are left out, so writes after index %d cannot be ruled out", source, l.Span.First, end)
	case Doubt:
		return fmt.Sprintf("the etcd that wrote the log may have made something else of entry %d than replay does: %s", end, l.Quirk)
	case Contradicted:
		return fmt.Sprintf("%s does not match the log, which leads to no other state that is as late", of)
	case Misplaced:
		return fmt.Sprintf("entries past the consistent index of %s put the values of its last rows. Either it has "+
			"applied them already or they repeat those values, and only a later db would show which", of)
	case Likeness:
		return fmt.Sprintf("%s looks like a damaged copy of what entries at the start of the log, or beside a gap in it, write, and "+
			"is set right from those. They may instead have failed, or been replaced in the gap. A peer may show which, and "+
			"--trust %s keeps the db's own", of, l.Of.Source)
	case Dissent:
		return fmt.Sprintf("%s and what is left of %s hold different bytes, and only another source or --trust can say which is right",
			of, l.Other.Name())
	case Unjoined:
		return unjoined(of, l.Other.Source)
	case Superseded:
		if l.Of.File != "" {
			return fmt.Sprintf("%s was left there from before the member was restored, and is not "+
				"used. To restore from it instead, give that file as the only source", of)
		}
		return fmt.Sprintf("%s is from before the restore or --force-new-cluster that %s went on from, and is left "+
			"out with whatever only it holds. Leave it out of the sources, or choose it with --trust", of, l.Other.Source)
	case Unordered:
		return fmt.Sprintf("the log of %s begins with a restore, and nothing shows that to be older than the "+
			"log of %s. If it is newer, the writes since it are left out; --trust decides", source, l.Other.Source)
	case Salvage:
		return fmt.Sprintf("%s is damaged and was salvaged: %s proven by its tree, %s inferred from loose "+
			"pages. It cannot be proven that no key is missing, or that none had been deleted",
			of, prose.Count(l.Salvage.Proven, "row"), prose.Count(l.Salvage.Inferred, "row"))
	case RevisionsLost:
		return fmt.Sprintf("revisions %d to %d are lost", l.Hole.After.Main+1, l.Hole.Before.Main-1)
	case MaybeMissing:
		return fmt.Sprintf("keys last written between revisions %d and %d may be missing", l.Hole.After.Main, l.Hole.Before.Main)
	case MaybeDeleted:
		return prose.Count(l.Count, "key") + " may have been deleted since, and stay in"
	case Withheld:
		return prose.Count(l.Count, "key") + " had most likely been deleted, and stay out"
	case GuessedBuckets:
		return "these buckets come from their newest loose copy: " + strings.Join(l.Buckets, ", ")
	case Carved:
		return source + " was carved from a disk image, so nothing shows that all of its files were found, or that they were the newest"
	case FewLogs:
		return fmt.Sprintf("the whole logs of only %d of %d voters are at hand; %s could have acknowledged "+
			"later writes by themselves. Add one of their data dirs as a source to rule that out",
			l.Count-len(l.Voters), l.Count, prose.List(l.Voters, 5))
	case V2Store:
		return "a snapshot has no v2 store, so these v2 keys are dropped"
	case InTable:
		return l.Table.String()
	case Told:
	}
	return l.Told.Text
}

func entries(s etcd.Span) string {
	if s.Len() == 1 {
		return "entry " + s.String()
	}
	return "entries " + s.String()
}

func badEnding(l Loss) string {
	source, end := l.Of.Source, l.At.Index
	switch l.Ending {
	case wal.Truncated:
		return fmt.Sprintf("the last WAL segment of %s has been truncated inside a record, so entries after %d may be lost", source, end)
	case wal.Overwritten:
		return fmt.Sprintf("garbage covers the end of the log of %s from inside a "+
			"record on, so acknowledged entries after %d may be under it", source, end)
	case wal.BadLastRecord:
		return fmt.Sprintf("the last record in the log of %s was written whole and has changed "+
			"since, so an acknowledged entry after %d may be lost in it", source, end)
	case wal.RecordsFollow:
		return fmt.Sprintf("records follow the damage at the end of the log of %s, so an acknowledged entry after %d may be lost in it",
			source, end)
	case wal.Trimmed:
		return fmt.Sprintf("the last WAL segment of %s is not where its member stopped writing, so entries after %d may be lost", source, end)
	case wal.Unreadable:
		return fmt.Sprintf("the disk could not read the end of the log of %s, so acknowledged entries after %d may be lost", source, end)
	case wal.EmptySegment:
		return fmt.Sprintf("the last WAL segment of %s, %s, holds no record, so entries after %d may be lost", source, l.Segment, end)
	default:
		return fmt.Sprintf("the log of %s ends in bytes that do not decode, and with its consistent "+
			"index lost, nothing shows that no applied entry after %d is under them", source, end)
	}
}

package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

var walChecks = []forecast.Check{
	forecast.BeforeDowngrade, forecast.ReadWAL, forecast.FindSegment, forecast.EntryOrder, forecast.CommitRange, forecast.Identity,
}

const stalls = "etcd starts, but no write ever completes: it skips new entries until the log passes the db's index"

// damage describes the stretches of the log that keep accepts.
func (c *Case) damage(keep func(wal.Damage) bool) []string {
	if c.WAL == nil {
		return nil
	}
	var out []string
	for _, d := range c.WAL.Damage {
		if keep(d) {
			out = append(out, c.WAL.Describe(d))
		}
	}
	return some(out)
}

// skipsSegment reports whether the damage is only that a whole segment before it is gone.
func (c *Case) skipsSegment(d wal.Damage) bool {
	return d.Kind == wal.BadSeed && c.WAL.Segments[d.Segment].Seq != c.WAL.Segments[d.Segment-1].Seq+1
}

var walRules = []Rule{{
	ID: "half-bootstrapped", Kills: walChecks, Explains: []string{"wal-missing", "wal-torn-tail"},
	Doc:  "The first start never finished: the log has no entry, and the db has no key.",
	Logs: []string{"cannot use none as id", "failed to find local ID", "failed to publish local member"},
	Fix:  "Move `member/` aside and start again, or `replace` a member that has peers. There is no data to lose.",
	Run: func(c *Case) *Problem {
		emptyLog := c.WAL != nil && len(c.WAL.Runs) == 0 && c.WAL.End.Index == 0 && !c.WALUnreadable()
		if !emptyLog || !c.DB.Blank() || len(c.Snaps) > 0 || c.WAL.Member != 0 && c.lostItsLog() != "" {
			return nil
		}
		var move []shell.Command
		if c.Dir != "" {
			move = advice.On(c.Name, shell.Run("mv", c.Dir+"/member", c.Dir+"/member.empty"))
		}
		f := &Problem{
			Severity: Error,
			Summary:  "This member never finished its first start.",
			Evidence: []string{"the log has no entry and the db has no key"},
			Risk:     "Nothing is lost: it holds no data.",
			WayOut:   c.replacementOr(advice.Do("Move it aside and start etcd again.", move...)),
		}
		// Only a member that joins writes its ID before any entry. Unless it is shown to be new, its peers may remember more.
		if c.WAL.Member != 0 {
			f.Severity, f.WayOut = Warning, c.replacement()
			if known, listed := c.membership().Find(c.ID()); listed && len(known.ClientURLs) == 0 {
				f.WayOut = advice.Start{}
			}
		}
		return f
	},
}, {
	ID: "wal-missing", Kills: walChecks, Explains: []string{"db-ahead-of-log", "wal-torn-tail", "snap-file-lost"},
	Doc:  "The db has data but there is no log. etcd takes the dir for a new member, and then never completes a write.",
	Logs: []string{"cannot use none as id"},
	Fix: "If the WAL is in another folder, give `--wal-dir`. Otherwise `repair` builds a log around the db of a lone member; " +
		"writes that were only in the old log are lost.",
	Run: func(c *Case) *Problem {
		if c.WAL.HasRecords() || c.DB.Blank() {
			return nil
		}
		f := Problem{
			Severity: Error,
			Summary:  "The WAL is gone. If etcd keeps it in another folder, give that with --wal-dir.",
			Evidence: []string{
				"the db's consistent index is " + indexOrUnknown(c.DB.IndexKnown(), c.DB.Index) + ", and no WAL segment holds a record",
			},
		}
		if c.Boot.Stalls {
			f.Consequences = []string{stalls}
		}
		f.Prevent = []string{"Never delete WAL files to free space; etcd purges the ones that it no longer needs."}
		return c.mend(f)
	},
}, {
	ID:    "restore-mixed",
	Kills: walChecks,
	Explains: []string{
		"wal-crc", "db-ahead-of-log", "member-divergence", "zombie-members", "member-list-stale", "snap-file-lost", "wal-gap",
		"commit-out-of-range",
	},
	Doc: "The db, the WAL segments or the sources given do not come from one history, as when a restore left an old WAL folder, " +
		"or members were restored from different backups.",
	Logs: []string{"wal: conflicting metadata found", "crc mismatch"},
	Fix:  "Restore all members from one source, with the right `--wal-dir`.",
	Run: func(c *Case) *Problem {
		evidence := c.damage(func(d wal.Damage) bool { return d.Kind == wal.Foreign })
		if c.dbIsOfAnotherCluster() {
			evidence = append(evidence, fmt.Sprintf("the WAL is member %s's, whom the db has never heard of", c.ID()))
		}
		if c.Proof != nil && c.Proof.Conflict != nil {
			evidence = append(evidence, c.Proof.Conflict.String())
		}
		if evidence == nil {
			return nil
		}
		return &Problem{
			Severity: Error,
			Summary:  "The files of this member come from different histories.",
			Evidence: evidence,
			Risk:     "Whichever history is dropped loses its writes. Keep a copy of the whole dir.",
			WayOut:   c.replacementOr(c.restoreFromTrusted()),
		}
	},
}, {
	ID:       "wal-crc",
	Kills:    walChecks,
	Explains: []string{"wal-gap", "wal-torn-tail", "db-ahead-of-log", "commit-out-of-range", "snap-file-lost"},
	Doc: "A record in the middle of the log is damaged. etcd stops there; where it takes the damage for a torn write, " +
		"it erases every record after it.",
	Logs: []string{"crc mismatch", "cannot be repaired", "illegal tag", "unexpected block type", "cannot parse invalid wire-format data"},
	Fix:  "`repair` finds the next good record and writes a new log. Nothing is lost if the db, or a peer, has what the damage held.",
	Run: func(c *Case) *Problem {
		evidence := c.damage(func(d wal.Damage) bool { return !d.Tail && !c.skipsSegment(d) })
		if evidence == nil {
			return nil
		}
		if lost := wal.Missing(c.WAL.Runs, etcd.Span{First: c.WAL.First, Last: c.WAL.End.Index}); lost != nil {
			evidence = append(evidence, fmt.Sprintf("unreadable: entries %s; the db's consistent index is %s",
				prose.List(xslices.Map(lost, etcd.Span.String), 4), indexOrUnknown(c.DB.IndexKnown(), c.DB.IndexOrZero())))
		}
		f := Problem{Severity: Error, Summary: "The WAL is damaged in the middle.", Evidence: evidence}
		if c.Boot.Cuts {
			f.Consequences = []string{
				fmt.Sprintf("do not start etcd: it would take entry %d for the last, and erase the sound records after it", c.Boot.Last),
			}
		} else if c.Boot.Serves() {
			f.Severity = Warning
		}
		return c.mend(f)
	},
}, {
	ID: "db-ahead-of-log", Live: true, Kills: walChecks, Explains: []string{"wal-torn-tail", "commit-out-of-range", "snap-file-lost"},
	Doc:  "The db has applied entries that the log no longer holds. etcd does not check this at start.",
	Logs: []string{"request timed out", "failed to publish local member"},
	Fix:  "`repair` builds a log around the db of a lone member. Writes after the db's last may be lost.",
	Run: func(c *Case) *Problem {
		if c.Holder != nil {
			return skipsEntries(c)
		}
		if !c.WAL.HasRecords() || !c.DB.IndexKnown() || c.DB.Index <= c.WAL.End.Index {
			return nil
		}
		f := Problem{
			Severity: Error,
			Summary:  "The log has lost its end: the db is ahead of it.",
			Evidence: []string{fmt.Sprintf("consistent index %d, last entry %d", c.DB.Index, c.WAL.End.Index)},
		}
		if c.Verdict().State == verdict.Misindexed {
			f.Summary = "The db's consistent index is past the end of the log, and its rows show that the index is what is wrong."
		}
		if c.Boot.Stalls {
			f.Consequences = []string{stalls}
		}
		return c.mend(f)
	},
}, {
	ID: "commit-out-of-range", Kills: []forecast.Check{forecast.CommitRange}, Explains: []string{"wal-torn-tail"},
	Doc:  "The commit index is past the last entry, or below the raft snapshot.",
	Logs: []string{"is out of range ["},
	Fix:  "`repair` writes a new log for a lone member. A member of a larger cluster must be replaced.",
	Run: func(c *Case) *Problem {
		if c.WAL == nil || c.WAL.State.Commit <= c.WAL.End.Index && c.Boot.Fails != forecast.CommitRange {
			return nil
		}
		return c.mend(Problem{
			Severity: Error,
			Summary:  "The commit index lies outside the log.",
			Evidence: []string{
				fmt.Sprintf("commit %d, raft snapshot %d, last entry %d", c.WAL.State.Commit, c.Boot.Snapshot, c.WAL.End.Index),
			},
		})
	},
}, {
	ID: "wal-torn-tail", Kills: walChecks,
	Doc:  "The log ends in a half-written record or in garbage. etcd mends some of these itself, depending on its version.",
	Logs: []string{"unexpected EOF", "max entry size limit exceeded", "repaired WAL"},
	Fix:  "`repair` zeroes the tail on a lone member. Such a write was never acknowledged.",
	Run: func(c *Case) *Problem {
		evidence := c.damage(func(d wal.Damage) bool { return d.Tail })
		if evidence == nil && c.WAL.HasRecords() && c.WAL.Segments[len(c.WAL.Segments)-1].Used == 0 {
			evidence = []string{"wal/" + c.WAL.Segments[len(c.WAL.Segments)-1].Name + " holds no record"}
		}
		if evidence == nil {
			return nil
		}
		f := Problem{Severity: Warning, Summary: "The WAL ends in bytes that do not decode.", Evidence: evidence}
		if ending, _ := c.WAL.Ending(c.WAL.End); ending == wal.Unreadable {
			f.Summary = "The WAL ends in sectors that could not be read, and that may have held acknowledged entries."
		} else if c.Boot.Cuts {
			f.Summary = "The WAL ends in a write that was never finished. etcd " + c.Boot.Version.String() + " cuts it off by itself; " +
				"releases before 3.5.7 may not."
		}
		return c.mend(f)
	},
}, {
	ID: "snap-file-lost", Kills: walChecks, Explains: []string{"wal-gap"},
	Doc: "The `.snap` file that the log starts from is gone or damaged, or a WAL segment is. etcd 3.7 needs no `.snap` files.",
	Logs: []string{
		"wal: file not found", "No snapshot found", "do not increase continuously", "renamed to a broken snap file", "crc mismatch",
		"invalid downgrade",
	},
	Fix: "`repair` makes a new raft snapshot from the db, which holds all the v3 data.",
	Run: func(c *Case) *Problem {
		if !c.WAL.HasRecords() {
			return nil
		}
		f := Problem{Severity: Info, Summary: "A WAL segment is missing."}
		for i, s := range c.WAL.Segments[1:] {
			if before := c.WAL.Segments[i]; s.Seq != before.Seq+1 {
				f.Severity, f.Evidence = Warning, append(f.Evidence, fmt.Sprintf("wal/%s is followed by %s", before.Name, s.Name))
			}
		}
		var newest wal.SnapshotRecord
		for _, k := range c.WAL.SnapshotRecords {
			if k.Index <= c.WAL.State.Commit {
				newest = k
			}
		}
		if newest.Index > c.Boot.Snapshot && c.Boot.Version.Minor < 7 && len(c.WAL.Damage) == 0 {
			f.Summary = "The newest raft snapshot file is gone or damaged."
			f.Evidence = append(f.Evidence, fmt.Sprintf("the log records a raft snapshot at index %d, and no sound .snap file has it",
				newest.Index))
			if at := slices.IndexFunc(c.Snaps, func(s facts.Snap) bool { return s.Damage != "" }); at >= 0 {
				f.Evidence = append(f.Evidence, "snap/"+c.Snaps[at].Name+": "+c.Snaps[at].Damage)
			}
		}
		if c.Boot.Fails == forecast.FindSegment {
			f.Evidence = append(f.Evidence, fmt.Sprintf("etcd would start from index %d, and the first segment starts at %d",
				c.Boot.Snapshot, c.WAL.Segments[0].From))
		}
		switch {
		case f.Evidence == nil:
			return nil
		case !slices.Contains(walChecks, c.Boot.Fails) && f.Severity == Info:
			f.Summary += " etcd starts from an earlier point, which the log still reaches."
			return &f
		}
		return c.mend(f)
	},
}, {
	ID: "wal-gap", Kills: []forecast.Check{forecast.EntryOrder},
	Doc:  "Entries are missing after the raft snapshot. A gap that a snapshot from the leader bridges is normal, and is not reported.",
	Logs: []string{"wal: slice bounds out of range"},
	Fix:  "`repair` starts a new log from the db, if the db is past the gap.",
	Run: func(c *Case) *Problem {
		if c.WAL == nil {
			return nil
		}
		missing := wal.Missing(c.WAL.Runs, etcd.Span{First: c.Boot.Snapshot + 1, Last: c.WAL.End.Index})
		if missing == nil && c.Boot.Fails != forecast.EntryOrder {
			return nil
		}
		return c.mend(Problem{
			Severity: Error,
			Summary:  "The log has a gap that no raft snapshot bridges.",
			Evidence: []string{"missing: entries " + prose.List(xslices.Map(missing, etcd.Span.String), 4)},
		})
	},
}, {
	ID: "wal-oversize-entry", Kills: []forecast.Check{forecast.OversizeItem},
	Doc: "The log holds a sound entry of 10 MiB or more. " +
		"etcd from 3.4.10 to 3.5.4, and the last patches of 3.2 and 3.3, cannot read it back.",
	Logs: []string{"max entry size limit exceeded"},
	Fix:  "Run etcd 3.5.5 or later. Do not cut the entry off.",
	Run: func(c *Case) *Problem {
		if c.WAL == nil || c.WAL.Largest < 10<<20 || c.Boot.Version.AtLeast(6, 0) {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  "The log holds an entry that etcd from 3.4.10 to 3.5.4, and the last patches of 3.2 and 3.3, cannot read.",
			Evidence: []string{"its record has " + prose.Size(c.WAL.Largest) + " and a good checksum"},
			Risk:     "Nothing is lost.",
			WayOut:   advice.Do("Start etcd 3.5.5 or later."),
		}
	},
}}

package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

var dbChecks = []forecast.Check{forecast.OpenDB, forecast.IndexRows, forecast.DBSnapshot}

var dbRules = []Rule{{
	ID: "db-missing-or-blank", Kills: dbChecks, Explains: []string{"db-behind-snapshot", "wal-missing"},
	Doc: "The db is absent, empty, newly made, or has lost both meta pages, though the member had data.",
	Logs: []string{
		"invalid database", "checksum error", "of the backend is missing", "failed to find [SNAPSHOT-INDEX].snap.db",
		"failed to find database snapshot file",
	},
	Fix: "`repair` rebuilds it from the log, a `.snap.db`, a backup or a peer. With none of those, it salvages loose pages.",
	Run: missingOrBlank,
}, {
	ID: "db-truncated", Kills: dbChecks, Explains: []string{"bolt-tree-damage", "bolt-freelist", "mvcc-invalid", "db-behind-snapshot"},
	Doc:  "The db file is shorter than its meta page says.",
	Logs: []string{"unexpected fault address", "fatal error: fault", "SIGBUS", "file size too small"},
	Fix:  "`repair` rebuilds the lost pages from the log, a backup or a peer.",
	Run: func(c *Case) *Problem {
		if !c.DB.Truncated() {
			return nil
		}
		sizes := fmt.Sprintf("the file has %d bytes, and its meta page says %d", c.DB.Size, c.DB.Allocated)
		f := Problem{Severity: Error, Summary: "The db has lost its end.", Evidence: append([]string{sizes}, c.holes()...)}
		if c.DB.Whole() {
			f.Severity, f.Summary = Warning, "The db has lost its end, which held only free pages."
		}
		return c.mend(f)
	},
}, {
	ID: "bolt-tree-damage", Kills: dbChecks, Explains: []string{"mvcc-invalid", "bolt-freelist", "db-behind-snapshot"},
	Doc:  "Pages of the db are zeroed, misplaced, garbled or left over from an earlier commit, or one of its two meta pages is damaged.",
	Logs: []string{"freepages: failed to get all reachable pages", "Page expected to be", "invalid page type", "unexpected type/flags"},
	Fix:  "`repair` falls back to the older commit, or fills the lost pages from the log, a backup or a peer.",
	Run: func(c *Case) *Problem {
		if !c.DB.Readable() {
			return nil
		}
		var evidence []string
		for _, d := range c.DB.Damage {
			if !inFreelist(d) {
				evidence = append(evidence, d.String())
			}
		}
		f := Problem{Severity: Error, Summary: "The db has damaged pages.", Evidence: append(some(evidence), c.holes()...)}
		for i, meta := range c.DB.Metas {
			if !meta.Valid || meta.BadHeader {
				f.Evidence = append(f.Evidence, fmt.Sprintf("meta page %d is damaged", i))
			}
		}
		switch {
		case evidence != nil:
		case len(f.Evidence) > len(c.holes()):
			f.Severity, f.Summary = Warning, "One of the db's two meta pages is damaged, so etcd uses the other."
		default:
			return nil
		}
		return c.mend(f)
	},
}, {
	ID: "bolt-freelist", Kills: dbChecks,
	Doc:  "The stored freelist is not one, leaves out a free page, or lists a page that is in use, which etcd would then overwrite.",
	Logs: []string{"already freed", "invalid freelist page", "unreachable unfreed"},
	Fix:  "`repair` copies the data into a new file. Nothing is lost.",
	Run: func(c *Case) *Problem {
		if c.DB == nil {
			return nil
		}
		at := slices.IndexFunc(c.DB.Damage, inFreelist)
		if at < 0 {
			return nil
		}
		f := Problem{Severity: Error, Evidence: []string{c.DB.Damage[at].String()}}
		f.Summary = "The db's list of free pages is wrong. If etcd starts, it may overwrite live data."
		if c.DB.Damage[at].Kind == bolt.Leaked {
			f.Severity, f.Summary = Warning, "The db's list of free pages lacks some. etcd runs, but etcdutl rejects every backup of it."
		}
		return c.mend(f)
	},
}, {
	ID: "mvcc-invalid", Kills: dbChecks, Explains: []string{"db-behind-snapshot", "lease-divergence"},
	Doc: "Rows of the db do not decode, contradict each other or, with `--deep`, differ from the entries that wrote them. " +
		"etcd serves a corrupt value without complaint.",
	Logs: []string{
		"failed to unmarshal mvccpb.KeyValue", "range failed to find revision pair", "range cannot find rev",
		"put with unexpected smaller revision", "invalid revision length", "runtime error: slice bounds out of range",
		"runtime error: index out of range",
	},
	Fix: "`repair` takes the right rows from the log, a backup or a peer.",
	Run: func(c *Case) *Problem {
		if v := c.Verdict(); v.State == verdict.Corrupt {
			summary := "Bytes have changed inside the db. etcd would serve them as they are."
			if v.Grounds == verdict.ByLikeness {
				summary = "Bytes may have changed inside the db, or a client may have written them so. Look at the keys before you repair."
			}
			return c.mend(Problem{Severity: Error, Summary: summary, Evidence: describeCorruption(v)})
		}
		if !c.DB.Readable() || c.DB.Whole() || len(c.badRows()) == 0 && len(c.DB.Damage) > 0 {
			return nil
		}
		evidence := c.badRows()
		if evidence == nil && len(c.DB.Lost) == 0 {
			evidence = c.holes()
		} else if evidence == nil {
			evidence = []string{"these buckets are missing: " + prose.List(c.DB.Lost, 10)}
		}
		return c.mend(Problem{Severity: Error, Summary: "The db holds rows that etcd cannot have written.", Evidence: some(evidence)})
	},
}, {
	ID: "db-behind-snapshot", Kills: []forecast.Check{forecast.DBSnapshot},
	Doc: "The db's consistent index is below the raft snapshot. etcd logs one message for several situations, " +
		"and the finding says which it is. " +
		"The entries in between may change nothing, so that only the counter is stale. " +
		"They may hold writes, and either be in the log or be gone. " +
		"The db may be blank, which is `db-missing-or-blank`, or the leader's `.snap.db` may be there to take its place. " +
		"Raising the index by hand is safe only when the entries change nothing.",
	Logs: []string{
		"failed to find [SNAPSHOT-INDEX].snap.db", "failed to recover v3 backend from snapshot",
		"recovering backend from snapshot error", "snapshot file doesn't exist", "does not match with snapshot",
	},
	Fix: "`repair` replays the entries. If they are gone, it needs a backup or a peer.",
	Run: behindSnapshot,
}}

func missingOrBlank(c *Case) *Problem {
	f := Problem{Severity: Error}
	noFiles := c.DB == nil && c.WAL == nil && len(c.Snaps)+len(c.SpareDBs) == 0
	leadersDB := c.SnapDB(c.Boot.Snapshot)
	switch {
	case c.DB != nil && c.DB.Size > 0 && !c.DB.Readable():
		f.Summary, f.Evidence = "The db cannot be opened.", []string{"neither of its two meta pages is valid"}
	case noFiles && len(c.Cases) == 1: // peers would say more
		return &Problem{
			Severity: Warning,
			Summary:  "The member folder holds no data, so etcd would start as a new, empty member.",
			Evidence: []string{"there is no db, raft snapshot or WAL segment"},
			Risk:     "If this member had data, none of it is here.",
			WayOut: advice.Do("Check that its disk is mounted. If the data is gone, restore from a backup.",
				shell.Rescue("restore", c.Name, "--from", c.backup())),
		}
	case !c.DB.Blank(), c.tooYoungForData():
		return nil
	case c.DB != nil && leadersDB != nil: // etcd installs it at its next start
		return nil
	case c.DB == nil:
		f.Summary, f.Evidence = "The db is missing.", []string{"there is no member/snap/db"}
	default:
		f.Summary = "The db is blank, though the member has had data."
		f.Evidence = []string{
			fmt.Sprintf("member/snap/db has %s and no consistent index; etcd makes one like it when it finds none", prose.Size(c.DB.Size)),
		}
	}
	if c.WAL != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("the log holds entries %d to %d", c.WAL.First, c.WAL.End.Index))
	}
	if leadersDB != nil && c.DB == nil {
		f.Risk = "Do not start etcd: with no db beside it, etcd deletes " + leadersDB.File + ", which is the only copy."
	}
	if c.Boot.Serves() && c.WAL != nil && c.WAL.BornEmpty {
		f.Severity = Warning
	}
	return c.mend(f)
}

// tooYoungForData reports whether a blank db is what a new member has when it is killed before its first commit.
func (c *Case) tooYoungForData() bool {
	switch {
	case c.Boot.Snapshot > 0 || len(c.Snaps) > 0:
		return false
	case c.WAL == nil || c.WAL.LastWrite == 0:
		return true
	}
	// The log has writes, and etcd replays all of them into the db that it has made.
	return c.DB != nil && c.DB.Size > 0 && c.Boot.Starts() && c.WAL.BornEmpty
}

func inFreelist(d bolt.Damage) bool { return d.Kind.OfFreelist() }

func (c *Case) badRows() []string {
	return slices.Concat(
		xslices.Map(c.DB.BadRows, mvcc.BadRow.String),
		xslices.Map(c.DB.BadRecords, func(b mvcc.BadRecord) string {
			return fmt.Sprintf("an entry of bucket %q does not make sense", b.Bucket)
		}))
}

func (c *Case) holes() []string {
	return some(xslices.Map(c.DB.Holes, func(h mvcc.Hole) string {
		if h.Before == mvcc.End {
			return fmt.Sprintf("no row after revision %d can be read", h.After.Main)
		}
		return fmt.Sprintf("the rows between revisions %d and %d cannot be read", h.After.Main, h.Before.Main)
	}))
}

func describeCorruption(v verdict.Verdict) []string {
	return append([]string{fmt.Sprintf("revision %d differs, as shown by %s", v.FirstRevision, v.Grounds)}, describeKeys(v)...)
}

func describeKeys(v verdict.Verdict) []string {
	var out []string
	for _, state := range []verdict.KeyState{verdict.Extra, verdict.Missing, verdict.Changed} {
		var keys []string
		for _, k := range v.Keys {
			if k.State == state {
				keys = append(keys, k.Key)
			}
		}
		if keys != nil {
			out = append(out, fmt.Sprintf("%s %s: %s", prose.Count(len(keys), "key"), state, prose.List(keys, 3)))
		}
	}
	return out
}

// describeOps lists how often each operation occurs, the commonest first.
func describeOps(counts map[string]int) string {
	ops := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	return prose.List(xslices.Map(ops, func(op string) string { return fmt.Sprint(counts[op], " ", op) }), 6)
}

func behindSnapshot(c *Case) *Problem {
	if c.WAL == nil || !c.DB.IndexKnown() && !c.DB.Blank() {
		return nil
	}
	applied := c.DB.IndexOrZero()
	gap := etcd.Span{First: applied + 1, Last: c.Boot.Snapshot}
	if gap.Len() == 0 {
		return nil
	}
	f := Problem{Severity: Error, Evidence: []string{fmt.Sprintf("consistent index %d, raft snapshot %d", applied, gap.Last)}}
	if spare := c.SnapDB(gap.Last); spare != nil && c.Boot.Starts() {
		f.Severity = Info
		f.Summary = "The db is behind the raft snapshot, but the leader's db is here to replace it. etcd installs it at its next start."
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s is at index %d", spare.File, spare.Index))
		return &f
	}
	census, missing := c.WAL.Through(gap.Last), wal.Missing(c.WAL.Runs, gap)
	if len(census.Ops) > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("entries %s in the log: %s", gap, describeOps(census.Ops)))
	}
	switch {
	case c.DB.Blank():
		f.Summary = "The db is behind the raft snapshot because it is blank."
	case missing != nil:
		f.Summary = "The db is behind the raft snapshot, and the log no longer holds all the entries between them."
		f.Evidence = append(f.Evidence, "not in the log: entries "+prose.List(xslices.Map(missing, etcd.Span.String), 4))
	case census.Effective == 0:
		f.Summary = "The db is behind the raft snapshot, but only its counter is stale: the entries between them change nothing."
	default:
		f.Summary = "The db is behind the raft snapshot, and the entries between them hold writes that it lacks. " +
			"They can be replayed; raising the index by hand would drop them."
	}
	if census.Effective == 0 && census.Ops[wal.OpAlarmList.String()] > 0 {
		f.Prevent = []string{"Run etcd 3.5.5 or later: 3.5.3 and 3.5.4 do not advance the consistent index for health checks."}
		if etcd.HasAlarm(c.Alarms, etcd.NoSpace) {
			f.Prevent = append(f.Prevent, preventProbe, preventQuota)
		}
	} else if !c.DB.Blank() {
		f.Prevent = []string{"Copy and restore member/ only as a whole, and check that the disk honours fsync."}
	}
	return c.mend(f)
}

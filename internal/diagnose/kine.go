package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/plan"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

var kineKind = []source.Kind{source.Kine}

// vanished reports whether there is proof, or a sign, of rows that only another copy can bring back.
func (c *Case) vanished() bool {
	return c.Kine.Owners > 0 || c.Kine.Absent > 0 || c.Verdict().Keys != nil
}

// mendKine completes a finding with the repair, which is one and the same for all that is wrong with a database.
func (c *Case) mendKine(f Problem) *Problem {
	var with []string
	if joint := c.Survey.Joint; joint != nil && joint.Conflict == nil {
		with = c.otherSources()
	}
	lossy := c.vanished() || c.Proof != nil && len(c.Proof.Losses) > 0 || c.Unbuildable != ""
	switch {
	case c.Dir == "":
		f.WayOut = advice.Do("This is in an archive, so it cannot be repaired in place. Unpack it, with its -wal, and diagnose that.")
	case c.Kine.Live+c.Kine.Dead == 0 && c.Kine.Malformed():
		f.WayOut = advice.Do("No row can be read. Move the database away with its -wal and -shm, and put a backup in its place.")
	case !lossy && c.Unreadable != nil:
		f.WayOut = advice.Repair{Source: c.Name, Review: advice.ReviewDisk}
	case !lossy:
		f.WayOut = advice.Repair{Source: c.Name, ManageServices: advice.Manageable(c.Source)}
	case len(with) > 0:
		f.WayOut = advice.Repair{Source: c.Name, With: with, Review: advice.ReviewCopies}
	default:
		f.WayOut = advice.Repair{Source: c.Name, With: []string{anyBackup}, Review: advice.ReviewWithoutCopy}
	}
	return &f
}

// kineOutlook is the Outlook of a database that is not in use.
func kineOutlook(c *Case, found findingsOn) Outlook {
	switch {
	case !c.Kine.Malformed() && found.has(Error, "kine-row-vanished"):
		return LacksRows
	case found.has(Error):
		return Damaged
	case found.has(Warning):
		return NeedsAttention
	}
	return Sound
}

func describeRows(f kine.BadRows) []string {
	return firstOf(f.Count, xslices.Map(f.Some, kine.BadRow.String))
}

const onlyHistory = "Nothing is lost: repair drops only old revisions."

var kineRules = []Rule{{
	ID: "kine-malformed", Kinds: kineKind,
	Doc: "SQLite cannot read all of kine's database: a page of the table or of an index is damaged, the file is cut short, " +
		"or its `-wal` is damaged or gone. SQLite drops the commits after a damaged frame of the `-wal` without a word.",
	Logs: []string{"database disk image is malformed", "file is not a database"},
	Fix:  "`repair` copies what can be read into a new file and lists what is lost. Damage to the indexes alone loses nothing.",
	Run:  malformed,
}, {
	ID: "kine-row-vanished", Kinds: kineKind,
	Doc: "A row is gone that no delete or sound compaction accounts for: an object's owner has neither a row nor a tombstone, " +
		"a row names one that is missing, a revision after the marker has no row, or another copy has a key that no later revision " +
		"can have deleted.",
	Fix: "`repair`, with an older copy under `--with`, puts the row back with its UID. Do that before the garbage collector runs.",
	Run: rowVanished,
}, {
	ID: "kine-copies-differ", Kinds: kineKind,
	Doc: "Two copies of kine's database hold different bytes for a live row, or are from different histories. " +
		"SQLite has no checksums, so only a second copy shows a value that has changed on disk.",
	Fix: "`repair` with the other copy under `--with` takes the value that decodes as a Kubernetes object. Otherwise `--trust` decides.",
	Run: func(c *Case) *Problem {
		switch v := c.Verdict(); {
		case v.State == verdict.Corrupt:
			return c.mendKine(Problem{
				Severity: Error,
				Summary:  "Values have changed on disk.",
				Evidence: some(v.KeyNames()),
				Risk:     "Another copy has the right values.",
			})
		case v.State == verdict.Disputed:
			return &Problem{
				Severity: Warning,
				Summary:  "The copies hold different bytes for the same rows, so one has changed on disk.",
				Evidence: some(v.KeyNames()),
				Risk:     "Nothing shows which copy is right.",
				WayOut: advice.Do("Look at both values, and give repair the right copy with --with and --trust.",
					c.command("get", v.Keys[0].Key)),
			}
		case c.Survey.Joint != nil && c.Survey.Joint.Conflict != nil:
			if c.jointVerdict().State == verdict.Foreign {
				return &Problem{
					Severity: Warning,
					Summary:  "This copy cannot be compared with the others.",
					Evidence: []string{c.Survey.Joint.Conflict.String()},
					WayOut:   advice.Do("Leave out the source that does not belong."),
				}
			}
		}
		return nil
	},
}, {
	ID: "kine-row-chain", Kinds: kineKind,
	Doc: "A key's rows do not follow from one another, the marker is missing, doubled or past the last row, " +
		"or the unique index is gone. Compaction goes by `prev_revision` alone, so it may then delete a live row or bring a deleted " +
		"key back. It is `info` if compaction has only passed by some old rows of live keys.",
	Logs: []string{"kine_name_prev_revision_uindex", "UNIQUE constraint failed: kine.name"},
	Fix:  "Run `repair`. Each key keeps the state that kine serves now.",
	Run:  rowChain,
}, {
	ID: "kine-compact-hazard", Kinds: kineKind,
	Doc: "The compact marker points at a live row. The compaction of kine v0.5.0 takes that for a replaced row, " +
		"and deletes it without a tombstone. v0.5.1 (November 2020) fixed that, and under it the state is harmless and common.",
	Fix: "Run a later kine, or `repair`, which moves the marker to a revision that is no live row's.",
	Run: func(c *Case) *Problem {
		k := c.Kine
		if k.Marked == "" {
			return nil
		}
		f := Problem{
			Severity: Warning,
			Summary:  "The next compaction of kine v0.5.0 would delete " + k.Marked + ".",
			Evidence: []string{
				fmt.Sprintf("compact_rev_key holds %d, which is the id of that key's live row", k.Marker),
				"kine v0.5.0 is in the k3s 1.17 to 1.19 builds of late October to mid-November 2020, such as v1.18.10+k3s2; " +
					"v0.5.1 and later are safe",
			},
			Risk: "The marker endangers a key only under kine v0.5.0.",
		}
		if k.Recent {
			f.Evidence = append(f.Evidence, "a far later kine has run on this file, so it takes a downgrade, "+
				"or a compaction script with the old query")
		}
		return c.mendKine(f)
	},
}, {
	ID: "kine-bloat", Kinds: kineKind,
	Doc: "Dead rows outweigh live ones four times, and number 20,000 or take 256 MiB; or two thirds of the file, and 16 MiB, " +
		"are free pages; or the `-wal` has 128 MiB. Once compaction times out, it never catches up.",
	Logs: []string{"Compact failed", "Slow SQL", "database is locked"},
	Fix:  "`repair` compacts and vacuums. Never delete the `-wal`, which holds committed rows.",
	Run: func(c *Case) *Problem {
		k := c.Kine
		if !k.Bloated() {
			return nil
		}
		f := Problem{
			Severity:     Warning,
			Summary:      fmt.Sprintf("The files take %s for %s of live keys.", prose.Size(k.Size()+k.Log.Size), prose.Size(k.LiveBytes)),
			Consequences: []string{"lists and compactions grow slow, until they time out"},
		}
		if !c.vanished() && !k.Malformed() {
			f.Risk = onlyHistory
		}
		if k.Backlogged() {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%d of %d rows are dead; compaction has reached revision %d of %d",
				k.Dead, k.Dead+k.Live, k.Marker, k.Revision))
			for _, u := range k.Keys.Space[:min(len(k.Keys.Space), 3)] {
				if u.History > k.DeadBytes/10 {
					f.Evidence = append(f.Evidence,
						fmt.Sprintf("%s has %s of old revisions", cmp.Or(u.Prefix, "(no folder)"), prose.Size(u.History)))
				}
			}
			f.Prevent = []string{"run kine v0.13.10 or later: before that, one failure could stop compaction for good"}
		}
		if k.MostlyFree() {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%d of %d pages are free", k.Free, k.Pages))
		}
		if k.LogSwollen() {
			f.Evidence = append(f.Evidence, "the -wal takes "+prose.Size(k.Log.Size)+", and must not be deleted")
		}
		return c.mendKine(f)
	},
}}

func malformed(c *Case) *Problem {
	k := c.Kine
	if !k.Malformed() && c.Cut == "" {
		return nil
	}
	f := Problem{
		Severity: Error,
		Summary:  "Pages of kine's table or schema are damaged.",
		Evidence: some(xslices.Map(k.Damage, sqlite.Damage.Error)),
		Risk:     riskOf(c.Proof, plan.LossesOf(cmp.Or(c.Proof, &recovery.Proof{}).Losses)),
	}
	switch {
	case c.Cut != "":
		f.Summary, f.Risk = "The copy is not whole: "+c.Cut+".", "Data may be lost: the archive may have held more."
	case k.Truncated():
		f.Summary = fmt.Sprintf("The file has lost its end: it has %d of %d pages.", k.Present, k.Pages)
	case k.Log.Unreadable > 0:
		f.Summary = "The end of the -wal is unreadable, and may hold committed rows."
	case k.Log.Missing > 0:
		f.Summary = "The -wal has been deleted or cut short, and committed rows with it."
		f.Evidence = append(f.Evidence, "the -shm knows of "+prose.Count(k.Log.Missing, "frame")+" that neither file holds")
	case k.Log.Stranded > 0:
		f.Summary = "The -wal is damaged, and SQLite would silently drop its last " + prose.Count(k.Log.Stranded, "commit") +
			". Do not start kine before the repair."
		f.Evidence = append(f.Evidence, fmt.Sprintf("frame %d of %d fails its checksum", k.Log.FirstBad, k.Log.Frames))
	case k.Damaged == 0 && k.Unreadable == 0:
		f.Summary = "SQLite's integrity check fails, though every row of the table can be read."
	}
	f.Evidence = append(f.Evidence, some(xslices.Map(k.Complaints, func(line string) string { return "SQLite: " + line }))...)
	if k.Unreadable > 0 {
		f.Evidence = append(f.Evidence, "the indexes name "+prose.Count(k.Unreadable, "row")+" that cannot be read")
	}
	if c.vanished() && c.Proof != nil && len(c.Proof.Losses) == 0 {
		f.Risk = "The damage itself loses nothing."
	}
	if c.Unbuildable != "" {
		f.Risk = "The data cannot be rebuilt from these files: " + c.Unbuildable + "."
	}
	return c.mendKine(f)
}

// vanishedEffects says what a key looks like once one of its rows has vanished.
var vanishedEffects = map[verdict.KeyState]string{
	verdict.Missing: "is gone, with no tombstone",
	verdict.Changed: "has gone back to an older version",
	verdict.Extra:   "is back, and its tombstone is gone",
}

func rowVanished(c *Case) *Problem {
	k, v := c.Kine, c.Verdict()
	f := Problem{
		Severity: Warning,
		Summary:  "Rows are missing from the history, though compaction has not come that far.",
		Risk:     "No live key is lost.",
	}
	if c.Kubernetes == nil { // a key's only row leaves no trace but in the objects that it owned
		f.Risk = "No row that is left shows a live key to be lost. The objects' owners were not checked."
	}
	for _, o := range k.Orphans {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s (UID %s) has neither a row nor a tombstone, and %s names it as its owner",
			o.Owner(), o.UID, o.Key))
	}
	if k.Absent > 0 {
		f.Summary = prose.Count(int(k.Absent), "revision") + " since the last compaction cannot be accounted for."
		f.Evidence = append(f.Evidence, "no row has the id "+prose.List(xslices.Map(k.Gaps, kine.Span.String), 5))
		f.Risk = "Data may be lost: a key may be missing, out of date, or back after a delete. " +
			"Old rows that were deleted by hand look the same."
	}
	if k.Owners > 0 {
		f.Severity, f.Summary = Error, "An object is gone without a tombstone, and others still belong to it: "+k.Orphans[0].Owner()+"."
		if k.Owners > 1 {
			f.Summary = fmt.Sprintf("%d objects are gone without a tombstone, and others still belong to them.", k.Owners)
		}
		f.Risk = "What is gone is in no row of this file, and the garbage collector will delete all that it owned. " +
			"It has most likely vanished, though an owner that was deleted while the collector was down looks the same."
	}
	if v.State == verdict.Diverged {
		f.Severity, f.Summary = Error, "Another copy shows that rows have vanished: "+prose.List(v.KeyNames(), 3)+"."
		f.Risk = "The other copy has the vanished rows."
		if k.Owners > 0 {
			f.Consequences = []string{"the garbage collector deletes all that a vanished object owned"}
		}
		differences := xslices.Map(v.Keys, func(d verdict.KeyDiff) string { return d.Key + " " + vanishedEffects[d.State] })
		f.Evidence = slices.Concat(some(differences), f.Evidence)
	}
	f.Evidence = append(f.Evidence, describeRows(k.Missing)...)
	if len(f.Evidence) == 0 {
		return nil
	}
	if !k.RowsReadable() && v.State != verdict.Diverged {
		return nil // the damage accounts for it
	}
	return c.mendKine(f)
}

func rowChain(c *Case) *Problem {
	k := c.Kine
	f := Problem{
		Severity: Warning,
		Summary:  "The next compaction may delete a live row, or bring a deleted key back.",
		Evidence: describeRows(k.Broken),
	}
	switch {
	case !k.MarkerWrong() || k.Damaged > 0:
	case k.Markers == 1:
		f.Evidence = append(f.Evidence, fmt.Sprintf("compact_rev_key holds %d, and the last row is %d, "+
			"so kine calls every revision compacted", k.Marker, k.Revision))
	default:
		f.Evidence = append(f.Evidence, fmt.Sprintf("%d rows are named compact_rev_key, where there should be one", k.Markers))
	}
	if k.UniqueIndexMissing {
		f.Evidence = append(f.Evidence, "the unique index is missing; kine makes it at its next start, and dies if two rows clash")
	}
	switch {
	case !k.RowsReadable(), len(f.Evidence)+k.Leftovers == 0:
		return nil
	case len(f.Evidence) == 0:
		f.Severity = Info
		f.Summary = "Compaction has passed by " + prose.Count(k.Leftovers, "old row") + ". If such a key is deleted, " +
			"it comes back at the next compaction."
	case k.Broken.Count == 0:
		f.Summary = "kine's own bookkeeping in the table is wrong."
	}
	if !c.vanished() && !k.Malformed() {
		f.Risk = onlyHistory
	}
	return c.mendKine(f)
}

package diagnose

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// diskUnreadable goes before every other finding, since any further work may be the last that the disk does.
const diskUnreadable = "disk-unreadable"

var diskRules = []Rule{{
	ID: diskUnreadable, Live: true, Kinds: everyKind,
	Kills: []forecast.Check{forecast.ReadDisk},
	Explains: []string{
		"backup-truncated", "backup-checksum", "backup-already-corrupt", "db-missing-or-blank", "bolt-tree-damage", "bolt-freelist",
		"mvcc-invalid", "db-behind-snapshot", "wal-missing", "wal-crc", "db-ahead-of-log", "commit-out-of-range", "wal-torn-tail",
		"snap-file-lost", "wal-gap", "kine-malformed",
	},
	Doc: "The disk answers reads of some sectors with an I/O error. This tool reads round them, and takes them for damage. " +
		"etcd dies on any that it needs.",
	Logs: []string{"input/output error", "disk I/O error"},
	Fix: "Copy the disk with `ddrescue` before anything else. Then `export` or `repair` rebuilds what the sectors held from the log, " +
		"a backup or a peer. Replace the disk.",
	Run: func(c *Case) *Problem {
		if len(c.Unreadable) == 0 {
			return nil
		}
		f := c.afterCopy(Problem{
			Severity: Error,
			Summary:  "The disk is failing: it cannot read some of these files' sectors.",
			Evidence: slices.Concat(some(xslices.Map(c.DescribeUnreadable(c.Unreadable), unreadableLine)), c.hidden()),
		})
		f.WayOut = advice.CopyDisk{Source: c.Name, Then: f.WayOut}
		return f
	},
}}

func unreadableLine(where string) string { return "unreadable: " + where }

// afterCopy completes the finding with the way out that is left if the copy of the disk recovers nothing more.
func (c *Case) afterCopy(f Problem) *Problem {
	switch {
	case c.Holder != nil:
		f.Risk = c.Store().Program() + " is running, and fails as soon as it needs one of those sectors."
		return &f
	case c.Kind == source.Kine:
		if c.Proof != nil {
			f.Risk = riskOf(c.Proof, plan.LossesOf(c.Proof.Losses))
		}
		return c.mendKine(f)
	case c.Kind == source.Backup && c.Usable():
		f.WayOut = advice.Do("Write its best state as a snapshot.", c.command("export", "--to", filepath.Join(advice.AnotherDisk, "rescued.db")))
		return &f
	case !c.Usable():
		f.Risk = "Keys may be missing from it, and no checksum vouches for the rest."
		return c.salvageBackup(f)
	}
	return c.mend(f)
}

// hidden says which rows and entries cannot be read.
func (c *Case) hidden() (lines []string) {
	if c.DB.Readable() {
		lines = c.holes()
	}
	if c.WAL == nil {
		return lines
	}
	if lost := wal.Missing(c.WAL.Runs, etcd.Span{First: c.WAL.First, Last: c.WAL.End.Index}); lost != nil && c.WALUnreadable() {
		lines = append(lines, "not in the readable log: entries "+prose.List(xslices.Map(lost, etcd.Span.String), 4))
	}
	if ending, _ := c.WAL.Ending(c.WAL.End); ending == wal.Unreadable {
		lines = append(lines, fmt.Sprintf("nothing shows where the log ends: it can be read as far as entry %d", c.WAL.End.Index))
	}
	return lines
}

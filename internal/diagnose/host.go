package diagnose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var hostRules = []Rule{{
	ID: "unfinished-job", Live: true, Kinds: []source.Kind{source.DataDir, source.Kine, source.Unread},
	Explains: []string{"source-unreadable", "half-bootstrapped", "lost-log-rejoin", "member-removed"},
	Doc:      "A repair, restore or replacement stopped half-way. The original files are whole, and are what is diagnosed while they are fenced.",
	Logs:     []string{"cannot access member directory", "member: not a directory"},
	Fix:      "Run the same command again to finish the job, or `undo` to reverse it.",
	Run: func(c *Case) *Problem {
		if job := c.LastJob(); job.Joining {
			return &Problem{
				Severity: Error,
				Summary:  "This member is being replaced, and the new one has yet to be promoted and checked.",
				Evidence: []string{"job " + job.ID},
				Risk:     "Nothing is lost: the original files are kept.",
				WayOut:   c.replacement(),
			}
		}
		at := slices.IndexFunc(c.Jobs, func(j facts.Job) bool { return j.Unfinished })
		if at < 0 {
			return nil
		}
		job := c.Jobs[at]
		return &Problem{
			Severity: Error,
			Summary: fmt.Sprintf("A %s stopped half-way here, and may have set the data aside so that %s cannot start on it.",
				job.Command, c.Store().Program()),
			Evidence: []string{fmt.Sprintf("job %s, on %s", job.ID, prose.List(job.Places, 7))},
			Risk:     "Nothing is lost: the original files are kept.",
			WayOut: advice.Do("Run the same command again to finish it, or reverse it.",
				shell.Rescue("undo").With(job.Places...).With("--apply")),
		}
	},
}, {
	ID: "rescue-supplanted", Live: true,
	Doc: "The member is not the one that the last repair, restore or replacement installed: it is in another cluster, or at an " +
		"older revision. A start script that restores its last snapshot does this.",
	Fix: "Stop whatever did it, `undo` the job in all its places, and run it again. If the change was meant, " +
		"`cleanup --accept-data-loss` gives up the originals.",
	Run: func(c *Case) *Problem {
		found := c.Supplanted()
		if found == nil {
			return nil
		}
		risk := "Whatever was written to the job's result is not here."
		if found.Job.Kept != "" {
			risk = "The originals in " + found.Job.Kept + " may be the only copy of the newer data. Do not remove them."
		}
		return &Problem{
			Severity: Error,
			Summary:  fmt.Sprintf("Something has put other data in the place of what the last %s installed.", found.Job.Command),
			Evidence: []string{found.Evidence()},
			Risk:     risk,
			WayOut: advice.Do("Stop etcd and whatever did this. Then read the plan that takes the job back, and run the job again after it.",
				shell.Rescue("undo").With(found.Job.Places...)),
		}
	},
}, {
	ID: "kept-originals", Live: true, Kinds: runnableKinds,
	Doc: "A repair or restore has kept the files that it replaced. They take space, and hold the same secrets as the db.",
	Fix: "Once the cluster is well, run `cleanup`.",
	Run: func(c *Case) *Problem {
		var kept []string
		for _, j := range c.Jobs {
			if !j.Unfinished && !j.Joining && j.Kept != "" {
				kept = append(kept, fmt.Sprintf("%s, from %s %s", j.Kept, j.Command, j.ID))
			}
		}
		// One member's originals may be what another's rescue has to be made from again.
		if kept == nil || c.Supplanted() != nil || slices.ContainsFunc(c.Cases, func(other *Case) bool { return other.Supplanted() != nil }) {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  "The files that an earlier job replaced are still kept.",
			Evidence: some(kept),
			WayOut:   advice.Do("Remove them once the cluster is well.", shell.Rescue("cleanup", c.Name, "--apply")),
		}
	},
}, {
	ID: "disk-full-debris", Live: true,
	Doc:  "Files that etcd left behind take space, or the disk has no room for the next WAL segment.",
	Logs: []string{"failed to allocate space when creating a new WAL", "no space left on device", "skipped unexpected non snapshot file"},
	Fix: "Move the debris to another disk. A `.snap.db` may be the best copy of the data, so it is never listed. " +
		"Nor is a `.wal.broken` that holds lost writes.",
	Run: func(c *Case) *Problem {
		var debris, paths []string
		for _, f := range c.Files {
			if c.isDebris(f.Name) {
				debris = append(debris, fmt.Sprintf("%s, %s", f.Name, prose.Size(f.Size)))
				paths = append(paths, path.Join(c.Dir, "member", f.Name))
			}
		}
		f := &Problem{Severity: Info, Summary: "etcd has left files behind that it no longer reads.", Evidence: some(debris)}
		var move []shell.Command
		if c.Dir != "" && c.WALDir == "" && paths != nil {
			move = advice.On(c.Name, shell.Run(append([]string{"mv", "-t", advice.AnotherDisk}, paths...)...))
		}
		nearlyFull := c.Disk.Total > 0 && c.Disk.Free < 2*wal.SegmentSize
		switch {
		case nearlyFull && c.Node != nil && c.Node.Live:
			f.Severity = Warning
			f.Summary = fmt.Sprintf("The disk has %s free, and etcd needs 64 MB for each new WAL segment.", prose.Size(c.Disk.Free))
			f.WayOut = advice.Do("Free space elsewhere on the disk. Never delete .wal files.", move...)
		case debris == nil:
			return nil
		case nearlyFull:
			f.WayOut = advice.Run(move...)
		}
		return f
	},
}, {
	ID: "defrag-crash",
	Doc: "A defragmentation was interrupted. On etcd 3.5.0 to 3.5.5 that could make the member apply entries twice, " +
		"which `--deep` finds as `member-divergence`.",
	Logs: []string{"found orphaned defragmentation file"},
	Fix:  "Check the db against the log.",
	Run: func(c *Case) *Problem {
		at := slices.IndexFunc(c.Files, func(f fileio.Stat) bool { return strings.HasPrefix(f.Name, "snap/db.tmp") })
		if at < 0 {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  "A defragmentation was interrupted. etcd 3.4 to 3.6 delete its output at the next start.",
			Evidence: []string{c.Files[at].Name + ", " + prose.Size(c.Files[at].Size)},
			WayOut:   advice.Run(shell.Rescue("diagnose", c.Name, "--deep")),
		}
	},
}, {
	ID: "empty-restart", Live: true,
	Doc: "The member is far younger than a member folder set aside near it, or is serving and far younger than a backup " +
		"that was given: etcd may have started empty.",
	Fix: "Restore from the older folder or the backup. Do not defragment or write first.",
	Run: func(c *Case) *Problem {
		for _, old := range c.Siblings {
			blank := c.DB.Blank() && old.Revision > 1
			farYounger := c.DB.RevisionKnown() && old.Revision > 2*c.DB.Revision
			if blank || farYounger && c.WAL != nil && c.WAL.BornEmpty {
				return &Problem{
					Severity: Warning,
					Summary:  "etcd seems to have started empty here; a folder nearby holds much more.",
					Evidence: []string{fmt.Sprintf("%s is at revision %d", old.Path, old.Revision)},
					Risk:     "The old data is in that folder. Do not remove it.",
					WayOut: advice.Run(shell.Rescue("diagnose", c.near(old.Path)),
						shell.Rescue("restore", c.Name, "--from", c.near(old.Path))),
				}
			}
		}
		return emptyBesideBackup(c)
	},
}}

// emptyBesideBackup holds a member that serves to a backup. The engine does that for one that is stopped.
func emptyBesideBackup(c *Case) *Problem {
	backup := c.givenBackup()
	if backup == nil || !c.Live.Serves() || c.WAL == nil || !c.WAL.BornEmpty || backup.TopRevision() <= 2*c.answer().Revision {
		return nil
	}
	return &Problem{
		Severity: Warning,
		Summary:  "etcd seems to have started empty here; the backup holds much more.",
		Evidence: []string{fmt.Sprintf("%s is at revision %d, and the member at %d", backup.Name, backup.TopRevision(), c.answer().Revision)},
		Risk:     "A restore gives up what was written since the empty start.",
		WayOut:   advice.Do("If the backup is this cluster's, read the plan that restores it.", c.restoreWith("--from", backup.Argument())),
	}
}

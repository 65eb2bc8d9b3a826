package diagnose

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var backupKinds = []source.Kind{source.Backup}

func (c *Case) salvageBackup(f Problem) *Problem {
	f.WayOut = advice.Do("Use another backup. If this is the only copy, salvage what it still holds.",
		shell.Rescue("export", c.Name, "--to", "salvaged.db", "--skip-hash-check", "--accept-data-loss"))
	return &f
}

var backupRules = []Rule{{
	ID: "backup-truncated", Kinds: etcdKinds, Explains: []string{"backup-checksum", "backup-already-corrupt", "backup-unchecked"},
	Doc:  "The backup is shorter than its db says it should be, or the archive around it ends early.",
	Logs: []string{"snapshot missing hash but --skip-hash-check=false", "sha256 checksum not found"},
	Fix:  "Copy it again, or use another. Skipping the hash check would restore a broken db.",
	Run: func(c *Case) *Problem {
		f := Problem{
			Severity: Error,
			Summary:  "The backup has lost its end.",
			Risk:     "Keys are missing from it, and etcd would crash on a restore of it.",
		}
		switch db := c.DB; {
		case c.Cut != "":
			f.Evidence = []string{c.Cut}
		case c.Kind == source.Backup && db.Truncated():
			f.Evidence = []string{fmt.Sprintf("the file has %d bytes, and its db needs %d", db.Size, db.Allocated)}
		case c.Kind == source.Backup && db.Readable() && db.Size%512 != 0 && db.Checksum == source.NoChecksum:
			f.Summary = "The backup ends inside its checksum, or has stray bytes after it."
			f.Risk = "The db in it is all there, but nothing vouches for it."
			f.Evidence = []string{fmt.Sprintf("%d bytes follow the db, where a checksum has 32", db.Size-db.Allocated)}
		default:
			return nil
		}
		return c.salvageBackup(f)
	},
}, {
	ID: "backup-checksum", Kinds: backupKinds, Explains: []string{"backup-already-corrupt"},
	Doc:  "The SHA-256 at the end of the backup does not match: it has changed since it was saved.",
	Logs: []string{"expected sha256"},
	Fix:  "Copy it again, or use another.",
	Run: func(c *Case) *Problem {
		if c.DB.Checksum != source.BadChecksum {
			return nil
		}
		return c.salvageBackup(Problem{
			Severity: Error,
			Summary:  "The backup has changed since it was saved.",
			Evidence: []string{"its SHA-256 does not match the one stored at its end"},
			Risk:     "Some value in it is wrong, and nothing in the file says which.",
		})
	},
}, {
	ID: "backup-already-corrupt", Kinds: backupKinds, Explains: []string{"backup-unchecked"},
	Doc:  "The db inside the backup is damaged. A good checksum proves only that the copy is faithful.",
	Logs: []string{"snapshot file integrity check failed"},
	Fix:  "Use an earlier backup, and diagnose the member that this one came from.",
	Run: func(c *Case) *Problem {
		evidence := append(xslices.Map(c.DB.Damage, bolt.Damage.String), c.badRows()...)
		for i, meta := range c.DB.Metas {
			if meta.BadHeader { // bbolt's check asserts on the headers of both
				evidence = append(evidence, fmt.Sprintf("meta page %d is damaged", i))
			}
		}
		if c.DB.Whole() && len(evidence) == 0 {
			return nil
		}
		if len(evidence) == 0 {
			evidence = c.holes()
		}
		if !c.DB.Readable() {
			evidence = []string{"neither meta page is valid"}
		}
		return c.salvageBackup(Problem{
			Severity: Error,
			Summary:  "The db inside the backup is damaged.",
			Evidence: some(evidence),
			Risk:     "Keys may be missing from it.",
		})
	},
}, {
	ID: "backup-unchecked", Kinds: backupKinds,
	Doc: "The file is a db that was copied out of a data dir. It has no checksum, and lacks the writes that were only in the WAL.",
	Fix: "Prefer the whole data dir. To restore this file, add `--skip-hash-check`.",
	Run: func(c *Case) *Problem {
		if c.DB.Checksum != source.NoChecksum || !c.DB.Sound() {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary: "This is a bare db with no checksum. Its structure is sound, but it lacks any writes that were only in " +
				"its member's WAL.",
			WayOut: advice.Do("If its data dir still exists, use that. Restoring this file needs --skip-hash-check."),
		}
	},
}, {
	ID: "backup-passed-over", Kinds: []source.Kind{source.Backup, source.DataDir, source.Kine},
	Doc: "The source is a folder of backups, and its newest are damaged, empty or of another cluster, so an older one was taken.",
	Fix: "Find out why the backups fail. `backups` lists them all.",
	Run: func(c *Case) *Problem {
		if c.Pick == nil || len(c.Pick.Unsound) == 0 {
			return nil
		}
		return &Problem{
			Severity: Warning,
			Summary:  "This is not the newest backup in its folder: the later ones cannot be used.",
			Evidence: some(xslices.Map(c.Pick.Unsound, func(u facts.Unsound) string { return u.Source + " is " + u.Status + ": " + u.Why })),
			WayOut:   advice.Do("See what is wrong with the backups.", shell.Rescue("backups", c.Pick.Folder)),
		}
	},
}, {
	ID: "backup-wrapped", Kinds: backupKinds,
	Doc:  "The backup is compressed or in an archive. This tool reads it as it is; etcdutl does not.",
	Logs: []string{"Decompressing etcd snapshot file"},
	Fix:  "`export` writes it as a plain snapshot.",
	Run: func(c *Case) *Problem {
		if len(c.Wrappers) == 0 || c.Cut != "" {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary: "The backup is wrapped in " + strings.Join(c.Wrappers, " and ") + ". This tool reads it as it is; " +
				"etcdutl needs it unpacked.",
		}
	},
}}

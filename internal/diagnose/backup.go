package diagnose

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var backups = []source.Kind{source.Backup}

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
	ID: "backup-checksum", Kinds: backups, Explains: []string{"backup-already-corrupt"},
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
	ID: "backup-already-corrupt", Kinds: backups, Explains: []string{"backup-unchecked"},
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
	ID: "backup-unchecked", Kinds: backups,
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
	ID: "backup-wrapped", Kinds: backups,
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

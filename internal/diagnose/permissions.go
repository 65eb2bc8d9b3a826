package diagnose

import (
	"fmt"
	"io/fs"
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var permissionRules = []Rule{{
	ID:   "permissions",
	Doc:  "The owner of the data dir cannot write some of the files in it, as after a restore run as root.",
	Logs: []string{"permission denied", "cannot access data directory", "cannot write to WAL directory"},
	Fix:  "Give the files back to etcd's user. Nothing is lost.",
	Run: func(c *Case) *Problem {
		if c.Dir == "" || c.Owner.UID == 0 { // root can open anything
			return nil
		}
		var bad []string
		for _, f := range c.Files {
			etcdWrites := f.Mode.IsDir() || f.Name == source.DBName || path.Ext(f.Name) == ".wal"
			if etcdWrites && !writableBy(c.Owner, f) {
				bad = append(bad, fmt.Sprintf("%s has owner %d:%d and mode %04o", path.Join("member", f.Name), f.UID, f.GID, f.Mode.Perm()))
			}
		}
		if bad == nil {
			return nil
		}
		return &Problem{
			Severity: Warning,
			Summary: fmt.Sprintf("User %d owns the data dir but cannot write all of its files; "+
				"an etcd that runs as that user dies with \"permission denied\".", c.Owner.UID),
			Evidence: some(bad),
			Risk:     "Nothing is lost.",
			WayOut: advice.Run(advice.On(c.Name,
				shell.Run("chown", "-R", fmt.Sprintf("%d:%d", c.Owner.UID, c.Owner.GID), c.Dir),
				shell.Run("chmod", "-R", "u+rwX", c.Dir))...),
		}
	},
}}

func writableBy(user, f fileio.Stat) bool {
	need := fs.FileMode(0o6)
	if f.Mode.IsDir() {
		need = 0o7
	}
	switch {
	case f.UID == user.UID:
		need <<= 6
	case f.GID == user.GID:
		need <<= 3
	}
	return f.Mode&need == need
}

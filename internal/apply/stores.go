package apply

import (
	"context"
	"io/fs"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// stores has all that differs in this package between the kinds of store. The journal knows where their files lie.
var stores = map[store.Kind]struct {
	// admit fails for an existing path that cannot be the target of this command.
	admit func(where session.Location, path string, info fs.FileInfo) error
	// check reads back what a job has staged.
	check func(context.Context, *journal.Job, *source.Source, sealRequest) error
}{
	store.Etcd: {admit: admitDataDir, check: checkMember},
	store.Kine: {admit: admitTable, check: checkTable},
}

// Store is the kind of store that the target holds, or would hold.
func (st State) Store() store.Kind {
	if st.Kine {
		return store.Kine
	}
	return store.Etcd
}

func admitDataDir(where session.Location, dir string, info fs.FileInfo) error {
	switch {
	case !info.IsDir():
		return errs.Usagef("%s is a file, not a data dir", where.Label).
			Because("Only a data dir, or kine's database, can be changed in place. " +
				"A backup or an archive can be the source of a restore (--from) or an export.")
	case fileio.IsDir(filepath.Join(dir, "snap")) || fileio.IsDir(filepath.Join(dir, "wal")):
		return errs.Usagef("%s holds a member's files directly, where etcd expects a folder named member", where.Label).
			Because("Use it as a source, or move it to DATA_DIR/member.")
	case !fileio.IsDir(filepath.Join(dir, "member")) && !fileio.SameFile(dir, where.WALDir) && source.HoldsSegments(dir):
		return errs.Usagef("%s holds WAL segments with no member round them, and is not a data dir", where.Label).
			Because("It cannot be changed in place. It can be the source of a restore (--from) or an export, or help a repair (--with).")
	}
	return nil
}

func admitTable(where session.Location, _ string, _ fs.FileInfo) error {
	if where.NewWAL {
		return errs.Usagef("%s is kine's database, and a restore makes etcd data dirs", where.Label).
			Because("To move to etcd, name a new data dir, and give the database with --from. To mend it in place, use repair.")
	}
	return nil
}

func checkTable(ctx context.Context, _ *journal.Job, s *source.Source, r sealRequest) error {
	c, m, err := read(ctx, s, source.Whole)
	if err != nil {
		return err
	}
	if m.Store() != store.Kine || !m.StoreSound() {
		return errs.Refusef(errs.CheckFailed, "its database does not read back as it was written")
	}
	return checkHash(c, r.Expect.Hash)
}

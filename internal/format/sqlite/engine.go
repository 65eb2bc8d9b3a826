package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"

	_ "modernc.org/sqlite" // the driver
	"modernc.org/sqlite/vfs"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
)

// onlyFile is a file system that holds one database, so that SQLite needs no path and can make no other file.
type onlyFile struct {
	io.ReaderAt
	out  *os.File
	size int64
	// err is the first failure of the disk, of which SQLite passes on only the fact.
	err error
}

const onlyName = "db"

func (o *onlyFile) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if name != onlyName {
		return nil, 0, fs.ErrNotExist
	}
	return o, flags, nil
}

func (o *onlyFile) Access(name string, _ vfs.AccessFlag) (bool, error) { return name == onlyName, nil }
func (o *onlyFile) FullPathname(name string) (string, error)           { return name, nil }
func (o *onlyFile) Delete(string, bool) error                          { return fs.ErrNotExist }
func (o *onlyFile) Sync(vfs.SyncFlag) error                            { return nil }
func (o *onlyFile) Close() error                                       { return nil }
func (o *onlyFile) Size() (int64, error)                               { return o.size, nil }

func (o *onlyFile) ReadAt(p []byte, off int64) (int, error) {
	n, err := o.ReaderAt.ReadAt(p, off)
	if !errors.Is(err, io.EOF) {
		o.err = cmp.Or(o.err, err)
	}
	return n, err
}

func (o *onlyFile) WriteAt(p []byte, off int64) (int, error) {
	n, err := o.out.WriteAt(p, off) // it fails on a nil file
	o.size, o.err = max(o.size, off+int64(n)), cmp.Or(o.err, err)
	return n, err
}

func (o *onlyFile) Truncate(size int64) error {
	o.size = size
	return o.out.Truncate(size)
}

// use runs work on one connection. A crash inside SQLite becomes an error, and its connection is then left open.
func (o *onlyFile) use(ctx context.Context, options string, work func(*sql.Conn) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("SQLite crashed: %v", r)
		}
	}()
	name, registered, err := vfs.Register(o)
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite", "file:"+onlyName+"?vfs="+name+"&_pragma=cache_size(-8192)&"+options)
	if err != nil {
		return errors.Join(err, registered.Close())
	}
	conn, err := db.Conn(ctx)
	if err == nil {
		err = errors.Join(work(conn), conn.Close())
	}
	return errors.Join(err, db.Close(), registered.Close())
}

// merged is a database with its -wal applied, as a file that needs none.
type merged struct{ *File }

func (m merged) ReadAt(p []byte, off int64) (int, error) {
	size := int64(m.PageSize)
	if err := m.read(uint32(off/size)+1, int(off%size), p); err != nil {
		return 0, cmp.Or(unlessDamage(err), io.EOF)
	}
	for at := int64(modeOffset); at < modeOffset+2; at++ {
		if at >= off && at < off+int64(len(p)) {
			p[at-off] = 1
		}
	}
	return len(p), nil
}

// keptComplaints bounds SQLite's report.
const keptComplaints = 10

// Check runs SQLite's integrity check, which holds every index to its table, and returns its complaints. It fails only
// when reading does.
func (f *File) Check(ctx context.Context) (complaints []string, err error) {
	refusal, err := f.ask(ctx, func(conn *sql.Conn) (err error) {
		complaints, err = query(ctx, conn, func(line *string) []any { return []any{line} }, fmt.Sprintf("PRAGMA integrity_check(%d)", keptComplaints))
		return err
	})
	if slices.Equal(complaints, []string{"ok"}) {
		complaints = nil
	}
	if refusal != nil {
		complaints = append(complaints, refusal.Error())
	}
	return complaints, err
}

// ask lets SQLite read the database. refusal is the error of the work, and err a failure to read.
func (f *File) ask(ctx context.Context, work func(*sql.Conn) error) (refusal, err error) {
	file := &onlyFile{ReaderAt: merged{f}, size: int64(f.Present) * int64(f.PageSize)}
	refusal = file.use(ctx, "mode=ro&immutable=1&_pragma=trusted_schema(0)", work)
	return refusal, cmp.Or(file.err, ctx.Err())
}

// Create has fill make a database in an empty file, in one transaction. It does not sync.
func Create(ctx context.Context, out *os.File, walMode bool, fill func(*sql.Tx) error) error {
	file := &onlyFile{ReaderAt: out, out: out}
	err := file.use(ctx, "_pragma=journal_mode(off)&_pragma=synchronous(off)", func(conn *sql.Conn) error {
		tx, err := conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := failpoint.Do("write", out.Name(), func() error { return fill(tx) }); err != nil {
			_ = tx.Rollback() // the file is thrown away
			return err
		}
		return tx.Commit()
	})
	if err = cmp.Or(ctx.Err(), file.err, err); err == nil && walMode {
		_, err = out.WriteAt([]byte{2, 2}, modeOffset) // the pragma would want a -wal to go with it
	}
	return err
}

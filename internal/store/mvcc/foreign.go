package mvcc

import (
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Foreign makes rows for a store that is not etcd's, and so holds no KeyValues of its own.
type Foreign struct {
	pool *Pool
	file uint16
	key  []byte
}

// Foreign adds a store. Reading r at a row's handle must give the KeyValue that the row was made from.
func (p *Pool) Foreign(r io.ReaderAt) *Foreign {
	return &Foreign{pool: p, file: p.addFile(file{r, handles})}
}

// Row makes the row for a KeyValue that like.Encode wrote. It fails for one that etcd could not hold.
func (f *Foreign) Row(like Row, stored []byte, handle int64) (Row, bool) {
	f.key = like.AppendKey(f.key[:0])
	row, name, flaw := decodeRow(f.key, stored)
	row.Key, row.file, row.offset = f.pool.Intern(name), f.file, handle
	return row, flaw == ""
}

// MarkCompacted records a compact revision, and leaves the rows as they are.
func (im *Image) MarkCompacted(rev etcd.Revision) {
	mark := RevKey{Main: rev}.Append(nil)
	im.Bucket(MetaBucket)[scheduledKey], im.Bucket(MetaBucket)[finishedKey] = mark, mark
}

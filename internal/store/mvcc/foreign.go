package mvcc

import (
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Foreign makes rows for a store that is not etcd's, and so holds no KeyValues of its own.
type Foreign struct {
	pool *Pool
	file uint16
	key  []byte
	// waiting has the keys of the rows that were appended since the last Flush.
	waiting *Names
}

// Foreign adds a store. Reading r at a row's handle must give the KeyValue that the row was made from.
func (p *Pool) Foreign(r io.ReaderAt) *Foreign {
	return &Foreign{pool: p, file: p.addFile(file{r, handles}), waiting: p.Names()}
}

// Row makes the row for a KeyValue that like.Encode wrote. It fails for one that etcd could not hold.
func (f *Foreign) Row(like Row, stored []byte, handle int64) (Row, bool) {
	row, name, ok := f.decode(like, stored, handle)
	row.Key = f.pool.Intern(name)
	return row, ok
}

// Append is Row for a long list, and faster. The last rows of the list have no Key until Flush.
func (f *Foreign) Append(rows []Row, like Row, stored []byte, handle int64) ([]Row, bool) {
	row, name, ok := f.decode(like, stored, handle)
	if !ok {
		return rows, false
	}
	rows = memory.Append(rows, row)
	if f.waiting.Add(name) == batchRows-1 || f.waiting.bulky() {
		f.Flush(rows)
	}
	return rows, true
}

// Flush completes the list that Append returned.
func (f *Foreign) Flush(rows []Row) {
	ids := f.waiting.Intern()
	for i, id := range ids {
		rows[len(rows)-len(ids)+i].Key = id
	}
}

func (f *Foreign) decode(like Row, stored []byte, handle int64) (_ Row, name []byte, ok bool) {
	f.key = like.AppendKey(f.key[:0])
	row, name, flaw := decodeRow(f.key, stored)
	row.file, row.offset = f.file, handle
	return row, name, flaw == ""
}

// MarkCompacted records a compact revision, and leaves the rows as they are.
func (im *Image) MarkCompacted(rev etcd.Revision) {
	mark := RevKey{Main: rev}.Append(nil)
	im.Bucket(MetaBucket)[scheduledKey], im.Bucket(MetaBucket)[finishedKey] = mark, mark
}

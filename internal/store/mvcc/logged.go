package mvcc

import (
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// ValueRef is where a client's value lies in a file that stays open, such as a segment of the log.
type ValueRef struct {
	Offset    int64
	Size, Sum uint32
}

// Pointer makes rows whose values stay where they are, and so take no scratch space. It is for one goroutine.
type Pointer struct {
	pool *Pool
	// id is that of the file in hand.
	file io.ReaderAt
	id   uint16
	buf  []byte
}

// Pointer starts to make rows. Into must come first.
func (p *Pool) Pointer() *Pointer { return &Pointer{pool: p} }

// Into names the file that holds the values to come.
func (p *Pointer) Into(r io.ReaderAt) {
	if r == p.file {
		return
	}
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	at := slices.Index(p.pool.files, file{r, bareValues})
	if at < 0 {
		at, p.pool.files = len(p.pool.files), append(p.pool.files, file{r, bareValues})
	}
	p.file, p.id = r, uint16(at)
}

// Complete gives a row that has its numbers and its key the size and the checksums that it has with a value, without
// reading that. A tombstone takes the zero ValueRef.
func (p *Pointer) Complete(row *Row, key []byte, value ValueRef) {
	head := row.appendHead(row.AppendKey(p.buf[:0]), key)
	if value.Size > 0 {
		head = protowire.AppendVarint(append(head, valueTag), uint64(value.Size))
	}
	p.buf = row.appendLease(head)
	row.Sum = crc.Join(crc.Sum(head), value.Sum, value.Size)
	if row.Lease != 0 {
		row.Sum = crc.Update(row.Sum, p.buf[len(head):])
	}
	row.Size, row.ValueSum = uint32(len(p.buf)-row.keyLen())+value.Size, value.Sum
	row.file, row.offset = p.id, value.Offset
}

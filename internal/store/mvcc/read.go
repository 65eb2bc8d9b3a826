package mvcc

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// Read returns a row's stored bytes, and holds them to the checksum taken when the row was first read.
func (p *Pool) Read(row Row) ([]byte, error) { return (&reader{pool: p}).read([]Row{row}) }

// Value reads the client's value out of a row.
func (p *Pool) Value(row Row) ([]byte, error) {
	stored, err := p.Read(row)
	return protoscan.Bytes(stored, 5), err
}

const (
	// maxGap is the most bytes between two rows that cost less to read than a second call does.
	maxGap = 4 << 10
	// maxRead stays inside a core's cache.
	maxRead = 256 << 10
)

// reader reads rows through one buffer, so that neighbours in a file take one call.
type reader struct {
	pool *Pool
	// buf holds the bytes from start on of the file with this id.
	buf   []byte
	start int64
	id    uint16
	file  file

	key     [tombstoneLen]byte
	encoded []byte
}

// read returns the stored bytes of the first row, which are valid until the next call. The others are those to come.
func (r *reader) read(rows []Row) ([]byte, error) {
	row := rows[0]
	if row.file != r.id || r.file.ReaderAt == nil {
		r.buf, r.id, r.file = r.buf[:0], row.file, r.pool.file(row.file)
	}
	size := int(row.Size)
	var name []byte
	if r.file.holds == bareValues {
		name = r.pool.Key(row.Key)
		r.encoded = row.Encode(r.encoded[:0], name, nil)
		if size == len(r.encoded) {
			return r.encoded, nil // it has no value
		}
		size = valueSize(size - len(r.encoded))
	}
	if r.file.holds == handles {
		r.buf, rows = r.buf[:0], rows[:1]
	}
	if row.offset < r.start || int(row.offset-r.start)+size > len(r.buf) {
		// fill may ask for more than the file has, so its error matters only if this row is short.
		err := r.fill(rows)
		if len(r.buf) < size {
			return nil, fmt.Errorf("read revision %d: %w", row.Main, err)
		}
	}
	stored := r.buf[row.offset-r.start:][:size]
	if r.file.holds == bareValues {
		r.encoded = row.Encode(r.encoded[:0], name, stored)
		stored = r.encoded
	}
	if crc.Update(crc.Sum(row.AppendKey(r.key[:0])), stored) != row.Sum {
		if err := badsector.Of(r.file.ReaderAt).Check(row.offset, int64(size)); err != nil {
			return nil, fmt.Errorf("revision %d is no longer readable: %w", row.Main, err)
		}
		return nil, fmt.Errorf("revision %d changed on disk while it was being read; is etcd running?", row.Main)
	}
	return stored, nil
}

// valueSize is the size of a value whose field, with its tag and length, takes this many bytes.
func valueSize(field int) int {
	size := field - 2
	for 1+protowire.SizeBytes(size) > field {
		size--
	}
	return size
}

func (r *reader) each(rows []Row, use func(stored []byte)) error {
	for ; len(rows) > 0; rows = rows[1:] {
		stored, err := r.read(rows)
		if err != nil {
			return err
		}
		use(stored)
	}
	return nil
}

// fill reads the first row and those that lie close behind it. Of bare values it reads a little more than they take.
func (r *reader) fill(rows []Row) error {
	r.start = rows[0].offset
	last, end := r.start, r.start+int64(rows[0].Size)
	for i := 1; i < len(rows); i++ {
		row := &rows[i]
		if row.ValueSum == 0 && r.file.holds == bareValues {
			continue // it most likely has no value, and so no place in the file
		}
		if row.file != r.id || row.offset < last || row.offset > end+maxGap || row.offset+int64(row.Size) > r.start+maxRead {
			break
		}
		last, end = row.offset, max(end, row.offset+int64(row.Size))
	}
	r.buf = slices.Grow(r.buf[:0], int(end-r.start))
	n, err := r.file.ReadAt(r.buf[:end-r.start], r.start)
	r.buf = r.buf[:n]
	return err
}

func (p *Pool) file(id uint16) file {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.files[id]
}

// Values has decode look at the key and value of the rows at some positions, on all cores, and gives the results to take
// in that order. A value is valid only until decode returns.
func Values[T any](ctx context.Context, im *Image, positions []int32, decode func(key, value []byte) T, take func(T)) error {
	return parallel.Map(ctx, positions, batchRows, func() func([]int32, []T) ([]T, error) {
		r := reader{pool: im.Pool}
		var rows []Row
		return func(positions []int32, results []T) ([]T, error) {
			rows = rows[:0]
			for _, at := range positions {
				rows = append(rows, im.Rows[at])
			}
			err := r.each(rows, func(stored []byte) {
				results = append(results, decode(protoscan.Bytes(stored, 1), protoscan.Bytes(stored, 5)))
			})
			return results, err
		}
	}, take)
}

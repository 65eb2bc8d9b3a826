package wal

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// Reader reads payloads through one buffer. Each is valid until the next call.
type Reader struct {
	log *Log
	r   reader
	at  int
}

// Reader starts reading payloads, fastest in index order.
func (l *Log) Reader() *Reader { return &Reader{log: l, at: -1} }

// Payload returns an entry's data.
func (p *Reader) Payload(e Entry) ([]byte, error) {
	if e.Size == 0 {
		return nil, nil
	}
	if int(e.file) != p.at {
		p.r, p.at = reader{File: p.log.files[e.file], buf: p.r.buf[:0]}, int(e.file)
	}
	data := p.r.bytes(e.offset, int64(e.Size))
	if p.r.err != nil {
		return nil, p.r.err
	}
	if crc.Sum(data) != e.Sum {
		return nil, p.r.changed(e)
	}
	return data, nil
}

// changed is the error for a payload that no longer has the checksum that it had when the log was scanned.
func (f File) changed(e Entry) error {
	if err := badsector.Of(f.ReaderAt).Check(e.offset, int64(e.Size)); err != nil {
		return fmt.Errorf("entry %d in %s is no longer readable: %w", e.Index, f.Name, err)
	}
	return fmt.Errorf("entry %d in %s changed while it was being read; is etcd running?", e.Index, f.Name)
}

// Batch is neighbouring entries of one segment, and their payloads.
type Batch struct {
	Entries  []Entry
	Payloads [][]byte
	buf      []byte
	// summed is the values whose checksums have been taken, in order.
	summed []summed
}

// summed is a stretch of a batch's buffer, and its checksum.
type summed struct {
	start, end int
	sum        uint32
}

// Sum is the checksum of a value in one of the payloads. The payload's own is put together from those of its large
// values, which spares a second pass over them.
func (b *Batch) Sum(value []byte) uint32 {
	const large = 512
	sum := crc.Sum(value)
	if len(value) >= large {
		start := protoscan.Offset(b.buf, value)
		if n := len(b.summed); n == 0 || b.summed[n-1].end <= start {
			b.summed = append(b.summed, summed{start, start + len(value), sum})
		}
	}
	return sum
}

// verify holds each payload to the checksum that it had when the log was scanned.
func (b *Batch) verify(l *Log) error {
	known := b.summed
	for i, payload := range b.Payloads {
		if len(payload) == 0 {
			continue
		}
		at, sum := protoscan.Offset(b.buf, payload), uint32(0)
		end := at + len(payload)
		for ; len(known) > 0 && at <= known[0].start && known[0].end <= end; known = known[1:] {
			sum, at = crc.Join(crc.Update(sum, b.buf[at:known[0].start]), known[0].sum, uint32(known[0].end-known[0].start)), known[0].end
		}
		if e := b.Entries[i]; crc.Update(sum, b.buf[at:end]) != e.Sum {
			return l.files[e.file].changed(e)
		}
	}
	return nil
}

// batchEntries keeps what is decoded from a batch inside a core's cache.
const batchEntries = 1024

// Batches reads entries on all cores. As in parallel.InTurns, the two functions from start work on batches side by side,
// and finish them one at a time, in order. A batch is valid until it is finished. Only one whose bytes have not
// changed since the scan is finished, but work sees it before that is known.
func (l *Log) Batches(ctx context.Context, entries []Entry, start func() (work func(*Batch), finish func(*Batch) error)) error {
	starts := batchStarts(entries)
	return parallel.InTurns(ctx, len(starts)-1, func() (_, _ func(int) error) {
		work, finish := start()
		b := new(Batch)
		return func(n int) error {
			if err := b.read(l, entries[starts[n]:starts[n+1]]); err != nil {
				return err
			}
			work(b)
			return b.verify(l)
		}, func(int) error { return finish(b) }
	})
}

// batchStarts cuts entries into stretches that each take one read. It returns their starts, and then the end.
func batchStarts(entries []Entry) []int {
	starts := []int{0}
	var first *Entry // the stretch's first that has a payload
	for i := range entries {
		e := &entries[i]
		apart := first != nil && e.Size > 0 && (e.file != first.file || e.offset < first.offset || e.offset+int64(e.Size) > first.offset+readSize)
		if apart || i-starts[len(starts)-1] == batchEntries {
			starts, first = append(starts, i), nil
		}
		if first == nil && e.Size > 0 {
			first = e
		}
	}
	if len(entries) == 0 {
		return starts
	}
	return append(starts, len(entries))
}

func (b *Batch) read(l *Log, entries []Entry) error {
	b.Entries, b.summed, b.Payloads = entries, b.summed[:0], append(b.Payloads[:0], make([][]byte, len(entries))...)
	at := slices.IndexFunc(entries, func(e Entry) bool { return e.Size > 0 })
	if at < 0 {
		return nil
	}
	file, from, size := l.files[entries[at].file], entries[at].offset, int64(0)
	for _, e := range entries {
		if e.Size > 0 {
			size = max(size, e.offset+int64(e.Size)-from)
		}
	}
	b.buf = slices.Grow(b.buf[:0], int(size))[:size]
	if n, err := file.ReadAt(b.buf, from); n < len(b.buf) {
		return fmt.Errorf("read %s: %w", file.Name, err)
	}
	for i, e := range entries {
		if e.Size > 0 {
			b.Payloads[i] = b.buf[e.offset-from:][:e.Size:e.Size]
		}
	}
	return nil
}

// Decode has decode look at the payload of each entry that is not inert, on all cores, and gives the results to take in
// the entries' order. A payload is valid only until decode returns.
func Decode[T any](ctx context.Context, l *Log, entries []Entry, decode func(Entry, []byte) T, take func(T)) error {
	return l.Batches(ctx, entries, func() (func(*Batch), func(*Batch) error) {
		var results []T
		work := func(b *Batch) {
			results = results[:0]
			for i, e := range b.Entries {
				if !e.Op.Inert() {
					results = append(results, decode(e, b.Payloads[i]))
				}
			}
		}
		return work, func(*Batch) error {
			for _, result := range results {
				take(result)
			}
			return nil
		}
	})
}

package bundle

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Entries is the outline of a WAL: a line for each entry, with its index, term, operation and size.
type Entries []byte

// Entry is one line of the outline.
type Entry struct {
	Index etcd.Index
	Term  uint64
	Op    string
	Size  uint32
}

const entriesHead = "index\tterm\top\tsize\n"

// OutlineOf outlines a log's entries.
func OutlineOf(entries []wal.Entry) Entries {
	out := Entries(entriesHead)
	for _, e := range entries {
		if e.Op == wal.OpAuth || e.Op == wal.OpAuthRead { // its exact size could give away a password's length
			e.Size = (e.Size + 255) / 256 * 256
		}
		out = fmt.Appendf(out, "%d\t%d\t%s\t%d\n", e.Index, e.Term, e.Op, e.Size)
	}
	return out
}

// Each calls visit with each entry, until it returns false.
func (entries Entries) Each(visit func(Entry) bool) error {
	for line := range bytes.Lines(bytes.TrimPrefix(entries, []byte(entriesHead))) {
		cells := bytes.SplitN(bytes.TrimSpace(line), []byte("\t"), 5)
		if len(cells) < 4 {
			return fmt.Errorf("the outline of the WAL has a line with too few columns: %.60q", line)
		}
		index, err := strconv.ParseUint(string(cells[0]), 10, 64)
		term, err2 := strconv.ParseUint(string(cells[1]), 10, 64)
		size, err3 := strconv.ParseUint(string(cells[3]), 10, 32)
		if err != nil || err2 != nil || err3 != nil {
			return fmt.Errorf("the outline of the WAL has a line that is not an entry: %.60q", line)
		}
		if !visit(Entry{etcd.Index(index), term, string(cells[2]), uint32(size)}) {
			break
		}
	}
	return nil
}

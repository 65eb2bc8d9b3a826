package logs

import (
	"cmp"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// record is one sound record. Its bytes are valid until the next is read.
type record struct {
	wal.Record
	frame []byte
	// seed is the checksum before it.
	seed uint32
}

// reader reads runs again, through one buffer.
type reader struct {
	image *disk.Image
	buf   []byte
}

// records gives the sound records of a run.
func (rd *reader) records(r *Run) iter.Seq[record] {
	return func(yield func(record) bool) {
		if !r.sound && !r.followed {
			return
		}
		size, first := r.leadSize, r.split
		if r.split == 0 {
			size, first = r.end-r.start, r.end-r.start
		}
		rd.buf = slices.Grow(rd.buf[:0], int(size))[:size]
		rd.image.Read(rd.buf[:first], r.start)
		rd.image.Read(rd.buf[first:], r.end-(size-first))
		rest, seed := rd.buf, r.seed
		if !r.sound {
			rest, seed = rest[r.leadSize:], wal.StoredCRC(rest)
		}
		for len(rest) > 0 {
			decoded, ok := wal.DecodeFrame(rest) // a disk that is failing, or in use, may give other bytes this time
			size := wal.FrameSize(rest)
			if !ok || !yield(record{decoded, rest[:size], seed}) {
				return
			}
			rest, seed = rest[size:], decoded.CRC
		}
	}
}

// chain is runs that are proven to be of one log.
type chain struct {
	runs []*Run
	// member and cluster are 0 unless it holds the start of a segment.
	member, cluster etcd.ID
	first, last     wal.Position
	// requests has the lowest and highest ID that each member proposed. An ID starts with the end of its member's,
	// and goes on with that member's clock. A member that was only voted for has zeros.
	requests map[proposer]idRange
}

type proposer uint16

type idRange struct{ low, high uint64 }

// readChain reads the chain that starts with a run.
func (rd *reader) readChain(head *Run) *chain {
	c := &chain{requests: map[proposer]idRange{}}
	for r := head; r != nil; r = r.next {
		c.runs = append(c.runs, r)
		for record := range rd.records(r) {
			c.take(r, record)
		}
	}
	return c
}

func (c *chain) take(r *Run, record record) {
	if member, cluster, ok := record.Owner(); ok {
		c.member, c.cluster = member, cluster
		c.meet(proposer(member), 0)
	}
	if vote := record.Vote(); vote != 0 {
		c.meet(proposer(vote), 0)
	}
	at, payload, ok := record.Entry()
	if !ok || at.Index == 0 {
		return
	}
	c.first, c.last, r.firstEntry = cmp.Or(c.first, at), at, cmp.Or(r.firstEntry, at.Index)
	if id := wal.RequestID(payload); id != 0 {
		c.meet(proposer(id>>48), id)
	}
}

func (c *chain) meet(who proposer, id uint64) {
	ids := c.requests[who]
	if id != 0 {
		ids = idRange{min(cmp.Or(ids.low, id), id), max(ids.high, id)}
	}
	c.requests[who] = ids
}

// checksumAt returns the log's checksum at an entry, if the chain holds that.
func (rd *reader) checksumAt(c *chain, index etcd.Index) (uint32, bool) {
	for _, r := range slices.Backward(c.runs) {
		if r.firstEntry == 0 || r.firstEntry > index {
			continue
		}
		for record := range rd.records(r) {
			if at, _, ok := record.Entry(); ok && at.Index == index {
				return record.CRC, true
			}
		}
		break
	}
	return 0, false
}

// sameLog reports whether two chains that overlap are copies of one log.
func (rd *reader) sameLog(a, b *chain) bool {
	for _, index := range []etcd.Index{min(a.last.Index, b.last.Index), max(a.first.Index, b.first.Index)} {
		ours, held := rd.checksumAt(a, index)
		if theirs, alsoHeld := rd.checksumAt(b, index); held && alsoHeld {
			return ours == theirs
		}
	}
	return false
}

// canPrecede reports whether a chain can be an earlier part of another's log. Neither terms nor clocks go back.
func (c *chain) canPrecede(later *chain) bool {
	for who, ids := range c.requests {
		if theirs := later.requests[who]; theirs.high != 0 && ids.low > theirs.high {
			return false
		}
	}
	return c.last.Term <= later.first.Term
}

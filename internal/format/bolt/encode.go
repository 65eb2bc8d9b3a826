package bolt

import (
	"errors"
	"hash/fnv"
)

const (
	freelistPage  = 2
	firstFreePage = 3
)

// Parts is how many parts the file is made in.
func (l *Layout) Parts() int { return len(l.parts) + 1 }

// Part makes the nth part of the file, in buf if that has room.
func (l *Layout) Part(buf []byte, n int) ([]byte, error) {
	buf = buf[:0]
	if n == 0 {
		return pad(appendHeader(l.appendMeta(l.appendMeta(buf, 0), 1), freelistPage, freelistFlag, 0, 1)), nil
	}
	p := l.parts[n-1]
	buf, err := p.append(buf)
	if err == nil && len(buf) != int(p.tier.pages[p.to]-p.tier.pages[p.from])*defaultPageSize {
		err = errors.New("its entries do not fill the pages that they were given")
	}
	return buf, err
}

func pad(buf []byte) []byte { return append(buf, make([]byte, -len(buf)&(defaultPageSize-1))...) }

func appendHeader(buf []byte, id PageID, flags uint16, count int, pages PageID) []byte {
	buf = le.AppendUint64(buf, uint64(id))
	buf = le.AppendUint16(buf, flags)
	buf = le.AppendUint16(buf, uint16(count))
	return le.AppendUint32(buf, uint32(pages-1))
}

// appendMeta writes the same commit into both metas, so that either can stand in for the other.
func (l *Layout) appendMeta(buf []byte, id PageID) []byte {
	return pad(appendCommit(buf, id, defaultPageSize, Meta{Root: l.root, Freelist: freelistPage, HighWater: l.end}))
}

func appendCommit(buf []byte, id PageID, pageSize int, m Meta) []byte {
	buf = appendHeader(buf, id, metaFlag, 0, 1)
	start := len(buf)
	for _, n := range []uint32{magic, formatVersion, uint32(pageSize), 0} {
		buf = le.AppendUint32(buf, n)
	}
	txid := 2 + id // bbolt picks the page for a commit by the parity of its txid
	for _, n := range []PageID{m.Root, 0, m.Freelist, m.HighWater, txid} {
		buf = le.AppendUint64(buf, uint64(n))
	}
	sum := fnv.New64a()
	sum.Write(buf[start:])
	return le.AppendUint64(buf, sum.Sum64())
}

// encoder appends the nodes of a tier, an element at a time.
type encoder struct {
	*tier
	buf []byte
	// next is the element to come, and slot is where in buf it is to be described.
	next, slot int
}

func (e *encoder) open(id PageID, count int, pages PageID) {
	flags := uint16(branchFlag)
	if e.below == nil {
		flags = leafFlag
	}
	e.buf = appendHeader(e.buf, id, flags, count, pages)
	e.slot, e.buf = len(e.buf), append(e.buf, make([]byte, count*elementSize)...)
}

func (e *encoder) add(value []byte) {
	start := len(e.buf)
	e.buf = e.table.Key(e.buf, e.entry(e.next))
	pos, keySize, slot := uint32(start-e.slot), uint32(len(e.buf)-start), e.buf[e.slot:e.slot]
	if e.below != nil {
		le.AppendUint64(le.AppendUint32(le.AppendUint32(slot, pos), keySize), uint64(e.below.pages[e.next]))
	} else {
		var flags uint32
		if e.buckets {
			flags = bucketFlag
		}
		le.AppendUint32(le.AppendUint32(le.AppendUint32(le.AppendUint32(slot, flags), pos), keySize), uint32(len(value)))
	}
	e.buf, e.next, e.slot = append(e.buf, value...), e.next+1, e.slot+elementSize
}

// encode makes a bucket's entry in the bucket list. With no root, that holds the bucket itself.
func (t Table) encode(root PageID) (_ []byte, err error) {
	e := encoder{tier: &tier{table: t}, buf: le.AppendUint64(le.AppendUint64(nil, uint64(root)), 0)}
	if root == 0 {
		e.open(0, t.Len, 1)
		err = t.Values(0, t.Len, e.add)
	}
	return e.buf, err
}

func (p part) append(buf []byte) (_ []byte, err error) {
	t, node := p.tier, p.from
	e, end := encoder{tier: t, buf: buf, next: int(t.starts[node])}, int(t.starts[p.to])
	open := func() {
		e.buf = pad(e.buf)
		e.open(t.pages[node], int(t.starts[node+1]-t.starts[node]), t.pages[node+1]-t.pages[node])
		node++
	}
	add := func(value []byte) {
		if e.next == int(t.starts[node]) {
			open()
		}
		e.add(value)
	}
	open()
	if t.below == nil {
		err = t.table.Values(e.next, end, add)
	}
	for t.below != nil && e.next < end {
		add(nil)
	}
	return pad(e.buf), err
}

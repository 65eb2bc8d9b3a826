package mvcc

import (
	"cmp"
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// A row's key is main BE64, '_', sub BE64, and 't' for a tombstone.
// Its value is KeyValue{1 key, 2 create_revision, 3 mod_revision, 4 version, 5 value, 6 lease}.
const (
	revisionLen  = 17
	tombstoneLen = 18
)

// Sum is the checksum that rows use for values.
func Sum(value []byte) uint32 { return crc.Sum(value) }

// RevKey is a position in the key bucket: a revision, and which of its changes.
type RevKey struct {
	Main etcd.Revision `json:"main"`
	Sub  int64         `json:"sub"`
}

// End is past every row.
var End = RevKey{Main: math.MaxInt64}

// Compare orders revisions.
func (p RevKey) Compare(q RevKey) int {
	if p.Main != q.Main {
		return cmp.Compare(p.Main, q.Main)
	}
	return cmp.Compare(p.Sub, q.Sub)
}

// DecodeRevKey reads the start of a row's key, which must be long enough.
func DecodeRevKey(key []byte) RevKey {
	return RevKey{etcd.Revision(binary.BigEndian.Uint64(key)), int64(binary.BigEndian.Uint64(key[9:]))}
}

// Append writes the revision as etcd does.
func (p RevKey) Append(buf []byte) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(buf, uint64(p.Main)), '_'), uint64(p.Sub))
}

// Row is one change to one key, in 64 bytes.
type Row struct {
	Main    etcd.Revision
	Create  etcd.Revision
	Version int64
	Lease   int64
	offset  int64
	Sub     int32
	// Size is the length of the stored KeyValue, and Sum covers that and the row's key.
	Size, Sum uint32
	// ValueSum covers the client's value alone, to hold against the log.
	ValueSum  uint32
	Key       KeyID
	file      uint16
	Tombstone bool
	// Dropped marks a row on its way out, since it was read from a leaf that is damaged or out of date.
	Dropped bool
}

// RevKey is the row's position.
func (r Row) RevKey() RevKey { return RevKey{r.Main, int64(r.Sub)} }

// AppendKey writes the row's key in the key bucket.
func (r Row) AppendKey(buf []byte) []byte {
	buf = r.RevKey().Append(buf)
	if r.Tombstone {
		return append(buf, 't')
	}
	return buf
}

func (r Row) keyLen() int {
	if r.Tombstone {
		return tombstoneLen
	}
	return revisionLen
}

// Bump reports whether this is the empty row that a restore adds to raise the revision.
func (r Row) Bump() bool { return r.Size == 0 }

// Same reports whether two rows hold the same bytes at the same revision.
func (r Row) Same(other Row) bool {
	return r.Main == other.Main && r.Size == other.Size && r.Sum == other.Sum
}

// DamageKind says what is wrong with a row.
type DamageKind string

// The ways in which a row can be wrong. etcd dies on the first two and serves the others.
const (
	BadRevision  DamageKind = "its key is not a revision"
	BadEncoding  DamageKind = "its value does not decode"
	BadFieldType DamageKind = "a field of its value has the wrong type"
	BadFields    DamageKind = "its fields contradict each other"
	BadChain     DamageKind = "its version does not follow the key's row before it"
	Skipped      DamageKind = "revisions before it are missing"
	Unswept      DamageKind = "a compaction that has finished removed it, so its page is out of date"
	// Backwards is fatal too, to an etcd whose bbolt lets pages be out of order.
	Backwards DamageKind = "it comes after a later row of its key"
)

// decodeRow returns the row without its KeyID, and the name that needs one.
func decodeRow(key, value []byte) (Row, []byte, DamageKind) {
	if len(key) < revisionLen {
		return Row{}, nil, BadRevision
	}
	place := DecodeRevKey(key)
	row := Row{Main: place.Main, Sub: int32(place.Sub), Size: uint32(len(value)), Tombstone: len(key) == tombstoneLen}
	unplaced := key[8] != '_' || len(key) > tombstoneLen || place.Main < 0 || place.Sub < 0
	var name, client []byte
	var after int // the bytes that follow the client's value
	var mod etcd.Revision
	stray := row.Tombstone && key[revisionLen] != 't' || place.Sub > math.MaxInt32
	m := protoscan.Read(value)
	for last := 0; m.Next(); last = m.Field {
		stray = stray || m.Field <= last || m.Field > 6
		switch m.Field {
		case 1:
			name = m.Bytes()
		case 2:
			row.Create = etcd.Revision(m.Uint())
		case 3:
			mod = etcd.Revision(m.Uint())
		case 4:
			row.Version = int64(m.Uint())
		case 5:
			client, after = m.Bytes(), m.Rest()
		case 6:
			row.Lease = int64(m.Uint())
		}
	}
	switch {
	case unplaced && place.Main > 0 && !m.OK():
		return Row{}, nil, BadEncoding // which even an etcd that puts up with the key dies on
	case unplaced:
		return row, nil, BadRevision
	case m.WrongType():
		return row, nil, BadFieldType
	case !m.OK():
		return row, nil, BadEncoding
	}
	end := len(value) - after
	row.ValueSum, row.Sum = crc.Sum(client), crc.Update(crc.Sum(key), value[:end-len(client)])
	row.Sum = crc.Join(row.Sum, row.ValueSum, uint32(len(client)))
	if after > 0 {
		row.Sum = crc.Update(row.Sum, value[end:])
	}
	switch {
	case stray || row.Main < 1:
		return row, name, BadFields
	case row.Bump() && !row.Tombstone:
	case len(name) == 0:
		return row, name, BadFields
	case row.Tombstone:
		if row.Version != 0 || row.Create != 0 {
			return row, name, BadFields
		}
	case mod != row.Main || row.Create < 1 || row.Create > mod || row.Version < 1,
		row.Version == 1 && row.Create != mod:
		return row, name, BadFields
	}
	return row, name, ""
}

// Encode appends the KeyValue that etcd stores for the row, given its key and value.
func (r Row) Encode(buf, key, value []byte) []byte {
	if r.Bump() && len(key) == 0 {
		return buf
	}
	buf = r.appendHead(buf, key)
	if r.Tombstone {
		return buf
	}
	if len(value) > 0 {
		buf = protowire.AppendBytes(append(buf, valueTag), value)
	}
	return r.appendLease(buf)
}

const valueTag = 5<<3 | 2

// appendHead writes the fields that come before the value.
func (r *Row) appendHead(buf, key []byte) []byte {
	buf = protowire.AppendBytes(append(buf, 1<<3|2), key)
	if r.Tombstone {
		return buf
	}
	buf = protowire.AppendVarint(append(buf, 2<<3), uint64(r.Create))
	buf = protowire.AppendVarint(append(buf, 3<<3), uint64(r.Main))
	return protowire.AppendVarint(append(buf, 4<<3), uint64(r.Version))
}

func (r *Row) appendLease(buf []byte) []byte {
	if r.Lease == 0 {
		return buf
	}
	return protowire.AppendVarint(append(buf, 6<<3), uint64(r.Lease))
}

// Put stores a row with the given numbers, key and value.
func (p *Pool) Put(like Row, key, value []byte) (Row, error) {
	return p.add(like.AppendKey(nil), like.Encode(nil, key, value))
}

// Digest is a checksum of a set of rows that can be kept up as rows come and go.
type Digest uint64

// Digest is the row's share of a Digest. A tombstone or a bump has none.
func (r Row) Digest() Digest {
	if r.Tombstone || r.Bump() {
		return 0
	}
	x := (uint64(r.Sum)<<32 | uint64(r.Size)) + uint64(r.Main)*0x9E3779B97F4A7C15
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return Digest(x ^ x>>31)
}

// MarshalText writes hex, since JSON readers round large numbers.
func (d Digest) MarshalText() ([]byte, error) { return etcd.ID(d).MarshalText() }

// UnmarshalText reads hex.
func (d *Digest) UnmarshalText(text []byte) error { return (*etcd.ID)(d).UnmarshalText(text) }

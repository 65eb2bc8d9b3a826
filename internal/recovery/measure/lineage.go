package measure

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// swapsOfKey says which revisions the swaps on a key name: one that a db has reached, that of the key's row there, or
// one between those two.
type swapsOfKey struct{ inReach, same, later, counted bool }

// lineageOf holds a db's keys to the compare-and-swaps that the log has on them. A client names the revision that it has
// read, so that much of the time before the log shows in it.
func (b *Bench) lineageOf(im *mvcc.Image) (l evidence.Lineage, err error) {
	live, swaps := mvcc.CurrentOf(b.pool, im.Rows), memory.Table[swapsOfKey](b.pool.Len())
	defer live.Free()
	defer memory.Free(swaps)
	revision := im.Revision()
	for _, w := range b.writes.all {
		if row, s := live.Row(w.key), &swaps[w.key]; 0 < w.guard && w.guard <= revision {
			s.inReach, s.same, s.later = true, s.same || row != nil && w.guard == row.Main, s.later || row != nil && w.guard > row.Main
		}
	}
	reader := b.log.Reader()
	for _, w := range b.writes.all { // in the log's order, which is the fastest to read
		row, s := live.Row(w.key), &swaps[w.key]
		if w.guard <= 0 || s.counted {
			continue
		}
		switch s.counted = true; {
		case s.later:
			l.Clashes++
		case s.same:
			l.SameRevision++
		case s.inReach:
			l.Behind++
		}
		if row == nil {
			continue
		}
		switch written, stored, err := b.uidsOf(reader, w, *row); {
		case err != nil:
			return l, err
		case written == "" || stored == "":
		case written == stored:
			l.SameUID++
		default:
			l.OtherUID++
		}
	}
	return l, nil
}

// uidsOf returns the UIDs of the objects that a write puts and that a row holds. Either is empty if it is no object, or
// is encrypted.
func (b *Bench) uidsOf(reader *wal.Reader, w write, row mvcc.Row) (written, stored string, err error) {
	key := b.pool.Key(w.key)
	if w.remove || !kube.IsKey(key) {
		return "", "", nil
	}
	uidOf := func(value []byte) string {
		if o, _ := new(kube.Keyring).Open(key, value); o != nil {
			return string(o.UID)
		}
		return ""
	}
	entry, _ := b.log.At(w.index)
	payload, err := reader.Payload(entry)
	if err != nil {
		return "", "", err
	}
	value, err := b.pool.Value(row)
	return uidOf(wal.DecodeRequest(payload).Writes[w.nth].Value), uidOf(value), err
}

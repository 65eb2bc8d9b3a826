package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// lineageOf holds a db's keys to the compare-and-swaps that the log has on them. A client names the revision that it has
// read, so that much of the time before the log shows in it.
func (b *Bench) lineageOf(im *mvcc.Image) (l evidence.Lineage, err error) {
	live, swaps := map[mvcc.KeyID]mvcc.Row{}, map[mvcc.KeyID][]*write{}
	for _, row := range im.Live(im.Revision()) {
		live[row.Key] = row
	}
	var keys []mvcc.KeyID // in the log's order, which is the fastest to read
	for i := range b.writes.all {
		if w := &b.writes.all[i]; w.guard > 0 {
			if swaps[w.key] == nil {
				keys = append(keys, w.key)
			}
			swaps[w.key] = append(swaps[w.key], w)
		}
	}
	reader := b.log.Reader()
	for _, key := range keys {
		row, held := live[key]
		names := func(after, through etcd.Revision) bool {
			return slices.ContainsFunc(swaps[key], func(w *write) bool { return after < w.guard && w.guard <= through })
		}
		switch {
		case held && names(row.Main, im.Revision()):
			l.Clashes++
		case held && names(row.Main-1, row.Main):
			l.SameRevision++
		case names(0, im.Revision()):
			l.Behind++
		}
		if !held {
			continue
		}
		switch written, stored, err := b.uidsOf(reader, *swaps[key][0], row); {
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

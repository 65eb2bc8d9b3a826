package measure

import (
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// lineageOf holds a db's keys to the first compare-and-swap that the log has on each. A client names the revision that
// it has read, so that much of the time before the log shows in it.
func (b *Bench) lineageOf(im *mvcc.Image) (l evidence.Lineage, err error) {
	live, seen := map[mvcc.KeyID]mvcc.Row{}, map[mvcc.KeyID]bool{}
	for _, row := range im.Live(im.Revision()) {
		live[row.Key] = row
	}
	reader := b.log.Reader()
	for _, w := range b.writes.all {
		if w.guard <= 0 || seen[w.key] {
			continue
		}
		seen[w.key] = true
		row, held := live[w.key]
		if w.guard <= im.Revision() && w.guard != row.Main {
			l.Clashes++
		}
		if !held {
			continue
		}
		ours, theirs, err := b.uidsOf(reader, w, row)
		switch bothKnown := ours != "" && theirs != ""; {
		case err != nil:
			return l, err
		case bothKnown && ours == theirs:
			l.SameUID++
		case bothKnown:
			l.OtherUID++
		case w.guard == row.Main:
			l.SameRevision++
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

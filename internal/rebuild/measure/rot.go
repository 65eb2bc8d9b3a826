package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// mendedRow is a row as the entry at an index wrote it.
type mendedRow struct {
	mvcc.Row
	index etcd.Index
}

// maxMended ends the search for rot in a db that is plainly not the log's. The rest of its rows stay as flaws.
const maxMended = 2000

// findRot returns the true bytes of each row whose own have changed, where the log leaves no doubt of them.
func (au auditor) findRot(im *mvcc.Image, a *audit) (mended []mendedRow, err error) {
	strays := a.strays[:min(len(a.strays), maxMended)]
	for i, s := range slices.Concat(strays, au.overwritten(im, a, strays)) {
		fits, err := au.versionsOf(s)
		if err != nil {
			return nil, err
		}
		// Where another row could stand in that place, only a single changed byte shows this one to be the same row.
		if len(fits) > 1 || i >= len(strays) {
			if fits, err = au.oneByteFrom(s.row, fits); err != nil {
				return nil, err
			}
		}
		if len(fits) == 1 {
			mended = append(mended, fits[0])
		}
	}
	slices.SortFunc(mended, func(a, b mendedRow) int { return a.Place().Compare(b.Place()) })
	return mended, nil
}

// overwritten finds the live rows, besides the strays, that a certain put should have replaced. Such a row is either
// that put's, with other bytes, or an older one in a db that skipped the put.
func (au auditor) overwritten(im *mvcc.Image, a *audit, strays []stray) (found []stray) {
	lastPut := map[mvcc.KeyID]etcd.Index{}
	for _, w := range a.missing {
		if !w.remove && !w.compared {
			lastPut[w.key] = w.index
		}
	}
	for _, s := range strays {
		delete(lastPut, s.row.Key)
	}
	if len(lastPut) == 0 {
		return nil
	}
	for _, row := range im.Live(im.Revision()) {
		if index := lastPut[row.Key]; index != 0 && !au.logged(row) && a.fits(row.Main, index) {
			found = append(found, stray{row, index - 1, index})
		}
	}
	return found
}

// fits reports whether an entry can have made a revision, given the ties on either side.
func (a *audit) fits(revision etcd.Revision, index etcd.Index) bool {
	here := tie{revision: revision, index: index}
	return !slices.ContainsFunc(a.ties, func(t tie) bool {
		return t.revision < revision && t.slack() > here.slack() || t.revision > revision && t.slack() < here.slack()
	})
}

// versionsOf returns the rows that the entries around a stray would have put in its place, with its size and with
// either its key or its value.
func (au auditor) versionsOf(s stray) (fits []mendedRow, err error) {
	reader := au.log.Reader()
	for _, w := range au.between(s.after, s.through) {
		related := w.key == s.row.Key || w.sum == s.row.ValueSum
		if w.remove || w.inherits || !related || w.guard >= s.row.Main {
			continue
		}
		like := s.row
		like.Lease = w.lease
		row, err := au.rowOf(reader, w, like)
		if err != nil {
			return nil, err
		}
		if row.Size == s.row.Size && !slices.ContainsFunc(fits, func(fit mendedRow) bool { return fit.Same(row) }) {
			fits = append(fits, mendedRow{row, w.index})
		}
	}
	return fits, nil
}

// rowOf stores a write's key and value under the numbers of another row.
func (au auditor) rowOf(reader *wal.Reader, w write, like mvcc.Row) (mvcc.Row, error) {
	entry, _ := au.log.At(w.index)
	payload, err := reader.Payload(entry)
	if err != nil {
		return mvcc.Row{}, err
	}
	asked := wal.DecodeRequest(payload).Writes[w.nth]
	return au.pool.Put(like, asked.Key, asked.Value)
}

func (au auditor) oneByteFrom(row mvcc.Row, others []mendedRow) (near []mendedRow, err error) {
	ours, err := au.pool.Read(row)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		theirs, err := au.pool.Read(other.Row)
		if err != nil {
			return nil, err
		}
		changed := 0
		for i := range ours {
			if ours[i] != theirs[i] {
				changed++
			}
		}
		if changed == 1 {
			near = append(near, other)
		}
	}
	return near, nil
}

package measure

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// mendedRow is a row as the entry at an index wrote it.
type mendedRow struct {
	mvcc.Row
	index etcd.Index
	// was is the row that the db has, and shows how much that looks like a damaged copy.
	was   mvcc.Row
	shows likeness
	// guessed is set if the row may as well be from an entry that the log lacks.
	guessed bool
}

// likeness is how much a row must look like damage to a put before it is taken for that put's.
type likeness int

const (
	// anyBytes is for a row that some entry must have written, where only one can have.
	anyBytes likeness = iota
	// oneStretch allows a changed byte, a run of zeros, or garbage as long as a disk sector.
	oneStretch
	// zeroed allows only a sector of zeros. A client may clear a field of a value, but hardly that much and nothing else.
	zeroed
)

const (
	sector = 512
	// mostOfSector allows for the bytes of a damaged sector that happen to be as they were.
	mostOfSector = sector - 32
	// minTelling is the least that a row must hold besides its key for a likeness to tell anything. Short values, such as
	// counters, differ from each other in one byte too.
	minTelling = 48
	// maxMended ends the search for rot in a db that is plainly not the log's. The rest of its rows stay as flaws.
	maxMended = 2000
)

// suspect is a row that no entry writes, and that may be the damaged row of one in its stretch of the log.
type suspect struct {
	stray
	needs likeness
	// inLog is set if a count of revisions, or a later tie, places it among those entries.
	inLog bool
}

// findRot returns the true bytes of each row whose own have changed, where the log leaves no doubt of them.
func (au auditor) findRot(ctx context.Context, im *mvcc.Image, a *audit) (mended []mendedRow, err error) {
	var suspects []suspect
	for _, s := range a.strays[:min(len(a.strays), maxMended)] {
		suspects = append(suspects, suspect{s, anyBytes, true})
	}
	outer, err := au.onFringes(ctx, im, a)
	if err != nil {
		return nil, err
	}
	suspects = slices.Concat(suspects, au.overwritten(im, a), outer)
	done := map[mvcc.RevKey]bool{}
	for _, s := range suspects[:min(len(suspects), maxMended)] {
		fits, err := au.versionsOf(s.stray)
		if err != nil {
			return nil, err
		}
		if len(fits) > 1 {
			s.needs = max(s.needs, oneStretch)
		}
		if fits, err = au.alike(s, fits); err != nil {
			return nil, err
		}
		if len(fits) == 1 && !done[s.row.RevKey()] {
			mended, done[s.row.RevKey()] = append(mended, fits[0]), true
		}
	}
	slices.SortFunc(mended, func(a, b mendedRow) int { return a.RevKey().Compare(b.RevKey()) })
	return mended, nil
}

// overwritten finds the live rows that a certain put should have replaced. Such a row is either that put's, with other
// bytes, or an older one in a db that skipped the put.
func (au auditor) overwritten(im *mvcc.Image, a *audit) (found []suspect) {
	lastPut := map[mvcc.KeyID]etcd.Index{}
	for _, w := range a.missing {
		if !w.remove && !w.compared {
			lastPut[w.key] = w.index
		}
	}
	if len(lastPut) == 0 {
		return nil
	}
	live := mvcc.CurrentOf(au.pool, im.Rows)
	defer live.Free()
	for row := range live.All {
		if index := lastPut[row.Key]; index != 0 && len(found) < maxMended && !au.logged(*row) && a.fits(row.Main, index) {
			found = append(found, suspect{stray: stray{*row, index - 1, index}, needs: oneStretch})
		}
	}
	return found
}

// fits reports whether an entry can have made a revision, given the ties on either side.
func (a *audit) fits(revision etcd.Revision, index etcd.Index) bool {
	here := tie{revision: revision, index: index}
	before := sort.Search(len(a.ties), func(i int) bool { return a.ties[i].revision >= revision }) - 1
	after := sort.Search(len(a.ties), func(i int) bool { return a.ties[i].revision > revision })
	return (before < 0 || a.ties[before].slack() <= here.slack()) && (after == len(a.ties) || here.slack() <= a.ties[after].slack())
}

// versionsOf returns the rows that the entries around a stray would have put in its place, with its size and with
// either its key or its value.
func (au auditor) versionsOf(s stray) (fits []mendedRow, err error) {
	reader := au.log.Reader()
	for _, w := range au.between(s.after, s.through) {
		related := w.key == s.row.Key || w.sum == s.row.ValueSum
		compareFails := w.guard >= s.row.Main || w.guard == 0 && s.row.Version != 1
		if w.remove || w.inherits || !related || compareFails {
			continue
		}
		like := s.row
		like.Lease = w.lease
		row, err := au.rowOf(reader, w, like)
		if err != nil {
			return nil, err
		}
		if row.Size == s.row.Size && !slices.ContainsFunc(fits, func(fit mendedRow) bool { return fit.Same(row) }) {
			fits = append(fits, mendedRow{Row: row, index: w.index, was: s.row})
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

// alike keeps the rows of which a suspect looks like a damaged copy.
func (au auditor) alike(s suspect, others []mendedRow) (kept []mendedRow, err error) {
	if len(others) == 0 {
		return nil, nil
	}
	damaged, err := au.pool.Read(s.row)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		sound, err := au.pool.Read(other.Row)
		if err != nil {
			return nil, err
		}
		// Two keys that differ in one byte are common, and so are two with one value.
		other.shows = likenessOf(damaged, sound)
		if other.shows >= oneStretch && (other.Key == s.row.Key || s.inLog) || s.inLog && len(others) == 1 {
			other.guessed = other.shows < s.needs
			kept = append(kept, other)
		}
	}
	return kept, nil
}

// likenessOf compares two rows of one size.
func likenessOf(damaged, sound []byte) likeness {
	first, last, changed := 0, 0, 0
	for i := range sound {
		if damaged[i] != sound[i] {
			if changed++; changed == 1 {
				first = i
			}
			last = i
		}
	}
	stretch := damaged[first : last+1]
	// Garbage changes nearly every byte of a sector. Two encrypted values differ like that too, but from end to end.
	garbage := changed > mostOfSector && 2*changed > len(stretch) && len(sound)-len(stretch) >= sector
	switch zeros := len(bytes.Trim(stretch, "\x00")) == 0; {
	case zeros && len(stretch) > mostOfSector:
		return zeroed
	case changed == 1 || zeros || garbage:
		return oneStretch
	}
	return anyBytes
}

package measure

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// strays finds the rows, after a firm tie and with no gap in the log around them, that no entry writes.
func (au auditor) strays(im *mvcc.Image, a *audit, index etcd.Index) (strays []stray) {
	for i, t := range a.ties {
		next := tie{revision: im.Revision() + 1, index: index + 1, held: true}
		if i+1 < len(a.ties) {
			next = a.ties[i+1]
		}
		if !t.firm || !t.held {
			continue
		}
		if !next.held || !unbroken(au.runs, t.index, next.index-1) {
			// A row of any later revision may be from the gap, but for the very next if the log shows what made that.
			if by, known := au.nextRevision(im, a, t); known {
				next = tie{revision: min(t.revision+2, next.revision), index: by + 1}
			} else {
				next = tie{revision: t.revision + 1, index: t.index + 1}
			}
		}
		for _, row := range im.Rows[mvcc.Search(im.Rows, mvcc.RevKey{Main: t.revision}):] {
			if row.Main >= next.revision {
				break
			}
			switch {
			case au.logged(row) && !au.leaseRotted(im, row):
			case row.Main == t.revision:
				strays = memory.Append(strays, stray{row, t.index - 1, t.index})
			default:
				strays = memory.Append(strays, stray{row, t.index, next.index - 1})
			}
		}
	}
	return strays
}

// nextRevision returns the entry that made the revision after a tie's, if the next write in the log cannot have failed.
func (au auditor) nextRevision(im *mvcc.Image, a *audit, t tie) (by etcd.Index, known bool) {
	rest := au.log.Between(t.index, a.open.run.Last)
	at := slices.IndexFunc(rest, func(e wal.Entry) bool { return e.Op.Writes() })
	if at < 0 || t.revision < im.Compacted() || !unbroken(au.runs, t.index, rest[at].Index) {
		return 0, false
	}
	holds := func(w write) bool {
		for _, row := range slices.Backward(mvcc.Through(im.Rows, t.revision)) {
			if row.Key == w.key {
				return !row.Tombstone && row.Main == w.guard
			}
		}
		return false
	}
	for _, w := range au.between(t.index, rest[at].Index) {
		if !w.remove && a.open.admits(&w) && (!w.compared || w.guard > 0 && holds(w)) {
			return w.index, true
		}
	}
	return 0, false
}

// leaseRotted reports whether a row has a lease that does not exist, and its only writer names another.
func (au auditor) leaseRotted(im *mvcc.Image, row mvcc.Row) bool {
	if row.Lease == 0 || im.HasLease(row.Lease) || au.revoked[row.Lease] {
		return false
	}
	at, found := au.onlyWriter(row, noGuard)
	return found && au.all[at].lease != 0 && au.all[at].lease != row.Lease
}

// missingWrites finds the writes that cannot have failed, and that the db does not show: a key's last write where that
// is certain, and a compare-and-swap on the very revision that the key still has. For a db beyond the log's end, it can
// judge only the keys that nothing has changed since.
func (au auditor) missingWrites(im *mvcc.Image, a *audit) (missing []write) {
	if a.open.run.First == 0 {
		return nil
	}
	live := mvcc.CurrentOf(au.pool, im.Rows)
	defer live.Free()
	var lastRevoke etcd.Index
	for _, ev := range au.events {
		if ev.op == wal.OpRevoke && ev.index <= a.open.run.Last {
			lastRevoke = ev.index
		}
	}
	writtenLater, found := memory.Table[bool](len(au.marks)), map[mvcc.KeyID]int{}
	defer memory.Free(writtenLater)
	var ranges wal.Ranges
	for _, w := range slices.Backward(au.between(a.open.run.First-1, a.open.run.Last)) {
		if w.ranged {
			ranges.Add(au.span(&w))
			continue
		}
		row, last := live.Row(w.key), !writtenLater[w.key]
		writtenLater[w.key] = true
		// A create leaves the key there even if it fails, though perhaps under a lease.
		leavesKey := !w.remove && (!w.compared || w.guard == 0 && w.index > lastRevoke)
		var unmet bool
		switch {
		case !a.open.admits(&w):
		case row != nil && w.guard == row.Main:
			unmet = a.madeBefore(row.Main, w.index)
		case !a.covered && (row == nil || !a.madeBefore(row.Main, w.index)):
		case row != nil:
			unmet = last && !w.compared && (w.remove || row.ValueSum != w.sum)
		case last && leavesKey:
			unmet = !ranges.Covers(au.pool.Key(w.key))
		}
		if at, again := found[w.key]; unmet && again {
			missing[at] = w
		} else if unmet {
			found[w.key], missing = len(missing), memory.Append(missing, w)
		}
	}
	slices.SortFunc(missing, func(x, y write) int { return cmp.Or(cmp.Compare(x.index, y.index), cmp.Compare(x.nth, y.nth)) })
	return missing
}

// madeBefore reports whether a revision is shown to be older than an entry. A client may compare with one yet to come.
func (a *audit) madeBefore(revision etcd.Revision, index etcd.Index) bool {
	at := sort.Search(len(a.firm), func(i int) bool { return a.ties[a.firm[i]].revision >= revision })
	return at < len(a.firm) && a.ties[a.firm[at]].index < index
}

// overtaking is for a db that no row places in the log. It finds the compare-and-swaps on revisions that the db cannot
// have reached by then, even if every entry since its index made one. One alone may be a client's guess.
func (au auditor) overtaking(im *mvcc.Image, index etcd.Index) (found []write) {
	// The run that holds the index, or else the last one before it.
	at := sort.Search(len(au.runs), func(i int) bool { return au.runs[i].First > index+1 }) - 1
	if at < 0 {
		return nil
	}
	reach, counted := im.Revision(), index
	for _, w := range au.between(au.runs[at].First-1, au.runs[at].Last) {
		if w.index > counted {
			reach, counted = reach+1, w.index
		}
		if w.guard > reach+1 && (len(found) == 0 || w.guard != found[len(found)-1].guard) {
			found = memory.Append(found, w)
		}
	}
	if len(found) < 2 {
		return nil
	}
	return found
}

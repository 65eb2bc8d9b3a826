package rebuild

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// audit is what the log says of a db without a replay. A production log has lost its start, so there is often no
// earlier state to replay from. But each row must still be some entry's put, in the log's order, and each key must end
// as the last unconditional write to it says.
type audit struct {
	// matches ties revisions to the entries that made them, newest first.
	matches []match
	// strays are rows that the log should hold and does not.
	strays []stray
	// broken lists unconditional writes that the db does not show, newest first.
	broken []offer
	// alien is set when the log covers the db's last entries and holds none of its last rows.
	alien bool
	// early is set when the db's last rows come from entries past its consistent index.
	early bool
	// tied is set when the db's last put is in the log, where it should be.
	tied bool
	calm calm
	run  etcd.Span
}

type match struct {
	revision etcd.Revision
	index    etcd.Index
	// exact is set when no other entry can have made the revision.
	exact, certain bool
}

type stray struct {
	row mvcc.Row
	// The entry that made the row is in (after, through].
	after, through etcd.Index
	// below counts the matches above it, and so says whether any lies below.
	below int
}

// maxStrays ends the audit of a db that is plainly not the log's.
const maxStrays = 2000

// recent is how many of a db's last rows decide whether it belongs to a log.
const recent = 8

func (e *engine) audit(c *dbCopy) audit {
	a := e.align(c.image, c.index)
	last := lastPuts(c.image.Rows)
	a.tied = len(last) > 0 && len(a.matches) > 0 && a.matches[0].revision == last[0].Main
	if len(last) > 0 && !a.tied {
		later := e.align(c.image, e.log.Last().Index)
		found := e.offers.matching(last[0])
		if n := len(last); len(found) > 0 && e.offers.all[found[0]].index > c.index && len(later.matches) >= n &&
			later.matches[n-1].revision == last[n-1].Main && (n == recent || c.index >= e.log.First()-1) {
			later.early, later.tied = true, true
			return later
		}
	}
	if a.run.Last != c.index {
		return a
	}
	if len(c.holes) == 0 {
		a.broken = e.unmetWrites(c.image, a)
	}
	writes := 0
	for _, f := range e.offers.between(a.run.First-1, c.index) {
		if !f.remove && (a.calm.certain(&f) || len(c.holes) == 0 && len(last) == recent && a.calm.at(f.index)) {
			writes++
		}
	}
	a.alien = writes >= 4*recent && len(last) > 0 && !slices.ContainsFunc(last, e.offers.explains) && (len(a.broken) > 0 || !e.owns(c))
	return a
}

// lastPuts returns the newest put of each of the last few revisions.
func lastPuts(rows []mvcc.Row) []mvcc.Row {
	var out []mvcc.Row
	for i := len(rows) - 1; i >= 0 && len(out) < recent; i-- {
		if row := rows[i]; !row.Tombstone && !row.Bump() && (len(out) == 0 || out[len(out)-1].Main != row.Main) {
			out = append(out, row)
		}
	}
	return out
}

// align walks the rows and the log backwards from an index, and gives each revision the latest entry that fits.
func (e *engine) align(im *mvcc.Image, from etcd.Index) audit {
	var a audit
	runs := e.log.Runs()
	for _, run := range runs {
		if run.First <= from {
			a.run = etcd.Span{First: run.First, Last: min(run.Last, from)}
		}
	}
	if a.run.First == 0 {
		return a
	}
	a.calm = e.offers.calm(im, a.run)
	cursor := match{revision: im.Revision() + 1, index: from + 1, exact: a.run.Last == from}
	for i, row := range slices.Backward(im.Rows) {
		// An entry makes one revision at most.
		distance := etcd.Index(cursor.revision - row.Main)
		if distance >= cursor.index || cursor.index-distance < e.log.First() || len(a.strays) == maxStrays && a.run.Last == from {
			break
		}
		if row.Tombstone || row.Bump() {
			continue
		}
		through := cursor.index - distance
		found := e.offers.matching(row)
		n := sort.Search(len(found), func(i int) bool { return e.offers.all[found[i]].index > through })
		switch {
		case !e.offers.explains(row), len(found) == 1 && n == 1 && !e.offers.inherited[row.Key] && e.leaseRotted(im, row, found[0]):
			a.strays = append(a.strays, stray{row: row, through: through, below: len(a.matches)})
		case n > 0 && distance > 0 && !e.offers.inherited[row.Key]:
			f := &e.offers.all[found[n-1]]
			// The row's own entry may be in a gap, and this one only look like it.
			if wal.Missing(runs, etcd.Span{First: f.index, Last: through}) != nil && !e.leadsUpTo(lastPuts(im.Rows[:i]), f.index) {
				continue
			}
			certain := f.index >= a.run.First && a.calm.certain(f)
			cursor = match{row.Main, f.index, len(found) == 1 || certain && cursor.exact && row.Main >= im.Compacted(), certain}
			a.matches = append(a.matches, cursor)
		}
	}
	a.strays = e.withinLog(a)
	return a
}

// leadsUpTo reports whether the log holds these rows, newest first, at or before an index.
func (e *engine) leadsUpTo(rows []mvcc.Row, index etcd.Index) bool {
	return !slices.ContainsFunc(rows, func(row mvcc.Row) bool {
		found := e.offers.matching(row)
		return len(found) == 0 || e.offers.all[found[0]].index > index
	})
}

func (e *engine) leaseRotted(im *mvcc.Image, row mvcc.Row, at int32) bool {
	return e.offers.all[at].lease != row.Lease && row.Lease != 0 && e.offers.all[at].lease != 0 && !im.HasLease(row.Lease)
}

// withinLog keeps the strays whose entries must be among those that the log still holds.
func (e *engine) withinLog(a audit) []stray {
	var out []stray
	runs := e.log.Runs()
	for _, s := range a.strays {
		below := a.matches[s.below:]
		if len(below) > 0 && below[0].revision == s.row.Main {
			s.after, s.through = below[0].index-1, below[0].index
		} else if len(below) > 1 || len(below) == 1 && below[0].certain {
			// A match can be later than the truth, never earlier, so the window opens at one that is exact.
			s.after = below[max(0, slices.IndexFunc(below, func(m match) bool { return m.exact }))].index
		} else if s.after = a.run.First - 1; !e.certainlyAfter(a, s) && !e.certainlyRewritten(a, s) {
			continue
		}
		if len(wal.Missing(runs, etcd.Span{First: s.after + 1, Last: s.through})) == 0 && e.lastForced(s.after, s.through) == 0 {
			out = append(out, s)
		}
	}
	return out
}

// lastForced is the last index in (after, through] at which a db may hold writes that the log has dropped, or 0.
func (e *engine) lastForced(after, through etcd.Index) (last etcd.Index) {
	for _, index := range e.forced {
		if after < index && index <= through {
			last = max(last, index)
		}
	}
	return last
}

// certainlyAfter reports whether enough unconditional puts precede a stray's upper neighbour to put it inside the log.
func (e *engine) certainlyAfter(a audit, s stray) bool {
	if s.below == 0 || !a.matches[s.below-1].exact {
		return false
	}
	upper := a.matches[s.below-1]
	made, last := etcd.Revision(0), etcd.Index(0)
	for _, f := range e.offers.between(a.run.First-1, upper.index-1) {
		if !f.remove && f.index != last && a.calm.certain(&f) {
			if made, last = made+1, f.index; upper.revision-made <= s.row.Main {
				return true
			}
		}
	}
	return false
}

// certainlyRewritten reports whether an unconditional put of the stray's key comes before its upper neighbour. Had the
// stray been older than the log, that put would have made a later row, which would have been matched to it.
func (e *engine) certainlyRewritten(a audit, s stray) bool {
	return s.below > 0 && slices.ContainsFunc(e.offers.between(a.run.First-1, s.through), func(f offer) bool {
		return f.key == s.row.Key && !f.remove && a.calm.certain(&f) && len(e.offers.matching(mvcc.Row{Key: f.key, ValueSum: f.sum})) == 1
	})
}

// maxRanges bounds the work of unmetWrites, which tests each key against each later delete of a range.
const maxRanges = 2000

// unmetWrites finds keys whose last write in the log is unconditional and is not what the db holds.
func (e *engine) unmetWrites(im *mvcc.Image, a audit) []offer {
	live := make([]*mvcc.Row, e.pool.Len())
	for i, row := range im.Rows {
		if live[row.Key] = &im.Rows[i]; row.Tombstone {
			live[row.Key] = nil
		}
	}
	settled := make([]bool, len(live))
	var ranges []wal.Write
	var broken []offer
	for _, f := range slices.Backward(e.offers.between(max(a.run.First-1, e.lastForced(0, a.run.Last)), a.run.Last)) {
		if f.end != nil {
			if ranges = append(ranges, wal.Write{Key: e.pool.Key(f.key), End: f.end}); len(ranges) > maxRanges {
				break
			}
			continue
		}
		if settled[f.key] {
			continue
		}
		settled[f.key] = true
		switch row := live[f.key]; {
		case !a.calm.certain(&f), f.remove && row == nil, !f.remove && row != nil && row.ValueSum == f.sum:
		case row == nil && slices.ContainsFunc(ranges, func(w wal.Write) bool { return w.Covers(e.pool.Key(f.key)) }):
		default:
			broken = append(broken, f)
		}
	}
	return broken
}

// mendStrays rewrites each stray row from the one entry that can have made it, and returns the rows it mended.
func (e *engine) mendStrays(c *dbCopy) ([]mvcc.Row, error) {
	var mended []mvcc.Row
	reader := e.log.Reader()
	for _, s := range slices.Backward(c.audit.strays) {
		var fits []mvcc.Row
		for _, f := range e.offers.between(s.after, s.through) {
			if f.remove || f.inheriting || f.key != s.row.Key && f.sum != s.row.ValueSum {
				continue
			}
			entry, _ := e.log.At(f.index)
			payload, err := reader.Payload(entry)
			if err != nil {
				return nil, err
			}
			w, like := wal.DecodeRequest(payload).Writes[f.nth], s.row
			like.Lease = f.lease
			row, err := e.pool.Put(like, w.Key, w.Value)
			if err != nil {
				return nil, err
			}
			near, err := e.near(row, s.row)
			if err != nil {
				return nil, err
			}
			if near && !slices.ContainsFunc(fits, row.Same) {
				fits = append(fits, row)
			}
		}
		if len(fits) == 1 {
			mended = append(mended, fits[0])
		}
	}
	return mended, nil
}

// near reports whether b looks like a with some bytes rotted: one stretch changed, and to nothing that a client wrote.
// Two values of one key differ in the same way, so this only chooses among entries that are in the right place.
func (e *engine) near(a, b mvcc.Row) (bool, error) {
	if a.Size != b.Size {
		return false, nil
	}
	x, err := e.pool.Read(a)
	y, err2 := e.pool.Read(b)
	if err = cmp.Or(err, err2); err != nil {
		return false, err
	}
	first, last := -1, 0
	for i := range x {
		if x[i] != y[i] {
			if last = i; first < 0 {
				first = i
			}
		}
	}
	return first == last || last-first >= 64 || source.IsZero(y[max(first, 0):last+1]), nil
}

// rewind makes the db as it was just after an entry that the log still holds, so that the rest can be replayed.
// The key bucket keeps its history back to the compact revision; leases are put back from the log.
func (e *engine) rewind(c *dbCopy) *base {
	a, im := c.audit, c.image
	if len(c.lost) > 0 || a.alien {
		return nil
	}
	var anchor match
	for _, m := range a.matches {
		if m.exact && m.revision >= im.Compacted() && m.index >= a.run.First && a.calm.at(m.index) {
			anchor = m
		}
	}
	next := mvcc.Place{Main: anchor.revision + 1}
	if anchor.index == 0 || len(a.broken) > 0 && a.broken[len(a.broken)-1].index <= anchor.index ||
		len(a.strays) > 0 && a.strays[len(a.strays)-1].row.Main <= anchor.revision {
		return nil
	}
	for _, h := range c.holes {
		// A hole that starts in the anchor's own revision may hide more of that revision.
		if h.After.Compare(next) < 0 && (h.After.Main < anchor.revision || len(e.offers.between(anchor.index-1, anchor.index)) > 1) {
			return nil
		}
	}
	past := im.Clone()
	past.Rows = mvcc.Through(im.Rows, anchor.revision)
	delete(past.Buckets, mvcc.AlarmBucket)
	used, seen := map[int64]bool{}, map[int64]bool{}
	for _, row := range im.Rows[len(past.Rows):] {
		used[row.Lease] = true
	}
	// A revoke does not show that its lease was there, since it may be a repeat. The lease's rows do, or the log before it.
	before, unknown := map[int64]wal.Op{}, map[int64]etcd.Index{}
	for _, ev := range e.offers.events {
		if ev.index < a.run.First || ev.index > a.run.Last || ev.op != wal.OpGrant && ev.op != wal.OpRevoke || seen[ev.lease] {
			continue
		}
		if ev.index <= anchor.index {
			before[ev.lease] = ev.op
			continue
		}
		last, known := before[ev.lease]
		switch seen[ev.lease] = true; {
		case ev.op == wal.OpGrant:
			past.Forget(ev.lease)
		case past.HasLease(ev.lease):
		case used[ev.lease] || len(c.holes) > 0 && last == wal.OpGrant:
			past.Grant(ev.lease, 60) // the log revokes it again, so its TTL does not matter
		case len(c.holes) > 0 && (!known || im.AuthEnabled()):
			unknown[ev.lease] = ev.index
		}
	}
	for _, row := range past.Live(anchor.revision) {
		if seen[row.Lease] && !past.HasLease(row.Lease) {
			past.Grant(row.Lease, 60)
		}
	}
	// Whether a put under such a lease was carried out may show only in a hole.
	if len(unknown) > 0 && slices.ContainsFunc(e.offers.between(anchor.index, a.run.Last), func(f offer) bool {
		return f.index < unknown[f.lease] && !past.HasLease(f.lease)
	}) {
		return nil
	}
	return &base{image: past, index: anchor.index, origin: c, rewound: true}
}

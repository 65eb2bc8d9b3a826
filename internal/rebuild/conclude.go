package rebuild

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// conclude fills in the proof and returns the state asked for.
func (e *engine) conclude(l *line) (*mvcc.Image, error) {
	p := &e.proof
	if why := e.unjoined(l); why != "" && e.opts.Trust == "" {
		p.Conflict = why
		return nil, nil
	} else if why != "" {
		e.lose(UnprovenLoss, "%s", why)
	}
	at := l.point
	if chosen := e.opts.At; at == nil && chosen != (Point{}) && !chosen.OrLater {
		if at = e.truncate(l); at == nil {
			return nil, e.unreachable(l)
		}
	} else if at == nil {
		l.keep()
		at = l.point
		e.checkEnd(l.index)
		e.checkRevisions(l)
	}
	p.Losses = slices.Concat(l.losses[:at.losses], p.Losses)
	for _, d := range l.doubts {
		if d.index <= at.index && d.forced {
			e.lose(UnprovenLoss, "writes may be missing at entry %d: %s", d.index, d.why)
		} else if d.index <= at.index {
			e.lose(UnprovenLoss, "entry %d is refused on replay, but the etcd that wrote the log may have carried it out: %s", d.index, d.why)
		}
	}
	e.checkDissent(l)
	e.publishVerdicts(l)
	im := at.image
	p.Index, p.Term, p.Base = at.index, e.termAt(at.index, im), at.from.String()
	p.Replayed = etcd.Span{First: at.from.index + 1, Last: at.index}
	e.completeCluster(im)
	im.Stamp(p.Index, p.Term, im.ClusterVersion())
	p.Summary, p.Version, p.Trail, p.Parts = im.Summary(), im.ClusterVersion(), thin(l.trail), im.Parts()
	p.Best, p.Why = e.best(l)
	return im, nil
}

// unjoined enforces that a db from outside and a log are joined only on evidence that they share a history.
func (e *engine) unjoined(l *line) string {
	c := l.root.origin
	if c == nil || e.owns(c) || l.index == c.index || c.audit.tied || e.offers == nil {
		return ""
	}
	for other, r := range l.verdicts {
		if _, equal, _ := clashes(c.image.Rows, other.image.Rows); e.owns(other) && (equal > 0 || r.State == Verified) {
			return ""
		}
	}
	return fmt.Sprintf("%s and the log of %s cannot be shown to share a history: they have no write in common", c, e.holders[0].Name)
}

// checkRevisions is the last net: no db may be ahead of the result, unless it has diverged at an index that the result holds.
func (e *engine) checkRevisions(l *line) {
	for _, c := range e.copies {
		r := l.verdicts[c]
		if n := len(c.image.Rows); r != nil && (r.State != Diverged || c.index > l.index) && n > 0 && c.image.Rows[n-1].Main > l.now.Revision {
			e.lose(TailLoss, "%s holds revision %d, but the result reaches only %d", c, c.image.Rows[n-1].Main, l.now.Revision)
		}
	}
}

// checkDissent records the rows that rest on one db's word, where a damaged db holds other bytes. That one has no vote,
// since the damage may have changed them, but the fault may as well be the other's.
func (e *engine) checkDissent(l *line) {
	origin := l.root.origin
	if origin == nil || origin.source.Name == e.opts.Trust {
		return
	}
	for _, c := range e.copies {
		if r := l.verdicts[c]; r == nil || r.State != Damaged || c.source == origin.source {
			continue
		}
		rows, _, _ := clashes(l.root.image.Rows, c.image.Rows)
		var keys []string
		for _, row := range rows {
			if !e.vouchedFor(row, origin) {
				keys = append(keys, string(e.pool.Key(row.Key)))
			}
		}
		if slices.Sort(keys); keys != nil {
			loss := Lossf(UnprovenLoss, "%s and what is left of %s hold different bytes, and only another source or --trust can say which is right", origin, c)
			loss.Keys = slices.Compact(keys)
			e.proof.Losses = append(e.proof.Losses, loss)
		}
	}
}

// vouchedFor reports whether the log, a backup or a second member holds a row of a db.
func (e *engine) vouchedFor(row mvcc.Row, of *dbCopy) bool {
	return e.offers != nil && e.offers.explains(row) || slices.ContainsFunc(e.copies, func(c *dbCopy) bool {
		return (c.checksummed || c.isPeerOf(of)) && holds(c.image, row)
	})
}

// truncate reaches a revision without the log, from a db that still has the history since then.
func (e *engine) truncate(l *line) *point {
	rev := e.opts.At.Revision
	for _, c := range e.copies {
		if r := l.verdicts[c]; rev != 0 && r != nil && r.agrees() && c.image.CheckRevision(rev) == nil {
			im := c.image.Clone()
			im.Rows = mvcc.Through(im.Rows, rev)
			im.AdoptOrphans(rev)
			e.note("revision %d comes from the history in %s. Keys are as they were then; leases, users and members are as of revision %d", rev, c, c.image.Revision())
			return &point{image: im, index: c.index, from: &base{index: c.index, origin: c}}
		}
	}
	return nil
}

func (e *engine) unreachable(l *line) error {
	var reach []string
	for _, s := range l.stretches {
		reach = append(reach, fmt.Sprintf("  revisions %d to %d (indices %d to %d)", s.first.Revision, s.last.Revision, s.first.Index, s.last.Index))
	}
	for _, c := range e.copies {
		if r, from := l.verdicts[c], max(c.image.Compacted(), 1); r != nil && r.agrees() && from < l.stretches[0].first.Revision {
			reach = append(reach, fmt.Sprintf("  revisions %d to %d, from the history in %s", from, c.image.Revision(), c))
		}
	}
	what := fmt.Sprintf("index %d", e.opts.At.Index)
	if e.opts.At.Revision != 0 {
		what = fmt.Sprintf("revision %d", e.opts.At.Revision)
	}
	return fail.New("%s cannot be reached from these sources", what).Because("These points can:").Because(reach...).
		Because("An earlier point needs a backup from before it, and a WAL that reaches back to that backup.")
}

func (e *engine) termAt(index etcd.Index, im *mvcc.Image) uint64 {
	if entry, ok := e.log.At(index); ok {
		return entry.Term
	}
	if im.Index() == index && im.Term() != 0 {
		return im.Term()
	}
	term := uint64(1)
	if before := e.log.Between(0, index); len(before) > 0 {
		term = before[len(before)-1].Term
	}
	for _, s := range e.sources {
		if snap := s.NewestSnap(index); snap != nil {
			term = max(term, snap.Term)
		}
	}
	return term
}

// completeCluster takes the members and version from a raft snapshot when a salvage or a gap has lost them.
func (e *engine) completeCluster(im *mvcc.Image) {
	for _, s := range e.sources {
		if snap := s.NewestSnap(maxIndex); snap != nil && !e.excluded[s] {
			v2, _ := snap.Store.Contents() // what does not decode stays empty
			if len(im.Membership().Members) == 0 {
				im.SetMembership(v2.Membership)
			}
			if !im.ClusterVersion().Known() && v2.Version.Known() {
				im.SetClusterVersion(v2.Version)
			}
		}
	}
}

// best names the source that is furthest ahead among those that are not wrong.
func (e *engine) best(l *line) (name, why string) {
	wrong := func(s *source.Contents) bool {
		v, _ := e.proof.Verdict(s.Name, source.DBName)
		return e.excluded[s] || v.State.Wrong()
	}
	candidates := slices.DeleteFunc(slices.Clone(e.sources), wrong)
	if len(candidates) == 0 {
		candidates = e.sources
	}
	reach := func(s *source.Contents) (end Position, applied etcd.Index) {
		if s.DB != nil && s.DB.Whole() {
			applied = s.DB.Index()
		}
		if end = (Position{e.termAt(applied, l.root.image), applied}); s.Log != nil && EndOf(s.Log).Index >= applied {
			end = EndOf(s.Log)
		}
		return end, applied
	}
	winner := slices.MaxFunc(candidates, func(a, b *source.Contents) int {
		endA, appliedA := reach(a)
		endB, appliedB := reach(b)
		return cmp.Or(endA.Compare(endB), cmp.Compare(appliedA, appliedB))
	})
	end, _ := reach(winner)
	if len(e.sources) == 1 {
		return winner.Name, "it is the only source"
	}
	var others []string
	for _, s := range e.sources {
		switch other, _ := reach(s); {
		case s == winner:
		case wrong(s):
			others = append(others, s.Name+" holds wrong data")
		default:
			others = append(others, fmt.Sprintf("%s reaches %d", s.Name, other.Index))
		}
	}
	return winner.Name, fmt.Sprintf("it reaches index %d at term %d; %s", end.Index, end.Term, strings.Join(others, ", "))
}

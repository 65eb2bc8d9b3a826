package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A production log has lost its start, and the db is compacted far past that, so most of the log has no state to be
// replayed onto. Yet each entry makes one revision or none, and three kinds of evidence say which:
//
//   - count: between two known revisions, just so many entries made one;
//   - link: a row, or a later transaction's compare, holds a revision that only one entry can have made;
//   - simulate: once a key's state is known, so is the outcome of a compare on it.
//
// Each feeds the others, so they run until nothing changes. A step that stays open is never reported as a version.

// solver decides the steps of one unbroken stretch of the log.
type solver struct {
	*builder
	steps []step
	// onKey lists the steps that ask to write each key by name.
	onKey map[mvcc.KeyID][]int
	// floor is a revision that the store had reached before the stretch. Across a gap, nothing else puts the steps
	// after the versions that came before them.
	floor etcd.Revision
	// trustCompares takes the compares of an API server's steps at their word.
	trustCompares          bool
	narrowed, contradicted bool
}

const (
	maxRounds = 40
	// maxLookBack bounds the search for the step that made a revision.
	maxLookBack = 64
	// staleReads is how many ever later revisions of one key an API server can compare against before one of them must
	// have been made within the log. It reads the current one as soon as it has lost.
	staleReads = 8
)

func (b *builder) inferAround(ctx context.Context, replayed []measure.Replay) error {
	var covered []etcd.Span
	for _, r := range replayed {
		covered = append(covered, etcd.Span{First: r.From.Index + 1, Last: r.To.Index})
	}
	floor := etcd.Revision(1)
	for _, present := range b.log.Runs() {
		for _, indices := range wal.Missing(covered, present) {
			steps, err := b.readSteps(ctx, indices)
			if err != nil {
				return err
			}
			for index, rev := range b.marks {
				if index < indices.First {
					floor = max(floor, rev.lo)
				}
			}
			s := &solver{builder: b, steps: steps, onKey: map[mvcc.KeyID][]int{}, floor: floor}
			for i, st := range steps {
				for _, w := range st.writes {
					if on := s.onKey[w.key]; len(w.end) == 0 && (len(on) == 0 || on[len(on)-1] != i) {
						s.onKey[w.key] = append(on, i)
					}
				}
			}
			if !s.solve(true) && !s.solve(false) {
				s.reset()
				b.Notes = append(b.Notes, fmt.Sprintf("Entries %s of the log do not fit the revisions in the db, "+
					"so nothing is taken from them.", indices))
			}
			s.publish()
			floor = steps[len(steps)-1].lo
		}
	}
	return nil
}

func (s *solver) reset() {
	for i := range s.steps {
		st := &s.steps[i]
		st.fate, st.lo, st.hi = open, s.floor, unbounded
		deletesAbsentKey := st.form == swap && st.compare == 0 && st.writes[0].remove
		if st.form == mark || deletesAbsentKey {
			st.fate = failed
		}
	}
}

// solve reports whether the evidence is free of contradiction.
func (s *solver) solve(trustCompares bool) bool {
	s.reset()
	s.trustCompares, s.narrowed, s.contradicted = trustCompares, true, false
	for i, st := range s.steps {
		if rev, ok := s.marks[st.index]; ok && st.form == mark && i > 0 {
			s.bound(i, rev.lo, rev.hi)
		} else if trustCompares && st.fromAPIServer {
			s.bound(i-1, st.compare, unbounded)
		}
	}
	if trustCompares {
		s.linkCreates()
	}
	for round := 0; s.narrowed && !s.contradicted && round < maxRounds; round++ {
		s.narrowed = false
		for _, pass := range []func(){s.linkRows, s.linkCompares, s.simulate} {
			s.count()
			pass()
		}
	}
	s.count()
	return !s.contradicted
}

func (s *solver) bound(i int, lo, hi etcd.Revision) {
	st := &s.steps[i]
	if hi > unbounded/2 {
		hi = unbounded
	}
	if lo > st.lo || hi < st.hi {
		st.lo, st.hi, s.narrowed = max(st.lo, lo), min(st.hi, hi), true
		s.contradicted = s.contradicted || st.lo > st.hi
	}
}

func (s *solver) decide(i int, f fate) {
	if st := &s.steps[i]; st.fate == open {
		st.fate, s.narrowed = f, true
	} else if st.fate != f {
		s.contradicted = true
	}
}

func (s *solver) pin(i int, rev etcd.Revision) {
	s.decide(i, made)
	s.bound(i, rev, rev)
}

// gain is the least and the most that a step adds to the revision.
func (s *step) gain() (least, most etcd.Revision) {
	switch s.fate {
	case made:
		return 1, 1
	case failed:
		return 0, 0
	default:
		return 0, 1
	}
}

func (s *solver) count() {
	for i := 1; i < len(s.steps); i++ {
		least, most := s.steps[i].gain()
		s.bound(i, s.steps[i-1].lo+least, s.steps[i-1].hi+most)
	}
	for i := len(s.steps) - 1; i > 0; i-- {
		least, most := s.steps[i].gain()
		s.bound(i-1, s.steps[i].lo-most, s.steps[i].hi-least)
	}
	for i := 1; i < len(s.steps); i++ {
		if before, st := s.steps[i-1], s.steps[i]; st.lo > before.hi {
			s.decide(i, made)
		} else if st.hi <= before.lo {
			s.decide(i, failed)
		}
	}
}

// mayMake reports whether a step can be the one that made a revision.
func (s *solver) mayMake(i int, rev etcd.Revision) bool {
	st := &s.steps[i]
	inBounds := s.steps[i-1].lo < rev && st.lo <= rev && rev <= st.hi
	return st.fate != failed && inBounds && (st.form != swap || st.compare < rev)
}

// inLog reports whether one of the steps made a revision.
func (s *solver) inLog(rev etcd.Revision) bool {
	return rev > s.steps[0].hi && rev <= s.steps[len(s.steps)-1].lo
}

// maker picks, from the steps that may have made a revision of a key, the one that did. Of several updates it is the
// first that saw the latest revision. It returns 0 if the steps leave that open.
func (s *solver) maker(candidates []int) int {
	if len(candidates) == 0 {
		return 0
	}
	best := candidates[0]
	for _, i := range candidates[1:] {
		a, b := &s.steps[best], &s.steps[i]
		eitherMayHaveWon := a.compare == b.compare && (a.refusable || b.refusable)
		switch {
		case !s.trustCompares || !a.isUpdate() || !b.isUpdate() || eitherMayHaveWon:
			return 0
		case b.compare > a.compare, b.compare == a.compare && i < best:
			best = i
		}
	}
	return best
}

// linkCreates finds the creates that went through, by their UID showing in a later update.
func (s *solver) linkCreates() {
	for _, on := range s.onKey {
		creates := map[uint32][]int{}
		for _, i := range on {
			switch st := s.steps[i]; {
			case !st.fromAPIServer || st.writes[0].uid == 0:
			case st.compare == 0:
				creates[st.writes[0].uid] = append(creates[st.writes[0].uid], i)
			case len(creates[st.writes[0].uid]) == 1:
				s.decide(creates[st.writes[0].uid][0], made)
			}
		}
	}
}

func (s *solver) linkRows() {
	for key, on := range s.onKey {
		bySum := map[uint32][]int{}
		for _, i := range on {
			for _, w := range s.steps[i].writes {
				if w.key == key && !w.remove {
					bySum[w.sum] = append(bySum[w.sum], i)
				}
				if w.key == key && w.inherit {
					bySum = nil // the step does not say what it stored
					break
				}
			}
			if bySum == nil {
				break
			}
		}
		for _, c := range s.byKey[key] {
			if c.row != nil && !c.Deleted && c.Index == 0 && len(bySum[c.row.ValueSum]) <= maxLookBack {
				s.linkRow(c.row, bySum[c.row.ValueSum], on)
			}
		}
	}
}

func (s *solver) linkRow(row *mvcc.Row, sameValue, on []int) {
	i := s.maker(slices.DeleteFunc(slices.Clone(sameValue), func(i int) bool {
		st := &s.steps[i]
		return !s.mayMake(i, row.Main) || st.form == swap && (st.compare == 0) != (row.Version == 1)
	}))
	if i == 0 {
		return
	}
	// An API server's value holds its UID and times, so no write outside the log gave the same bytes.
	unique := s.trustCompares && s.steps[i].fromAPIServer
	if unique || s.inLog(row.Main) || s.endsAs(row, i, on) {
		s.pin(i, row.Main)
	}
}

// endsAs reports whether step i is certainly the last to write a key, and row is what the key held after the stretch.
func (s *solver) endsAs(row *mvcc.Row, i int, on []int) bool {
	end := s.steps[len(s.steps)-1]
	if s.final == nil || end.lo != end.hi || s.steps[i].fate != made || s.steps[i].form == opaque {
		return false
	}
	at := mvcc.Search(s.final.Rows, row.RevKey())
	after, _ := slices.BinarySearch(on, i+1)
	return at < len(s.final.Rows) && s.final.Rows[at].Same(*row) &&
		!slices.ContainsFunc(on[after:], func(j int) bool { return s.steps[j].fate != failed }) &&
		!slices.ContainsFunc(s.byKey[row.Key], func(c *Change) bool { return c.at > row.Main && c.at <= end.hi })
}

func (s *solver) linkCompares() {
	if !s.trustCompares {
		return
	}
	for _, on := range s.onKey {
		var newest etcd.Revision
		seen := 0
		for n, i := range on {
			if st := &s.steps[i]; st.isUpdate() {
				if st.compare > newest {
					newest, seen = st.compare, seen+1
					if seen > staleReads {
						s.bound(0, 1, newest-1)
					}
				}
				s.linkCompare(st, on[:n])
			}
		}
	}
}

// linkCompare finds which of the earlier steps on a key made the revision that a transaction had read.
func (s *solver) linkCompare(reader *step, earlier []int) {
	rev, uid := reader.compare, reader.writes[0].uid
	var candidates []int
	for n, i := range slices.Backward(earlier) {
		st := &s.steps[i]
		w := st.writes[0]
		if st.hi < rev {
			break
		} else if len(earlier)-n > maxLookBack {
			return
		}
		mayPut := len(st.writes) > 1 || !w.remove
		maybeSameObject := uid == 0 || w.uid == 0 || w.uid == uid
		if s.mayMake(i, rev) && mayPut && maybeSameObject {
			candidates = append(candidates, i)
		}
		if st.fate == made && st.form == swap && st.compare != 0 && st.compare < rev {
			break // nothing before it made a later revision than the one that it replaced
		}
	}
	i := s.maker(candidates)
	if i == 0 {
		return
	}
	known := func(j int) bool {
		st := &s.steps[j]
		sameObject := uid != 0 && st.writes[0].uid == uid
		return st.fate == made && st.fromAPIServer && (st.compare != 0 || sameObject)
	}
	if rev > s.steps[0].hi || slices.ContainsFunc(candidates, known) {
		s.pin(i, rev)
	}
}

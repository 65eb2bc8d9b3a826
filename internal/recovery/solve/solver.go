package solve

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// solver decides the steps of one unbroken stretch of the log.
type solver struct {
	Known
	// rowsOf holds each key's rows, in order.
	rowsOf map[mvcc.KeyID][]*mvcc.Row
	steps  []Step
	// onKey lists the steps that ask to write each key by name.
	onKey map[mvcc.KeyID][]int
	// floor is a revision that the store had reached before the stretch. Across a gap, nothing else puts the steps
	// after the versions that came before them.
	floor                  etcd.Revision
	narrowed, contradicted bool
	// valuesUnique is set while Known.UniqueValues is being tried.
	valuesUnique bool
}

const (
	maxRounds = 40
	// maxLookBack bounds the search for the step that made a revision.
	maxLookBack = 64
	// staleReads is how many ever later revisions of one key a client can compare against before one of them must
	// have been made within the log. It reads the current one as soon as it has lost.
	staleReads = 8
)

func (s *solver) indexSteps() {
	s.onKey = map[mvcc.KeyID][]int{}
	for i, st := range s.steps {
		for _, w := range st.Writes {
			if on := s.onKey[w.Key]; len(w.End) == 0 && (len(on) == 0 || on[len(on)-1] != i) {
				s.onKey[w.Key] = append(on, i)
			}
		}
	}
}

func (s *solver) reset(trust Trust) {
	for i := range s.steps {
		st := &s.steps[i]
		st.Fate, st.Bounds = Open, Bounds{s.floor, Unbounded}
		st.trusted = st.Form == Swap && (trust == AllClients || trust == APIServers && st.fromAPIServer)
		deletesAbsentKey := st.Form == Swap && st.Compare == 0 && st.Writes[0].Remove
		neverHad := st.Form == Swap && st.Compare == 1 // the first write makes revision 2
		if st.Form == Marker || deletesAbsentKey || neverHad {
			st.Fate = Failed
		}
	}
}

// solve reports whether the evidence is free of contradiction.
func (s *solver) solve(trust Trust) bool {
	s.reset(trust)
	s.narrowed, s.contradicted = true, false
	for i, st := range s.steps {
		if mark, ok := s.Marks[st.Index]; ok && st.Form == Marker && i > 0 {
			s.bound(i, mark.Lo, mark.Hi)
		} else if st.trusted {
			s.bound(i-1, st.Compare, Unbounded)
		}
	}
	s.linkCreates()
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
	if hi > Unbounded/2 {
		hi = Unbounded
	}
	if lo > st.Lo || hi < st.Hi {
		st.Lo, st.Hi, s.narrowed = max(st.Lo, lo), min(st.Hi, hi), true
		s.contradicted = s.contradicted || st.Lo > st.Hi
	}
}

func (s *solver) decide(i int, f Fate) {
	if st := &s.steps[i]; st.Fate == Open {
		st.Fate, s.narrowed = f, true
	} else if st.Fate != f {
		s.contradicted = true
	}
}

func (s *solver) pin(i int, rev etcd.Revision) {
	s.decide(i, Made)
	s.bound(i, rev, rev)
}

// gain is the least and the most that a step adds to the revision.
func (s *Step) gain() (least, most etcd.Revision) {
	switch s.Fate {
	case Made:
		return 1, 1
	case Failed:
		return 0, 0
	default:
		return 0, 1
	}
}

func (s *solver) count() {
	for i := 1; i < len(s.steps); i++ {
		least, most := s.steps[i].gain()
		s.bound(i, s.steps[i-1].Lo+least, s.steps[i-1].Hi+most)
	}
	for i := len(s.steps) - 1; i > 0; i-- {
		least, most := s.steps[i].gain()
		s.bound(i-1, s.steps[i].Lo-most, s.steps[i].Hi-least)
	}
	for i := 1; i < len(s.steps); i++ {
		if before, st := s.steps[i-1], s.steps[i]; st.Lo > before.Hi {
			s.decide(i, Made)
		} else if st.Hi <= before.Lo {
			s.decide(i, Failed)
		}
	}
}

// mayMake reports whether a step can be the one that made a revision.
func (s *solver) mayMake(i int, rev etcd.Revision) bool {
	st := &s.steps[i]
	inBounds := s.steps[i-1].Lo < rev && st.Lo <= rev && rev <= st.Hi
	return st.Fate != Failed && inBounds && (st.Form != Swap || st.Compare < rev)
}

// inLog reports whether one of the steps made a revision.
func (s *solver) inLog(rev etcd.Revision) bool {
	return rev > s.steps[0].Hi && rev <= s.steps[len(s.steps)-1].Lo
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
		eitherMayHaveWon := a.Compare == b.Compare && (a.refusable || b.refusable)
		switch {
		case !a.isUpdate() || !b.isUpdate() || eitherMayHaveWon:
			return 0
		case b.Compare > a.Compare, b.Compare == a.Compare && i < best:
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
			case !st.trusted || st.Writes[0].uid == 0:
			case st.Compare == 0:
				creates[st.Writes[0].uid] = append(creates[st.Writes[0].uid], i)
			case len(creates[st.Writes[0].uid]) == 1:
				s.decide(creates[st.Writes[0].uid][0], Made)
			}
		}
	}
}

func (s *solver) linkRows() {
	for key, on := range s.onKey {
		bySum := map[uint32][]int{}
		for _, i := range on {
			for _, w := range s.steps[i].Writes {
				if w.Key == key && !w.Remove {
					bySum[w.Sum] = append(bySum[w.Sum], i)
				}
				if w.Key == key && w.Inherits {
					bySum = nil // the step does not say what it stored
					break
				}
			}
			if bySum == nil {
				break
			}
		}
		for _, row := range s.rowsOf[key] {
			if !row.Tombstone && len(bySum[row.ValueSum]) <= maxLookBack {
				s.linkRow(row, bySum[row.ValueSum], on)
			}
		}
	}
}

func (s *solver) linkRow(row *mvcc.Row, sameValue, on []int) {
	i := s.maker(slices.DeleteFunc(slices.Clone(sameValue), func(i int) bool {
		st := &s.steps[i]
		return !s.mayMake(i, row.Main) || st.Form == Swap && (st.Compare == 0) != (row.Version == 1)
	}))
	if i == 0 {
		return
	}
	// An API server's value holds its UID and times, so no write outside the log gave the same bytes.
	unique := s.steps[i].trusted && s.steps[i].fromAPIServer || s.valuesUnique && len(sameValue) == 1
	if unique || s.inLog(row.Main) || s.endsAs(row, i, on) {
		s.pin(i, row.Main)
	}
}

// endsAs reports whether step i is certainly the last to write a key, and row is what the key held after the stretch.
func (s *solver) endsAs(row *mvcc.Row, i int, on []int) bool {
	end := s.steps[len(s.steps)-1]
	if s.Final == nil || end.Lo != end.Hi || s.steps[i].Fate != Made || s.steps[i].Form == Opaque {
		return false
	}
	at := mvcc.Search(s.Final.Rows, row.RevKey())
	after, _ := slices.BinarySearch(on, i+1)
	return at < len(s.Final.Rows) && s.Final.Rows[at].Same(*row) &&
		!slices.ContainsFunc(on[after:], func(j int) bool { return s.steps[j].Fate != Failed }) &&
		!slices.ContainsFunc(s.rowsOf[row.Key], func(later *mvcc.Row) bool { return later.Main > row.Main && later.Main <= end.Hi })
}

func (s *solver) linkCompares() {
	for _, on := range s.onKey {
		var newest etcd.Revision
		seen := 0
		for n, i := range on {
			if st := &s.steps[i]; st.isUpdate() {
				if st.Compare > newest {
					newest, seen = st.Compare, seen+1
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
func (s *solver) linkCompare(reader *Step, earlier []int) {
	rev, uid := reader.Compare, reader.Writes[0].uid
	var candidates []int
	for n, i := range slices.Backward(earlier) {
		st := &s.steps[i]
		w := st.Writes[0]
		if st.Hi < rev {
			break
		} else if len(earlier)-n > maxLookBack {
			return
		}
		mayPut := len(st.Writes) > 1 || !w.Remove
		maybeSameObject := uid == 0 || w.uid == 0 || w.uid == uid
		if s.mayMake(i, rev) && mayPut && maybeSameObject {
			candidates = append(candidates, i)
		}
		if st.Fate == Made && st.Form == Swap && st.Compare != 0 && st.Compare < rev {
			break // nothing before it made a later revision than the one that it replaced
		}
	}
	i := s.maker(candidates)
	if i == 0 {
		return
	}
	known := func(j int) bool {
		st := &s.steps[j]
		sameObject := uid != 0 && st.Writes[0].uid == uid
		return st.Fate == Made && st.trusted && (st.Compare != 0 || sameObject)
	}
	if rev > s.steps[0].Hi || slices.ContainsFunc(candidates, known) {
		s.pin(i, rev)
	}
}

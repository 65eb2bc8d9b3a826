package solve

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// solver decides the steps of one unbroken stretch of the log.
type solver struct {
	Known
	*Solution
	*rowIndex
	steps []Step
	// keys has the key in each slot. onKey lists, by slot, the steps that ask to write a key by name.
	keys  []mvcc.KeyID
	onKey lists.Lists[int32]
	// links is in the rows' order. It leaves out the rows before firstRow, which are below the floor.
	links    []link
	putters  []int32
	firstRow int
	world    *world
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

func (s *solver) firstWrite(st *Step) *Attempt { return &s.Writes(st)[0] }

func (s *solver) reset(trust Trust) {
	for i := range s.steps {
		st := &s.steps[i]
		st.Fate, st.Bounds = Open, Bounds{s.floor, Unbounded}
		st.trusted = st.Form == Swap && (trust == AllClients || trust == APIServers && st.fromAPIServer)
		deletesAbsentKey := st.Form == Swap && st.Compare == 0 && s.firstWrite(st).Remove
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
	for i := 1; i < len(s.steps); i++ {
		if st := &s.steps[i]; st.Form == Marker {
			mark := s.Marks[st.Index]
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
		if before, st := &s.steps[i-1], &s.steps[i]; st.Lo > before.Hi {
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
	// create is a step that puts a key with a UID, both of which are in object.
	type create struct {
		object uint64
		step   int
	}
	objectOf := func(st *Step) uint64 {
		if !st.trusted || s.firstWrite(st).uid == 0 {
			return 0
		}
		return uint64(s.firstWrite(st).Key)<<32 | uint64(s.firstWrite(st).uid)
	}
	order := func(a, b create) int { return cmp.Or(cmp.Compare(a.object, b.object), cmp.Compare(a.step, b.step)) }
	var creates []create
	for i := range s.steps {
		if st := &s.steps[i]; st.Compare == 0 && objectOf(st) != 0 {
			creates = memory.Append(creates, create{objectOf(st), i})
		}
	}
	defer memory.Free(creates)
	slices.SortFunc(creates, order)
	for i := 0; len(creates) > 0 && i < len(s.steps); i++ {
		if st := &s.steps[i]; st.Compare != 0 && objectOf(st) != 0 {
			update := create{objectOf(st), i}
			n, _ := slices.BinarySearchFunc(creates, update, order)
			if n > 0 && creates[n-1].object == update.object && (n == 1 || creates[n-2].object != update.object) {
				s.decide(creates[n-1].step, Made)
			}
		}
	}
}

func (s *solver) linkRows() {
	var room [maxLookBack]int
	for _, l := range s.links {
		row, candidates := &s.Rows[l.row], room[:0]
		for _, i := range s.putters[l.first:][:l.count] {
			if st := &s.steps[i]; s.mayMake(int(i), row.Main) && (st.Form != Swap || (st.Compare == 0) == (row.Version == 1)) {
				candidates = append(candidates, int(i))
			}
		}
		i := s.maker(candidates)
		if i == 0 {
			continue
		}
		// An API server's value holds its UID and times, so no write outside the log gave the same bytes.
		unique := s.steps[i].trusted && s.steps[i].fromAPIServer || s.valuesUnique && l.count == 1
		if unique || s.inLog(row.Main) || s.endsAs(l.row, i) {
			s.pin(i, row.Main)
		}
	}
}

// endsAs reports whether step i is certainly the last to write a key, and a row is what the key held after the stretch.
func (s *solver) endsAs(position uint32, i int) bool {
	row, end := &s.Rows[position], &s.steps[len(s.steps)-1]
	if s.Final == nil || end.Lo != end.Hi || s.steps[i].Fate != Made || s.steps[i].Form == Opaque {
		return false
	}
	for later := s.next[position]; later != 0 && s.Rows[later].Main <= end.Hi; later = s.next[later] {
		if s.Rows[later].Main > row.Main {
			return false
		}
	}
	at, on := mvcc.Search(s.Final.Rows, row.RevKey()), s.onKey.At(int(s.slot(row.Key)))
	after, _ := slices.BinarySearch(on, int32(i+1))
	return at < len(s.Final.Rows) && s.Final.Rows[at].Same(*row) &&
		!slices.ContainsFunc(on[after:], func(j int32) bool { return s.steps[j].Fate != Failed })
}

// linkCompares, like every pass, goes in the log's order. Going key by key would thrash a table that is in scratch space.
func (s *solver) linkCompares() {
	type progress struct {
		newest etcd.Revision
		// seen counts the rises of newest, and passed the key's steps so far.
		seen, passed int32
	}
	keys := memory.Table[progress](s.onKey.Len())
	defer memory.Free(keys)
	for i := range s.steps {
		st := &s.steps[i]
		if !st.isUpdate() {
			continue
		}
		slot := s.slot(s.firstWrite(st).Key)
		on, key := s.onKey.At(int(slot)), &keys[slot]
		for int(on[key.passed]) < i {
			key.passed++
		}
		if st.Compare > key.newest {
			key.newest, key.seen = st.Compare, key.seen+1
			if key.seen > staleReads {
				s.bound(0, 1, key.newest-1)
			}
		}
		s.linkCompare(st, on[:key.passed])
	}
}

// linkCompare finds which of the earlier steps on a key made the revision that a transaction had read.
func (s *solver) linkCompare(reader *Step, earlier []int32) {
	rev, uid := reader.Compare, s.firstWrite(reader).uid
	candidates := make([]int, 0, maxLookBack)
	for n, i := range slices.Backward(earlier) {
		st := &s.steps[i]
		if st.Hi < rev {
			break
		} else if len(earlier)-n > maxLookBack {
			return
		}
		w := s.firstWrite(st)
		mayPut := len(s.Writes(st)) > 1 || !w.Remove
		maybeSameObject := uid == 0 || w.uid == 0 || w.uid == uid
		if s.mayMake(int(i), rev) && mayPut && maybeSameObject {
			candidates = append(candidates, int(i))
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
		sameObject := uid != 0 && s.firstWrite(st).uid == uid
		return st.Fate == Made && st.trusted && (st.Compare != 0 || sameObject)
	}
	if rev > s.steps[0].Hi || slices.ContainsFunc(candidates, known) {
		s.pin(i, rev)
	}
}

package clock

import (
	"cmp"
	"slices"
)

// dispute holds the stamps that contradict one: later writes that it is ahead of, and earlier ones that it is behind.
type dispute struct{ ahead, behind opposition }

// opposition counts each voice once, so that a busy writer weighs no more than a quiet one.
type opposition struct {
	voices int
	// typical is the position of the median of their stamps.
	typical int
}

func disputesOf(stamps []stamp) []dispute {
	disputes := make([]dispute, len(stamps))
	before, after := newTally(), newTally()
	for i, s := range stamps {
		if s.fresh { // one that was carried over may be any age
			disputes[i].behind = before.atLeast(s.second + lag)
		}
		before.raise(s.voice, s.second, i)
	}
	for i, s := range slices.Backward(stamps) {
		disputes[i].ahead = after.atLeast(-s.second + lag)
		if s.fresh {
			after.raise(s.voice, -s.second, i)
		}
	}
	return disputes
}

// tally keeps the highest value of each voice, in order.
type tally struct {
	highest map[voice]entry
	sorted  []entry
}

type entry struct {
	value    int64
	position int
}

func newTally() *tally { return &tally{highest: map[voice]entry{}} }

func (t *tally) find(e entry) int {
	at, _ := slices.BinarySearchFunc(t.sorted, e, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(a.position, b.position))
	})
	return at
}

func (t *tally) raise(v voice, value int64, position int) {
	if old, known := t.highest[v]; known && old.value >= value {
		return
	} else if known {
		at := t.find(old)
		t.sorted = slices.Delete(t.sorted, at, at+1)
	}
	e := entry{value, position}
	t.highest[v], t.sorted = e, slices.Insert(t.sorted, t.find(e), e)
}

func (t *tally) atLeast(value int64) opposition {
	above := t.sorted[t.find(entry{value, -1}):]
	if len(above) == 0 {
		return opposition{}
	}
	return opposition{len(above), above[len(above)/2].position}
}

// dropOutvoted leaves out the stamps that twice as many voices contradict as share their view, and a client's that the API
// server contradicts. A voice that is often outvoted loses its other stamps too, which are as wrong where nothing shows it.
func dropOutvoted(stamps []stamp) []stamp {
	disputes := disputesOf(stamps)
	loses := func(i int, against opposition, allies int) bool {
		overruled := stamps[i].voice.client && !stamps[against.typical].voice.client && allies == 1
		return against.voices > 0 && (against.voices >= 2*allies || overruled)
	}
	outvoted := func(i int) bool {
		d := disputes[i]
		return loses(i, d.ahead, disputes[d.ahead.typical].behind.voices) || loses(i, d.behind, disputes[d.behind.typical].ahead.voices)
	}
	wrong := habitual(stamps, outvoted)
	var kept []stamp
	for i, s := range stamps {
		// A webhook or a storage migration can change an object behind the field manager's back.
		stale := s.repeated && disputes[i].behind.voices > 0
		if !outvoted(i) && !wrong[s.voice] && !stale {
			kept = append(kept, s)
		}
	}
	return kept
}

// habitual finds the voices that have a fault in a quarter of their stamps, and the clients that have it at all.
func habitual(stamps []stamp, faulty func(position int) bool) map[voice]bool {
	total, faults := map[voice]int{}, map[voice]int{}
	for i, s := range stamps {
		total[s.voice]++
		if faulty(i) {
			faults[s.voice]++
		}
	}
	found := map[voice]bool{}
	for v, n := range faults {
		found[v] = v.client || 4*n >= total[v]
	}
	return found
}

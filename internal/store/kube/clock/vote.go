package clock

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// dispute holds the stamps that contradict one: later writes that it is ahead of, and earlier ones that it is behind.
type dispute struct{ ahead, behind opposition }

// opposition counts each voice once, so that a busy writer weighs no more than a quiet one.
type opposition struct {
	voices int
	// typical is the position of the median of their stamps, and mildest that of the one that differs least.
	typical, mildest int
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
	return opposition{len(above), above[len(above)/2].position, above[0].position}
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
		// Its allies are the voices that contradict its opponents. At either end of the history a near opponent meets few.
		ahead, behind := disputes[i].ahead, disputes[i].behind
		return loses(i, ahead, max(disputes[ahead.typical].behind.voices, disputes[ahead.mildest].behind.voices)) ||
			loses(i, behind, max(disputes[behind.typical].ahead.voices, disputes[behind.mildest].ahead.voices))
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

// doubted is for how many of a voice's stamps, on each side of a contradicted one, the suspicion holds.
const doubted = 32

// suspects marks the stamps that are near a faulty one of their voice. A small skew shows only now and then, and a clock
// that is ahead does not show at all in the last writes.
func suspects(stamps []stamp, faulty func(position int) bool) []bool {
	marked := make([]bool, len(stamps))
	for _, order := range []iter.Seq2[int, stamp]{slices.All(stamps), slices.Backward(stamps)} {
		left := map[voice]int{}
		for i, s := range order {
			if faulty(i) {
				left[s.voice] = doubted + 1
			}
			if left[s.voice] > 0 {
				marked[i] = true
				left[s.voice]--
			}
		}
	}
	return marked
}

// dropDoubtfulClients is for a store whose API server stamps updates. A client's own clock then counts only if the server's
// never contradicts it, and another client's that passes too is there to check it.
func dropDoubtfulClients(stamps []stamp) []stamp {
	if !slices.ContainsFunc(stamps, func(s stamp) bool { return s.voice.client }) {
		return stamps
	}
	server := build(slices.DeleteFunc(slices.Clone(stamps), func(s stamp) bool { return s.voice.client }), nil)
	passes := map[voice]bool{}
	for _, s := range stamps {
		if ok, seen := passes[s.voice]; s.voice.client && (ok || !seen) {
			span := server.Of(s.revision)
			passes[s.voice] = s.second+lag > span.After.Unix() && (span.Before.IsZero() || s.second < span.Before.Unix())
		}
	}
	maps.DeleteFunc(passes, func(_ voice, ok bool) bool { return !ok })
	return slices.DeleteFunc(stamps, func(s stamp) bool { return s.voice.client && (!passes[s.voice] || len(passes) < 2) })
}

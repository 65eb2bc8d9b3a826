package backups

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Choice is what a command takes from a folder.
type Choice struct {
	// Taken has the oldest first.
	Taken []*Backup
	// PassedOver has the backups that might have been taken instead, the newest first.
	PassedOver []Passed
	// Strange is set if no sound backup is of the members' cluster, so that those taken are of another.
	Strange bool
	// Larger is an earlier backup that was read on the way, if the last one taken has lost many of its keys.
	Larger *Backup
}

// Passed is a backup that is not taken. Why is its own, or else why it does not serve.
type Passed struct {
	*Backup
	Why string
}

// Choose reads as few of a folder's backups as it takes to meet a need.
func Choose(f Folder, need Need) (Choice, error) {
	c := &chooser{survey: newSurvey(f), need: need, unfit: map[string]string{}}
	return c.run()
}

type chooser struct {
	*survey
	need Need
	// unfit says why a sound backup does not serve, or "" if it does.
	unfit map[string]string
}

func (c *chooser) run() (out Choice, err error) {
	if c.byMembers {
		out.Taken = c.take()
	}
	if out.Taken == nil && c.err == nil {
		out.Strange = c.byMembers
		if err := c.vote(); err != nil {
			return out, err
		}
		out.Taken = c.take()
	}
	switch {
	case c.err != nil:
		return out, c.err
	case out.Taken == nil:
		return out, c.noneSound()
	case !c.need.At.Time.IsZero() && !slices.ContainsFunc(out.Taken, func(b *Backup) bool { return !b.LastTime.IsZero() }):
		return out, c.noClock()
	case c.Alone && c.need.Later <= OrNext && !slices.ContainsFunc(out.Taken, c.need.At.mayBeIn):
		return out, c.betweenBackups()
	}
	newest := out.Taken[len(out.Taken)-1]
	if c.Alone && c.byMembers {
		if err := c.refuseEmptied(newest); err != nil {
			return out, err
		}
	}
	for _, b := range c.soundSoFar() {
		if compareAge(b, newest) < 0 && newest.Shrank(b) && len(out.Taken) == 1 {
			out.Larger = b
		}
	}
	out.PassedOver = c.passedOver(out.Taken)
	return out, c.err
}

// take returns nil if no backup of the cluster is sound.
func (c *chooser) take() []*Backup {
	if c.need.Later == AllLater && c.need.At.isZero() {
		c.readAll(c.sequence())
		return c.soundSoFar()
	}
	c.search()
	before, later := c.divide()
	if before != nil && before.Bare && !c.need.AllowBare {
		before, later = c.preferChecksum(before)
	}
	if before != nil && c.need.Later == AllLater {
		c.readAll(slices.Concat(c.placed[:max(c.position(before), 0)], c.unplaced))
		before, later = c.divide()
	}
	switch {
	case before == nil && later == nil:
		return nil
	case before == nil && c.need.At.isZero(): // the command says what the newest lacks
		clear(c.unfit)
		return later[len(later)-1:]
	case before == nil && c.need.Later == AllLater:
		c.readAll(c.sequence())
		return c.soundSoFar()
	case before == nil: // it holds the point, or the command says how far back it reaches
		return later[:1]
	}
	return c.withLater(before, later)
}

func (c *chooser) withLater(before *Backup, later []*Backup) []*Backup {
	at := c.need.At
	switch {
	case len(later) == 0 || c.need.Later == AllLater:
		return append([]*Backup{before}, later...)
	case c.need.Later == NewestToo:
		return []*Backup{before, later[len(later)-1]}
	case before.Revision == at.Revision:
	case c.need.Later == OrNext && at.heldBy(later[0]):
		return later[:1]
	case c.need.Later == NextIfNeeded && (at.heldBy(later[0]) || !at.Time.IsZero()) && before.Lineage.sameEra(later[0].Lineage):
		return []*Backup{before, later[0]}
	}
	return []*Backup{before}
}

func (c *chooser) readAll(entries []Entry) {
	for _, e := range entries {
		c.sound(e)
	}
}

func (c *chooser) position(b *Backup) int { return slices.Index(c.placed, b.Entry) }

func (c *chooser) serves(b *Backup) bool {
	if _, asked := c.unfit[b.Source]; !asked && c.need.Lacks != nil && c.err == nil {
		c.unfit[b.Source], c.err = c.Reader.Lacks(b)
	}
	return c.unfit[b.Source] == "" && !c.need.At.precedes(b)
}

// divide returns the newest backup so far that serves, and those after it.
func (c *chooser) divide() (before *Backup, later []*Backup) {
	for _, b := range slices.Backward(c.soundSoFar()) {
		if c.serves(b) {
			return b, later
		}
		later = slices.Insert(later, 0, b)
	}
	return nil, later
}

// search reads until the newest backup that serves is among those read, and so is the one after it.
func (c *chooser) search() {
	if c.need.At.isZero() {
		c.walk()
	} else {
		c.bisect()
	}
	if !c.named {
		c.readEnds()
	}
	doubted := c.orderContradicted()
	var unsure []Entry
	for _, e := range c.sequence() {
		if !c.isRead(e) && (doubted || slices.Contains(c.unplaced, e) || !c.named && c.glance(e).Revision != 0) {
			unsure = append(unsure, e)
		}
	}
	slices.SortStableFunc(unsure, func(a, b Entry) int { return cmp.Compare(c.glance(b).Revision, c.glance(a).Revision) })
	for _, e := range unsure {
		if c.mayDisplace(e, doubted) {
			c.sound(e)
		}
	}
}

// walk reads from the newest until one serves.
func (c *chooser) walk() {
	for _, e := range c.placed {
		if b := c.sound(e); b != nil && c.serves(b) {
			return
		}
	}
}

// bisect finds the place of a point. For a time it first tries where the names put that.
func (c *chooser) bisect() {
	// The sound ones before low do not serve, and the first from high on does.
	low, high := 0, len(c.placed)
	var guesses []int
	if at := c.need.At.Time; !at.IsZero() {
		guess := sort.Search(high, func(i int) bool { stated, _ := c.placed[i].statedTime(); return !stated.After(at) })
		guesses = []int{guess, guess - 1, guess + 1}
	}
	for low < high && c.err == nil {
		middle := (low + high) / 2
		if at := slices.IndexFunc(guesses, func(i int) bool { return low <= i && i < high }); at >= 0 {
			middle = guesses[at]
		}
		next := middle
		for next < high && c.sound(c.placed[next]) == nil {
			next++
		}
		if next < high && !c.serves(c.sound(c.placed[next])) {
			low = next + 1
		} else {
			high = middle
		}
	}
}

// readEnds reads the first and the last sound backup, which show which way the order runs. Where a glance gives an
// entry's revision, that does as well.
func (c *chooser) readEnds() {
	for _, entries := range []iter.Seq2[int, Entry]{slices.All(c.placed), slices.Backward(c.placed)} {
		for _, e := range entries {
			if !c.isRead(e) && c.glance(e).Revision != 0 || c.sound(e) != nil {
				break
			}
		}
	}
}

// orderContradicted reports whether the backups that have been read are not in the order that was presumed.
func (c *chooser) orderContradicted() bool {
	var previous *Backup
	for _, e := range c.placed {
		if c.isRead(e) && c.sound(e) != nil {
			if previous != nil && compareAge(c.read[e.Source], previous) > 0 {
				return true
			}
			previous = c.read[e.Source]
		}
	}
	return false
}

// mayDisplace reports whether an entry must be read to know that it is not a better one than those found. An unplaced
// one is read anyway if its file is the newer, so that the operator hears why it is not taken.
func (c *chooser) mayDisplace(e Entry, doubted bool) bool {
	before, later := c.divide()
	revision, limit := c.glance(e).Revision, etcd.Revision(math.MaxInt64)
	if later != nil && !c.need.At.isZero() {
		limit = later[0].Revision
	}
	switch {
	case revision == 0 || doubted && c.named:
		return true
	case before == nil:
		return revision < limit
	}
	return before.Revision < revision && revision < limit || slices.Contains(c.unplaced, e) && !e.Modified.Before(before.Modified)
}

// preferChecksum passes over a bare db among backups that have checksums. It may have lost its own, and restore would
// refuse it.
func (c *chooser) preferChecksum(bare *Backup) (before *Backup, later []*Backup) {
	c.unfit[bare.Source] = "it has no checksum, unlike the backup before it"
	c.search()
	if before, _ = c.divide(); before == nil || before.Bare {
		c.unfit[bare.Source] = ""
	}
	before, later = c.divide()
	return before, slices.DeleteFunc(later, func(b *Backup) bool { return b == bare })
}

// passedOver lists what has been looked at and not taken, if it may be newer than the first that is. Backups from after
// a point were not wanted, and need no word.
func (c *chooser) passedOver(taken []*Backup) (passed []Passed) {
	first, from := taken[0], 0
	if _, later := c.divide(); len(later) > 0 && !c.need.At.isZero() && c.need.Later <= OrNext {
		from = c.position(later[0])
	}
	all := c.need.Later == AllLater && c.need.At.isZero()
	for at, e := range c.sequence() {
		b := c.outcome(e)
		newer := from <= at && at < c.position(first) || (at >= len(c.placed) || c.position(first) < 0) && !e.Modified.Before(first.Modified)
		switch {
		case b == nil || slices.Contains(taken, b):
		case b.Status != Sound && (newer || all):
			passed = append(passed, Passed{b, b.Why})
		case c.unfit[e.Source] != "" && compareAge(b, first) > 0:
			passed = append(passed, Passed{b, c.unfit[e.Source]})
		}
	}
	return passed
}

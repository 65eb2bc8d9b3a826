package backups

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// search reads until the newest backup that serves is among those read, and so is the one after it. It goes by the presumed
// order, and then reads whatever else may be better than what that has led to.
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
	unread := slices.DeleteFunc(c.sequence(), c.isRead)
	slices.SortStableFunc(unread, func(a, b Entry) int { return cmp.Compare(c.revision(b), c.revision(a)) })
	before, later := c.divide()
	for _, e := range unread {
		if doubted && (c.named || c.revision(e) == 0) || c.mayDisplace(e, before, later) {
			c.sound(e)
			before, later = c.divide()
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

// readEnds reads the first and the last sound backup, which show which way the order runs. An entry's revision does
// as well, where that costs nothing.
func (c *chooser) readEnds() {
	for _, entries := range []iter.Seq2[int, Entry]{slices.All(c.placed), slices.Backward(c.placed)} {
		for _, e := range entries {
			if !c.isRead(e) && c.revision(e) != 0 || c.sound(e) != nil {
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
func (c *chooser) mayDisplace(e Entry, before *Backup, later []*Backup) bool {
	revision, low, high := c.revision(e), etcd.Revision(0), etcd.Revision(math.MaxInt64)
	if before != nil {
		low = before.Revision
	}
	if later != nil && !c.need.At.isZero() {
		high = later[0].Revision
	}
	switch {
	case slices.Contains(c.unplaced, e) && (revision == 0 || before != nil && !e.Modified.Before(before.Modified)):
		return true
	case revision != 0:
		return low < revision && revision < high
	}
	return before != nil && c.named && c.mayOvertake(e, before)
}

// mayOvertake reports whether an entry that is named as earlier than a backup may hold later data. Within a series that
// cannot be. But another server saves its own at about the same time, and the one that was found may have been cut off.
func (c *chooser) mayOvertake(e Entry, found *Backup) bool {
	from, at := c.position(found), slices.Index(c.placed, e)
	if from < 0 || at < from {
		return false
	}
	named, period, _ := timeInName(e.Path, time.Local)
	since, clock := found.Time()
	if since = since.Add(-clockSlack); clock == FromData { // which shows how fresh it is
		since = since.Add(2 * clockSlack)
	}
	return named.Add(period).After(since) && !slices.ContainsFunc(c.placed[from:at], func(other Entry) bool {
		return c.isRead(other) && other.series() == e.series() && c.sound(other) != nil
	})
}

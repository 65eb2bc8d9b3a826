package backups

import (
	"cmp"
	"slices"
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
	// Others counts the backups that were found to be of other clusters, if nothing but their number has set them aside.
	Others int
	// Searched counts the backups that were tried, if none serves.
	Searched int
	// Superseded is set if the first that is taken is from before a restore of the members.
	Superseded bool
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
	case c.Alone && c.need.Later != AllLater && !slices.ContainsFunc(out.Taken, c.need.At.mayBeIn):
		return out, c.betweenBackups()
	}
	newest := out.Taken[len(out.Taken)-1]
	if c.Alone {
		if earlier := c.predecessor(newest); earlier != nil {
			return out, c.refuseEmptied(newest, earlier)
		}
	}
	out.Superseded = c.byMembers && !c.Alone && !slices.ContainsFunc(c.Members, out.Taken[0].Lineage.sameEra)
	if before, later := c.divide(); before == nil && c.need.Lacks != nil {
		out.Searched = len(later)
	}
	for _, e := range c.sequence() {
		if b := c.outcome(e); b != nil && b.Status == Foreign && !c.byMembers {
			out.Others++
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
		return c.sinceLastRestore(c.soundSoFar())
	}
	c.search()
	before, later := c.divide()
	if before != nil && before.Bare && !c.need.AllowBare {
		before, later = c.preferChecksum(before)
	}
	switch {
	case before == nil && later == nil:
		return nil
	case c.need.Later == AllLater:
		c.readAll(slices.Concat(c.placed[:max(c.position(cmp.Or(append([]*Backup{before}, later...)...)), 0)], c.unplaced))
		all := c.soundSoFar()
		return c.sinceLastRestore(all[max(slices.Index(all, before), 0):])
	case before == nil && c.need.At.isZero(): // the command says what the newest lacks
		return later[len(later)-1:]
	case before == nil: // it holds the point, or the command says how far back it reaches
		return later[:1]
	case c.need.Later == OrNext && len(later) > 0 && before.Revision != c.need.At.Revision && c.need.At.heldBy(later[0]):
		return later[:1]
	}
	return append([]*Backup{before}, c.ofLater(before, later)...)
}

// ofLater takes only backups that the engine will join with the one before them.
func (c *chooser) ofLater(before *Backup, later []*Backup) (taken []*Backup) {
	for i, b := range later {
		if !b.follows(slices.Concat([]*Backup{before}, later)[i]) {
			later = later[:i]
			break
		}
	}
	if len(later) > 0 && !c.need.At.isZero() && c.need.Later != OrNext {
		taken, later = later[:1:1], later[1:]
	}
	if len(later) > 0 && c.need.Later == NewestToo && (c.need.At.isZero() || !c.byMembers) {
		taken = append(taken, later[len(later)-1])
	}
	return slices.DeleteFunc(taken, func(b *Backup) bool { return !b.joins(before) })
}

func (c *chooser) sinceLastRestore(sound []*Backup) []*Backup {
	first := max(len(sound)-1, 0)
	for first > 0 && sound[first].joins(sound[first-1]) {
		first--
	}
	for _, b := range sound[:first] {
		c.unfit[b.Source] = "it is from before the cluster was restored or emptied, and is read only if it is named"
	}
	return sound[first:]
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
	if _, later := c.divide(); len(later) > 0 && !c.need.At.isZero() && c.need.Later != AllLater {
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
		case c.unfit[e.Source] != "" && (compareAge(b, first) > 0 || c.need.Later == AllLater):
			passed = append(passed, Passed{b, c.unfit[e.Source]})
		}
	}
	return passed
}

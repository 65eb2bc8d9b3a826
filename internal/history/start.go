package history

import (
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// start is when a deletion was asked for.
type start struct {
	Bracket
	// recorded is set if its first sign is the request itself. Otherwise that came earlier, and no source has it.
	recorded bool
}

// startOf dates the request behind a deletion, given its tombstone or, if it is not over, a version that is terminating.
func (t *Timeline) startOf(end *Change) start {
	began := t.Began(end)
	s, intact := start{t.bracket(began), began.PositionKnown()}, last(t.Life(began))
	// A namespace or a definition is marked first, and emptied for some time before it goes.
	path, _ := kube.ParseKey(t.Key(end))
	if !path.Is("namespaces") && !path.IsDefinition() || !s.recorded || t.replaced(intact, began) {
		return s
	}
	var asked *time.Time
	if o := t.Object(began); began.Deleted {
		s.recorded = false
	} else if o != nil && o.Terminating() && s.After != nil && o.DeletionBegan().Before(*s.After) {
		asked = new(o.DeletionBegan().UTC())
		s.recorded = asked.Add(clock.Lag).After(*s.After)
		s.After = asked
	}
	if s.recorded || t.clock().Empty() {
		return s
	}
	s.After = asked
	if asked != nil {
		s.Before = new(asked.Add(clock.Lag))
	}
	if intact == nil {
		return s
	}
	seen := t.seenUntil(intact, began.at)
	if after := t.clock().Of(t.tickThrough(seen)).After; !after.IsZero() && (asked == nil || seen > intact.at && after.Before(*asked)) {
		s.After = &after
	}
	return s
}

// ledTo dates a cascade in which some delete is listed before the first sign of the request.
func (s start) ledTo(first Bracket) Bracket {
	if s.recorded {
		return first
	}
	if first.Before != nil && (s.Before == nil || first.Before.Before(*s.Before)) && (s.After == nil || first.Before.After(*s.After)) {
		s.Before = first.Before
	}
	return s.Bracket
}

// replaced reports whether a change is shown to be the next to its key after a version, which may be nil.
func (t *Timeline) replaced(version, next *Change) bool {
	return version != nil && (t.PredecessorKnown(next) || !next.Deleted && clock.Follows(version.row, next.row))
}

// outlived reports whether a version, which is its key's last known change up to a delete, is shown to have still been
// current after that.
func (t *Timeline) outlived(version, end *Change) bool {
	onlyLowerBound := end.Revision == 0 && end.Index != 0
	return version != nil && !version.Deleted && !onlyLowerBound && t.seenUntil(version, end.at+1) >= end.at
}

// markedBy reports whether an object, of which a later version is terminating, may have been so at the time of a delete.
func (t *Timeline) markedBy(end, version, later *Change) bool {
	o := t.Object(later)
	if o == nil || !o.Terminating() || end.PositionKnown() && t.replaced(version, later) {
		return false
	}
	gone := t.bracket(end).Before
	return gone == nil || gone.After(o.DeletionBegan())
}

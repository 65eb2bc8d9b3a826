package kine

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Loss is what a mended table lacks, or cannot be shown to hold. Its Kind says which other fields are set.
type Loss struct {
	Kind LossKind
	// Cause follows from the Kind.
	Cause Cause
	// Keys are the keys that it affects, in order, where those are known.
	Keys []string
	// Revisions are the ids that have no row. One whose Last is 0 runs to the end of the table.
	Revisions []Span
	// Count is a number of rows or frames.
	Count int
	// After is the last revision that is kept.
	After etcd.Revision
	// Owners holds one dependant of each missing owner.
	Owners []kube.Orphan
}

// LossKind is the way in which something was lost.
type LossKind int

// The kinds of loss, each with the fields that it sets.
const (
	// DisputedValues differ between copies, and nothing shows which is right: Keys.
	DisputedValues LossKind = iota + 1
	// KeysGone have an unreadable last row, and no older version: Keys.
	KeysGone
	// KeysStale have an unreadable last row, and an older version stays: Keys.
	KeysStale
	// UnreadableRevisions are rows that not even an index names: Revisions.
	UnreadableRevisions
	// AbsentRevisions have no row in any copy, though no damage hides them: Revisions.
	AbsentRevisions
	// LostFrames are missing from the end of the -wal: Count and After.
	LostFrames
	// StalePage is one whose newest frame in the -wal is damaged.
	StalePage
	// ContradictedRows are not what the indexes say: Count and Keys.
	ContradictedRows
	// OldCopy brings keys back from before the last compaction: Keys.
	OldCopy
	// MissingOwners are named by other objects, and are in no copy: Owners.
	MissingOwners
)

// Cause is what a loss comes from.
type Cause int

// The causes.
const (
	Damage Cause = iota
	MissingRows
	MissingOwner
)

func (k LossKind) cause() Cause {
	switch k {
	case AbsentRevisions, OldCopy:
		return MissingRows
	case MissingOwners:
		return MissingOwner
	default:
		return Damage
	}
}

func (m *Mended) lose(l Loss) {
	slices.Sort(l.Keys)
	l.Keys, l.Cause = slices.Compact(l.Keys), l.Kind.cause()
	m.Losses = append(m.Losses, l)
}

// loseKeys records a loss, if it affects any key.
func (m *Mended) loseKeys(l Loss, keys []mvcc.KeyID) error {
	err := needKeys(len(keys), 0)
	if len(keys) > 0 && err == nil {
		l.Keys = xslices.Map(keys, m.table.key)
		m.lose(l)
	}
	return err
}

func (l Loss) String() string {
	const (
		listed = 5
		effect = "so a key may be missing, out of date, or back after a delete"
	)
	keys, revisions := prose.Count(len(l.Keys), "key"), prose.List(xslices.Map(l.Revisions, openSpanText), listed)
	switch l.Kind {
	case DisputedValues:
		return fmt.Sprintf("another copy holds other bytes for %s, and nothing shows which is right; --trust decides", keys)
	case KeysGone:
		return fmt.Sprintf("the last row of %s cannot be read, and no version is left", keys)
	case KeysStale:
		return fmt.Sprintf("the last row of %s cannot be read, so an older version stays", keys)
	case UnreadableRevisions:
		return fmt.Sprintf("the rows of revisions %s cannot be read, and no index names them, %s", revisions, effect)
	case AbsentRevisions:
		return fmt.Sprintf("no source has a row for revision %s, %s", revisions, effect)
	case LostFrames:
		return fmt.Sprintf("the -wal has lost its last %s, so any write after revision %d is lost", prose.Count(l.Count, "frame"), l.After)
	case StalePage:
		return "a damaged frame of the -wal has left a page out of date, " + effect
	case ContradictedRows:
		return fmt.Sprintf("the indexes contradict %s, kept as the table has it", prose.Count(l.Count, "row"))
	case OldCopy:
		return "the copy is older than the last compaction, so any later change to what it brings back is lost"
	case MissingOwners:
		owners := prose.List(xslices.Map(l.Owners, kube.Orphan.Owner), listed)
		return fmt.Sprintf("no source holds %s, which other objects name as their owner", owners)
	}
	return ""
}

func openSpanText(s Span) string {
	if s.Last == 0 {
		return fmt.Sprint(s.First, " on")
	}
	return s.String()
}

package backups

import (
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Need is what a command wants of a folder. The zero value asks for the newest sound backup.
type Need struct {
	// At is a point in the past. The last backup before it is taken.
	At Point
	// Lacks says why a state does not serve, or returns "". The newest backup that does serve is taken, if any does.
	Lacks func(*mvcc.Image, *kube.Keyring) string
	// Later says what else to take, of the backups after that one.
	Later Later
	// AllowBare takes a db with no checksum even where the backup before it has one.
	AllowBare bool
}

// Later is a choice among the later backups.
type Later int

// The choices.
const (
	// Next also takes the one after a point. It may have the history since, and shows where a gap ends.
	Next Later = iota
	// OrNext takes the next one in its place, if that surely has the history since the point. It is for a command that
	// reads one source.
	OrNext
	// NewestToo is Next, and the newest as well. After a point it is left out if members show what came later.
	NewestToo
	// AllLater without a point takes every backup.
	AllLater
)

// Point is a revision, an index or a time. The zero value is none.
type Point struct {
	Revision etcd.Revision
	Index    etcd.Index
	Time     time.Time
}

func (p Point) isZero() bool { return p.Revision == 0 && p.Index == 0 && p.Time.IsZero() }

// stampLag is how much earlier than its last write a backup's time may be, since Kubernetes records whole seconds.
const stampLag = 3 * time.Second

// precedes reports whether a backup may hold writes from after the point.
func (p Point) precedes(b *Backup) bool {
	at, _ := b.Time()
	return p.Revision != 0 && b.Revision > p.Revision || p.Index != 0 && b.Index > p.Index || !p.Time.IsZero() && (at.Add(stampLag).After(p.Time) || b.FirstTime.After(p.Time))
}

// mayBeIn reports whether a backup alone may have the state at the point. A time can always be met by an earlier state.
func (p Point) mayBeIn(b *Backup) bool {
	return p.Revision == 0 || b.First <= p.Revision && p.Revision <= b.Revision
}

// heldBy reports whether a backup from after the point still has the history back to it.
func (p Point) heldBy(b *Backup) bool {
	return p.Revision != 0 && b.First <= p.Revision || !p.Time.IsZero() && !b.FirstTime.After(p.Time)
}

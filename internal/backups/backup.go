// Package backups makes one source of a folder or a bucket of backups. It says which files there are backups, whose and
// how old each is, and which a command should take. It reads no file itself: package session does that when asked.
package backups

import (
	"cmp"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Status is a backup's health.
type Status string

// The statuses. A backup gets the first that fits.
const (
	// Unreadable files have a backup's name, and hold no store that can be opened.
	Unreadable Status = "unreadable"
	// Damaged ones are cut short, have changed since they were saved, or were saved from a damaged db.
	Damaged Status = "damaged"
	// Empty ones have no bytes, or no keys.
	Empty Status = "empty"
	// Foreign ones are of another cluster.
	Foreign Status = "foreign"
	Sound   Status = "sound"
)

// Statuses lists them all.
var Statuses = []Status{Sound, Damaged, Unreadable, Foreign, Empty}

// Flaw is the kind of damage.
type Flaw string

// The flaws.
const (
	Cut     Flaw = "cut"
	Changed Flaw = "changed"
	Corrupt Flaw = "corrupt"
)

// Clock is where a backup's time comes from.
type Clock string

// The clocks, the best first.
const (
	// FromData is the last time that the Kubernetes objects in it record.
	FromData Clock = "data"
	FromName Clock = "name"
	// FromFile is the time of the file or the object, which copying changes.
	FromFile Clock = "file"
)

// Backup is what reading one file has shown.
type Backup struct {
	Entry
	Status Status
	// Why is a clause that explains any status but Sound.
	Why  string
	Flaw Flaw
	// Bare is set for a db with no checksum.
	Bare bool

	// Revision and Index are 0 if they could not be read. Every revision from First on can be restored from it.
	First, Revision etcd.Revision
	Index           etcd.Index
	// Keys is known only if every row could be read. Lasting counts those without a lease.
	Keys, Lasting int
	KeysKnown     bool

	// FirstTime and LastTime are those of First and Revision. They are zero if the data has no clock.
	FirstTime, LastTime time.Time
	Lineage             Lineage
}

// Time is when the backup was taken, as nearly as anything says.
func (b *Backup) Time() (time.Time, Clock) {
	if !b.LastTime.IsZero() && b.LastTime.Before(time.Now().Add(clockSlack)) {
		return b.LastTime, FromData
	}
	return b.statedTime()
}

// Count takes a backup's keys and its lineage from its image.
func (b *Backup) Count(im *mvcc.Image, ring *kube.Keyring) (err error) {
	live := im.Live(im.Revision())
	defer mvcc.Discard(live, im.Rows)
	b.Keys = len(live)
	for _, row := range live {
		if row.Lease == 0 {
			b.Lasting++
		}
	}
	b.Lineage, err = lineageOf(im, live, ring)
	return err
}

// Assess gives a backup that has been counted the status that its own file shows. Whose it is takes the other backups,
// or the members.
func (b *Backup) Assess(m *facts.Source) {
	b.Lineage.Members, b.Lineage.Partial = m.Membership, !m.RowsReadable() || m.CopyDamage() != ""
	b.Lineage.Index = b.Index
	if id := m.ID(); id != 0 && len(m.Membership.Members) == 0 {
		b.Lineage.Members.Members = []etcd.Member{{ID: id}}
	}
	b.Status, b.Bare = Damaged, m.Kind == source.Backup && m.DB.Checksum == source.NoChecksum
	switch damage := m.CopyDamage(); {
	case m.Cut != "" || m.DB.Truncated():
		b.Flaw, b.Why = Cut, cmp.Or(damage, "its db has lost its end")
	case damage != "":
		b.Flaw, b.Why = Changed, damage
	case b.Bare && m.DB.Readable() && m.DB.Size%512 != 0:
		b.Flaw, b.Why = Cut, "it ends inside its checksum, or has stray bytes after it"
	case etcd.HasAlarm(m.Alarms, etcd.Corrupt):
		b.Flaw, b.Why = Corrupt, "it was saved while the CORRUPT alarm was raised"
	case !holdsAll(m):
		b.Flaw, b.Why = Corrupt, "the store inside it is damaged"
	case b.Keys == 0:
		b.Status, b.Why = Empty, "it holds no keys"
	default:
		b.Status = Sound
	}
}

// holdsAll reports whether the store in a backup is whole. kine's table may have faults that lose nothing yet, and that a
// repair mends, such as a chain that a compaction would get wrong.
func holdsAll(m *facts.Source) bool {
	if m.Kine != nil {
		return m.RowsReadable() && !m.Troubled()
	}
	return m.StoreSound() && !m.Troubled() && len(m.DB.BadRows) == 0
}

// clockSlack is how far apart two clocks must put two backups before that outweighs their revisions.
const clockSlack = time.Minute

// compareAge puts the older of two backups of one cluster first. Revisions decide, unless a restore has set them back.
// Under the old token that may leave no trace, so they are also outweighed by two witnesses: the time in the data or the
// name, the file's own, and the mark of a restore that only one of them bears.
func compareAge(a, b *Backup) int {
	timeA, clockA := a.Time()
	timeB, clockB := b.Time()
	byTime, byRevision := timeA.Compare(timeB), cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Index, b.Index))
	if a.Revision == 0 || b.Revision == 0 || !a.Lineage.sameEra(b.Lineage) {
		return cmp.Or(byTime, byRevision)
	}
	lower := a
	if byRevision > 0 {
		lower = b
	}
	// against is 1 if two times contradict the revisions, -1 if they bear them out, and 0 if they are too close to tell.
	against := func(x, y time.Time) int {
		if x.Sub(y).Abs() <= clockSlack {
			return 0
		}
		return -byRevision * x.Compare(y)
	}
	byFile, doubts := against(a.Modified, b.Modified), 0
	if clockA == clockB && clockA != FromFile {
		if doubts = against(timeA, timeB); byFile == 0 { // a copy has taken the second witness away
			doubts *= 2
		}
	}
	if doubts += byFile; lower.Lineage.restored() && a.Lineage.restored() != b.Lineage.restored() {
		doubts++
	}
	if doubts >= 2 {
		return -byRevision
	}
	return cmp.Or(byRevision, byTime)
}

// follows reports whether a backup is a later state of an earlier one's history, with no restore between them.
func (b *Backup) follows(earlier *Backup) bool {
	return b.Revision >= earlier.Revision && b.Lineage.sameEra(earlier.Lineage)
}

// joins reports whether the engine takes a backup together with an earlier one, for which they must have a row in common.
func (b *Backup) joins(earlier *Backup) bool {
	same, _, _ := b.Lineage.compareRows(earlier.Lineage)
	return b.follows(earlier) && same > 0
}

// NewerThan compares two backups of one cluster.
func (b *Backup) NewerThan(other *Backup) bool { return compareAge(b, other) > 0 }

// Shrank reports whether a backup has suddenly lost a large part of the keys of an earlier one. Keys with a lease, such
// as Events, come and go in bulk and do not count.
func (b *Backup) Shrank(earlier *Backup) bool {
	const least = 5
	lost := earlier.Lasting - b.Lasting
	return lost >= least && 4*lost >= earlier.Lasting
}

package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
)

// BackupsVerdict says which backup to use, and how many are sound.
func BackupsVerdict(l *backups.Listing, now time.Time) string {
	all, sound := len(l.Backups), len(l.Sound())
	switch {
	case all == 0:
		return "There is no backup."
	case l.Undecided:
		return "As many backups are of one cluster as of another, so none can be called the one to use."
	case l.Best == nil && slices.ContainsFunc(l.Backups, func(b backups.Listed) bool { return b.Status == backups.Foreign }):
		return "No sound backup is of the members' cluster."
	case l.Best == nil:
		return "No backup is sound."
	}
	count := fmt.Sprintf("Of %d backups, %d are sound.", all, sound)
	switch {
	case all == 1:
		count = "It is the only one."
	case sound == all:
		count = fmt.Sprintf("All %d backups are sound.", all)
	case sound == 1:
		count = fmt.Sprintf("Of %d backups, no other is sound.", all)
	}
	at, _ := l.Best.Time()
	return fmt.Sprintf("Use %s, which is %s old: %s. %s", l.Best.Source, when.Length(max(now.Sub(at), 0)), l.Best.Describe(), count)
}

// BackupTable has a row for each backup, under a row of headings. A backup goes by its name within its folder, if that
// tells it from the others.
func BackupTable(l *backups.Listing) [][]string {
	paths := map[string]bool{}
	for _, b := range l.Backups {
		paths[b.Path] = true
	}
	rows := [][]string{{"BACKUP", "TIME (UTC)", "FROM", "REVISION", "KEYS", "SIZE", "HEALTH"}}
	for _, b := range l.Backups {
		name, health := b.Path, string(b.Status)
		if len(paths) < len(l.Backups) {
			name = b.Source
		}
		if b.Larger != nil {
			health += ", shrank"
		}
		if b.Bare && b.Status == backups.Sound {
			health += ", no checksum"
		}
		if b.Backup == l.Best {
			health += "  <- use this"
		}
		at, clock := b.Time()
		rows = append(rows, []string{
			name, timeCell(at), string(clock), cell(b.Revision != 0, b.Revision), cell(b.KeysKnown, b.Keys), prose.Size(b.Size), health,
		})
	}
	return rows
}

// ReachTable has a row for each span that can be restored, under a row of headings.
func ReachTable(l *backups.Listing) [][]string {
	rows := [][]string{{"FROM (UTC)", "TO (UTC)", "REVISIONS", "TAKES"}}
	for _, s := range l.Reach {
		revisions, takes := fmt.Sprintf("%d to %d", s.First, s.Last), "the backups"
		if s.First == s.Last {
			revisions = fmt.Sprint(s.Last)
		}
		if s.ByLog {
			takes = "the members' files too"
		}
		rows = append(rows, []string{timeCell(s.FirstTime), timeCell(s.LastTime), revisions, takes})
	}
	return rows
}

func timeCell(t time.Time) string { return cell(!t.IsZero(), t.UTC().Format(time.DateTime)) }

func cell[T any](known bool, value T) string {
	if !known {
		return "-"
	}
	return fmt.Sprint(value)
}

package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
)

// The findings of the backups command are about a listing and not a source, so they are no Rules. docs/backups.md has them.

// Demands is what the backup to use must meet. A zero demands nothing.
type Demands struct {
	MaxAge  time.Duration
	MinKeys int
	Now     time.Time
}

// OfListing returns the findings on a listing, the worst first.
func OfListing(l *backups.Listing, d Demands) []Finding {
	findings := ofBest(l, d)
	for _, b := range slices.Backward(l.Backups) {
		if id, summary := unsoundAs(b.Backup); id != "" {
			findings = append(findings, Finding{ID: id, Source: b.Source, Problem: Problem{Severity: Warning, Summary: summary, Evidence: []string{b.Why}}})
		}
		if b.Larger != nil {
			findings = append(findings, shrank(l, b))
		}
	}
	return findings
}

func ofBest(l *backups.Listing, d Demands) (findings []Finding) {
	add := func(id, source string, p Problem) {
		p.Severity = Error
		findings = append(findings, Finding{ID: id, Source: source, Problem: p})
	}
	foreign := slices.ContainsFunc(l.Backups, func(b backups.Listed) bool { return b.Status == backups.Foreign })
	switch {
	case l.Undecided:
		add("backup-none", l.Name, Problem{
			Summary: "The backups are of several clusters, and nothing says which is meant.",
			WayOut:  advice.Do("Give a member's data dir too, or keep each cluster's backups in a folder of their own."),
		})
	case l.Best == nil && foreign:
		add("backup-none", l.Name, Problem{
			Summary: "There is no sound backup of the members' cluster.",
			WayOut:  advice.Do("If etcd has started empty, these backups are of the cluster that it has replaced. List them without the members."),
		})
	case l.Best == nil:
		add("backup-none", l.Name, Problem{
			Summary: "There is no sound backup.", Risk: "Nothing can be restored from here.",
			WayOut: advice.Do("Take a backup from a healthy member now, with `etcdctl snapshot save`."),
		})
	}
	if l.Best == nil {
		return findings
	}
	if at, _ := l.Best.Time(); d.MaxAge > 0 && d.Now.Sub(at) > d.MaxAge {
		add("backup-stale", l.Best.Source, Problem{
			Summary:  "The newest sound backup is too old.",
			Evidence: []string{fmt.Sprintf("it is %s old, and --max-age is %s", when.Length(d.Now.Sub(at)), when.Length(d.MaxAge))},
			Risk:     "A restore would lose all that was written since " + when.UTC(at.Truncate(time.Second)) + ".",
			WayOut:   advice.Do("Check that the backup job runs, and that the member which it asks is not cut off from the others."),
		})
	}
	if l.Best.Keys < d.MinKeys {
		add("backup-few-keys", l.Best.Source, Problem{
			Summary:  "The newest sound backup has too few keys.",
			Evidence: []string{fmt.Sprintf("it has %s, and --min-keys is %d", prose.Count(l.Best.Keys, "key"), d.MinKeys)},
			Risk:     "The cluster may have lost its data, and the older backups will be rotated out.",
		})
	}
	return findings
}

// unsoundAs names a backup's fault as diagnose would. It returns no ID for a sound one.
func unsoundAs(b *backups.Backup) (id, summary string) {
	switch {
	case b.Status == backups.Unreadable:
		return "backup-unreadable", "The file holds no backup."
	case b.Status == backups.Empty:
		return "backup-empty", "The backup is empty."
	case b.Status == backups.Foreign:
		return "backup-foreign", "The backup is of another cluster."
	case b.Flaw == backups.Cut:
		return "backup-truncated", "The backup is cut short, or its wrapping is damaged."
	case b.Flaw == backups.Changed:
		return "backup-checksum", "The backup has changed since it was saved."
	case b.Flaw == backups.Corrupt:
		return "backup-already-corrupt", "The backup is of a damaged store."
	}
	return "", ""
}

func shrank(l *backups.Listing, b backups.Listed) Finding {
	p := Problem{
		Severity: Warning,
		Summary:  "The backup has far fewer keys than the one before it.",
		Evidence: []string{fmt.Sprintf("it has %s, and %s has %d", prose.Count(b.Keys, "key"), b.Larger.Path, b.Larger.Keys)},
		WayOut:   advice.Do("See what went. If that was a mistake, keep the earlier backup from being rotated out.", shell.Rescue("diff", b.Larger.Source, b.Source)),
	}
	if best := cmp.Or(l.Best, b.Backup); best.Shrank(b.Larger) {
		p.Risk = fmt.Sprintf("The backup to use lacks many of the keys that %s has.", b.Larger.Source)
	}
	return Finding{ID: "backup-shrank", Source: b.Source, Problem: p}
}

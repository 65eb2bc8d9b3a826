package ui

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/carve"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
)

// Carve prints what was found in an image, what may be wrong with it, and how to use it.
func Carve(p *Page, r *carve.Result) {
	histories := r.Histories()
	p.Prose("", fmt.Sprintf("Found %s in %s. This is salvage: nothing shows that it is all that etcd held.", foundIn(histories), r.Image))
	p.Gap()
	const shown = 6
	rows, left := [][]string{{"SOURCE IN " + r.Dir, "NAME", "LAST STARTED", "LOG", "DB"}}, len(r.Sources)
	for _, h := range histories[:min(len(histories), shown)] {
		for _, s := range h[:min(len(h), shown)] {
			rows, left = append(rows, carvedRow(r.Dir, s)), left-1
		}
	}
	p.Table(rows)
	if left > 0 {
		p.Linef("and %d more; -o json lists each.", left)
	}
	if risks := carveRisks(r); len(risks) > 0 {
		p.Gap()
		p.List("At risk: ", risks)
	}
	p.Gap()
	heading := "Next: Write the best state as a snapshot."
	if len(r.Next) > 1 {
		heading = "Next: Choose yours by the table, and write its best state as a snapshot. The newest may be an empty cluster " +
			"that etcd started after the loss."
	}
	p.Commands(heading+" Add any backup or surviving member as a further source. Then restore the snapshot, "+
		"on another disk until you have checked it.", r.Next[:min(len(r.Next), shown)])
}

// foundIn says how much the newest db holds, which is what the operator is waiting to hear.
func foundIn(histories []carve.History) string {
	if len(histories) > 1 {
		return fmt.Sprintf("the files of %d different clusters, or of one before and after a wipe or a restore,", len(histories))
	}
	for _, s := range histories[0] {
		switch {
		case s.DB == nil:
		case s.DB.Whole:
			return "a db of " + prose.Count(s.DB.Keys, "key")
		default:
			return "part of a db, with " + prose.Count(s.DB.Keys, "key") + ","
		}
	}
	return "WAL records, and no db,"
}

func carvedRow(dir string, s carve.Source) []string {
	path, _ := filepath.Rel(dir, s.Path) // it was joined to dir
	started, log, db := "-", "-", "-"
	if s.Started != nil {
		started = s.Started.Format(time.RFC3339)
	}
	if n := len(s.Entries); n > 0 {
		log = fmt.Sprintf("%d to %d", s.Entries[0].First, s.Entries[n-1].Last)
		if n > 1 {
			log += ", " + prose.Count(n-1, "gap")
		}
	}
	if s.DB != nil {
		db = fmt.Sprintf("%s, revision %d", prose.Count(s.DB.Keys, "key"), s.DB.Revision)
		if !s.DB.Whole {
			db += ", damaged"
		}
	}
	return []string{path, Or(s.Name), started, log, db}
}

func carveRisks(r *carve.Result) (risks []string) {
	if len(r.WritableAt) > 0 {
		risks = append(risks, fmt.Sprintf("%s is mounted for writing on %s. Unmount it, or remount it read-only.",
			r.Image, prose.List(r.WritableAt, 3)))
	}
	if len(r.Unreadable) > 0 {
		ranges := xslices.Map(r.Unreadable, func(bad disk.Range) string { return fmt.Sprintf("%d to %d", bad.Start, bad.End-1) })
		risks = append(risks, fmt.Sprintf("%s could not be read, and were skipped: bytes %s. The disk may be failing. "+
			"Copy it with ddrescue, which tries harder, and carve the copy.", prose.Size(r.Unreadable.Size()), prose.List(ranges, 3)))
	}
	for _, s := range r.Sources {
		if len(s.Inferred) > 0 {
			risks = append(risks, fmt.Sprintf("In %s, the values of %s were put together from fragments that only seem to fit. Check them: %s.",
				s.Path, prose.Count(len(s.Inferred), "key"), prose.List(s.Inferred, 3)))
		}
		if len(s.Dropped) > 0 {
			risks = append(risks, fmt.Sprintf("In %s, the db lacks part of the newest value of %s, which only a log or a backup can give: %s.",
				s.Path, prose.Count(len(s.Dropped), "key"), prose.List(s.Dropped, 3)))
		}
	}
	return risks
}

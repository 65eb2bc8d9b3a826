package backups

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Describe gives a backup's time, revision and keys.
func (b *Backup) Describe() string {
	at, clock := b.Time()
	by := map[Clock]string{FromName: " by its name", FromFile: " by its file's time"}[clock]
	return fmt.Sprintf("%s%s, revision %d, %s", when.UTC(at.Truncate(time.Second)), by, b.Revision, prose.Count(b.Keys, "key"))
}

// Notes says what was taken from a folder, and what was passed over and why.
func (c Choice) Notes(folder string) (notes []string) {
	first, last := c.Taken[0], c.Taken[len(c.Taken)-1]
	if len(c.Taken) > 3 {
		notes = append(notes, fmt.Sprintf("Taking %d backups from %s: from %s (%s) to %s (%s).",
			len(c.Taken), folder, first.Path, first.Describe(), last.Path, last.Describe()))
	} else {
		for _, b := range c.Taken {
			notes = append(notes, fmt.Sprintf("Taking %s: %s.", b.Source, b.Describe()))
		}
	}
	for rest := c.PassedOver; len(rest) > 0; {
		alike := slices.IndexFunc(rest, func(p Passed) bool { return p.Why != rest[0].Why })
		if alike < 0 {
			alike = len(rest)
		}
		names := xslices.Map(rest[:alike], func(p Passed) string { return p.Path })
		format := "  Passed over %s: %s."
		if alike > 1 {
			format = "  Passed over %s, each because %s."
		}
		notes, rest = append(notes, fmt.Sprintf(format, prose.List(names, 4), rest[0].Why)), rest[alike:]
	}
	if c.Strange {
		notes = append(notes, "  Warning: no sound backup there is of the members' cluster.")
	}
	if c.Searched > 1 {
		notes = append(notes, fmt.Sprintf("  None of the %d sound backups there holds what was asked for.", c.Searched))
	}
	if c.Others > 1 {
		notes = append(notes, fmt.Sprintf("  Warning: %s also holds %d backups of another cluster. They are the fewer, and nothing else says "+
			"which is meant.", folder, c.Others))
	}
	if c.Superseded {
		notes = append(notes, "  The members have been restored since then. For a point before that restore, leave them out of the sources.")
	}
	if c.Larger != nil {
		notes = append(notes, fmt.Sprintf("  Warning: it is much smaller than %s (%s).", c.Larger.Path, c.Larger.Describe()))
	}
	return notes
}

func (s *survey) noneSound() error {
	const shown = 8
	var reasons []string
	for _, e := range s.sequence() {
		if b := s.outcome(e); b != nil {
			reasons = append(reasons, fmt.Sprintf("  %s: %s.", b.Path, b.Why))
		}
	}
	if reasons == nil {
		return errs.New("%s holds no backup of etcd or kine", s.Name)
	}
	failure := errs.New("%s holds no sound backup", s.Name).Because(reasons[:min(len(reasons), shown)]...)
	if len(reasons) > shown {
		failure.Because(fmt.Sprintf("  And %d more.", len(reasons)-shown))
	}
	return failure.Because("To salvage a damaged one, give its own name to diagnose.").Try(shell.Rescue("backups", s.Name))
}

// noClock offers the backups on either side of a time that the data cannot place.
func (c *chooser) noClock() error {
	return errs.New("the data in %s has no clock: etcd records no time, and no key here holds a Kubernetes timestamp", c.Name).
		Because("Only the backups themselves have times. These are the nearest to " + when.UTC(c.need.At.Time) + ":").Because(c.nearest()...).
		Because("Name one of them in place of the folder and the time, or give its revision.").Try(shell.Rescue("backups", c.Name))
}

func (c *chooser) betweenBackups() error {
	return errs.New("revision %d cannot be reached from the backups in %s", c.need.At.Revision, c.Name).
		Because("These are the nearest:").Because(c.nearest()...).
		Because("A point between two backups, or after the last, needs a member's data dir as a source too.").Try(shell.Rescue("backups", c.Name))
}

// nearest describes the backups on either side of the point.
func (c *chooser) nearest() (lines []string) {
	add := func(side string, b *Backup) {
		lines = append(lines, fmt.Sprintf("  %-6s  %s: %s, with the history from revision %d", side, b.Source, b.Describe(), b.First))
	}
	before, later := c.divide()
	if before != nil {
		add("before", before)
	}
	if len(later) > 0 {
		add("after", later[0])
	}
	return lines
}

// TimesOf gives the times of the backups among some sources whose data has no clock, a line each.
func TimesOf(sources []*facts.Source) (lines []string) {
	for _, m := range sources {
		if m.Kind == source.Backup && m.StoreKeys() != nil {
			b := Backup{Entry: Entry{Path: path.Base(m.Name), Modified: m.Files[0].ModTime}, Revision: m.DB.Revision, Keys: m.StoreKeys().Keys}
			lines = append(lines, fmt.Sprintf("The backup %s is of %s.", m.Name, b.Describe()))
		}
	}
	return lines
}

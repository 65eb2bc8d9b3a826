package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var brokenRules = []Rule{{
	ID: "wal-cut-lost-writes", Live: true,
	Doc: "etcd took a zeroed block in the middle of its log for a torn write, and cut the log there. The `.wal.broken` file " +
		"that it left holds later writes, which the member's log and db lack.",
	Fix: "Keep the file. On a lone member, `repair` puts the writes back. A member of a larger cluster must get them from its peers.",
	Run: func(c *Case) *Problem {
		f, lost, lone := Problem{Severity: Warning}, 0, true
		for _, b := range c.Broken {
			if b.Lost == 0 {
				continue
			}
			lost, lone = lost+b.Lost, lone && b.Lone
			f.Evidence = append(f.Evidence, describeCut(b)...)
			if b.Lone && b.Committed > 0 {
				f.Severity = Error
			}
		}
		if lost == 0 {
			return nil
		}
		f.Summary = fmt.Sprintf("etcd cut its own log at a damaged block, and dropped %s that came after it.", prose.Count(lost, "write"))
		f.Risk = "Writes that may have been acknowledged are in a .wal.broken file, and this member lacks them. Do not delete that file."
		f.WayOut = c.wayToUncut(lone)
		f.Prevent = []string{"Check the disk: it has lost a block that etcd had written."}
		return &f
	},
}}

func describeCut(b facts.BrokenSegment) []string {
	lines := []string{
		fmt.Sprintf("%s: etcd kept the log up to entry %d", b.File, b.Cut),
		fmt.Sprintf("that file holds %s in entries %s, and shows %d to have been committed",
			prose.Count(b.Lost, "whole write"), b.Entries, b.Committed),
	}
	if b.KeyCount > 0 {
		keys := firstOf(b.KeyCount, xslices.Map(b.Keys, prose.Safe))
		lines = append(lines, "the keys that they name: "+strings.Join(keys, ", "))
	}
	if b.Unreadable != nil {
		lines = append(lines, "unreadable even there: entries "+prose.List(xslices.Map(b.Unreadable, etcd.Span.String), 4))
	}
	return lines
}

// wayToUncut is the way out for a member whose log was cut, and which was or was not alone at the time.
func (c *Case) wayToUncut(wasLone bool) advice.WayOut {
	switch {
	case !wasLone:
		return advice.Do("Its peers should have these writes. Keep a copy of the file, and run diagnose on all the members together. " +
			"If they still have a quorum, this member gets the writes from them, by catching up or by being replaced.")
	case !slices.ContainsFunc(c.Broken, facts.BrokenSegment.CanPutBack):
		return advice.Do("The log since then has been purged, so nothing shows which of these keys were written again. " +
			"Check them by hand. A copy of the file, renamed to end in .wal, is a source for history and get.")
	case c.Dir == "" || !c.SingleMember():
		return advice.Do("Write the best state as a snapshot, and read what the plan says of those writes.",
			c.command("export", "--to", "rescued.db"))
	}
	return advice.Repair{Source: c.Name, Flags: c.flags(), Review: advice.ReviewCut}
}

// isDebris reports whether a file is one that etcd has left behind, and that holds nothing of worth.
func (c *Case) isDebris(name string) bool {
	if strings.HasSuffix(name, source.BrokenSuffix) {
		return c.UnreadableIn(name) == nil &&
			slices.ContainsFunc(c.Broken, func(b facts.BrokenSegment) bool { return b.File == name && b.Lost == 0 })
	}
	return strings.Contains(name, ".broken") || strings.HasPrefix(name, "snap/tmp") || name == "wal.tmp"
}

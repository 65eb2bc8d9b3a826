package ui

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// maxCensusRows keeps the table of a large cluster to a screen.
const maxCensusRows = 8

// planCensus says how sure the keys of a result are, if it was rebuilt key by key.
func (p *Page) planCensus(pl *repair.Plan) {
	if pl.Data == nil || pl.Data.Census == nil {
		return
	}
	c := pl.Data.Census
	current := fmt.Sprintf("%d proven current", c.Current)
	mayLackTail := slices.ContainsFunc(pl.Losses, func(l repair.Loss) bool {
		return l.Kind == repair.LossLogEndsEarly || l.Kind == repair.LossTooFewLogs
	})
	if mayLackTail {
		current = fmt.Sprintf("%d current as of index %d, where the sources end", c.Current, pl.Data.Index)
	}
	lines := []string{current + "."}
	if c.PossiblyStale > 0 {
		lines = append(lines, fmt.Sprintf("%d possibly stale, which may have been changed or deleted since %s.", c.PossiblyStale, staleSince(c)))
	}
	if c.PossiblyDeleted > 0 {
		lines = append(lines, fmt.Sprintf("%d possibly deleted, and kept.", c.PossiblyDeleted))
	}
	if c.LeftOut > 0 {
		lines = append(lines, fmt.Sprintf("%d most likely deleted, and left out.", c.LeftOut))
	}
	if unconfirmed := unconfirmedKeys(c); len(unconfirmed) > 0 {
		lines = append(lines, fmt.Sprintf("Of those kept, %d may have the value of a write that failed: %s.",
			len(unconfirmed), prose.List(unconfirmed, 3)))
	}
	p.Gap()
	p.List("Keys:      ", lines)
	if c.Doubted() == 0 {
		return
	}
	p.censusTable("RESOURCE", c.Groups, func(g plan.KeyGroup) string { return g.Resource })
	p.censusTable("NAMESPACE", c.Groups, func(g plan.KeyGroup) string { return g.Namespace })
	p.Linef("With -o json, data.census names each key that is not proven current.")
}

func unconfirmedKeys(c *plan.Census) (keys []string) {
	for k := range plan.UnprovenKeys(c) {
		if k.Unconfirmed {
			keys = append(keys, k.Key)
		}
	}
	return keys
}

// staleSince says as of when the stale keys are.
func staleSince(c *plan.Census) string {
	var oldest plan.UnprovenKey
	var newest etcd.Revision
	for k := range plan.UnprovenKeys(c) {
		if k.State != verdict.PossiblyStale {
			continue
		}
		if oldest.AsOfRevision == nil || *k.AsOfRevision < *oldest.AsOfRevision {
			oldest = k
		}
		newest = max(newest, *k.AsOfRevision)
	}
	since := fmt.Sprintf("revision %d", *oldest.AsOfRevision)
	if oldest.AsOfTime != nil {
		since += fmt.Sprintf(" (about %s UTC)", oldest.AsOfTime.UTC().Format(time.DateTime))
	}
	if *oldest.AsOfRevision != newest {
		since += " at the earliest"
	}
	return since
}

// censusTable sums the groups by one of their names, with those that have the most in doubt first.
func (p *Page) censusTable(heading string, groups []plan.KeyGroup, nameOf func(plan.KeyGroup) string) {
	sums := map[string]plan.Tally{}
	for _, g := range groups {
		sum := sums[nameOf(g)]
		sum.Add(g.Tally)
		sums[nameOf(g)] = sum
	}
	maps.DeleteFunc(sums, func(name string, sum plan.Tally) bool { return name == "" || sum.Doubted() == 0 })
	names := slices.SortedFunc(maps.Keys(sums), func(a, b string) int {
		return cmp.Or(cmp.Compare(sums[b].Doubted(), sums[a].Doubted()), cmp.Compare(a, b))
	})
	if len(names) == 0 {
		return
	}
	if len(names) > maxCensusRows {
		var rest plan.Tally
		for _, name := range names[maxCensusRows-1:] {
			rest.Add(sums[name])
		}
		others := fmt.Sprintf("(%d more)", len(names)-maxCensusRows+1)
		names, sums[others] = append(names[:maxCensusRows-1], others), rest
	}
	rows := [][]string{{heading, "CURRENT", "STALE?", "DELETED?", "LEFT OUT"}}
	for _, name := range names {
		sum := sums[name]
		rows = append(rows, append([]string{name}, xslices.Map([]int{sum.Current, sum.PossiblyStale, sum.PossiblyDeleted, sum.LeftOut}, strconv.Itoa)...))
	}
	p.Gap()
	p.Table(rows)
}

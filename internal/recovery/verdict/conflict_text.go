package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

func (c Conflict) String() string {
	if c.Told != "" {
		return c.Told
	}
	a, b := c.A.Name(), c.B.Name()
	switch c.Dispute {
	case TwoStores:
		return fmt.Sprintf("%s is etcd's, and cannot be joined with kine's database", c.A.Source)
	case TwoClusters:
		return fmt.Sprintf("%s belongs to cluster %s and %s to cluster %s", c.A.Source, c.Clusters[0], c.B.Source, c.Clusters[1])
	case StraySegment:
		return fmt.Sprintf("the WAL of %s has segments of two members, such as %s; move the stray ones out of it", c.A.Source, c.Segment)
	case Fork:
		if c.At.Index == 0 {
			return fmt.Sprintf("%s and %s are from different histories: they differ at revision %d", a, b, c.At.Revision)
		}
		return fmt.Sprintf("the logs of %s and %s hold different entries at index %d, so they are two histories under one cluster ID",
			c.A.Source, c.B.Source, c.At.Index)
	case OutOfOrder:
		return fmt.Sprintf("the log of %s has lower indices than that of %s and cannot "+
			"be older, so they are two histories under one cluster ID", c.A.Source, c.B.Source)
	case Emptied:
		return fmt.Sprintf("%s started again on an empty data dir after %s had stopped, so they are two histories under one cluster ID",
			c.A.Source, c.B.Source)
	case RestoredUnderOldLog:
		return fmt.Sprintf("%s comes from a restore, and the WAL beside it is from before that restore", a)
	case Misfit:
		return fmt.Sprintf("%s is from another history than the log of %s: it is not what that log leads to at its index", a, c.B.Source)
	case Strangers:
		if !c.Store.HasRaft() {
			return fmt.Sprintf("%s and %s cannot be shown to share a history: they have no row in common", a, b)
		}
		return fmt.Sprintf("%s and %s are from different histories: they have no row in common", a, b)
	case NoLink:
		return unjoined(a, c.B.Source)
	case Unexplained:
		return fmt.Sprintf("%s is not what its log leads to, and holds %s that the log does not explain", a, prose.Count(c.Count, "row"))
	case DigestsDiffer:
		return fmt.Sprintf("%s and %s differ %s, and bundles that were made apart cannot show which is right",
			c.A.Source, c.B.Source, where(c))
	case FailedCheck:
		return fmt.Sprintf("the rebuilt state failed its check: %s: %s", c.Invariant, c.Detail)
	case Differ:
	}
	differ := fmt.Sprintf("%s and %s differ, and the log does not reach back to where they part", a, b)
	if at := slices.IndexFunc(c.Keys, func(k KeyDiff) bool { return k.State == Changed }); at >= 0 {
		return fmt.Sprintf("%s: they hold different bytes for %s", differ, c.Keys[at].Key)
	}
	return differ
}

func unjoined(db, log string) string {
	return fmt.Sprintf("%s and the log of %s cannot be shown to share a history: they have no write in common", db, log)
}

func where(c Conflict) string {
	switch {
	case c.At.Revision != 0:
		return fmt.Sprintf("by revision %d", c.At.Revision)
	case c.At.Index != 0:
		return fmt.Sprintf("at index %d", c.At.Index)
	}
	return "in " + strings.Join(c.Parts, ", ")
}

package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Quota is the --quota-backend-bytes to go by, or 0 if it is not known. The operator's flag outranks any configuration,
// since they may be about to change that. Then comes the first node that has a quota, so callers list the nodes that
// will run the result before those that it came from. A node may be nil.
func Quota(flag int64, nodes ...*distro.Node) int64 {
	quota := flag
	for _, node := range nodes {
		if node != nil {
			quota = cmp.Or(quota, node.Quota)
		}
	}
	return quota
}

// LiveDataFills reports whether a db would be at its quota even when packed. The quota is a flag and is not on disk;
// when it is not known, the db's size stands in for it, which is too low after a defragmentation under the alarm.
func LiveDataFills(packed, allocated, quota int64) bool {
	if quota > 0 {
		return packed >= quota
	}
	return quota == 0 && packed >= allocated*8/10
}

// Largest orders prefixes by their live data.
func Largest(space []facts.Usage) []facts.Usage {
	return slices.SortedStableFunc(slices.Values(space), func(a, b facts.Usage) int { return cmp.Compare(b.Live, a.Live) })
}

// LargestPrefixes describes the few prefixes with the most live data.
func LargestPrefixes(space []facts.Usage) []string {
	return xslices.Map(Largest(space)[:min(len(space), 3)], func(u facts.Usage) string {
		return fmt.Sprintf("%s holds %s in %s", u.Prefix, prose.Size(u.Live), prose.Count(u.Keys, "key"))
	})
}

package advice

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// MakeRoom is the way out when the quota is known, and live data alone exceeds it. No other way offers to drop keys.
type MakeRoom struct {
	Source string
	// Space has at least one prefix.
	Space []facts.Usage
	// Restore is the command that rebuilds the cluster, without --apply.
	Restore shell.Command
}

// Spell implements WayOut. It offers no prefix that has others under it, such as "/", since those would go too.
func (m MakeRoom) Spell() Steps {
	const text = "Stop whatever writes there. Then raise etcd's --quota-backend-bytes on every member and run this again, " +
		"which loses nothing."
	largest := plan.Largest(m.Space)[0].Prefix
	holdsOthers := slices.ContainsFunc(m.Space, func(u facts.Usage) bool { return u.Prefix != largest && strings.HasPrefix(u.Prefix, largest) })
	if holdsOthers || strings.Trim(largest, "/") == "" || !strings.HasSuffix(largest, "/") {
		return Do(text+" To see what else could go:", shell.Rescue("inspect", "space", m.Source))
	}
	return Do(text+" Only if you can do without every key under "+largest+", read the plan that drops them:", m.Restore.With("--drop-prefix", largest))
}

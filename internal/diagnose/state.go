package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func (c *Case) keys() *facts.Keys {
	if c.DB == nil || !c.DB.Whole() {
		return nil
	}
	return c.DB.Keys
}

var stateRules = []Rule{{
	ID: "v2-content", Kills: []forecast.Check{forecast.V2Content},
	Doc: "The v2 store holds user keys, or the log holds v2 requests. etcd 3.6 and 3.7 refuse such a member.",
	Logs: []string{
		"illegal v2store content", "detected disallowed custom content in v2store", "detected disallowed v2 WAL",
		"unexpected non-metadata legacy v2 request",
	},
	Fix: "Move the keys to v3 and delete them on etcd 3.5, or `restore`, which drops them.",
	Run: func(c *Case) *Problem {
		keys := slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.V2InSnap, c.V2InLog))))
		if keys == nil && c.Boot.Fails != forecast.V2Content {
			return nil
		}
		const text = "On etcd 3.5, move these keys to v3, delete them, and restart once with --snapshot-count=1. " +
			"Or restore, which drops them."
		f := &Problem{
			Severity: Info,
			Summary:  "The member holds v2 data, which stands in the way of etcd 3.6 and later.",
			Evidence: xslices.Map(keys[:min(len(keys), 50)], func(key string) string { return "v2 key " + key }),
			WayOut:   advice.Do(text),
		}
		if c.Boot.Version.AtLeast(6, 0) {
			f.Severity, f.Risk = Warning, "Only the v2 keys are at stake."
			f.WayOut = advice.Do(text, c.restoreWith())
		}
		return f
	},
}, {
	ID: "version-skew", Kills: []forecast.Check{forecast.Version},
	Doc:  "The data is from a newer etcd than the one that is to start on it, or from one more than a minor version older.",
	Logs: []string{"cluster cannot be downgraded", "invalid downgrade", "is not supported", "missing term information"},
	Fix:  "Run the version that wrote the data, and change one minor version at a time, with `etcdctl downgrade` on the way down.",
	Run: func(c *Case) *Problem {
		f := &Problem{
			Severity: Warning,
			Risk:     "Nothing is lost.",
			Evidence: []string{fmt.Sprintf("cluster version %s, and the etcd in question is %s", c.Version, c.Boot.Version)},
		}
		switch {
		case c.Boot.Fails == forecast.Version || c.Version.Minor > c.Boot.Version.Minor:
			f.Summary = "The data is from a newer etcd."
			f.WayOut = advice.Do(fmt.Sprintf("Start etcd %s. To go down, run `etcdctl downgrade enable` on the live cluster first.",
				c.Version))
		case c.Version.Known() && c.Boot.Version.Minor > c.Version.Minor+1:
			f.Severity, f.Summary = Info, "etcd supports upgrades of one minor version at a time, and this skips some."
		default:
			return nil
		}
		return f
	},
}, {
	ID:   "lease-divergence",
	Doc:  "Keys are attached to leases that do not exist, so they never expire, or this member's leases differ from what the log gives.",
	Logs: []string{"failed to attach a lease", "requested lease not found"},
	Fix:  "`repair` rebuilds the leases where the log reaches; otherwise delete the keys or replace the member.",
	Run: func(c *Case) *Problem {
		if c.differsOnlyIn(mvcc.PartLeases) {
			return c.mend(Problem{
				Severity: Error,
				Summary:  "This member's leases differ from the cluster's.",
				Evidence: []string{"shown by " + string(c.Verdict().Grounds)},
			})
		}
		if k := c.keys(); k != nil && k.Orphans > 0 {
			return &Problem{
				Severity: Warning,
				Summary:  prose.Count(k.Orphans, "key") + " will never expire: their leases do not exist.",
				Risk:     "Locks and leader keys among them are never released.",
				WayOut:   advice.Run(shell.Rescue("diagnose", c.Name, "--deep")),
			}
		}
		return nil
	},
}, {
	ID: "accidental-delete", Kinds: etcdKinds,
	Doc: "One request deleted at least 100 keys and more than are left, and the history since then is still in the db.",
	Fix: "If it was a mistake, run `restore --at-revision` with the revision before it.",
	Run: func(c *Case) *Problem {
		k := c.keys()
		if k == nil || k.Purge.Keys < max(100, k.Keys) {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  fmt.Sprintf("Revision %d deleted %s, and %d are left.", k.Purge.Revision, prose.Count(k.Purge.Keys, "key"), k.Keys),
			WayOut: advice.Do("If that was a mistake, go back to just before it.",
				c.restoreWith("--at-revision", fmt.Sprint(k.Purge.Revision-1))),
		}
	},
}, {
	ID: "auth-lockout", Kinds: etcdKinds,
	Doc:  "Auth is on. That is no fault, unless the root password is lost.",
	Logs: []string{"user name is empty", "authentication failed"},
	Fix:  "`restore --disable-auth` keeps users and roles, and turns the checks off.",
	Run: func(c *Case) *Problem {
		if c.DB == nil || !c.DB.AuthEnabled {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  "Auth is on, with " + prose.Count(c.DB.Users, "user") + ".",
			WayOut:   advice.Do("Only if the root password is lost:", c.restoreWith("--disable-auth")),
		}
	},
}, {
	ID: "compaction-bugs",
	Doc: "A compaction was cut short after it had removed the newest rows. " +
		"etcd before 3.4.32 and 3.5.14 then comes back at a lower revision.",
	Logs: []string{"required revision has been compacted", "resume scheduled compaction"},
	Fix:  "Start a newer patch release.",
	Run: func(c *Case) *Problem {
		if c.keys() == nil || c.DB.Compacted <= max(c.DB.Finished, c.DB.LastRow) {
			return nil
		}
		f := &Problem{
			Severity: Info,
			Summary: "Only an unfinished compaction records the current revision. " +
				"etcd before 3.4.32 and 3.5.14 would come back at a lower one.",
			Evidence: []string{fmt.Sprintf("compaction scheduled at %d, last row %d", c.DB.Compacted, c.DB.LastRow)},
			WayOut:   advice.Do("Start a newer patch release of etcd."),
		}
		if v := c.Boot.Version; !v.AtLeast(5, 14) && (v.Minor != 4 || v.Patch < 32) {
			f.Severity = Warning
		}
		return f
	},
}, {
	ID: "txn-range-divergence",
	Doc: "The log holds transactions that write and also read at a fixed revision. " +
		"Before 3.7, if that read fails, only the member that took the request drops the write. It is found with `--deep`.",
	Fix: "Compare the members. etcd 3.7 no longer has this fault.",
	Run: func(c *Case) *Problem {
		if c.WAL == nil || c.WAL.HistoricTxns == 0 || c.SingleMember() || c.Version.AtLeast(7, 0) {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary: prose.Count(c.WAL.HistoricTxns, "transaction") + " in the log write and also read at a fixed revision, " +
				"which can make members differ before etcd 3.7.",
		}
	},
}, {
	ID: "acked-write-lost",
	Doc: "A lone member before 3.4.21 or 3.5.5 can acknowledge a write before it is on disk. " +
		"The loss leaves no trace, so this rests on the version alone.",
	Fix: "Run a newer patch release.",
	Run: func(c *Case) *Problem {
		if v := c.Boot.Version; !c.SingleMember() || v.AtLeast(5, 5) || v.Minor == 4 && v.Patch >= 21 {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary: "A lone etcd " + c.Boot.Version.String() + " can lose its last acknowledged write in a crash. " +
				"3.4.21 and 3.5.5 fix that.",
		}
	},
}}

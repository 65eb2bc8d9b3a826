package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/rules"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

func summarise(c *rules.Case) Member {
	self, _ := c.Self()
	m := Member{
		Source: c.Name, Kind: string(c.Kind), Name: text.If(self.Name != "" && c.Kind == source.DataDir, self.Name),
		EtcdVersion: text.If(c.Version.Known(), c.Version.String()),
	}
	if c.Kind == source.DataDir && c.Holder == nil {
		m.Starts, m.DiesWith, m.EtcdVersion = new(c.Boot.Starts()), c.Boot.Message, new(c.Boot.Version.String())
		m.TakesWrites = new(c.Boot.Serves() && len(c.Alarms) == 0)
	}
	if k := c.Kine; k != nil {
		m.Revision = text.If(k.RevisionKnown(), int64(k.Revision))
		if starts, known := c.KineStarts(); known {
			m.Starts = &starts
		}
	}
	if c.DB.IndexKnown() {
		m.ConsistentIndex, m.Revision = new(uint64(c.DB.Index)), text.If(c.DB.RevisionKnown(), int64(c.DB.Revision))
	}
	if index, ok := c.SnapshotIndex(); ok {
		m.SnapshotIndex = new(uint64(index))
	}
	if w := c.WAL; w.HasRecords() {
		m.MemberID, m.ClusterID = text.If(w.Member != 0, w.Member.String()), text.If(w.Cluster != 0, w.Cluster.String())
		m.CommitIndex, m.LastIndex = new(uint64(w.State.Commit)), new(uint64(w.End.Index))
	}
	if p := c.Survey.ProofFor(c.Member); p != nil {
		v, _ := p.Verdict(c.Name, source.DBName)
		m.VerifiedFrom = text.If(v.CheckedFrom != 0, int64(v.CheckedFrom))
	}
	return m
}

// standing is one source's part of the verdict, for one and for several.
func standing(c *rules.Case, findings []Finding) (one, many string) {
	has := func(severity rules.Severity, ids ...string) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool {
			return f.Source == c.Name && f.Severity == severity && (len(ids) == 0 || slices.Contains(ids, f.ID))
		})
	}
	same := func(s string) (string, string) { return s, s }
	switch {
	case c.Holder != nil:
		return "is running", "are running"
	case has(rules.Error, "unfinished-job"):
		return "is half-way through a repair or restore", "are half-way through a repair or restore"
	case c.Kind != source.Backup && has(rules.Error, "k3s-token", "k3s-files-newer"):
		return "does not match its server's own files, so k3s or rke2 will not start", "do not match their servers' own files, so k3s or rke2 will not start"
	case has(rules.Error, "kine-migration"):
		return "is part of a move from SQLite to etcd that did not finish", "are part of a move from SQLite to etcd that did not finish"
	case c.Kine != nil && !c.Kine.Malformed() && has(rules.Error, "kine-row-vanished"):
		return "lacks rows that no delete accounts for", "lack rows that no delete accounts for"
	case c.Era() == verdict.StartedEmpty:
		return "has started again on an empty data dir", "have started again on empty data dirs"
	case c.Era() == verdict.BeforeRestore && c.Kind == source.DataDir:
		return "is from before the cluster was restored or reset", "are from before the cluster was restored or reset"
	case c.InDispute() && (c.Kind != source.DataDir || c.Boot.Starts()):
		return "differs from another source, and nothing proves which is right", "differ, and nothing proves which is right"
	case c.Kind != source.DataDir && !has(rules.Error) && has(rules.Warning) && c.Kine != nil:
		return "needs attention", "need attention"
	case c.Kind != source.DataDir && has(rules.Error):
		return "is damaged", "are damaged"
	case c.Kind != source.DataDir:
		return "is sound", "are sound"
	case !c.Boot.Starts():
		return same("will not start")
	case has(rules.Error, "member-removed", "cluster-id-mismatch", "lost-log-rejoin"):
		return same("will not be let into the cluster")
	case c.Boot.Stalls || has(rules.Error, "quorum-lost"):
		return same("will start, but never take a write")
	case etcd.HasAlarm(c.Alarms, etcd.NoSpace) || etcd.HasAlarm(c.Alarms, etcd.Corrupt):
		return same("will start, but refuse writes")
	case has(rules.Error):
		return "will start, but its data is wrong or damaged", "will start, but their data is wrong or damaged"
	case has(rules.Warning):
		return "will start, and needs attention", "will start, and need attention"
	}
	return "is sound and will start", "are sound and will start"
}

func headline(cases []*rules.Case, findings []Finding) string {
	var order []string
	names, plural := map[string][]string{}, map[string]string{}
	for _, c := range cases {
		one, many := standing(c, findings)
		if names[one] == nil {
			order = append(order, one)
		}
		names[one], plural[one] = append(names[one], c.Name), many
	}
	slices.SortStableFunc(order, func(a, b string) int { return strings.Count(a, "sound") - strings.Count(b, "sound") })
	return strings.Join(text.Map(order, func(one string) string {
		if len(names[one]) == 1 {
			return fmt.Sprintf("%s %s.", names[one][0], one)
		}
		return fmt.Sprintf("%s %s.", text.List(names[one], 7), plural[one])
	}), " ")
}

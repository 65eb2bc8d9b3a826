package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func summarise(c *diagnose.Case) Member {
	self, _ := c.Self()
	m := Member{
		Source: c.Name, Kind: string(c.Kind), Name: jsonout.If(self.Name != "" && c.Kind == source.DataDir, self.Name),
		EtcdVersion: jsonout.If(c.Version.Known(), c.Version.String()),
	}
	if c.Kind == source.DataDir && c.Holder == nil {
		m.Starts, m.DiesWith, m.EtcdVersion = new(c.Boot.Starts()), c.Boot.Message, new(c.Boot.Version.String())
		m.TakesWrites = new(c.Boot.Serves() && len(c.Alarms) == 0)
	}
	if k := c.Kine; k != nil {
		m.Revision = jsonout.If(k.RevisionKnown(), int64(k.Revision))
		if starts, known := c.KineStarts(); known {
			m.Starts = &starts
		}
	}
	if c.DB.IndexKnown() {
		m.ConsistentIndex, m.Revision = new(uint64(c.DB.Index)), jsonout.If(c.DB.RevisionKnown(), int64(c.DB.Revision))
	}
	if index, ok := c.SnapshotIndex(); ok {
		m.SnapshotIndex = new(uint64(index))
	}
	if w := c.WAL; w.HasRecords() {
		m.MemberID, m.ClusterID = jsonout.If(w.Member != 0, w.Member.String()), jsonout.If(w.Cluster != 0, w.Cluster.String())
		m.CommitIndex, m.LastIndex = new(uint64(w.State.Commit)), new(uint64(w.End.Index))
	}
	if p := c.Survey.ProofFor(c.Source); p != nil {
		v, _ := p.Verdict(c.Name, source.DBName)
		m.VerifiedFrom = jsonout.If(v.CheckedFrom != 0, int64(v.CheckedFrom))
	}
	return m
}

// standing is one source's part of the verdict, for one and for several.
func standing(c *diagnose.Case, findings []Finding) (one, many string) {
	has := func(severity diagnose.Severity, ids ...string) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool {
			return f.Source == c.Name && f.Severity == severity && (len(ids) == 0 || slices.Contains(ids, f.ID))
		})
	}
	same := func(s string) (string, string) { return s, s }
	switch {
	case c.Holder != nil:
		return "is running", "are running"
	case has(diagnose.Error, "unfinished-job"):
		return "is half-way through a repair or restore", "are half-way through a repair or restore"
	case c.Kind != source.Backup && has(diagnose.Error, "k3s-token", "k3s-files-newer"):
		return "does not match its server's own files, so k3s or rke2 will not start", "do not match their servers' own files, so k3s or rke2 will not start"
	case has(diagnose.Error, "kine-migration"):
		return "is part of a move from SQLite to etcd that did not finish", "are part of a move from SQLite to etcd that did not finish"
	case c.Kine != nil && !c.Kine.Malformed() && has(diagnose.Error, "kine-row-vanished"):
		return "lacks rows that no delete accounts for", "lack rows that no delete accounts for"
	case c.Era() == verdict.StartedEmpty:
		return "has started again on an empty data dir", "have started again on empty data dirs"
	case c.Era() == verdict.BeforeRestore && c.Kind == source.DataDir:
		return "is from before the cluster was restored or reset", "are from before the cluster was restored or reset"
	case c.InDispute() && (c.Kind != source.DataDir || c.Boot.Starts()):
		return "differs from another source, and nothing proves which is right", "differ, and nothing proves which is right"
	case c.Kind != source.DataDir && !has(diagnose.Error) && has(diagnose.Warning) && c.Kine != nil:
		return "needs attention", "need attention"
	case c.Kind != source.DataDir && has(diagnose.Error):
		return "is damaged", "are damaged"
	case c.Kind != source.DataDir:
		return "is sound", "are sound"
	case !c.Boot.Starts():
		return same("will not start")
	case has(diagnose.Error, "member-removed", "cluster-id-mismatch", "lost-log-rejoin"):
		return same("will not be let into the cluster")
	case c.Boot.Stalls || has(diagnose.Error, "quorum-lost"):
		return same("will start, but never take a write")
	case etcd.HasAlarm(c.Alarms, etcd.NoSpace) || etcd.HasAlarm(c.Alarms, etcd.Corrupt):
		return same("will start, but refuse writes")
	case has(diagnose.Error):
		return "will start, but its data is wrong or damaged", "will start, but their data is wrong or damaged"
	case has(diagnose.Warning):
		return "will start, and needs attention", "will start, and need attention"
	}
	return "is sound and will start", "are sound and will start"
}

func headline(cases []*diagnose.Case, findings []Finding) string {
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
	return strings.Join(xslices.Map(order, func(one string) string {
		if len(names[one]) == 1 {
			return fmt.Sprintf("%s %s.", names[one][0], one)
		}
		return fmt.Sprintf("%s %s.", prose.List(names[one], 7), plural[one])
	}), " ")
}

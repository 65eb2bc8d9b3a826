package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

type change = func(*facts.Source)

func soundDB() *facts.DB {
	db := &facts.DB{File: source.DBName, Size: 1 << 20, Metas: [2]bolt.Meta{{Valid: true}, {Valid: true}}, Index: 150, Term: 2}
	db.Allocated, db.InUse, db.Revision, db.LastRow = 1<<20, 1<<19, 50, 50
	return db
}

// dataDir is the sound member id of a cluster with some voters. Its raft snapshot is at 100, and its log holds 1 to 150.
func dataDir(id, voters etcd.ID, changes ...change) *facts.Source {
	name := fmt.Sprint("m", id)
	m := &facts.Source{Header: source.Header{Name: name, Kind: source.DataDir, Dir: name}, DB: soundDB(), Version: etcd.Latest(5)}
	for peer := etcd.ID(1); peer <= voters; peer++ {
		urls := []string{fmt.Sprint("http://cp", peer)}
		m.Membership.Members = append(m.Membership.Members,
			etcd.Member{ID: peer, Name: fmt.Sprint("m", peer), PeerURLs: urls, ClientURLs: urls})
	}
	m.DB.Membership = etcd.Membership{Members: slices.Clone(m.Membership.Members)}
	m.Snaps = []facts.Snap{{Index: 100, Term: 2, ConfState: m.Membership.ConfState(), Membership: m.DB.Membership}}
	m.WAL = &facts.WAL{First: 1, End: wal.Position{Index: 150, Term: 2}, Runs: []etcd.Span{{First: 1, Last: 150}}, LastWrite: 150}
	m.WAL.Member, m.WAL.Cluster, m.WAL.State = id, 9, wal.HardState{Term: 2, Commit: 150}
	m.WAL.Segments = []wal.Segment{{Used: 1000}}
	m.WAL.SnapshotRecords = []wal.SnapshotRecord{{}, {Index: 100, Term: 2}}
	return with(m, changes)
}

func backup(changes ...change) *facts.Source {
	m := &facts.Source{Header: source.Header{Name: "backup.db", Kind: source.Backup}, DB: soundDB()}
	m.DB.Checksum = source.GoodChecksum
	return with(m, changes)
}

func kineDB(changes ...change) *facts.Source {
	m := &facts.Source{Header: source.Header{Name: "state.db", Kind: source.Kine, Dir: "state.db"}, Kine: &facts.Kine{}}
	m.Kine.Revision, m.Kine.Sequence, m.Kine.Marker, m.Kine.Markers, m.Kine.Live = 50, 50, 10, 1, 20
	return with(m, changes)
}

func with(m *facts.Source, changes []change) *facts.Source {
	for _, change := range changes {
		change(m)
	}
	return m
}

func lone(changes ...change) []*facts.Source { return sources(dataDir(1, 1, changes...)) }

func sources(members ...*facts.Source) []*facts.Source { return members }

func staleDB(m *facts.Source)  { m.DB.Index = 80 }
func lostWAL(m *facts.Source)  { m.WAL = nil }
func running(m *facts.Source)  { m.Holder = &source.Holder{} }
func lostTail(m *facts.Source) { m.DB.Index = 170 }

func shadowed(m *facts.Source) {
	m.Node = &distro.Node{Variables: []distro.Variable{{Flag: "name", Shadowed: true}}}
}

func alarm(kind string) change {
	return func(m *facts.Source) { m.Alarms = []etcd.Alarm{{Member: 1, Type: kind}} }
}

func judged(state verdict.State) change {
	return func(m *facts.Source) {
		m.Proof = &recovery.Proof{
			Verdicts: []verdict.Verdict{{Source: m.Name, File: source.DBName, State: state, Grounds: verdict.ByReplay}},
		}
	}
}

// ruleCases says what is found on the first source, and what the first of those findings needs.
var ruleCases = []struct {
	name    string
	sources []*facts.Source
	// found is "SEVERITY ID" for each finding, with commas between.
	found   string
	way     advice.WayOut
	outlook Outlook
}{
	{"a sound member", lone(), "", nil, StartsSound},
	{"a running member is not judged", lone(running, staleDB), "info db-locked", nil, Running},
	{"a stale db", lone(staleDB), "error db-behind-snapshot", advice.Repair{}, WillNotStart},
	{"no db, which explains the stale index", lone(func(m *facts.Source) { m.DB = nil }), "error db-missing-or-blank", advice.Repair{}, WillNotStart},
	{"no WAL", lone(lostWAL), "error wal-missing", advice.Repair{}, Stalls},
	{"a db ahead of its log", lone(lostTail), "error db-ahead-of-log", advice.Repair{}, Stalls},
	{
		"one damaged meta page", lone(func(m *facts.Source) { m.DB.Metas[0].Valid = false }),
		"warning bolt-tree-damage", advice.Repair{}, StartsWithWarning,
	},
	{"changed bytes", lone(judged(verdict.Corrupt)), "error mvcc-invalid", advice.Repair{}, StartsWithBadData},
	{
		"bytes that only look changed",
		lone(judged(verdict.Corrupt), func(m *facts.Source) { m.Proof.Verdicts[0].Grounds = verdict.ByLikeness }),
		"error mvcc-invalid", advice.Repair{}, StartsWithDoubt,
	},
	{"skipped writes", lone(judged(verdict.Diverged)), "error member-divergence", advice.Repair{}, StartsWithBadData},
	{"an archive is exported", lone(staleDB, func(m *facts.Source) { m.Dir = "" }), "error db-behind-snapshot", advice.Steps{}, WillNotStart},
	{"NOSPACE on a lone member", lone(alarm(etcd.NoSpace)), "error nospace", advice.Repair{}, RefusesWrites},
	{"NOSPACE in a cluster", sources(dataDir(1, 3, alarm(etcd.NoSpace))), "error nospace", advice.Disarm{}, RefusesWrites},
	{"CORRUPT in a cluster", sources(dataDir(1, 3, alarm(etcd.Corrupt))), "error alarm-stuck", advice.Disarm{}, RefusesWrites},
	{
		"one of three has lost its log's end", sources(dataDir(1, 3, lostTail), dataDir(2, 3), dataDir(3, 3)),
		"error db-ahead-of-log", advice.Replacement{}, Stalls,
	},
	{
		"a peer has seen it removed", sources(dataDir(1, 3), dataDir(2, 3, func(m *facts.Source) { m.Membership.Removed = []etcd.ID{1} })),
		"error member-removed", advice.Replacement{}, ShutOut,
	},
	{
		"the odd cluster ID", sources(dataDir(1, 3, func(m *facts.Source) { m.WAL.Cluster = 8 }), dataDir(2, 3), dataDir(3, 3)),
		"error cluster-id-mismatch", advice.Replacement{}, ShutOut,
	},
	{
		"the common cluster ID", sources(dataDir(1, 3), dataDir(2, 3), dataDir(3, 3, func(m *facts.Source) { m.WAL.Cluster = 8 })),
		"", nil, StartsSound,
	},
	{
		"an unfinished job", lone(func(m *facts.Source) { m.Jobs = []facts.Job{{Command: "repair", Unfinished: true}} }),
		"error unfinished-job", advice.Steps{}, JobUnfinished,
	},
	{
		"a db that root owns", lone(func(m *facts.Source) {
			m.Owner, m.Files = fileio.Stat{UID: 1000, GID: 1000}, []fileio.Stat{{Name: source.DBName, Mode: 0o600}}
		}),
		"warning permissions", advice.Prerequisite{}, StartsWithWarning,
	},
	{
		"--force-new-cluster left on",
		lone(func(m *facts.Source) { m.Node = &distro.Node{Flags: distro.Flags{"force-new-cluster": "true"}} }),
		"warning force-new-cluster", advice.NewCluster{}, StartsWithWarning,
	},
	{
		"a flag and its variable", lone(shadowed),
		"error flag-and-variable", advice.Prerequisite{}, HeldBack,
	},
	{"which 3.3 lets pass", lone(shadowed, func(m *facts.Source) { m.Version = etcd.Latest(3) }), "info acked-write-lost", nil, StartsSound},
	{"damaged data outranks it", lone(shadowed, staleDB), "error flag-and-variable, error db-behind-snapshot", advice.Prerequisite{}, WillNotStart},
	{"a tombstone", lone(func(m *facts.Source) { m.Tombstone = true }), "error k3s-tombstone", advice.Prerequisite{}, HeldBack},
	{
		"k3s on a new address",
		lone(func(m *facts.Source) {
			m.Node = &distro.Node{Distro: distro.K3s, PeerURLs: []string{"https://192.0.2.7:2380"}}
		}),
		"error peer-url-changed", advice.Steps{}, ServerFilesDiffer,
	},
	{
		"files that are newer than k3s's record",
		lone(func(m *facts.Source) { m.K3s = &k3s.Check{Token: k3s.Fits, Newer: []string{"cred/passwd"}} }),
		"error k3s-files-newer", advice.Prerequisite{}, ServerFilesDiffer,
	},
	{"auth only informs", lone(func(m *facts.Source) { m.DB.AuthEnabled = true }), "info auth-lockout", advice.Steps{}, StartsSound},
	{
		"a token that k3s rejects", lone(func(m *facts.Source) { m.K3s = &k3s.Check{Token: k3s.RecordDamaged} }),
		"error k3s-token", advice.Steps{}, ServerFilesDiffer,
	},
	{
		"objects are not judged in a db that is wrong",
		lone(judged(verdict.Corrupt), func(m *facts.Source) { m.Kubernetes = &kube.Health{Locked: []kube.Tally{{Count: 1}}} }),
		"error mvcc-invalid", advice.Repair{}, StartsWithBadData,
	},

	{"a sound backup", sources(backup()), "", nil, Sound},
	{"a bare db", sources(backup(func(m *facts.Source) { m.DB.Checksum = source.NoChecksum })), "info backup-unchecked", advice.Steps{}, Sound},
	{
		"a cut backup, which explains its checksum",
		sources(backup(func(m *facts.Source) { m.DB.Size, m.DB.Checksum = 1<<19, source.BadChecksum })),
		"error backup-truncated", advice.Steps{}, Damaged,
	},

	{"a sound kine database", sources(kineDB()), "", nil, Sound},
	{"a marker on a live row", sources(kineDB(func(m *facts.Source) { m.Kine.Marked = "/a" })), "warning kine-compact-hazard", advice.Repair{}, NeedsAttention},
	{"damaged pages of kine's", sources(kineDB(func(m *facts.Source) { m.Kine.Damaged = 1 })), "error kine-malformed", advice.Repair{}, Damaged},
	{"a vanished row", sources(kineDB(judged(verdict.Diverged), func(m *facts.Source) {
		m.Proof.Verdicts[0].Keys = []verdict.KeyDiff{{Key: "/a", State: verdict.Missing}}
	})), "error kine-row-vanished", advice.Repair{}, LacksRows},
}

func TestRules(t *testing.T) {
	for _, c := range ruleCases {
		t.Run(c.name, func(t *testing.T) {
			cases := Cases(&facts.Survey{Members: c.sources}, Options{})
			all := Run(cases)
			own := slices.DeleteFunc(slices.Clone(all), func(f Finding) bool { return f.Source != cases[0].Name })
			found := strings.Join(xslices.Map(own, func(f Finding) string { return string(f.Severity) + " " + f.ID }), ", ")
			if found != c.found {
				t.Fatalf("found %q, want %q", found, c.found)
			}
			if len(own) > 0 && fmt.Sprintf("%T", own[0].Need) != fmt.Sprintf("%T", c.way) {
				t.Errorf("the way out is %#v, want a %T", own[0].Need, c.way)
			}
			if got := cases[0].Outlook(all); got != c.outlook {
				t.Errorf("the outlook is %d, want %d", got, c.outlook)
			}
		})
	}
}

func TestRepairIsAppliedOnlyWhereThePlannerAllowsIt(t *testing.T) {
	underAlarm := func(m *facts.Source) { m.Proof.Alarms = m.Alarms }
	full := func(m *facts.Source) {
		m.Node = &distro.Node{Quota: 1 << 20}
		m.DB.Keys = &facts.Keys{Packed: 1 << 20, Space: []facts.Usage{{Prefix: "/big/", Live: 1 << 20}}}
	}
	for _, c := range []struct {
		name    string
		sources []*facts.Source
		want    advice.Review
	}{
		{"CORRUPT, with the culprit found", lone(alarm(etcd.Corrupt), judged(verdict.Corrupt), underAlarm), advice.NoReview},
		{"CORRUPT, with none", lone(alarm(etcd.Corrupt), judged(verdict.Unverified), underAlarm), advice.ReviewTrust},
		{"a stale db that live data fills", lone(staleDB, alarm(etcd.NoSpace), full), advice.ReviewQuota},
	} {
		first := Run(Cases(&facts.Survey{Members: c.sources}, Options{}))[0]
		if way, ok := first.Need.(advice.Repair); !ok || way.Review != c.want {
			t.Errorf("%s: %s advises %#v", c.name, first.ID, first.Need)
		}
	}
}

func TestRulesExplainRulesThatExist(t *testing.T) {
	ids := xslices.Map(All(), func(r Rule) string { return r.ID })
	for i, rule := range All() {
		if slices.Index(ids, rule.ID) != i {
			t.Errorf("two rules are called %s", rule.ID)
		}
		for _, id := range rule.Explains {
			if !slices.Contains(ids, id) {
				t.Errorf("%s explains %s, which is no rule", rule.ID, id)
			}
		}
	}
}

func TestFatalLineIsTiedToTheCause(t *testing.T) {
	noDB := func() []Finding {
		return Run(Cases(&facts.Survey{Members: lone(func(m *facts.Source) { m.DB = nil })}, Options{}))
	}
	for _, c := range []struct{ name, line, id, evidence string }{
		{"a line of the rule", "invalid database", "db-missing-or-blank", "this explains the last fatal line of etcd.log"},
		{"a line of a rule that it explains", "failed to recover v3 backend from snapshot", "db-missing-or-blank", "this explains"},
		{"a line of another rule", "cluster cannot be downgraded", "log-line", "it usually means: version-skew"},
		{"a line of no rule", "address already in use", "log-line", "a fault outside the data dir"},
	} {
		findings := TieLog(noDB(), nil, Log{File: "etcd.log", Fatal: c.line})
		last := findings[len(findings)-1]
		if last.ID != c.id || !strings.Contains(last.Evidence[len(last.Evidence)-1], c.evidence) {
			t.Errorf("%s: got %s with %q", c.name, last.ID, last.Evidence)
		}
	}
}

package decide_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// scene is some sources in brief, from which the tests make the evidence that measuring them would give. In a scene
// every entry makes a revision, and member N is called mN.
type scene struct {
	// Voters and Learners are the members. Joined, if set, is the index at which the last voter was added.
	Voters, Learners int
	Joined           etcd.Index
	Trust            string
	At               etcd.Index
	Sources          []given
}

// given is the data dir of member number Of, or without that a backup.
type given struct {
	Name string
	Of   int
	// Log is its first and last index. Commit defaults to the last, and Term to 2.
	Log     [2]etcd.Index
	Commit  etcd.Index
	Term    uint64
	Born    evidence.Birth
	Ending  wal.Ending
	Cluster int
	Reset   etcd.Index
	// History tells apart logs that share no entry past index Reset. Of two, the higher was written later. -1 has no clock.
	History int

	// DB is the consistent index, or 0 if it has no db.
	DB etcd.Index
	// Odd is the index, before the log, of a row in which it has other bytes than the rest.
	Odd etcd.Index
	// Skipped is an entry in the log that it lacks, and Doubt one at which an older etcd made it differ from replay.
	Skipped, Doubt                 etcd.Index
	Damaged, PastCommit, NoTerm    bool
	Stranger, Untied, JustRestored bool
	Lineage                        evidence.Lineage
}

func (g given) term() uint64 { return cmp.Or(g.Term, 2) }

func (g given) id(base verdict.Base) evidence.CandidateID {
	return evidence.CandidateID{Replica: verdict.ReplicaID{Source: g.Name, File: verdict.MainDB}, Base: base}
}

func at(index etcd.Index) verdict.Point {
	return verdict.Point{Index: index, Revision: etcd.Revision(index)}
}

func (s scene) members(voters int) (m etcd.Membership) {
	for n := 1; n <= voters+s.Learners; n++ {
		name := fmt.Sprint("m", n)
		m.Members = append(m.Members, etcd.Member{ID: etcd.ID(n), Name: name, PeerURLs: []string{name}, ClientURLs: []string{name}, Learner: n > voters})
	}
	return m
}

func (s scene) logs() (e evidence.Evidence) {
	for i, g := range s.Sources {
		src := evidence.Source{Name: g.Name, DataDir: g.Of != 0, IndexLost: g.DB == 0}
		if g.DB != 0 {
			src.DB = new(at(g.DB))
		}
		if first, last := g.Log[0], g.Log[1]; last != 0 {
			commit := cmp.Or(g.Commit, last)
			src.Log = &evidence.Log{
				Member: etcd.ID(g.Of), Cluster: etcd.ID(g.Cluster + 1), Birth: g.Born, Runs: []etcd.Span{{First: first, Last: last}},
				End: wal.Position{Term: g.term(), Index: last}, State: wal.HardState{Term: g.term(), Commit: commit},
				LastWrite: last, Ending: cmp.Or(g.Ending, wal.CleanEnd),
			}
			if g.term() == 1 { // it has only its bootstrap entries
				src.Log.LastWrite = 0
			}
			if g.Reset != 0 {
				src.Log.Resets = []etcd.Index{g.Reset}
			}
			src.Terms = []evidence.TermSpan{{Span: etcd.Span{First: first, Last: last}, Term: g.term()}}
			src.Members = s.members(s.Voters)
			src.Eras = etcd.Eras{{Span: etcd.Span{First: max(first, s.Joined), Last: last}, Membership: src.Members}}
			if s.Joined > first {
				src.Eras = slices.Insert(src.Eras, 0, etcd.Era{Span: etcd.Span{First: first, Last: s.Joined - 1}, Membership: s.members(s.Voters - 1)})
			}
		}
		e.Sources = append(e.Sources, src)
		for _, other := range s.Sources[:i] {
			if g.Log[1] != 0 && other.Log[1] != 0 {
				e.LogPairs = append(e.LogPairs, pairOf(g, other))
			}
		}
	}
	return e
}

func pairOf(a, b given) evidence.LogPair {
	p := evidence.LogPair{A: a.Name, B: b.Name}
	first, last := max(a.Log[0], b.Log[0]), min(a.Log[1], b.Log[1])
	reset := max(a.Reset, b.Reset)
	switch {
	case first > last:
	case a.History == b.History:
		p.SharedThrough = last
	case reset != 0:
		p.SharedThrough, p.ForkAt = reset-1, reset
	default:
		p.ForkAt = first
	}
	switch {
	case a.History > b.History && b.History >= 0:
		p.Later = a.Name
	case b.History > a.History && a.History >= 0:
		p.Later = b.Name
	}
	return p
}

// measure adds the dbs of the sources in a scope.
func (s scene) measure(e evidence.Evidence, scope evidence.Scope) evidence.Evidence {
	var log etcd.Span
	if len(scope.Logs) > 0 {
		log = e.Source(scope.Logs[0]).Log.Runs[0]
		for range scope.Logs {
			for _, name := range scope.Logs {
				if run := e.Source(name).Log.Runs[0]; run.Last >= log.First {
					log.First = min(log.First, run.First)
				}
			}
		}
	}
	dbs := slices.DeleteFunc(slices.Clone(s.Sources), func(g given) bool { return g.DB == 0 || slices.Contains(scope.LeftOut, g.Name) })
	for _, g := range dbs {
		e.Replicas, e.Candidates = append(e.Replicas, g.replica(log)), append(e.Candidates, s.candidate(g, log, dbs))
	}
	for i, a := range dbs {
		for j, b := range dbs[:i] {
			e.Edges = append(e.Edges, edgeOf(a, b, e.Candidates[i], e.Candidates[j]))
		}
	}
	return e
}

func (g given) replica(log etcd.Span) evidence.Replica {
	r := evidence.Replica{
		ID: g.id("").Replica, Index: g.DB, Revision: at(g.DB).Revision, LastRow: at(g.DB).Revision,
		Damaged: g.Damaged, PastCommit: g.PastCommit, JustRestored: g.JustRestored, Lineage: g.Lineage,
	}
	if !g.NoTerm {
		r.Term = g.term()
	}
	r.Audit.Tied = log.First != 0 && g.DB >= log.First && !g.Stranger && !g.Untied
	if g.Skipped != 0 {
		r.Audit.Missing = []evidence.Contradiction{{Key: "/skipped", Index: g.Skipped}}
	}
	return r
}

func (s scene) candidate(g given, log etcd.Span, dbs []given) evidence.Candidate {
	c := evidence.Candidate{ID: g.id(verdict.AsIs), Start: at(g.DB), End: at(g.DB)}
	if g.Damaged {
		c.ID.Base = verdict.Partial
	} else if g.DB+1 >= log.First && g.DB < log.Last && !g.PastCommit {
		c.End = at(log.Last)
	}
	if c.Start.Index <= s.At && s.At <= c.End.Index {
		c.Stop = new(at(s.At))
	}
	for _, other := range dbs {
		if g.DB < other.Doubt && other.Doubt <= c.End.Index {
			c.Doubts = []evidence.Doubt{{Index: other.Doubt, Why: verdict.NestedPut}}
			c.Meetings = append(c.Meetings, evidence.Meeting{Replica: other.id("").Replica, Outcome: evidence.Differs, At: at(other.DB)})
		}
	}
	return c
}

func edgeOf(a, b given, ca, cb evidence.Candidate) evidence.Edge {
	e := evidence.Edge{A: ca.ID, B: cb.ID, How: evidence.SharedRows, Shared: 1}
	e.OfA.Revision, e.OfB.Revision = ca.End.Revision, cb.End.Revision
	both := min(ca.End.Index, cb.End.Index)
	shows := func(index, other etcd.Index) bool { return index != other && index != 0 && index <= both }
	if a.Stranger != b.Stranger {
		e.Shared = 0
	}
	if a.Stranger != b.Stranger || shows(a.Odd, b.Odd) || shows(b.Odd, a.Odd) {
		e.Differ, e.FirstRevision, e.Keys = true, 1, []verdict.KeyDiff{{Key: "/old", State: verdict.Changed}}
		e.OfA.Unlogged, e.OfA.Untouched, e.OfB.Unlogged, e.OfB.Untouched = 1, 1, 1, 1
	}
	if shows(a.Skipped, b.Skipped) || shows(b.Skipped, a.Skipped) || shows(a.Doubt, b.Doubt) || shows(b.Doubt, a.Doubt) {
		e.Differ, e.OfA.Logged, e.OfB.Logged = true, 1, 1
	}
	return e
}

// decide runs both rounds, and makes up each measurement that is wanted.
func (s scene) decide() decide.Decision {
	e, policy := s.logs(), decide.Policy{Trust: s.Trust, At: verdict.Point{Index: s.At}}
	scope, agreed := decide.Scope(e, policy)
	if agreed {
		e = s.measure(e, scope)
	}
	for {
		d := decide.Decide(e, policy)
		if d.Want == nil {
			return d
		}
		if d.Want.Onward == nil {
			start := at(e.Replica(d.Want.ID.Replica).Index)
			if d.Want.ID.Base == verdict.Seed {
				start.Index = 0
			}
			e.Candidates = append(e.Candidates, evidence.Candidate{ID: d.Want.ID, Start: start, End: start, Salvage: &verdict.SalvageReport{}})
			continue
		}
		c := &e.Candidates[slices.IndexFunc(e.Candidates, func(c evidence.Candidate) bool { return c.ID == d.Want.ID })]
		c.Onward = &evidence.Onward{End: c.End}
		if len(scope.Logs) == 0 {
			continue
		}
		log := e.Source(scope.Logs[0]).Log.Runs[0]
		if c.Onward.End = at(max(log.Last, c.End.Index)); c.End.Index+1 < log.First {
			c.Onward.Gaps = []etcd.Span{{First: c.End.Index + 1, Last: log.First - 1}}
		}
	}
}

// describe puts a decision into lines for a table.
func describe(d decide.Decision) (lines []string) {
	say := func(words ...string) {
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	switch {
	case d.Conflict != nil:
		say("conflict", string(d.Conflict.Dispute))
	case d.Reachable != nil:
		say("unreachable")
	case d.Nothing:
		say("nothing")
	default:
		say("result", fmt.Sprint(d.End.Index), "from", d.Replica.Source, string(d.Base))
	}
	for _, v := range d.Verdicts {
		if !v.State.Agrees() {
			say(v.Source, "is", string(v.State), string(v.Era), map[verdict.Grounds]string{
				verdict.ByReplay: "by the log", verdict.ByTrust: "by trust", verdict.ByMajority: "by a quorum",
			}[v.Grounds])
		}
	}
	for _, l := range slices.Concat(d.Losses, d.ClusterLosses) {
		say("loss", string(l.Cause))
	}
	for _, a := range d.Assumptions {
		if a.Premise != verdict.DBAtItsWord {
			say("assumes", string(a.Premise), a.Of.Source)
		}
	}
	return lines
}

func describeRepair(r verdict.Repair) string {
	words := []string{"repair", r.Source, "to", fmt.Sprint(r.End.Index)}
	for _, fact := range []struct {
		holds bool
		word  string
	}{
		{r.Lone, "lone"}, {!r.TermKnown, "no-term"}, {len(r.Members.Members) == 0, "no-members"}, {!r.InOwnLog, "past-own-log"},
		{r.Tail != verdict.NoTail, "tail-" + string(r.Tail)}, {len(r.Losses) > 0, "lossy"},
	} {
		if fact.holds {
			words = append(words, fact.word)
		}
	}
	return strings.Join(words, " ")
}

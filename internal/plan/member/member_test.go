package member

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// change makes one thing wrong, or different, about a sound member.
type change func(*Input)

func members(n int) (m etcd.Membership) {
	for id := range etcd.ID(n) {
		m.Members = append(m.Members, etcd.Member{ID: id + 1, Name: "m" + (id + 1).String(), PeerURLs: []string{"http://m" + (id + 1).String()}})
	}
	return m
}

// m1 is member 1 of a cluster of this size. Its log holds entries 1 to 100, of which 90 are committed and applied.
func m1(size int, changes ...change) Input {
	m := &facts.Source{
		Header: source.Header{Name: "m1", Kind: source.DataDir},
		Files:  []fileio.Stat{{Name: "snap/db", Size: 4096}, {Name: "snap/a.snap", Size: 10}, {Name: "wal/0.wal", Size: 20}},
		DB:     &facts.DB{Size: 4096, Metas: [2]bolt.Meta{{Valid: true}, {Valid: true}}, Index: 90, LastRow: 50},
		WAL: &facts.WAL{
			Summary: wal.Summary{
				Member: 1, Cluster: 7, State: wal.HardState{Term: 3, Vote: 2, Commit: 90},
				Segments: []wal.Segment{{Name: "0.wal", Size: wal.SegmentSize, Used: 9000}},
			},
			First: 1, End: wal.Position{Term: 3, Index: 100}, Runs: []etcd.Span{{First: 1, Last: 100}}, LastWrite: 100,
		},
		Membership: members(size),
	}
	proof := &recovery.Proof{
		Index: 90, Term: 3, Members: members(size),
		Verdicts: []verdict.Verdict{{Source: "m1", File: source.DBName, State: verdict.Unverified}},
		Repairs: []recovery.Repair{{
			Source: "m1", Lone: size == 1, Index: 90, TermKnown: true, InOwnLog: true, Members: members(size), Tail: verdict.OwnTail,
		}},
	}
	proof.Revision = 50
	in := Input{Member: m, Proof: proof}
	for _, c := range changes {
		c(&in)
	}
	return in
}

func noDB(in *Input)  { in.Member.DB = nil }
func noWAL(in *Input) { in.Member.WAL = nil }

func dbIs(state verdict.State) change { return func(in *Input) { in.Proof.Verdicts[0].State = state } }

func startFails(check forecast.Check) change { return func(in *Input) { in.Forecast.Fails = check } }

func withResult(edit func(*recovery.Repair)) change {
	return func(in *Input) { edit(&in.Proof.Repairs[0]) }
}

func alarm(kind string) change {
	return func(in *Input) {
		in.Member.Alarms = []etcd.Alarm{{Member: 1, Type: kind}}
		in.Proof.Alarms = in.Member.Alarms
	}
}

func damageMidLog(in *Input) {
	in.Member.WAL.Damage = []wal.Damage{{Offset: 100, End: 200, Before: wal.Progress{Last: 20}}}
}

func garbageTail(in *Input) {
	in.Member.WAL.Damage = []wal.Damage{{Offset: 9000, End: 9100, Tail: true, Before: wal.Progress{Last: 100}}}
}

func tornTail(in *Input) {
	garbageTail(in)
	in.Member.WAL.Damage[0].Torn, in.Forecast.Cuts = true, true
}

// fromDamagedBackup has the result rest on a backup that was cut short, which is a loss.
func fromDamagedBackup(in *Input) {
	backup := &facts.Source{Header: source.Header{Name: "b.db", Kind: source.Backup, Cut: "it ends early"}, DB: in.Member.DB}
	in.Sources, in.RestsOn = []*facts.Source{in.Member, backup}, []string{"b.db"}
}

func liveData(packed int64) change {
	return func(in *Input) {
		in.Space = &Space{Size: 1000, Packed: packed, Prefixes: []facts.Usage{{Prefix: "/big/", Keys: 1, Live: packed}}}
	}
}

func TestRepairsThatAreAllowed(t *testing.T) {
	for name, c := range map[string]struct {
		in     Input
		db     step.DBFault
		wal    step.WALFault
		losses int
	}{
		"a sound member":                {in: m1(3)},
		"a missing db":                  {in: m1(3, noDB), db: step.DBBlank},
		"a truncated db":                {in: m1(3, func(in *Input) { in.Member.DB.Allocated = 8192 }), db: step.DBDamaged},
		"a corrupt db":                  {in: m1(3, dbIs(verdict.Corrupt)), db: step.DBCorrupt},
		"a diverged db":                 {in: m1(3, dbIs(verdict.Diverged)), db: step.DBDiverged},
		"a db behind the raft snapshot": {in: m1(3, startFails(forecast.DBSnapshot)), db: step.DBBehindSnapshot},
		"a wrong index is not believed": {
			in: m1(3, dbIs(verdict.Misindexed), func(in *Input) { in.Member.DB.Index = 500 }), db: step.DBMisindexed,
		},
		"damage behind the db":         {in: m1(3, damageMidLog), wal: step.WALDamaged},
		"a lost raft snapshot":         {in: m1(3, startFails(forecast.FindSegment)), wal: step.WALNoSnapshot},
		"a torn write is left to etcd": {in: m1(3, tornTail)},
		"a lone member's bad tail":     {in: m1(1, garbageTail), wal: step.WALBadTail},
		"a lone member's lost log":     {in: m1(1, noWAL), wal: step.WALMissing},
		"a result past the own log": {
			in: m1(3, noDB, withResult(func(r *recovery.Repair) { r.Index = 120 })), db: step.DBBlank, wal: step.WALBehindResult,
		},
		"a lone member's loss ends its old log": {
			in: m1(1, fromDamagedBackup, noDB), db: step.DBBlank, wal: step.WALLeadsElsewhere, losses: 1,
		},
		"a copy that only the peers would use costs nothing": {
			in: m1(3, fromDamagedBackup, noDB, func(in *Input) { in.RestsOn = nil }), db: step.DBBlank,
		},
		"a lone member's v2 writes": {
			in: m1(1, damageMidLog, withResult(func(r *recovery.Repair) { r.V2Keys = []string{"/a"} })), wal: step.WALDamaged, losses: 1,
		},
		"a lone member's NOSPACE": {in: m1(1, alarm(etcd.NoSpace), liveData(10)), wal: step.WALLeadsElsewhere},
		"CORRUPT with its culprit": {
			in: m1(1, alarm(etcd.Corrupt), dbIs(verdict.Corrupt)), db: step.DBCorrupt, wal: step.WALLeadsElsewhere,
		},
		"CORRUPT under --trust": {in: m1(1, alarm(etcd.Corrupt), func(in *Input) { in.Trusted = true }), wal: step.WALLeadsElsewhere},
	} {
		d := Decide(c.in)
		if d.Refusal != Allowed || d.Forbidden != nil {
			t.Errorf("%s: refusal %d, forbidden: %v", name, d.Refusal, d.Forbidden)
		}
		if d.DB != c.db || d.WAL != c.wal || len(d.Losses) != c.losses {
			t.Errorf("%s: db: %s; WAL: %s; losses: %v", name, d.DB, d.WAL, d.Losses)
		}
	}
}

func TestOneMemberOfSeveralKeepsItsPromises(t *testing.T) {
	noMembers := func(in *Input) { in.Member.Membership, in.Proof.Members = etcd.Membership{}, etcd.Membership{} }
	for name, c := range map[string]struct {
		changes []change
		want    Forbidden
	}{
		"no log":             {[]change{noWAL}, Forbidden{Rule: LogGone}},
		"no known members":   {[]change{damageMidLog, noMembers}, Forbidden{Rule: MembersUnknown}},
		"no member ID":       {[]change{damageMidLog, func(in *Input) { in.Member.WAL.Member = 0 }}, Forbidden{Rule: IdentityLost}},
		"garbage at the end": {[]change{garbageTail}, Forbidden{Rule: LogEndDamaged}},
		"a vote in doubt":    {[]change{damageMidLog, func(in *Input) { in.Member.WAL.StateInDoubt = true }}, Forbidden{Rule: LogEndDamaged}},
		"frames after a torn write": {
			[]change{tornTail, func(in *Input) { in.Member.WAL.Damage[0].Unchecked = 1 }}, Forbidden{Rule: LogEndDamaged},
		},
		"a commit index past the log": {
			[]change{func(in *Input) { in.Member.WAL.State.Commit = 110 }},
			Forbidden{Rule: CommittedEntriesLost, Entries: etcd.Span{First: 101, Last: 110}},
		},
		"a db past the log": {
			[]change{func(in *Input) { in.Member.DB.Index = 105 }},
			Forbidden{Rule: AppliedEntriesLost, Entries: etcd.Span{First: 101, Last: 105}},
		},
		"a db past the log, with a wrong row": {
			[]change{func(in *Input) { in.Member.DB.Index = 105 }, dbIs(verdict.Diverged)},
			Forbidden{Rule: AppliedEntriesLost, Entries: etcd.Span{First: 101, Last: 105}},
		},
		"no term": {
			[]change{damageMidLog, withResult(func(r *recovery.Repair) { r.TermKnown = false })}, Forbidden{Rule: TermUnknown, Index: 90},
		},
		"unproven members": {
			[]change{damageMidLog, withResult(func(r *recovery.Repair) { r.Members = etcd.Membership{} })}, Forbidden{Rule: MembersUnproven, Index: 90},
		},
		"an unreadable tail": {
			[]change{damageMidLog, withResult(func(r *recovery.Repair) { r.Tail = verdict.LostTail })}, Forbidden{Rule: TailUnreadable, Index: 90},
		},
		"any loss": {
			[]change{fromDamagedBackup, noDB}, Forbidden{Rule: UnequalToPeers, Loss: plan.DamagedCopy{Source: "b.db", Damage: "it ends early"}},
		},
		"a removal that only a peer knows of": {
			[]change{func(in *Input) { in.Proof.Members.Removed = []etcd.ID{1} }}, Forbidden{Rule: Removed},
		},
	} {
		d := Decide(m1(3, c.changes...))
		if d.Refusal != BreaksPromise || !reflect.DeepEqual(d.Forbidden, &c.want) {
			t.Errorf("%s: refusal %d, forbidden: %v", name, d.Refusal, d.Forbidden)
		}
	}
}

func TestOtherRefusals(t *testing.T) {
	quota := func(flag, configured int64) change {
		return func(in *Input) { in.Quota, in.Member.Node = flag, &distro.Node{Quota: configured} }
	}
	ownKeys := func(in *Input) { in.Member.DB.Keys = &facts.Keys{Packed: 900, Space: []facts.Usage{{Prefix: "/big/"}}} }
	for name, c := range map[string]struct {
		in   Input
		want Refusal
	}{
		"CORRUPT with no culprit":           {m1(1, alarm(etcd.Corrupt)), AlarmUnexplained},
		"live data at the quota":            {m1(1, alarm(etcd.NoSpace), liveData(900), quota(0, 900)), OverQuota},
		"the same, from the member's Facts": {m1(1, alarm(etcd.NoSpace), ownKeys, quota(0, 900)), OverQuota},
		"a flag that raises the quota":      {m1(1, alarm(etcd.NoSpace), liveData(900), quota(2000, 900)), Allowed},
		"a quota that is not known":         {m1(1, alarm(etcd.NoSpace), liveData(900)), Allowed},
		"an empty data dir":                 {m1(1, noDB, noWAL), NoMember},
		"an alarm on one of three":          {m1(3, alarm(etcd.NoSpace)), AlarmOnAll},
		"a version that cannot start":       {m1(3, startFails(forecast.Version)), WillNotServe},
	} {
		if d := Decide(c.in); d.Refusal != c.want {
			t.Errorf("%s: refusal %d, not %d", name, d.Refusal, c.want)
		}
	}
}

func TestSteps(t *testing.T) {
	keepLog := step.Swap{
		Member: 1, Commit: 90, Last: 100, Segments: []step.File{{Name: "wal/0.wal", Size: 20}}, Snaps: []step.File{{Name: "snap/a.snap", Size: 10}},
	}
	dropLog := step.Swap{Member: 1, Commit: 90, Last: 100}
	newLog := func(why step.WALFault, size int, edit func(*step.NewWAL)) step.NewWAL {
		s := step.NewWAL{
			Why: why, Member: 1, Cluster: 7, State: wal.HardState{Term: 3, Vote: 2, Commit: 90},
			Snapshot: wal.Position{Term: 3, Index: 90}, Membership: members(size), TailEnd: 100,
		}
		edit(&s)
		return s
	}
	for name, c := range map[string]struct {
		in   Input
		want []step.Step
	}{
		"a new db keeps the log": {m1(3, noDB), []step.Step{step.ReplaceDB{Why: step.DBBlank}, keepLog}},
		"a bad tail is zeroed":   {m1(1, garbageTail), []step.Step{step.TrimWAL{File: "wal/0.wal", Offset: 9000}, keepLog}},
		"a new log keeps the vote and the tail": {m1(3, damageMidLog), []step.Step{
			newLog(step.WALDamaged, 3, func(s *step.NewWAL) { s.Tail = verdict.OwnTail }), dropLog,
		}},
		"a vote does not pass to a later term": {m1(3, damageMidLog, func(in *Input) { in.Proof.Term = 5 }), []step.Step{
			newLog(step.WALDamaged, 3, func(s *step.NewWAL) {
				s.Tail, s.Snapshot.Term, s.State = verdict.OwnTail, 5, wal.HardState{Term: 5, Commit: 90}
			}), dropLog,
		}},
		"a lone member gets its ID back from the db": {m1(1, noWAL), []step.Step{
			newLog(step.WALMissing, 1, func(s *step.NewWAL) {
				s.Cluster, s.State.Vote, s.TailEnd = etcd.ClusterID([]etcd.ID{1}), 0, 0
			}), step.Swap{Member: 1},
		}},
		"NOSPACE": {m1(1, alarm(etcd.NoSpace), liveData(10)), []step.Step{
			step.ClearNoSpace{Revision: 50, Before: 1000, After: 10}, newLog(step.WALLeadsElsewhere, 1, func(*step.NewWAL) {}), dropLog,
		}},
		"one of three keeps its alarm": {m1(3, noDB, alarm(etcd.NoSpace)), []step.Step{step.ReplaceDB{Why: step.DBBlank}, keepLog}},
	} {
		if got := Steps(c.in, Decide(c.in), 0).Steps; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s:\n got %#v\nwant %#v", name, got, c.want)
		}
	}
}

func TestDecideLeavesItsInputAlone(t *testing.T) {
	in := m1(1, fromDamagedBackup, noDB, noWAL, alarm(etcd.NoSpace), liveData(10), func(in *Input) {
		in.Member.Membership, in.Member.Alarms = etcd.Membership{}, nil
	})
	encode := func() string {
		data, err := json.Marshal(in)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	before := encode()
	d := Decide(in)
	Steps(in, d, 0)
	if len(d.Membership.Members) != 1 || !d.ClearNoSpace {
		t.Fatalf("the decision has not learnt the members and the alarm from the result: %+v", d)
	}
	if after := encode(); after != before {
		t.Fatalf("the input was\n%s\nand is\n%s", before, after)
	}
}

package cluster

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const oldCluster etcd.ID = 7

func member(n int) etcd.Member {
	return etcd.Member{ID: etcd.ID(n), Name: fmt.Sprint("m", n), PeerURLs: []string{fmt.Sprintf("http://10.0.0.%d:2380", n)}}
}

func three() etcd.Membership {
	return etcd.Membership{Members: []etcd.Member{member(1), member(2), member(3)}}
}

// fromBackup restores three members into empty targets, from a backup of etcd 3.6 at index 100. It has a key at each
// revision from 2 to 5.
func fromBackup(t *testing.T) Input {
	pool := mvcc.NewPool(scratch.Dir(t.TempDir()))
	t.Cleanup(func() { pool.Close() })
	im := mvcc.Empty(pool)
	for i, key := range []string{"/app/a", "/app/locks/a", "/app/locks/b", "/other"} {
		revision := etcd.Revision(i + 2)
		row, err := pool.Put(mvcc.Row{Main: revision, Create: revision, Version: 1}, []byte(key), []byte("v"))
		if err != nil {
			t.Fatal(err)
		}
		im.Rows = append(im.Rows, row)
	}
	im.SetClusterVersion(etcd.Version{Minor: 6})
	backup := &facts.Source{Header: source.Header{Name: "b.db", Kind: source.Backup}, DB: &facts.DB{Index: 100, Revision: 5}}
	in := Input{Token: "new"}
	in.State = State{Sources: []*facts.Source{backup}, Proof: &recovery.Proof{Index: 100, Summary: im.Summary(), Members: three()}, Image: im}
	for _, m := range three().Members {
		in.Targets = append(in.Targets, Target{Name: "/d/" + m.Name, Dir: "/d/" + m.Name})
	}
	return in
}

// oldMember is member n of the old cluster, with the result's first rows and a log that ends at an index.
func oldMember(in *Input, n, rows int, end etcd.Index) *facts.Source {
	im := in.Image.Clone()
	im.Rows = im.Rows[:rows]
	return &facts.Source{
		Header:     source.Header{Name: fmt.Sprint("/d/m", n), Kind: source.DataDir},
		DB:         &facts.DB{Size: 1, Metas: [2]bolt.Meta{{Valid: true}, {Valid: true}}, Index: end, Revision: im.Revision(), Keys: facts.KeysOf(im)},
		WAL:        &facts.WAL{Summary: wal.Summary{Member: etcd.ID(n), Cluster: oldCluster}, End: wal.Position{Index: end}, LastWrite: end},
		Membership: three(),
		Proof:      &recovery.Proof{Index: end, Summary: im.Summary()},
	}
}

func decide(t *testing.T, change func(*Input)) (Decision, error) {
	in := fromBackup(t)
	change(&in)
	return Decide(in)
}

func TestWhichMemberGoesWhere(t *testing.T) {
	anonymous := func(in *Input) {
		for i := range in.Targets {
			in.Targets[i].Dir = "/var/lib/etcd"
		}
	}
	for name, c := range map[string]struct {
		change func(*Input)
		// want is the targets' members, or a phrase of the error.
		want string
	}{
		"by the folders' names": {func(*Input) {}, "m1 m2 m3"},
		"a given name outranks the folder, and the last is inferred": {func(in *Input) {
			in.Targets[0].Member, in.Targets[2].Dir = "m3", "/x"
		}, "m3 m2 m1"},
		"by the members they hold": {func(in *Input) {
			for i, n := range []int{2, 3, 1} {
				in.Targets[i].Old = oldMember(in, n, 4, 100)
			}
		}, "m2 m3 m1"},
		"by the nodes' configuration": {func(in *Input) {
			anonymous(in)
			in.Targets[0].Node, in.Targets[1].Node = &distro.Node{Name: "m3"}, &distro.Node{PeerURLs: member(1).PeerURLs}
		}, "m3 m1 m2"},
		"peer URLs make a cluster of one": {func(in *Input) { in.Targets, in.PeerURLs = in.Targets[:1], []string{"http://h:1"} }, "default"},
		"no clue":                         {anonymous, "cannot tell which member /d/m1"},
		"an unknown name":                 {func(in *Input) { in.Targets[0].Member = "x" }, "x is given twice, or is not among"},
		"peer URLs for several":           {func(in *Input) { in.PeerURLs = []string{"http://h:1"} }, "is for one place"},
		"no members in the data":          {func(in *Input) { in.Proof.Members = etcd.Membership{} }, "does not say who the members are"},
	} {
		d, err := decide(t, c.change)
		got := strings.Join(xslices.Map(d.Members, etcd.Member.Label), " ")
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestWhoTheMembersAre(t *testing.T) {
	fourth := func(edit func(*etcd.Member), minor int) func(*Input) {
		return func(in *Input) {
			m := member(4)
			edit(&m)
			in.Proof.Members.Members = append(in.Proof.Members.Members, m)
			in.Image.SetClusterVersion(etcd.Version{Minor: minor})
		}
	}
	learner, nameless := func(m *etcd.Member) { m.Learner = true }, func(m *etcd.Member) { m.Name = "" }
	for name, c := range map[string]struct {
		change  func(*Input)
		members int
		failure string
	}{
		"a voter without a target stays":       {change: fourth(func(*etcd.Member) {}, 6), members: 4},
		"a learner is left out":                {change: fourth(learner, 4), members: 3},
		"one that never started is left out":   {change: fourth(nameless, 6), members: 3},
		"a 3.5 db does not show a promotion":   {change: fourth(learner, 5), failure: "does not settle the names or roles"},
		"a 3.5 db does not show a joiner name": {change: fourth(nameless, 5), failure: "does not settle the names or roles"},
		"twins that differ only in ID are one": {change: fourth(func(m *etcd.Member) { *m = member(3); m.ID = 4 }, 6), members: 3},
		"two members under one name":           {change: fourth(func(m *etcd.Member) { m.Name = "m3" }, 6), failure: "share a name or a peer URL"},
	} {
		d, err := decide(t, c.change)
		if got := len(d.Cluster.Membership.Members); got != c.members || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: %d members, %v", name, got, err)
		}
	}
}

func TestObstacles(t *testing.T) {
	onlyM1 := func(in *Input) {
		in.Targets, in.InitialCluster = in.Targets[:1], "m1=http://10.0.0.1:2380"
		in.Targets[0].Old = oldMember(in, 1, 4, 100)
	}
	for name, c := range map[string]struct {
		change func(*Input)
		want   []plan.Obstacle
	}{
		"none":                          {func(*Input) {}, nil},
		"two old voters could carry on": {onlyM1, []plan.Obstacle{plan.OldQuorum{Members: []string{"m2", "m3"}}}},
		"unless they are stopped":       {func(in *Input) { onlyM1(in); in.OldMembersStopped = true }, nil},
		"one old voter is no quorum": {func(in *Input) {
			in.Targets[0].Old, in.Targets[1].Old = oldMember(in, 1, 4, 100), oldMember(in, 2, 4, 100)
		}, nil},
		"a member without a target": {func(in *Input) { in.Targets = in.Targets[:2] }, []plan.Obstacle{plan.AbsentMembers{Members: []string{"m3"}}}},
		"unless the runs agree":     {func(in *Input) { in.Targets, in.OtherRuns = in.Targets[:2], Pinned }, nil},
		"a WAL folder that stays": {
			func(in *Input) { in.Targets[0].Node = &distro.Node{WALDir: "/wal", Origin: "etcd.yaml"} },
			[]plan.Obstacle{plan.OldWALDir{Target: "/d/m1", WALDir: "/wal", Origin: "etcd.yaml"}},
		},
	} {
		if d, err := decide(t, c.change); err != nil || !reflect.DeepEqual(d.Obstacles, c.want) {
			t.Errorf("%s: %+v, %v", name, d.Obstacles, err)
		}
	}
}

func TestATokenThatRevivesTheOldClusterIsRefused(t *testing.T) {
	first, err := decide(t, func(*Input) {})
	if err != nil {
		t.Fatal(err)
	}
	_, err = decide(t, func(in *Input) {
		in.Targets[0].Old = oldMember(in, 1, 4, 100)
		in.Targets[0].Old.WAL.Cluster = first.Cluster.ID
	})
	if err == nil || errs.From(err).Code != errs.OldCluster {
		t.Fatal(err)
	}
}

func TestWhatATargetWouldLose(t *testing.T) {
	const none plan.NewerSign = -1
	for name, c := range map[string]struct {
		change func(in *Input, old *facts.Source)
		want   plan.NewerSign
	}{
		"an earlier state of the result": {func(*Input, *facts.Source) {}, none},
		"a later revision":               {func(_ *Input, old *facts.Source) { old.Proof.Revision = 9 }, plan.HigherRevision},
		"the same, in a source":          {func(in *Input, old *facts.Source) { old.Proof.Revision, in.Targets[0].Accounted = 9, true }, none},
		"the same, given up on purpose":  {func(in *Input, old *facts.Source) { old.Proof.Revision, in.PointChosen = 9, true }, none},
		"other bytes at one revision":    {func(_ *Input, old *facts.Source) { old.DB.Keys.Samples[0].Sum++ }, plan.OtherHistory},
		"a chosen point does not cover another history": {func(in *Input, old *facts.Source) {
			old.DB.Keys.Samples[0].Sum++
			in.PointChosen = true
		}, plan.OtherHistory},
		"nothing in common":              {func(_ *Input, old *facts.Source) { old.DB.Keys.Samples = nil }, plan.NotShownPart},
		"writes that cannot be replayed": {func(_ *Input, old *facts.Source) { old.Proof, old.WAL.LastWrite = nil, 120 }, plan.LaterWrites},
		"the same keys with other users": {func(in *Input, old *facts.Source) {
			old.Proof = &recovery.Proof{Index: 120, Summary: in.Proof.Summary, Parts: map[string]uint32{mvcc.PartAuth: 1}}
		}, plan.OtherAuth},
		"a carried snapshot's bump hides nothing": {func(in *Input, _ *facts.Source) {
			in.Proof.Revision, in.Carried = 1002, &Carried{Bump: 1000, Index: 100}
		}, plan.HigherRevision},
		"a revision that an earlier bump skipped": {func(in *Input, old *facts.Source) {
			in.Image.Rows[3].Main, in.Proof.Revision, old.Proof.Revision = plan.BumpMargin, plan.BumpMargin, 9
		}, plan.SkippedRevision},
	} {
		d, err := decide(t, func(in *Input) {
			in.Targets[0].Old = oldMember(in, 1, 2, 80)
			c.change(in, in.Targets[0].Old)
		})
		got := none
		if len(d.Losses) > 0 {
			got = d.Losses[0].(plan.NewerData).Sign
		}
		if err != nil || got != c.want {
			t.Errorf("%s: %+v, %v", name, d.Losses, err)
		}
	}
}

func TestBump(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Input)
		// to is 0 for no bump.
		to etcd.Revision
	}{
		"by default": {func(*Input) {}, 5 + plan.BumpMargin},
		"past what a target's unapplied entries may have made": {func(in *Input) {
			in.Targets[0].Old = oldMember(in, 1, 4, 100)
			in.Targets[0].Old.WAL.End.Index = 130
		}, 35 + plan.BumpMargin},
		"as given":   {func(in *Input) { in.Bump = new(uint64(10)) }, 15},
		"turned off": {func(in *Input) { in.Bump = new(uint64(0)) }, 0},
	} {
		d, err := decide(t, c.change)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := d.Steps[0].(step.BumpRevision); got.To != c.to {
			t.Errorf("%s: to %d, not %d", name, got.To, c.to)
		}
	}
	if _, err := decide(t, func(in *Input) { in.Bump = new(uint64(math.MaxInt64)) }); err == nil {
		t.Error("a bump that overflows is accepted")
	}
}

func TestEdits(t *testing.T) {
	const noSpace, corrupt = "\x08\x01\x10\x01", "\x08\x01\x10\x02" // AlarmMember{1 member, 2 type}
	for name, c := range map[string]struct {
		selection Selection
		alarms    []string
		want      []step.Step
	}{
		"nothing":                  {},
		"auth that is off already": {selection: Selection{DisableAuth: true}},
		"one prefix inside another": {selection: Selection{DropPrefixes: []string{"/app/", "/app/locks/"}}, want: []step.Step{
			step.DropPrefix{Prefix: "/app/", Keys: 3, Revision: 5}, step.DropPrefix{Prefix: "/app/locks/", Keys: 2, Revision: 5},
		}},
		"CORRUPT keeps the history": {alarms: []string{corrupt}, want: []step.Step{step.DropAlarms{Types: []string{etcd.Corrupt}}}},
		"NOSPACE drops it": {alarms: []string{noSpace, corrupt}, want: []step.Step{
			step.DropAlarms{Types: []string{etcd.Corrupt, etcd.NoSpace}, CompactAt: 5},
		}},
	} {
		state := fromBackup(t).State
		for _, key := range c.alarms {
			state.Image.Bucket(mvcc.AlarmBucket)[key] = nil
		}
		rows := slices.Clone(state.Image.Rows)
		if got, err := Edits(state, c.selection); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: %#v, %v", name, got, err)
		}
		if !slices.Equal(rows, state.Image.Rows) || len(state.Image.Alarms()) != len(c.alarms) {
			t.Errorf("%s: planning has edited the image", name)
		}
	}
	if _, err := Edits(fromBackup(t).State, Selection{DropPrefixes: []string{"/typo"}}); err == nil {
		t.Error("a prefix that matches no key is accepted")
	}
}

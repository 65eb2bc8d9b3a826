package plan

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

func TestRefusalHasTheCodeOfItsFirstSafetyRule(t *testing.T) {
	for _, c := range []struct {
		obstacles []Obstacle
		kind      errs.Kind
		code      errs.Code
	}{
		{[]Obstacle{NoConsent{}}, errs.Refused, errs.DataLoss},
		{[]Obstacle{Running{}, NoConsent{}}, errs.Refused, errs.InUse},
		{[]Obstacle{OldQuorum{}}, errs.Refused, errs.OldCluster},
		{[]Obstacle{AbsentMembers{}}, errs.Refused, errs.PartialCluster},
		{[]Obstacle{OldWALDir{}}, errs.Refused, errs.Supervisor},
		{[]Obstacle{ManagedMembership{}}, errs.Refused, errs.Supervisor},
		{[]Obstacle{NoRoom{}, Unwritable{}}, errs.Failed, ""},
		{[]Obstacle{NoRoom{}, NoConsent{}}, errs.Refused, errs.DataLoss},
	} {
		p := &Plan{Decisions: Decisions{Obstacles: c.obstacles}}
		if got := errs.From(p.Refusal()); got.Kind != c.kind || got.Code != c.code {
			t.Errorf("%#v: %s with the code %q", c.obstacles, got.Kind, got.Code)
		}
	}
}

func TestCommandsReachOtherHostsAsTheOperatorDoes(t *testing.T) {
	onHost := func(words ...string) []shell.Command {
		c := shell.Run(words...)
		c.Login = "cp1"
		return []shell.Command{c}
	}
	p := &Plan{Next: onHost("systemctl", "start", "etcd")}
	p.Obstacles = []Obstacle{
		Running{Stop: onHost("systemctl", "stop", "etcd")},
		ManagedMembership{Instead: []shell.Command{shell.Rescue("export", "ssh://cp1/d")}},
	}
	via := shell.Remote{SSH: "ssh -F c", Sudo: true, Binaries: []string{"arm"}}
	want := []string{
		"ssh -F c cp1 'sudo systemctl stop etcd'",
		"etcd-rescue export ssh://cp1/d --ssh-command 'ssh -F c' --sudo --remote-binary arm",
	}
	report := p.Render(via)
	if got := slices.Concat(report.Blockers[0].Commands, report.Blockers[1].Commands); !slices.Equal(got, want) {
		t.Errorf("the blockers have %q", got)
	}
	if got := via.FormatAll(errs.From(p.Refusal()).Next); !slices.Equal(got, want[1:]) {
		t.Errorf("the refusal, which no stop would lift, has %q", got)
	}
	p.Obstacles = p.Obstacles[:1]
	if got := via.FormatAll(errs.From(p.Refusal()).Next); !slices.Equal(got, want[:1]) {
		t.Errorf("the refusal has %q", got)
	}
	if !slices.Equal(report.Next, []string{"ssh -F c cp1 'sudo systemctl start etcd'"}) {
		t.Errorf("the next commands are %q", report.Next)
	}
}

func TestOnlyThePlanThatWasReviewedPasses(t *testing.T) {
	draw := func() (*Plan, []Input) {
		p := &Plan{Data: &Data{Revision: 5, Hash: 9}}
		p.Steps, p.Losses = []step.Step{step.ReplaceDB{Why: step.DBBlank}}, []LossCause{V2Writes{Keys: []string{"/a"}}}
		return p, []Input{{Name: "/m1", Fingerprint: "x"}}
	}
	for name, c := range map[string]struct {
		change func(*Plan, []Input)
		// value and file say whether the plan still passes, when it was kept as each.
		value, file bool
	}{
		"nothing":           {func(*Plan, []Input) {}, true, true},
		"the services step": {func(p *Plan, _ []Input) { p.Steps = append(p.Steps, step.StartCluster) }, true, true},
		"the hash":          {func(p *Plan, _ []Input) { p.Data.Hash++ }, false, false},
		"the revision":      {func(p *Plan, _ []Input) { p.Data.Revision++ }, false, false},
		"the target":        {func(_ *Plan, in []Input) { in[0].Fingerprint = "y" }, false, false},
		"another target":    {func(_ *Plan, in []Input) { in[0].Name = "/m2" }, false, true},
		"a step":            {func(p *Plan, _ []Input) { p.Steps[0] = step.ClearCorrupt{} }, false, true},
		"a lost key":        {func(p *Plan, _ []Input) { p.Losses[0] = V2Writes{Keys: []string{"/a", "/b"}} }, false, true},
	} {
		seen, seenInputs := draw()
		now, inputs := draw()
		c.change(now, inputs)
		value, file := Review(seen, seenInputs).Check(inputs, now), ReviewSaved(seenInputs, seen.Data).Check(inputs, now)
		if (value == nil) != c.value || (file == nil) != c.file {
			t.Errorf("after changing %s, the value gives %v, and the file %v", name, value, file)
		}
	}
}

func TestQuotaPrecedence(t *testing.T) {
	target, source := &distro.Node{Quota: 2}, &distro.Node{Quota: 3}
	got := []int64{Quota(1, target, source), Quota(0, target, source), Quota(0, nil, &distro.Node{}, source), Quota(0, nil)}
	if !slices.Equal(got, []int64{1, 2, 3, 0}) {
		t.Fatal(got)
	}
}

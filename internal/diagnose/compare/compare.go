// Package compare turns the engine's verdicts on several sources into the answer of the compare command: which are
// right, where the others first went wrong, and in which keys. It is pure, and holds no words for people.
package compare

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// State is how one source came out: one of the constants here, or a verdict.State that speaks against it.
type State = verdict.State

// The states that are not the engine's own.
const (
	Agrees      State = "agrees"
	NotCompared State = "not compared"
	// Unconfirmed sources contradict nothing, but no log links them to the others.
	Unconfirmed State = "unconfirmed"
)

// Input is what a comparison goes by.
type Input struct {
	Cases []*diagnose.Case
	// Proof is the engine's, from all the sources.
	Proof *recovery.Proof
	// Unlinked names the sources of which it is known only that nothing contradicts them.
	Unlinked []string
	// Fork is the first entry at which the logs differ, or zero.
	Fork Divergence
}

// Result is a comparison.
type Result struct {
	// Standings has one for each case, in the same order.
	Standings []Standing
	// Best is the furthest ahead of the sources that are right. It is empty if none is, or if nothing decides between them.
	Best        string
	First       Divergence
	Differences []Difference
	// Lag is set if the sources that are right are at different revisions. Their keys then differ, and none is wrong for it.
	Lag *Lag
}

// Lag is the earliest and the latest of some sources.
type Lag struct {
	Earliest, Latest string
	From, To         etcd.Revision
}

// lag goes by the state that each source would serve, with its log applied.
func (r Result) lag(cases []*diagnose.Case) *Lag {
	var lag Lag
	right := r.In(Agrees, Unconfirmed)
	for _, c := range cases {
		rev := c.TopRevision()
		if c.Proof != nil {
			rev = max(rev, c.Proof.Revision)
		}
		if rev == 0 || !slices.Contains(right, c.Name) {
			continue
		}
		if lag.From == 0 || rev < lag.From {
			lag.Earliest, lag.From = c.Name, rev
		}
		if rev > lag.To {
			lag.Latest, lag.To = c.Name, rev
		}
	}
	if lag.From == lag.To {
		return nil
	}
	return &lag
}

// Standing is how one source came out.
type Standing struct {
	Source  string
	State   State
	Grounds verdict.Grounds
	// Parts names what differs besides keys.
	Parts []string
}

// Divergence places the earliest difference that still shows. What is not known is zero.
type Divergence struct {
	Index    etcd.Index
	Revision etcd.Revision
	// Entry describes the entry at Index.
	Entry string
}

// Difference is a key on which the sources disagree.
type Difference struct {
	Key       string
	PresentOn []string
	// On has an entry for each source that is wrong about the key.
	On map[string]verdict.KeyState
}

// Run compares the sources.
func Run(in Input) Result {
	var r Result
	wrongOn := map[string]map[string]verdict.KeyState{}
	for _, c := range in.Cases {
		v, judged := in.Proof.Verdict(c.Name, source.DBName)
		r.Standings = append(r.Standings, Standing{Source: c.Name, State: stateOf(v, judged, in.Proof), Grounds: v.Grounds, Parts: v.Parts})
		if d := (Divergence{v.FirstIndex, v.FirstRevision, v.Entry.String()}); d.replaces(r.First) {
			r.First = d
		}
		for _, k := range v.Keys {
			if wrongOn[k.Key] == nil {
				wrongOn[k.Key] = map[string]verdict.KeyState{}
			}
			wrongOn[k.Key][c.Name] = k.State
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wrongOn)) {
		r.Differences = append(r.Differences, r.difference(key, wrongOn[key]))
	}
	r.markUnconfirmed(in)
	r.Lag = r.lag(in.Cases)
	if fork := in.Fork; fork.Index != 0 && (r.First.Index == 0 || fork.Index < r.First.Index) {
		r.First.Index, r.First.Entry = fork.Index, fork.Entry
	}
	if in.Proof.Conflict == nil && !slices.Contains(r.Wrong(), in.Proof.Best) {
		r.Best = in.Proof.Best
	}
	return r
}

// In names the sources that are in any of the states.
func (r Result) In(states ...State) (names []string) {
	for _, s := range r.Standings {
		if slices.Contains(states, s.State) {
			names = append(names, s.Source)
		}
	}
	return names
}

// Wrong names the sources that are shown to hold wrong data.
func (r Result) Wrong() (names []string) {
	for _, s := range r.Standings {
		if s.State.Wrong() {
			names = append(names, s.Source)
		}
	}
	return names
}

// stateOf never calls a source agreeing while the sources are in conflict.
func stateOf(v verdict.Verdict, judged bool, proof *recovery.Proof) State {
	switch {
	case !judged:
		return NotCompared
	case !v.State.Agrees():
		return v.State
	case proof.Conflict != nil:
		return verdict.Disputed
	}
	return Agrees
}

// replaces reports whether d is the better candidate for the first difference. Revisions order them, and one that has
// only an index serves until one with a revision is found.
func (d Divergence) replaces(first Divergence) bool {
	if first.Revision == 0 {
		return d.Revision != 0 || d.Index != 0
	}
	return d.Revision != 0 && d.Revision < first.Revision
}

func (r Result) difference(key string, on map[string]verdict.KeyState) Difference {
	d := Difference{Key: key, PresentOn: []string{}, On: on}
	belongs := !slices.Contains(slices.Collect(maps.Values(on)), verdict.Extra)
	for _, s := range r.Standings {
		compared := s.State != NotCompared && s.State != verdict.Damaged && s.State != verdict.Foreign
		// A source that is right about the key has it just when it belongs in the store.
		present := compared && belongs
		if state, wrong := on[s.Source]; wrong {
			present = state != verdict.Missing
		}
		if present {
			d.PresentOn = append(d.PresentOn, s.Source)
		}
	}
	return d
}

// markUnconfirmed tells "agrees" from "nothing contradicts it": a db that no log links to the furthest one was compared
// only in the rows that both still hold. Stores without a log have been held to each other as far as anything can.
func (r Result) markUnconfirmed(in Input) {
	unlinked := in.Unlinked
	if !slices.ContainsFunc(in.Cases, func(c *diagnose.Case) bool { return !c.Store().HasRaft() }) {
		unlinked = slices.Concat(unlinked, r.beyondTheLogs(in.Cases))
	}
	for i, s := range r.Standings {
		if s.State == Agrees && slices.Contains(unlinked, s.Source) {
			r.Standings[i].State = Unconfirmed
		}
	}
}

// beyondTheLogs names the agreeing sources from whose index the logs do not reach the furthest one's.
func (r Result) beyondTheLogs(cases []*diagnose.Case) (names []string) {
	var runs []etcd.Span
	var agreeing []*diagnose.Case
	for i, c := range cases {
		if c.WAL != nil && c.Holder == nil {
			runs = append(runs, c.WAL.Runs...)
		}
		if r.Standings[i].State == Agrees {
			agreeing = append(agreeing, c)
		}
	}
	if len(agreeing) < 2 {
		return nil
	}
	slices.SortFunc(runs, func(a, b etcd.Span) int { return cmp.Compare(a.First, b.First) })
	furthest := slices.MaxFunc(agreeing, func(a, b *diagnose.Case) int { return cmp.Compare(a.DB.Index, b.DB.Index) }).DB
	for _, c := range agreeing {
		between := etcd.Span{First: c.DB.Index + 1, Last: furthest.Index}
		if c.DB.Revision != furthest.Revision && len(wal.Missing(runs, between)) > 0 {
			names = append(names, c.Name)
		}
	}
	return names
}

// Findings runs the rules, and keeps what bears on a comparison. Where the sources are in conflict, advice to compare
// these same sources would go in a circle, so it becomes advice to choose between them.
func Findings(cases []*diagnose.Case, proof *recovery.Proof) []diagnose.Finding {
	findings := slices.DeleteFunc(diagnose.Run(cases), func(f diagnose.Finding) bool {
		return f.ID == "member-stopped" || f.ID == "backup-passed-over" || !f.Serious() && f.ID != "db-locked"
	})
	for i, f := range findings {
		if f.ID == "db-locked" { // it is no fault, but the comparison is incomplete
			findings[i].Severity = diagnose.Warning
			findings[i].WayOut = advice.Do("diagnose compares members that are running, by their hashes.",
				shell.Rescue("diagnose").With(diagnose.Names(cases)...))
		}
	}
	diagnose.MarkOptional(findings) // those that had the way out may be gone
	if proof == nil || proof.Conflict == nil {
		return findings
	}
	names := diagnose.Names(cases)
	for i, f := range findings {
		if way, ok := f.WayOut.(advice.Comparison); ok && slices.Equal(way.Sources, names) {
			findings[i].WayOut = advice.ChoiceOfSource{Sources: names}
		}
	}
	return findings
}

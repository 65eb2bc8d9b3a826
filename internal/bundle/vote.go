package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// witness is one source's account of the cluster's history.
type witness struct {
	*facts.Member
	// verdict is the one that its own bundle came to, if judged is set.
	verdict rebuild.Verdict
	judged  bool
	// trail is the state that its own files lead to at some indices, and ranges and samples are hashes of its db.
	// Each is empty where it cannot be relied on.
	trail   map[etcd.Index]rebuild.Checkpoint
	ranges  []Range
	samples []facts.Sample
}

func newWitness(m Member, proof *rebuild.Proof) *witness {
	w := &witness{Member: m.Facts, trail: map[etcd.Index]rebuild.Checkpoint{}}
	if proof != nil {
		w.verdict, w.judged = proof.Verdict(w.Name, source.DBName)
	}
	if !w.fit() {
		return w
	}
	if w.judged && !w.verdict.State.Wrong() {
		w.ranges = m.Outline.Ranges
		if w.DB != nil && w.DB.Whole() && w.DB.Keys != nil {
			w.samples = w.DB.Keys.Samples
		}
	}
	// A result that only ends early is exact as far as it goes. One that its peers outvoted has had its say.
	if slices.ContainsFunc(w.Proof.Losses, func(l rebuild.Loss) bool { return l.Kind != rebuild.TailLoss }) || w.verdict.State.Wrong() && !w.wrongAlone() {
		return w
	}
	committed := w.DB.IndexOrZero()
	if w.WAL != nil {
		committed = max(committed, w.WAL.State.Commit)
	}
	for _, c := range w.Proof.Trail {
		if c.Index <= committed { // a later leader may replace the entries after that
			w.trail[c.Index] = c
		}
	}
	return w
}

// fit is the engine's own test of a source that is worth comparing. kine has no indices at which to compare hashes.
func (w *witness) fit() bool {
	return w.Kine == nil && w.Proof != nil && w.Proof.Conflict == "" && w.Holder == nil && w.Cut == "" &&
		(w.Kind != source.Backup || w.DB.Checksum != source.BadChecksum && w.DB.Whole())
}

func (w *witness) wrongAlone() bool {
	v, _ := w.Proof.Verdict(w.Name, source.DBName)
	return v.State.Wrong()
}

// relation is what the hashes say of two sources.
type relation struct {
	// same is set when they are shown to hold one state, no earlier than the db of the one that is behind.
	same, differ bool
	// here and there are their states at the first index at which they are seen to differ, if any.
	here, there rebuild.Checkpoint
	revisions   Range
	parts       []string
}

func (w *witness) against(other *witness) (r relation) {
	behind := min(w.DB.IndexOrZero(), other.DB.IndexOrZero())
	for index, here := range w.trail {
		switch there, shared := other.trail[index]; {
		case !shared:
		case here == there:
			r.same = r.same || index >= behind
		case !r.differ || index < r.here.Index:
			r.differ, r.here, r.there = true, here, there
		}
	}
	if r.revisions = w.firstClash(other); r.revisions.Last != 0 {
		r.differ = true
	}
	if len(w.trail) > 0 && len(other.trail) > 0 && w.Proof.Index == other.Proof.Index && w.Proof.Term == other.Proof.Term {
		r.parts = mvcc.DifferingParts(w.Proof.Parts, other.Proof.Parts)
		r.differ = r.differ || len(r.parts) > 0
	}
	r.same = r.same && !r.differ
	return r
}

// firstClash returns the earliest revisions in which two dbs are seen to hold different rows, or the zero Range.
func (w *witness) firstClash(other *witness) (first Range) {
	clash := func(span Range) {
		if first.Last == 0 || span.Last < first.Last {
			first = span
		}
	}
	hashes, sums := map[[2]etcd.Revision]mvcc.Digest{}, map[mvcc.Place]uint32{}
	for _, span := range other.ranges {
		hashes[[2]etcd.Revision{span.First, span.Last}] = span.Hash
	}
	for _, span := range w.ranges {
		if hash, shared := hashes[[2]etcd.Revision{span.First, span.Last}]; shared && hash != span.Hash {
			clash(span)
		}
	}
	// The samples reach below the compact revision, where no range does.
	for _, s := range other.samples {
		sums[s.Place] = s.Sum
	}
	for _, s := range w.samples {
		if sum, shared := sums[s.Place]; shared && sum != s.Sum {
			clash(Range{First: s.Main, Last: s.Main})
		}
	}
	return first
}

func (r relation) String() string {
	switch {
	case r.revisions.Last != 0 && r.revisions.First == r.revisions.Last:
		return fmt.Sprintf("in revision %d", r.revisions.First)
	case r.revisions.Last != 0:
		return fmt.Sprintf("in revisions %d to %d", r.revisions.First, r.revisions.Last)
	case r.here.Index != 0:
		return fmt.Sprintf("at index %d", r.here.Index)
	}
	return "in " + strings.Join(r.parts, ", ")
}

// support counts the members that are shown to hold what w holds. Two bundles of one member have one vote, and a backup
// may be of any of them, so it adds none.
func (w *witness) support(all []*witness) int {
	members, backup := map[string]bool{}, 0
	for _, other := range all {
		switch {
		case len(other.trail) == 0 || other != w && !w.against(other).same:
		case other.Kind == source.Backup:
			backup = 1
		case other.ID() != 0:
			members[other.ID().String()] = true
		default:
			members[other.Name] = true
		}
	}
	return max(len(members), backup)
}

// furthest is the source that reaches furthest, and of two that are level, the one with less in doubt.
func furthest(all []*witness) *witness {
	doubt := func(w *witness) int {
		if w.verdict.State.Wrong() {
			return len(w.Proof.Losses) + 1
		}
		return len(w.Proof.Losses)
	}
	return slices.MaxFunc(all, func(a, b *witness) int {
		return cmp.Or(cmp.Compare(a.Proof.Term, b.Proof.Term), cmp.Compare(a.Proof.Index, b.Proof.Index), doubt(b)-doubt(a))
	})
}

// vote returns the joint proof, or nil if no two sources can be compared. within is one that some bundle has of its own
// members, or nil.
func vote(all []*witness, within *rebuild.Proof) (joint *rebuild.Proof, unlinked []string) {
	var fit []*witness
	var conflict string
	if within != nil {
		conflict = within.Conflict
	}
	for _, w := range all {
		if w.fit() {
			fit = append(fit, w)
			continue
		}
		if unlinked = append(unlinked, w.Name); w.Proof != nil {
			conflict = cmp.Or(conflict, w.Proof.Conflict)
		}
	}
	switch strangers := otherCluster(fit); {
	case strangers != "":
		return &rebuild.Proof{Conflict: strangers}, nil
	case len(fit) >= 2:
		var more []string
		joint, more = elect(fit, conflict)
		unlinked = append(unlinked, more...)
	case within != nil:
		joint = new(*within)
	default:
		return nil, unlinked
	}
	joint.Verdicts = nil
	for _, w := range all {
		if w.judged {
			joint.Verdicts = append(joint.Verdicts, w.verdict)
		}
	}
	return joint, unlinked
}

// elect rules on each source, and returns the proof of the best.
func elect(all []*witness, conflict string) (joint *rebuild.Proof, unlinked []string) {
	leader := slices.MaxFunc(all, func(a, b *witness) int { return a.support(all) - b.support(all) })
	conflict = cmp.Or(conflict, outvote(leader, all))
	right := slices.DeleteFunc(slices.Clone(all), func(w *witness) bool { return w.verdict.State.Wrong() })
	if len(right) == 0 {
		right = all
	}
	best := furthest(right)
	joint = new(*best.Proof)
	joint.Best, joint.Why, joint.Conflict = best.Name, fmt.Sprintf("it reaches index %d at term %d", joint.Index, joint.Term), conflict
	for _, w := range right {
		tied := func(other *witness) bool { return (other == best || other.against(best).same) && w.against(other).same }
		if w != best && conflict == "" && !slices.ContainsFunc(all, tied) {
			unlinked = append(unlinked, w.Name)
		}
	}
	return joint, unlinked
}

// outvote marks the sources that differ from the one with the most support. It returns a conflict for any difference
// that a majority does not settle.
func outvote(leader *witness, all []*witness) (conflict string) {
	for _, w := range all {
		// A source that stopped before the two parted holds the past of both, and so has no say.
		r, votes := w.against(leader), leader.support(slices.DeleteFunc(slices.Clone(all), func(other *witness) bool {
			return other.Proof.Index < min(w.Proof.Index, leader.Proof.Index) && !other.against(w).differ
		}))
		if !r.differ || w.verdict.State.Wrong() || votes < 2 || w.support(all) >= votes {
			continue
		}
		// Several small camps that together match the leader's leave it without a majority.
		if against := slices.DeleteFunc(slices.Clone(all), func(other *witness) bool { return !other.against(leader).differ }); len(against) >= votes {
			continue
		}
		w.rule(rebuild.Diverged, r)
		w.verdict.Grounds = rebuild.ByMajority
	}
	for i, w := range all {
		for _, other := range all[:i] {
			outvoted := w.verdict.Grounds == rebuild.ByMajority || other.verdict.Grounds == rebuild.ByMajority
			if r := w.against(other); r.differ && !outvoted {
				conflict = cmp.Or(conflict, fmt.Sprintf("%s and %s differ %s, and bundles that were made apart cannot show which is right", w.Name, other.Name, r))
				if !w.verdict.State.Wrong() {
					w.rule(rebuild.Disputed, r)
				}
			}
		}
	}
	return conflict
}

func (w *witness) rule(state rebuild.State, r relation) {
	w.judged, w.verdict = true, rebuild.Verdict{Source: w.Name, File: source.DBName, Index: w.DB.IndexOrZero(), State: state}
	if r.here.Index != 0 {
		w.verdict.Index, w.verdict.Revision, w.verdict.Expected = r.here.Index, r.here.Revision, r.there.Revision
	} else if r.revisions.Last == 0 {
		w.verdict.Parts = r.parts
	}
}

func otherCluster(all []*witness) string {
	logs := slices.DeleteFunc(slices.Clone(all), func(w *witness) bool { return w.WAL == nil || w.WAL.Cluster == 0 })
	for _, w := range logs {
		if w.WAL.Cluster != logs[0].WAL.Cluster {
			return fmt.Sprintf("%s belongs to cluster %s and %s to cluster %s", logs[0].Name, logs[0].WAL.Cluster, w.Name, w.WAL.Cluster)
		}
	}
	return ""
}

package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/compare"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// maxNames is how many sources a sentence names before it counts the rest.
const maxNames = 7

// outlookWords follow the names of one source, or of several. several is empty where it is the same.
var outlookWords = map[diagnose.Outlook]struct{ one, several string }{
	diagnose.Running:           {"is running", "are running"},
	diagnose.Unread:            {one: "could not be read"},
	diagnose.Vacant:            {"has lost its data dir", "have lost their data dirs"},
	diagnose.Serving:           {"is serving", "are serving"},
	diagnose.ServingBadly:      {"is serving data that differs from its peers'", "are serving data that differs from their peers'"},
	diagnose.ServingUnderAlarm: {"has a quorum, but refuses writes", "have a quorum, but refuse writes"},
	diagnose.NoQuorum:          {"is running without a quorum", "are running without a quorum"},
	diagnose.NotServing:        {"is running, but serves no client", "are running, but serve no client"},
	diagnose.Stopped:           {"has sound files, and is not running", "have sound files, and are not running"},
	diagnose.JobUnfinished:     {"is half-way through a repair, restore or replacement", "are half-way through a repair, restore or replacement"},
	diagnose.DiskFailing:       {"is on a failing disk", "are on failing disks"},
	diagnose.DiskStopsIt:       {"is on a failing disk, and will not start", "are on failing disks, and will not start"},
	diagnose.ServerFilesDiffer: {
		"does not match its server's own files, so k3s or rke2 will not start",
		"do not match their servers' own files, so k3s or rke2 will not start",
	},
	diagnose.MigrationUnfinished: {
		"is part of a move from SQLite to etcd that did not finish",
		"are part of a move from SQLite to etcd that did not finish",
	},
	diagnose.LogUnexplained: {
		"may not start: the log shows a failure that its files do not explain",
		"may not start: the log shows a failure that their files do not explain",
	},
	diagnose.HeldBack: {
		"will not start until a cause outside its data is mended",
		"will not start until causes outside their data are mended",
	},
	diagnose.StartedEmpty:  {"has started again on an empty data dir", "have started again on empty data dirs"},
	diagnose.BeforeRestore: {"is from before the cluster was restored or reset", "are from before the cluster was restored or reset"},
	diagnose.Disputed: {
		"differs from another source, and nothing proves which is right",
		"differ, and nothing proves which is right",
	},
	diagnose.Salvage:           {"is salvage from a disk image", "are salvage from a disk image"},
	diagnose.LooseFiles:        {"holds WAL segments with no member round them", "hold WAL segments with no member round them"},
	diagnose.LacksRows:         {"lacks rows that no delete accounts for", "lack rows that no delete accounts for"},
	diagnose.Damaged:           {"is damaged", "are damaged"},
	diagnose.NeedsAttention:    {"needs attention", "need attention"},
	diagnose.Sound:             {"is sound", "are sound"},
	diagnose.WillNotStart:      {one: "will not start"},
	diagnose.ShutOut:           {one: "will not be let into the cluster"},
	diagnose.Stalls:            {one: "will start, but never take a write"},
	diagnose.RefusesWrites:     {one: "will start, but refuse writes"},
	diagnose.StartsWithBadData: {"will start, but its data is wrong or damaged", "will start, but their data is wrong or damaged"},
	diagnose.StartsWithDoubt:   {one: "will start, but a value may have rotted"},
	diagnose.StartsWithWarning: {"will start, and needs attention", "will start, and need attention"},
	diagnose.StartsSound:       {"is sound and will start", "are sound and will start"},
}

// Verdict has a sentence for each outlook that any source has. The bad news comes first.
func Verdict(cases []*diagnose.Case, findings []diagnose.Finding) string {
	var bad, sound []diagnose.Outlook
	names := map[diagnose.Outlook][]string{}
	for _, c := range cases {
		outlook := c.Outlook(findings)
		switch {
		case names[outlook] != nil:
		case outlook.IsSound():
			sound = append(sound, outlook)
		default:
			bad = append(bad, outlook)
		}
		names[outlook] = append(names[outlook], c.Name)
	}
	var sentences []string
	for _, outlook := range slices.Concat(bad, sound) {
		words := outlookWords[outlook].one
		if len(names[outlook]) > 1 {
			words = cmp.Or(outlookWords[outlook].several, words)
		}
		sentences = append(sentences, prose.List(names[outlook], maxNames)+" "+words+".")
	}
	return strings.Join(sentences, " ")
}

// ComparisonVerdict says which sources are wrong, which agree, and which is the best.
func ComparisonVerdict(r compare.Result, proof *recovery.Proof) string {
	if proof.Conflict != nil {
		return "The sources disagree, and nothing proves which is right: " + proof.Conflict.String() + "."
	}
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	for _, s := range r.Standings {
		if s.State == verdict.Corrupt {
			say("%s is corrupt, as shown by %s.", s.Source, s.Grounds)
		} else if s.State.Wrong() {
			say("%s has diverged, as shown by %s.", s.Source, s.Grounds)
		}
	}
	if slices.ContainsFunc(r.Standings, func(s compare.Standing) bool { return s.Grounds == verdict.ByMajority }) {
		say("The log does not reach back to the fork, so that is a vote and not a proof.")
	}
	if names := r.In(compare.Agrees); len(names) > 1 {
		say("%s agree.", prose.List(names, maxNames))
	}
	if names := r.In(compare.Unconfirmed); len(names) > 0 {
		say("No log leads from %s to the others: the rows that they share agree, and the rest cannot be compared.",
			prose.List(names, maxNames))
	}
	if lag := r.Lag; lag != nil {
		say("The sources are at different revisions, %s at %d and %s at %d, so their keys may differ; diff shows how.",
			lag.Earliest, lag.From, lag.Latest, lag.To)
	}
	if names := r.In(compare.NotCompared, verdict.Damaged); len(names) > 0 {
		say("The keys of %s could not be compared.", prose.List(names, maxNames))
	}
	if r.Best == "" {
		say("No source is right as it stands.")
	} else {
		say("The best source is %s: %s.", r.Best, proof.Why)
	}
	return strings.Join(sentences, " ")
}

// State is a source's state in a comparison, for people. JSON keeps the value itself.
func State(state compare.State) string {
	switch state {
	case verdict.Corrupt:
		return "corrupt"
	case verdict.Misindexed:
		return "diverged (wrong index)"
	case verdict.Foreign:
		return "of another history"
	default:
		return string(state)
	}
}

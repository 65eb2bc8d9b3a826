package cluster

import (
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Selection says which state to build, and what to leave out of it. repair.Selection has the same fields, and documents them.
type Selection struct {
	Trust         string
	AtRevision    int64
	AtIndex       uint64
	SkipHashCheck bool
	DropPrefixes  []string
	DisableAuth   bool
	AtTime        time.Time
}

// Chosen reports whether the operator has picked a point in the past.
func (s Selection) Chosen() bool { return s.AtRevision != 0 || s.AtIndex != 0 || !s.AtTime.IsZero() }

// flags are those of the command line that make this selection.
func (s Selection) flags() (flags []string) {
	add := func(set bool, flag ...string) {
		if set {
			flags = append(flags, flag...)
		}
	}
	add(s.Trust != "", "--trust", s.Trust)
	add(s.AtRevision != 0, "--at-revision", strconv.FormatInt(s.AtRevision, 10))
	add(s.AtIndex != 0, "--at-index", strconv.FormatUint(s.AtIndex, 10))
	add(!s.AtTime.IsZero(), "--at-time", when.Flag(s.AtTime))
	add(s.SkipHashCheck, "--skip-hash-check")
	add(s.DisableAuth, "--disable-auth")
	for _, prefix := range s.DropPrefixes {
		flags = append(flags, "--drop-prefix", prefix)
	}
	return flags
}

// Validate checks the options against each other.
func (s Selection) Validate() error {
	switch {
	case s.AtRevision != 0 && s.AtIndex != 0:
		return errs.Usagef("give --at-revision or --at-index, not both")
	case !s.AtTime.IsZero() && (s.AtRevision != 0 || s.AtIndex != 0):
		return errs.Usagef("give only one of --at-time, --at-revision and --at-index")
	case s.AtRevision < 0:
		return errs.Usagef("--at-revision must be 1 or more")
	case slices.Contains(s.DropPrefixes, ""):
		return errs.Usagef("an empty --drop-prefix would drop every key")
	}
	return nil
}

// Edits returns the steps that fit a state for a snapshot or a new cluster: what the operator asks to leave out, and
// the old cluster's alarms.
func Edits(state State, sel Selection) ([]step.Step, error) {
	im, revision := state.Image, state.Image.Revision()
	var steps []step.Step
	if len(sel.DropPrefixes) > 0 {
		live := im.Live(revision) // each prefix is counted before any is dropped, since one may be inside another
		for _, prefix := range sel.DropPrefixes {
			keys := len(im.Select(live, mvcc.Match{Key: []byte(prefix), Prefix: true}))
			if keys == 0 {
				return nil, errs.Usagef("--drop-prefix %s matches no key", prefix).Try(shell.Rescue("inspect", "space", state.Proof.Best))
			}
			steps = append(steps, step.DropPrefix{Prefix: prefix, Keys: keys, Revision: revision})
		}
	}
	if sel.DisableAuth && im.AuthEnabled() {
		steps = append(steps, step.DisableAuth{})
	}
	if alarms := im.Alarms(); len(alarms) > 0 {
		types := xslices.Map(alarms, func(a etcd.Alarm) string { return a.Type })
		drop := step.DropAlarms{Types: slices.Compact(slices.Sorted(slices.Values(types)))}
		if etcd.HasAlarm(alarms, etcd.NoSpace) {
			drop.CompactAt = revision
		}
		steps = append(steps, drop)
	}
	return steps, nil
}

// EtcdutlEdits is Edits for `snapshot restore`, which takes a backup as it is, as etcdutl does. Unlike etcdutl it drops a
// NOSPACE alarm. bump is added to the revision.
func EtcdutlEdits(backup *facts.Source, im *mvcc.Image, bump uint64) (plan.Decisions, error) {
	out := plan.Decisions{Losses: plan.CopyLosses([]*facts.Source{backup}, []string{backup.Name}, 0)}
	if etcd.HasAlarm(im.Alarms(), etcd.NoSpace) {
		out.Steps = append(out.Steps, step.DropAlarms{Types: []string{etcd.NoSpace}})
		out.Notef("the backup's NOSPACE alarm is left behind")
	}
	if etcd.HasAlarm(im.Alarms(), etcd.Corrupt) {
		out.Notef("the backup was taken under a CORRUPT alarm, which stays raised: its member may have diverged")
	}
	if bump == 0 {
		return out, nil
	}
	raise, err := bumpStep(im.Revision(), backup.DB.LastRow, bump)
	out.Steps = append(out.Steps, raise)
	return out, err
}

// QuotaNotes warns of an edited image that would raise NOSPACE again. flag is --quota-backend-bytes, or 0, and targets
// are the nodes that will run it.
func QuotaNotes(edited *mvcc.Image, sources []*facts.Source, flag int64, targets ...*distro.Node) (out plan.Decisions) {
	nodes := xslices.Map(sources, func(m *facts.Source) *distro.Node { return m.Node })
	quota := plan.Quota(flag, slices.Concat(targets, nodes)...)
	var sizeAtAlarm int64
	for _, m := range sources {
		if m.DB != nil && etcd.HasAlarm(m.Alarms, etcd.NoSpace) {
			sizeAtAlarm = max(sizeAtAlarm, m.DB.Allocated)
		}
	}
	if quota <= 0 && sizeAtAlarm == 0 {
		return out
	}
	if size := edited.Size(); plan.LiveDataFills(size, sizeAtAlarm, quota) {
		out.Notef("the db will take %s, which is at or near the quota, so NOSPACE may come back. "+
			"Raise --quota-backend-bytes, or use --drop-prefix: %s",
			prose.Size(size), prose.List(plan.LargestPrefixes(facts.KeysOf(edited).Space), 3))
	}
	return out
}

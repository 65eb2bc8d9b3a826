package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/delta"
)

// DiffSide is one of the two states that Diff compares.
type DiffSide struct {
	// Source is empty for this node's etcd.
	Source string
	// Revision or Time chooses a point. With neither, the state is the last that the source holds.
	Revision int64
	Time     time.Time
}

// DiffOptions tunes Diff.
type DiffOptions struct {
	Access Access
	// With names backups or members that reach a point which the source alone does not. A side with no point does not use them.
	With []string
	// Namespaces, Kinds and Prefix narrow the keys down. A kind is as kubectl takes it.
	Namespaces, Kinds []string
	Prefix            string
	// ShowSecrets includes the data of Kubernetes Secrets, and ShowHeartbeats the keys and fields that are otherwise only counted.
	ShowSecrets, ShowHeartbeats bool
	// SkipHashCheck reads a damaged backup, with a warning, in place of refusing it.
	SkipHashCheck bool
}

// DiffReport says what differs between two states.
type DiffReport struct {
	SchemaVersion int       `json:"schema_version"`
	From          DiffState `json:"from"`
	To            DiffState `json:"to"`
	// Summary counts Changes, which is in key order.
	Summary []ChangeGroup `json:"summary"`
	Changes []Change      `json:"changes"`
	// Heartbeats counts the keys that differ only in heartbeats. Changes has them only with ShowHeartbeats.
	Heartbeats int `json:"heartbeats"`
	// Unrelated is set for two Kubernetes clusters, whose UIDs and times of creation are then not compared.
	Unrelated bool `json:"unrelated"`
	// Warnings says why the answer may be wrong or incomplete, and Notes what else there is to know.
	Warnings []string `json:"warnings"`
	Notes    []string `json:"notes,omitempty"`
	// Extract has the shell commands that write the removed keys to files which bring them back.
	Extract []string `json:"extract"`
}

// DiffState is a state that was compared.
type DiffState struct {
	Sources  []string `json:"sources"`
	Revision int64    `json:"revision"`
	// AtTime is set for a state that was chosen by time. Its String method says how sure that choice is.
	AtTime *clock.Point `json:"at_time,omitempty"`
}

// Change is a key that differs. Its fields are:
//
//   - Key, and ExactKey if that is not UTF-8.
//   - Change, which is KeyAdded, KeyRemoved or KeyChanged.
//   - Kind, Namespace and Name, which are empty for a plain key.
//   - Fields, the paths that differ in a changed key, and Details, which has a FieldChange for each.
//   - Recreated, which is set for a changed object that has another UID.
//   - Heartbeat, which is set if the key differs only in what a cluster writes all the time by itself.
//   - Unreadable, which says why the values could not be compared in full, or is empty.
type Change = delta.Change

// FieldChange is one part of a value that differs. It has Path, Change, the JSON values From and To, and Hidden, which is
// set if those are left out as secret.
type FieldChange = delta.Field

// ChangeGroup counts the keys that were Added, Changed, Removed and, among the changed, Recreated. They are those of one
// Kind and Resource in one Namespace, or the plain keys under one Prefix.
type ChangeGroup = delta.Group

// The values of Change.Change and FieldChange.Change.
const (
	KeyAdded   = delta.Added
	KeyRemoved = delta.Removed
	KeyChanged = delta.Changed
)

// Diff says what differs between two states, by their contents. They need not be of one cluster, or of one kind of store.
func Diff(ctx context.Context, from, to DiffSide, opts DiffOptions) (*DiffReport, error) {
	r, err := diff(ctx, from, to, opts)
	return r, Explain(err, opts.Access)
}

func diff(ctx context.Context, from, to DiffSide, opts DiffOptions) (*DiffReport, error) {
	if err := checkSides(from, to, opts); err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	old, err := from.read(ctx, s, to.Source, opts)
	if err != nil {
		return nil, err
	}
	now, err := to.read(ctx, s, from.Source, opts)
	if err != nil {
		return nil, err
	}
	r := &DiffReport{
		SchemaVersion: jsonout.SchemaVersion, From: newDiffState(old), To: newDiffState(now),
		Warnings: slices.Compact(append(append([]string{}, old.Warnings...), now.Warnings...)),
		Notes:    slices.Compact(slices.Concat(old.Notes, now.Notes)),
	}
	how := delta.Options{Ring: old.Ring.With(now.Ring), Secrets: opts.ShowSecrets, Heartbeats: opts.ShowHeartbeats}
	if how.Fits, err = narrow(kube.Scope{Namespaces: opts.Namespaces, Kinds: opts.Kinds, Prefix: opts.Prefix}, old, now, r); err != nil {
		return nil, err
	}
	found, err := delta.Compare(ctx, old.Image, now.Image, how)
	if err != nil {
		return nil, err
	}
	r.Summary, r.Changes, r.Heartbeats, r.Unrelated = found.Summary, found.Changes, found.Heartbeats, found.Unrelated
	var removed, unreadable []string
	for _, c := range r.Changes {
		if c.Unreadable != "" {
			unreadable = append(unreadable, c.Key+": "+c.Unreadable)
		}
		if c.Change == KeyRemoved {
			removed = append(removed, c.Key)
		}
	}
	if unreadable != nil {
		r.Warnings = append(r.Warnings, prose.Count(len(unreadable), "key")+" could not be compared in full, such as "+unreadable[0]+".")
	}
	r.Extract = s.Remote().FormatAll(undelete.WaysBack(old, removed))
	return r, nil
}

func (side DiffSide) chosen() bool { return side.Revision != 0 || !side.Time.IsZero() }

func checkSides(from, to DiffSide, opts DiffOptions) error {
	for _, side := range []DiffSide{from, to} {
		if side.Revision < 0 || side.Revision != 0 && !side.Time.IsZero() {
			return errs.Usagef("a state is chosen by a revision from 1 up or by a time, and not by both")
		}
	}
	switch {
	case slices.Contains(slices.Concat(opts.Namespaces, opts.Kinds), ""):
		return errs.Usagef("an empty namespace or kind names nothing; is a shell variable not set?")
	case len(opts.With) > 0 && !from.chosen() && !to.chosen():
		return errs.Usagef("--with helps to reach a revision or a time, and none is given")
	}
	return nil
}

// read draws on the other side's source too, if it takes both to reach the point or to come closer to a time, as with a
// backup and a purged log.
func (side DiffSide) read(ctx context.Context, s *session.Session, other string, opts DiffOptions) (*history.State, error) {
	asked := history.StateOptions{At: history.Point{Revision: etcd.Revision(side.Revision), Time: side.Time}, SkipHashCheck: opts.SkipHashCheck}
	if asked.Access = s.Options; side.chosen() {
		asked.With = opts.With
	}
	state, err := history.ReadState(ctx, s, []string{side.Source}, asked)
	unreached := err != nil && side.chosen() && errs.From(err).Kind == errs.Failed
	early := err == nil && state.AtTime != nil && state.AtTime.FallsShort()
	if other != side.Source && (unreached || early) {
		// The engine joins the two only if it can show that they share a history.
		joint, jointErr := history.ReadState(ctx, s, []string{side.Source, other}, asked)
		if jointErr == nil && (unreached || joint.AtTime.Revision > state.AtTime.Revision) {
			return joint, nil
		}
	}
	return state, err
}

func newDiffState(s *history.State) DiffState {
	return DiffState{Sources: s.Sources(), Revision: int64(s.Image.Revision()), AtTime: s.AtTime}
}

// narrow returns the test for a scope. It warns of a part that fits no key, which would otherwise read as "no change".
func narrow(scope kube.Scope, old, now *history.State, r *DiffReport) (func(string) bool, error) {
	if len(scope.Namespaces)+len(scope.Kinds) == 0 && scope.Prefix == "" {
		return nil, nil
	}
	a, b := old.Present(), now.Present()
	keys := append(a.Keys(history.AnyKey), b.Keys(history.AnyKey)...)
	fits, idle, err := scope.Filter(keys, func() []kube.Definition { return append(a.Definitions(), b.Definitions()...) })
	if err != nil {
		return nil, err
	}
	if absent := scope.Absent(keys); absent != nil {
		r.Warnings = append(r.Warnings, "Neither state has the namespace "+prose.List(absent, len(absent))+".")
	} else if idle != nil {
		r.Warnings = append(r.Warnings, "Neither state has an object of the kind "+prose.List(idle, len(idle))+".")
	} else if !slices.ContainsFunc(keys, fits) {
		r.Warnings = append(r.Warnings, "No key in either state fits the filter.")
	}
	return fits, nil
}

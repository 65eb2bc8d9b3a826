package undelete

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// Extraction says what Extract has written, and what it has not.
type Extraction struct {
	Result
	Sources []string `json:"sources"`
	// Revision is that of the state that was read.
	Revision etcd.Revision `json:"revision"`
	// AtTime is set if that was chosen by time.
	AtTime *clock.Point `json:"at_time,omitempty"`
	// IfMissing has the namespaces and definitions that the objects need, and that were not selected. kubectl passes over
	// their files when it is given the folder, so that those which still exist are not set back.
	IfMissing []Item `json:"if_missing"`
	// Terminating has the selected objects whose deletion had begun, and such namespaces and definitions of theirs.
	Terminating []Terminating `json:"terminating"`
	// HalfDeleted names the namespaces among those that were asked for by name.
	HalfDeleted []string `json:"half_deleted"`
	// Earlier is the command that does the same from before those deletions, if the sources allow that.
	Earlier string `json:"earlier,omitempty"`
	// Warnings says why the state may be wrong or incomplete.
	Warnings []string `json:"warnings"`
}

// Terminating is an object whose deletion had begun.
type Terminating struct {
	Key string `json:"key"`
	// Since is when it began, by the API server's clock.
	Since time.Time `json:"since"`
	// Before is the last revision before it began. It is nil if the sources do not reach that.
	Before *etcd.Revision `json:"before_revision"`
}

// Err is the error for an extraction that lacks some of what was asked for, or nil.
func (e *Extraction) Err() error {
	if len(e.HalfDeleted) > 0 {
		return errs.New("namespace %s was half deleted at revision %d, so objects may be missing", e.HalfDeleted[0], e.Revision)
	}
	return e.Result.Err()
}

// extraction is a job on live keys.
type extraction struct {
	*job
	Selection
	state  *history.State
	remote shell.Remote
}

// Extract writes the live keys of a state as Run writes deleted ones.
func Extract(ctx context.Context, state *history.State, s Selection, out Output, remote shell.Remote) (*Extraction, error) {
	x := extraction{newJob(state.Present(), out), s, state, remote}
	x.live, x.byKind = true, len(s.Kinds) > 0
	m, err := s.match(x.t)
	if err != nil {
		return nil, err
	} else if m.lacks != "" {
		return nil, x.noMatch(ctx, m)
	}
	empty, young := x.remadeSigns()
	x.result.Notes = slices.Concat(state.Notes, young)
	for _, kind := range m.idleKinds {
		x.result.Notes = append(x.result.Notes, "There is no object of the kind "+kind+".")
	}
	everything := len(s.Keys) == 0 && s.Prefix == "" && slices.ContainsFunc(m.keys, kube.IsKey)
	for _, key := range m.keys {
		if everything && strings.HasPrefix(key, "/bootstrap/") {
			x.leaveOut(key, "it is k3s's or rke2's own, and a second one would stop the server")
		} else {
			x.choose(key, nil).named = len(s.Keys) > 0
		}
	}
	if err := x.prepareAll(); err != nil {
		return nil, err
	}
	if x.empty() {
		return nil, x.explain(errs.New("there is nothing to write: all that matches is left out, or cannot be read")).
			Because("--key writes an object that would be left out.").Because(empty...)
	}
	e := &Extraction{
		Sources: state.Sources(), Revision: state.Image.Revision(), AtTime: state.AtTime, Warnings: append(append([]string{}, state.Warnings...), empty...),
		IfMissing: []Item{}, Terminating: []Terminating{}, HalfDeleted: []string{},
	}
	x.addNeeded()
	if err := x.findTerminating(ctx, e); err != nil {
		return nil, err
	}
	if err := x.write(); err != nil {
		return nil, err
	}
	for _, c := range x.needed {
		e.IfMissing = append(e.IfMissing, c.Item)
	}
	e.Result = *x.result
	return e, nil
}

// addNeeded takes the namespaces and definitions of the manifests. Nothing shows whether the cluster still has them.
func (x extraction) addNeeded() {
	seen := map[string]bool{}
	for _, c := range x.manifests {
		for _, key := range containers(x.t, c.Key) {
			if x.chosen[key] != nil || seen[key] {
				continue
			}
			seen[key] = true
			needed := newCandidate(key)
			needed.take(x.t.Live(key))
			if x.decode(needed) == nil {
				x.clean(needed)
				x.needed = append(x.needed, needed)
			}
		}
	}
}

// terminating returns the keys that are terminating and bear on the selection. A namespace does so even if it has already lost
// every object of the kinds that were asked for.
func (x extraction) terminating() (keys []string) {
	if len(x.Kinds) > 0 {
		keys = x.t.Keys(func(key string) bool {
			p, _ := kube.ParseKey(key)
			return p.Is("namespaces") && (len(x.Namespaces) == 0 || slices.Contains(x.Namespaces, p.Name)) && x.t.Gone(key) != nil
		})
	}
	for _, c := range ordered(slices.Concat(x.needed, x.manifests)) {
		if !c.object.Terminating() {
			continue
		}
		c.warnf("it was already being deleted")
		if !c.path.Is("namespaces") || !slices.Contains(keys, c.Key) {
			keys = append(keys, c.Key)
		}
	}
	return keys
}

func (x extraction) findTerminating(ctx context.Context, e *Extraction) error {
	keys := x.terminating()
	if len(keys) == 0 {
		return nil
	}
	past, err := x.state.Past(ctx)
	if err != nil {
		return err
	}
	var points []etcd.Revision
	reached := true
	for _, key := range keys {
		version := x.t.Live(key)
		before := beforeDeletion(past, key, version.Revision)
		e.Terminating = append(e.Terminating, Terminating{key, x.t.Object(version).DeletionBegan(), jsonout.If(before != 0, before)})
		if p, _ := kube.ParseKey(key); p.Is("namespaces") && slices.Contains(x.Namespaces, p.Name) {
			e.HalfDeleted, reached = append(e.HalfDeleted, p.Name), reached && before != 0
		}
		if before != 0 {
			points = append(points, before)
		}
	}
	if reached && points != nil {
		e.Earlier = x.remote.Format(x.again(slices.Min(points), strings.TrimRight(x.Dir, "/")+"-earlier"))
	}
	return nil
}

// beforeDeletion returns the last revision before the deletion that a key was in, or had been through, at a revision. It
// returns 0 if the sources do not reach that.
func beforeDeletion(past *history.Timeline, key string, at etcd.Revision) etcd.Revision {
	for _, c := range slices.Backward(past.Changes(key)) {
		if c.Since(at + 1) {
			continue
		}
		if began := past.Began(past.Root(c)); past.StateKnownAt(began) && past.Err() == nil {
			return began.Revision - 1
		}
		break
	}
	return 0
}

// again is the same command at another revision.
func (x extraction) again(rev etcd.Revision, dir string) shell.Command {
	return x.state.Command("extract", rev, slices.Concat(x.Flags(), Output{dir, x.KeepClusterIP}.flags())...)
}

// blameTerminating adds the namespaces that may have lost the objects which were not found.
func (x extraction) blameTerminating(ctx context.Context, failure *errs.Error) error {
	var e Extraction
	if err := x.findTerminating(ctx, &e); err != nil {
		return err
	}
	for _, t := range e.Terminating {
		failure.Because(t.Key + " is HALF DELETED at that point. It has been terminating since " + when.UTC(t.Since) + ".")
	}
	if e.Earlier != "" {
		failure.Try(shell.Line(e.Earlier))
	}
	return failure
}

// noMatch says what the state holds instead, and how to get at something that was deleted before it.
func (x extraction) noMatch(ctx context.Context, m match) error {
	rev := x.state.Image.Revision()
	failure := errs.New("there is no %s in %s at revision %d", m.lacks, prose.List(x.state.Sources(), 3), rev).Because(x.state.Warnings...)
	if at := x.state.AtTime; at != nil {
		failure.Because(at.String())
	}
	x.offer(failure, x.t, m)
	empty, young := x.remadeSigns()
	failure.Because(slices.Concat(empty, young)...)
	name := first(m.lacking.Keys)
	if m.lacking.Namespace != "" {
		name = "namespaces/" + m.lacking.Namespace
	} else if name == "" {
		return x.blameTerminating(ctx, failure)
	}
	past, err := x.state.Past(ctx)
	if err != nil {
		return err
	}
	key := first(past.Resolve(name))
	if !slices.ContainsFunc(past.Changes(key), func(c *history.Change) bool { return c.Deleted && !c.Since(rev+1) }) {
		return failure.Because("If it has been deleted, use a backup from before that.")
	}
	if before := beforeDeletion(past, key, rev); before != 0 {
		return failure.Because(fmt.Sprintf("It was deleted, and is whole at revision %d.", before)).Try(x.again(before, x.Dir))
	}
	return failure.Because("It was deleted. Use a backup from before that, or take what the sources still hold of it with undelete.").
		Try(past.Command("undelete", slices.Concat(m.lacking.selection().Flags(), x.flags())...))
}

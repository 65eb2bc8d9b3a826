// Package repair mends one etcd member in place, writes a cluster's best state as a snapshot, and reverses either a
// repair or a restore. Nothing changes unless Apply is set; without it, each function returns the plan.
package repair

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Plan is what a function of this package, or of package restore, would do or has done.
type Plan = plan.Plan

// IsRefusal reports whether err means that a safety rule stopped the work, and that nothing was changed.
func IsRefusal(err error) bool { return errs.IsRefusal(err) }

// Consent is the operator's say on a plan.
type Consent struct {
	// Apply carries the plan out.
	Apply bool `json:"-"`
	// AcceptDataLoss allows a plan that loses acknowledged data, or cannot prove that it does not.
	AcceptDataLoss bool `json:"accept_data_loss,omitempty"`
}

// Options tunes a repair.
type Options struct {
	Access inspect.Access `json:"-"`
	Consent
	// With names backups and peers to draw on.
	With []string `json:"with,omitempty"`
	// PutBack names keys to bring back into kine's database from With, though they may simply have been deleted.
	PutBack []string `json:"put_back,omitempty"`
	// Trust names the source to believe where sources disagree and nothing proves which is right.
	Trust string `json:"trust,omitempty"`
	// SkipHashCheck accepts a backup whose checksum is wrong.
	SkipHashCheck bool `json:"skip_hash_check,omitempty"`
	// EtcdVersion is the etcd that is to start on the result, such as "3.5". It defaults to the one on disk.
	EtcdVersion string `json:"etcd_version,omitempty"`
	// QuotaBackendBytes is etcd's quota, where discovery cannot find it.
	QuotaBackendBytes int64 `json:"quota_backend_bytes,omitempty"`
	// KeepOriginalsIn is a folder, on another disk of the member's host, for the files that are replaced.
	KeepOriginalsIn string `json:"keep_originals_in,omitempty"`
	// SavePlan is a file to write the plan to, for Apply.
	SavePlan string `json:"-"`
}

// request is a repair as a saved plan holds it.
type request struct {
	Source string `json:"source"`
	WALDir string `json:"wal_dir,omitempty"`
	Options
}

// Member mends the member in a data dir, and keeps its identity, or mends kine's database. An empty name stands for this node's etcd.
func Member(ctx context.Context, name string, opts Options) (*Plan, error) {
	return run(ctx, request{name, opts.Access.WALDir, opts}, nil)
}

// Apply carries out a repair that was saved with Options.SavePlan. It refuses if any input has changed since.
func Apply(ctx context.Context, file string, reach inspect.Access, acceptDataLoss bool) (*Plan, error) {
	saved, err := plan.Load[request](file)
	if err != nil {
		return nil, err
	}
	if saved.Command != "repair" {
		return nil, errs.Usagef("%s is a plan for %s, not for repair", file, saved.Command)
	}
	r := saved.Request
	r.Access, r.Consent = reach, Consent{true, r.AcceptDataLoss || acceptDataLoss}
	r.Access.WALDir = r.WALDir
	return run(ctx, r, saved)
}

func run(ctx context.Context, r request, saved *plan.Saved[request]) (*Plan, error) {
	s := session.Open(session.Options(r.Access))
	defer s.Close()
	sites, err := s.Connect(ctx, slices.Concat([]string{r.Source}, r.With)...)
	if err != nil {
		return nil, err
	}
	for _, peer := range sites[1:] {
		if !peer.Host.IsRemote() && !strings.Contains(peer.WALDir, "{name}") {
			peer.WALDir = "" // it names the member's own
		}
	}
	places, err := apply.Survey(ctx, sites[:1], r.KeepOriginalsIn, r.Apply)
	if err != nil {
		return nil, err
	}
	m := &mending{request: r.absolute(sites[0].Name, places[0].State.WALDir), session: s, sites: sites, place: places[0], plan: plan.New("repair")}
	job := apply.Job{Command: "repair", Request: m.signature(), KeepIn: r.KeepOriginalsIn}
	earlier, err := places.Resume(ctx, m.plan, job, r.Apply, func() (string, error) { return m.sourcesSignature(ctx) })
	if err != nil || earlier.Settled {
		return m.plan, err
	}
	if saved != nil {
		inputs, err := m.inputs(ctx)
		if err != nil {
			return nil, err
		}
		if err := saved.Check(inputs, nil); err != nil {
			return nil, err
		}
	}
	draw, apply := m.makePlan, m.apply
	if m.place.State.Kine {
		k := &kineMending{mending: m}
		draw, apply = k.makePlan, k.apply
	} else if r.PutBack != nil {
		return nil, errs.Usagef("--put-back is for kine's database; undelete brings back etcd's keys")
	}
	if err := draw(ctx); err != nil || m.plan.Status == plan.Unchanged {
		return m.plan, err
	}
	if saved != nil {
		if err := saved.Check(nil, m.plan.Data); err != nil {
			return nil, err
		}
	}
	if err := m.save(ctx); err != nil || !r.Apply {
		return m.plan, err
	}
	if err := m.plan.Refusal(); err != nil {
		return m.plan, err
	}
	if job.Sources, err = m.sourcesSignature(ctx); err != nil {
		return m.plan, err
	}
	return m.plan, apply(ctx, job)
}

func (r request) absolute(name, walDir string) request {
	r.Source, r.WALDir, r.With, r.Trust = remote.Absolute(name), walDir, xslices.Map(r.With, remote.Absolute), remote.Absolute(r.Trust)
	if !strings.HasPrefix(name, remote.Scheme) {
		r.KeepOriginalsIn = remote.Absolute(r.KeepOriginalsIn)
	}
	return r
}

// signature leaves out what may differ between two runs of one repair.
func (m *mending) signature() string {
	r := m.request
	r.Source, r.Consent = "", Consent{}
	return plan.Signature(r)
}

func (m *mending) sourcesSignature(ctx context.Context) (string, error) {
	inputs, err := m.inputs(ctx)
	if err != nil {
		return "", err
	}
	return plan.Signature(inputs[1:]), nil
}

func (m *mending) inputs(ctx context.Context) ([]plan.Input, error) {
	others, err := apply.Inputs(ctx, m.sites[1:])
	return append(apply.Targets{m.place}.Inputs(), others...), err
}

func (m *mending) save(ctx context.Context) error {
	if m.SavePlan == "" {
		return nil
	}
	inputs, err := m.inputs(ctx)
	if err != nil {
		return err
	}
	return plan.Saved[request]{Plan: m.plan, Request: m.request, Inputs: inputs}.Save(m.SavePlan)
}

// Package restore builds a new etcd cluster on any number of data dirs, local or over SSH, from the best state that
// its sources hold. It changes all of them or none.
package restore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// Place is a data dir that is to hold a member of the new cluster.
type Place struct {
	// Dir is a local path or an ssh:// address. Empty stands for this node's etcd.
	Dir string `json:"dir"`
	// Name is the member's. It defaults to that of the member that the dir holds now.
	Name string `json:"name,omitempty"`
	// WALDir is a separate WAL folder on the same host.
	WALDir string `json:"wal_dir,omitempty"`
}

// Options says what to restore, and where.
type Options struct {
	Access inspect.Access `json:"-"`
	repair.Consent
	repair.Selection
	Places []Place `json:"places"`
	// From names the sources. Without it, the places are the sources.
	From []string `json:"from,omitempty"`
	// InitialCluster is as for etcd: name=peer URL, comma-separated. It defaults to the membership in the data.
	InitialCluster string `json:"initial_cluster,omitempty"`
	// PeerURLs are those of the only place. Without InitialCluster, they make a cluster of one.
	PeerURLs []string `json:"peer_urls,omitempty"`
	// Token is the initial cluster token. It defaults to a random one.
	Token string `json:"token,omitempty"`
	// BumpRevision is added to the revision, and history is marked compacted. Nil picks an amount that clears every
	// revision in any source or place by a billion; zero turns the bump off.
	BumpRevision *uint64 `json:"bump_revision,omitempty"`
	// OldMembersStopped confirms that voters of the old cluster outside the places will not run again.
	OldMembersStopped bool `json:"old_members_stopped,omitempty"`
	// ManageServices stops and starts the API server and etcd on each host, and waits up to Wait for each.
	ManageServices bool          `json:"manage_services,omitempty"`
	Wait           time.Duration `json:"-"`
	// QuotaBackendBytes is etcd's quota, where discovery cannot find it.
	QuotaBackendBytes int64 `json:"quota_backend_bytes,omitempty"`
	// KeepOriginalsIn is a folder, on another disk of each host, for the files that are replaced.
	KeepOriginalsIn string `json:"keep_originals_in,omitempty"`
	// SavePlan is a file to write the plan to, for Apply. The result is written beside it, as SavePlan + ".db".
	SavePlan string `json:"-"`
}

// defaultWait allows for a kubelet, which rereads its manifests every 20 s and gives a pod 30 s to stop.
const defaultWait = 3 * time.Minute

// run is one restore on its way from options to a cluster.
type run struct {
	Options
	// saved is the plan being applied, or nil. carried means that its snapshot stands in for the sources.
	saved   *plan.Saved[Options]
	carried bool

	session *session.Session
	places  apply.Targets
	plan    *plan.Plan
	job     apply.Job

	sources []*session.Site
	state   *session.BestState
	// olds holds the Facts of the member now in each place, or nil.
	olds    []*facts.Source
	members etcd.Membership
	// bump is the amount that was added to the revision.
	bump uint64
}

// Cluster plans a restore and, with Apply, carries it out.
func Cluster(ctx context.Context, opts Options) (*repair.Plan, error) {
	return (&run{Options: opts}).do(ctx)
}

func (r *run) do(ctx context.Context) (*plan.Plan, error) {
	r.session, r.plan, r.Wait = session.Open(session.Options(r.Access)), plan.New("restore"), cmp.Or(r.Wait, defaultWait)
	defer r.session.Close()
	if err := r.Validate(); err != nil {
		return nil, err
	}
	if err := r.reach(ctx); err != nil {
		return nil, err
	}
	r.job = apply.Job{Command: "restore", Request: r.signature(), KeepIn: r.KeepOriginalsIn, Stopped: r.ManageServices}
	earlier, err := r.places.Resume(ctx, r.plan, r.job, r.Apply, func() (string, error) { return r.sourcesSignature(ctx) })
	switch r.job.Token = earlier.Token; {
	case err != nil:
		return nil, err
	case earlier.Settled && earlier.Stopped && r.Apply:
		return r.plan, r.start(ctx)
	case earlier.Settled:
		if err := r.checkNames(ctx); err != nil {
			return nil, err
		}
		r.plan.Next = append(r.plan.Next, r.session.Remote().FormatAll(r.places.Commands(false))...)
		return r.plan, nil
	case r.ManageServices:
		return r.managed(ctx)
	}
	if err := r.prepare(ctx); err != nil || !r.Apply {
		return r.plan, err
	}
	return r.plan, r.install(ctx)
}

func (r *run) reach(ctx context.Context) (err error) {
	if len(r.Places) == 0 {
		r.Places = []Place{{}}
	}
	r.Places = slices.Clone(r.Places)
	sites, err := r.session.Connect(ctx, xslices.Map(r.Places, func(p Place) string { return p.Dir })...)
	if err != nil {
		return err
	}
	if len(sites) != len(r.Places) {
		return errs.Usagef("a place is named twice")
	}
	for i, site := range sites {
		site.WALDir, site.NewWAL = cmp.Or(r.Places[i].WALDir, site.WALDir), true
	}
	r.places, err = apply.Survey(ctx, sites, r.KeepOriginalsIn, r.Apply)
	return err
}

// signature leaves out what may differ between two runs of one restore, such as how its places are reached.
func (r *run) signature() string {
	o := r.absolute()
	o.Places, o.Consent, o.OldMembersStopped = nil, repair.Consent{}, false
	return plan.Signature(o)
}

// checkNames keeps a restore that gave a place to another member from passing as this one. The signature has no names.
func (r *run) checkNames(ctx context.Context) error {
	for i, place := range r.places {
		want := r.Places[i].Name
		if want == "" || r.plan.Status != plan.Unchanged {
			continue
		}
		m, err := r.session.Examine(ctx, place.Site, session.Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads}})
		if err != nil {
			return err
		}
		if has := ownName(m); has != "" && has != want {
			return errs.Refusef(errs.OtherJob, "an earlier run of this restore put %s in %s, not %s", has, place.Name, want).
				Because("Nothing was changed. Undo that run, then run this again:").Try(shell.Rescue(slices.Concat([]string{"undo"}, r.places.Names(), []string{"--apply"})...))
		}
	}
	return nil
}

func (r *run) sourcesSignature(ctx context.Context) (string, error) {
	if len(r.From) == 0 {
		return "", nil
	}
	if err := r.reachSources(ctx); err != nil {
		return "", err
	}
	inputs, err := apply.Inputs(ctx, r.outsiders())
	return plan.Signature(inputs), err
}

// prepare draws up the plan, saves it if asked, and with Apply fails unless nothing blocks it.
func (r *run) prepare(ctx context.Context) error {
	if err := r.checkInputs(ctx); err != nil {
		return err
	}
	if err := r.makePlan(ctx); err != nil {
		return err
	}
	if r.saved != nil {
		if err := r.saved.Check(nil, r.plan.Data); err != nil {
			return err
		}
	}
	if r.SavePlan != "" {
		if err := r.save(ctx); err != nil {
			return err
		}
	}
	if r.Apply {
		return r.plan.Refusal()
	}
	return nil
}

// install stages the same db with each member's own WAL.
func (r *run) install(ctx context.Context) (err error) {
	if r.job.Sources, err = r.sourcesSignature(ctx); err != nil {
		return err
	}
	for _, place := range r.places {
		files, err := bootstrapWAL(r.members, place.Member).Files(r.session.Scratch())
		if err != nil {
			return err
		}
		defer memberdir.Close(files)
		place.Files = files
	}
	r.job.Token, r.job.Expect = r.plan.Token, apply.ExpectOf(r.state.Image)
	r.job.DB, r.job.Session, r.state.Unedited = r.state.Image, r.session, nil
	if err := r.places.Run(ctx, r.job); err != nil {
		return err
	}
	r.plan.Status = plan.Done
	r.plan.Summary = "Restored " + prose.List(r.places.Names(), 7) + " as a new cluster. Every member was read back and has the same hash."
	return nil
}

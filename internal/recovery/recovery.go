// Package recovery is the one engine that turns any mix of a cluster's dbs, backups and logs into its best state, and
// says what it can prove about it. It writes only to scratch space.
//
// It has four stages, each a package: measure reads and replays, decide concludes from that evidence, build carries out
// the steps, and check holds the result to the sources. This package runs them, and sums up the conclusions in a Proof.
// docs/engine.md has a worked example.
package recovery

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/build"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/bykey"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/check"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Options tunes a rebuild.
type Options struct {
	// Deep holds the dbs to the log, and checks the result. Without it they are taken at their word, which is fit only
	// for showing their keys.
	Deep bool
	// Trust names the source that is right where nothing proves which is.
	Trust string
	// At is the revision or the index at which to stop. The zero value is the end of the log.
	At verdict.Point
	// Member names a source that is to be repaired in place. The result is then the state that it may be given.
	Member string
	// CheckRepairs also builds and checks that state for each member whose db is wrong or lost.
	CheckRepairs bool
	// KeepReplays fills in Result.Replays.
	KeepReplays bool
	// Reports describes the one source given, and others that were measured on their own hosts and agree with it.
	Reports []Report
	// Ring opens kine's values, so that one that has rotted can be told from a sound copy. PutBack is kine.Options'.
	Ring    *kube.Keyring
	PutBack []string
}

func (o Options) policy() decide.Policy {
	// The other runs show what a member holds, or has held.
	rescues := o.Deep && !o.KeepReplays
	return decide.Policy{Trust: o.Trust, At: o.At, PutBack: rescues}
}

// Result is the best state. Image is nil if the proof has a conflict.
type Result struct {
	Image *mvcc.Image
	// Log is the merged log, which may have no entries.
	Log   *wal.Log
	Proof Proof
	// Census is set if the image is rebuilt key by key, from a salvage or across a gap in the log. Otherwise it is exact.
	Census *verdict.Census
	// RestsOn names the sources whose dbs the image may have rows from.
	RestsOn []string
	// Replays holds the stretches of the log that were replayed on states of the history, in index order.
	Replays []measure.Replay
	// Fork is set for a conflict between two logs that hold different entries at one index.
	Fork *Fork
	// HistoricTxns counts the transactions that write and also read at a fixed revision, in a deep run.
	HistoricTxns int
	// Kine is set if the sources are kine's.
	Kine *Kine

	// certain is the last index at which a run can be asked to stop.
	certain etcd.Index
}

// Fork is the first entry at which two logs differ.
type Fork struct {
	Index etcd.Index
	Entry wal.EntrySummary
}

// Refusal is the error for a result that has a conflict, or nil.
func (r *Result) Refusal() error { return r.Proof.Refusal() }

// stages holds the two stages that the check stands guard over, so that a test can plant a fault in either.
type stages struct {
	decide func(evidence.Evidence, decide.Policy) decide.Decision
	build  func(context.Context, build.Shelf, *wal.Log, verdict.Derivation) (*mvcc.Image, *verdict.Census, error)
}

// Run rebuilds the state from sources, which must have been read with one pool.
func Run(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, opts Options) (*Result, error) {
	if slices.ContainsFunc(sources, func(c *source.Contents) bool { return c.Store() == store.Kine }) {
		return runKine(ctx, sources, opts)
	}
	r := &run{stages: stages{decide.Decide, build.Run}, pool: pool, sources: sources, opts: opts}
	return r.run(ctx)
}

// run is one rebuild under way.
type run struct {
	stages
	pool    *mvcc.Pool
	sources []*source.Contents
	opts    Options

	evidence evidence.Evidence
	bench    *measure.Bench
	decision decide.Decision
	log      *wal.Log
	checker  *check.Checker
}

func (r *run) run(ctx context.Context) (*Result, error) {
	if err := r.measureAndDecide(ctx); err != nil {
		return nil, err
	}
	d := r.decision
	switch {
	case d.Conflict != nil:
		return conflictOf(r.evidence, d.Decision), nil
	case d.Nothing:
		return nil, nothingError(r.evidence)
	case d.Reachable != nil:
		return nil, unreachableError(r.evidence, r.opts.At, d.Reachable)
	}
	r.bench.EndMeasuring()
	r.log = &wal.Log{}
	if len(d.Logs) > 0 {
		r.log = r.bench.Log()
	}
	wanted := verdict.Repair{Result: d.Result, Lone: true}
	if at := slices.IndexFunc(d.Repairs, func(repair verdict.Repair) bool { return repair.Source == r.opts.Member }); at >= 0 {
		wanted = d.Repairs[at]
	}
	im, census, err := r.buildAndCheck(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if err := r.checkRepairs(ctx); err != nil {
		return nil, err
	}
	if r.checker != nil {
		r.checker.Close()
	}
	if im, err = r.putBack(ctx, im, wanted.PutBack); err != nil {
		return nil, err
	}
	return r.result(im, census, wanted), nil
}

// measureAndDecide measures the logs, then the dbs against those that are one history, and then whatever else the
// decision turns out to need.
func (r *run) measureAndDecide(ctx context.Context) error {
	logs, err := measure.Logs(r.sources)
	if err != nil {
		return err
	}
	if len(r.opts.Reports) > 0 {
		local := logs.Sources
		logs = measure.Digests(r.opts.Reports, r.sources[0].Name)
		logs.Sources = append(logs.Sources, local...)
	}
	r.evidence = logs
	if scope, agreed := decide.Scope(logs, r.opts.policy()); agreed {
		opts := measure.Options{Deep: r.opts.Deep, Stop: r.opts.At, KeepRows: r.opts.KeepReplays}
		if r.bench, err = measure.Replicas(ctx, r.pool, r.sources, scope, opts); err != nil {
			return err
		}
	}
	for {
		if r.bench != nil {
			r.evidence = r.bench.AddTo(logs)
		}
		r.decision = r.decide(r.evidence, r.opts.policy())
		if r.decision.Want == nil {
			return nil
		}
		if err := r.bench.Take(ctx, *r.decision.Want); err != nil {
			return err
		}
	}
}

func (r *run) buildAndCheck(ctx context.Context, wanted verdict.Repair) (*mvcc.Image, *verdict.Census, error) {
	im, census, err := r.build(ctx, r.bench, r.log, wanted.Derivation)
	if err != nil || !r.opts.Deep {
		return im, census, err
	}
	if r.checker == nil {
		if r.checker, err = check.New(ctx, r.pool, r.sources, r.log, wholeLogs(r.opts.Reports)); err != nil {
			return nil, nil, err
		}
	}
	claim := check.Claim{Image: im, Census: census, Decision: r.decision.Decision, Result: wanted.Result, At: r.opts.At, Trust: r.opts.Trust}
	if !wanted.Lone {
		claim.Member = wanted.Source
	}
	return im, census, refuseFailed(r.checker.Check(ctx, claim))
}

// putBack builds on a state that has passed its check, and checks what it adds.
func (r *run) putBack(ctx context.Context, im *mvcc.Image, cuts []verdict.Cut) (*mvcc.Image, error) {
	for _, cut := range cuts {
		member := r.sources[slices.IndexFunc(r.sources, func(c *source.Contents) bool { return c.Name == cut.Source })]
		file := member.Broken[slices.IndexFunc(member.Broken, func(b *source.BrokenSegment) bool { return b.File.Name == cut.File })]
		after, err := bykey.PutBack(ctx, im, r.log, bykey.Cut{Log: file.Log, After: cut.After, Lost: file.Lost(true)})
		if err != nil {
			return nil, err
		}
		if err := refuseFailed(check.PutBack(ctx, im, after, file.Log, cut.After)); err != nil {
			return nil, err
		}
		im = after
	}
	return im, nil
}

func (r *run) checkRepairs(ctx context.Context) error {
	for _, repair := range r.decision.Repairs {
		v, _ := (&Proof{Verdicts: r.decision.Verdicts}).Verdict(repair.Source, verdict.MainDB)
		if r.opts.CheckRepairs && !repair.Lone && len(repair.Losses) == 0 && !v.State.Agrees() {
			if _, _, err := r.buildAndCheck(ctx, repair); err != nil {
				return err
			}
		}
	}
	return nil
}

// result completes the image, and describes it.
func (r *run) result(im *mvcc.Image, census *verdict.Census, wanted verdict.Repair) *Result {
	d := r.decision
	if len(d.Members.Members) == 0 { // only a salvage has found them
		d.Members = im.Membership()
		for i := range d.Repairs {
			d.Repairs[i].Lone = len(d.Members.Members) == 1
		}
	}
	r.completeCluster(im, wanted, d.Members)
	im.Stamp(wanted.End.Index, wanted.End.Term, im.ClusterVersion())

	p := proofOf(r.evidence, d.Decision, wanted.Result)
	p.Summary, p.Version, p.Parts, p.Alarms = im.Summary(), im.ClusterVersion(), im.BucketDigests(), im.Alarms()
	p.Trail = thin(r.bench.Trail(d.Chosen))
	p.ByKey = census != nil
	return &Result{
		Image: im, Log: r.log, Proof: p, Census: census, RestsOn: r.restsOn(wanted.Derivation),
		Replays: r.replays(), HistoricTxns: r.bench.HistoricTxns(), certain: d.Certain,
	}
}

func (r *run) restsOn(d verdict.Derivation) []string {
	if d.Base == verdict.Filled || d.ByKey() { // any other may have filled its holes
		return xslices.Map(r.sources, func(c *source.Contents) string { return c.Name })
	}
	return []string{d.Replica.Source}
}

// completeCluster gives the image the members and the version that a salvage or a gap has lost.
func (r *run) completeCluster(im *mvcc.Image, wanted verdict.Repair, latest etcd.Membership) {
	for _, members := range []etcd.Membership{wanted.Members, latest} {
		// A db's record of a member that has no peer URL would read as damage.
		if len(im.Membership().Members) == 0 && members.HasPeerURLs() {
			im.SetMembership(members)
		}
	}
	for _, s := range r.sources {
		snap := s.NewestSnap(wanted.End.Index)
		if snap == nil || im.ClusterVersion().Known() || slices.Contains(r.decision.LeftOut, s.Name) {
			continue
		}
		if v2, _ := snap.Store.Contents(); v2.Version.Known() { // what does not decode stays empty
			im.SetClusterVersion(v2.Version)
		}
	}
}

// replays returns what each exact candidate replayed, leaving out any that another covers.
func (r *run) replays() (all []measure.Replay) {
	if !r.opts.KeepReplays || len(r.decision.Logs) == 0 {
		return nil
	}
	for _, id := range r.decision.Exact {
		if replay := r.bench.ReplayOf(id); replay.To.Index > replay.From.Index && replay.To.Index <= r.decision.End.Index {
			all = append(all, replay)
		}
	}
	slices.SortStableFunc(all, func(a, b measure.Replay) int { return int(a.From.Index) - int(b.From.Index) })
	return slices.CompactFunc(all, func(a, b measure.Replay) bool { return a.To.Index == b.To.Index })
}

package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// SnapshotOptions are those of `etcdutl snapshot restore`, with the same defaults.
type SnapshotOptions struct {
	// Access.WALDir is the new member's WAL folder.
	Access         inspect.Access
	Name           string
	DataDir        string
	InitialCluster string
	Token          string
	PeerURLs       []string
	SkipHashCheck  bool
	// BumpRevision is added to the revision, and history is marked compacted.
	BumpRevision uint64
}

const defaultPeerURL = "http://localhost:2380"

// Snapshot restores one member from a backup into an empty data dir, at once, as etcdutl does.
func Snapshot(ctx context.Context, file string, opts SnapshotOptions) (*repair.Plan, error) {
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	p, err := restoreSnapshot(ctx, s, file, opts)
	return (*repair.Plan)(p.Render(s.Remote())), inspect.Explain(err, opts.Access)
}

func restoreSnapshot(ctx context.Context, s *session.Session, file string, opts SnapshotOptions) (*plan.Plan, error) {
	p := plan.New("snapshot restore")
	name := cmp.Or(opts.Name, "default")
	newCluster, err := cluster.New(cmp.Or(opts.InitialCluster, name+"="+defaultPeerURL), cmp.Or(opts.Token, "etcd-cluster"))
	if err != nil {
		return nil, err
	}
	self, err := findSelf(newCluster.Membership, name, opts.PeerURLs)
	if err != nil {
		return nil, err
	}
	targets, err := emptyTarget(ctx, s, cmp.Or(opts.DataDir, name+".etcd"), p.Command)
	if err != nil {
		return nil, err
	}
	backup, im, err := readBackup(ctx, s, file, opts)
	if err != nil {
		return nil, err
	}
	edits, err := cluster.EtcdutlEdits(backup, im, opts.BumpRevision)
	if err != nil {
		return nil, err
	}
	p.Token, p.ClusterID = newCluster.Token, newCluster.ID
	base := verdict.Origin{Base: verdict.AsIs, Replica: verdict.ReplicaID{Source: file}, Index: backup.DB.Index}
	p.Steps = []step.Step{step.Rebuild{Base: base}}
	p.Add(edits)
	p.Steps = append(p.Steps, newCluster, step.InstallAll{Cluster: newCluster, Members: []etcd.ID{self.ID}})
	work, err := apply.Prepare(p.Steps, apply.Materials{Result: &recovery.Result{Image: im}}, targets)
	if err != nil {
		return nil, err
	}
	p.Data = plan.DataOf(im)
	p.Data.Source, p.Data.Why, p.Data.Claim, p.Data.Version = file, "it is the only source", "the backup as it is", im.ClusterVersion()
	scratchNeed := targets.ScratchFor(p.Data.Size, "") + memberdir.ScratchSize
	targets.Check(p, apply.Room{DB: p.Data.Size, Scratch: s.Scratch(), ScratchNeed: scratchNeed})
	p.Places[0].Name, p.Places[0].PeerURLs = self.Name, self.PeerURLs
	if err := p.Refusal(); err != nil {
		return nil, err
	}
	if err := work.Install(ctx, apply.Job{Command: p.Command, Request: p.Command, Token: p.Token, Session: s}); err != nil {
		return nil, err
	}
	p.Status, p.Summary = plan.Done, fmt.Sprintf("Restored %s into %s.", file, targets[0].Name)
	// Nothing was replaced, so the dir is left as etcdutl leaves it.
	if err := targets.Forget(ctx); err != nil {
		p.Notef("the member is whole, but its journal could not be removed: %v. The next command does that", err)
		p.Next = append(p.Next, shell.Rescue("cleanup", targets[0].Name, "--apply"))
	}
	return p, nil
}

func findSelf(members etcd.Membership, name string, peerURLs []string) (etcd.Member, error) {
	if len(peerURLs) == 0 {
		peerURLs = []string{defaultPeerURL}
	}
	for _, m := range members.Members {
		if m.Name != name {
			continue
		}
		if !cluster.SameURLs(xslices.Map(m.PeerURLs, loopbackAlike), xslices.Map(peerURLs, loopbackAlike)) {
			return m, errs.Usagef("--initial-advertise-peer-urls has %v, but --initial-cluster gives %s the URLs %v", peerURLs, name, m.PeerURLs)
		}
		return m, nil
	}
	return etcd.Member{}, errs.Usagef("couldn't find local name %q in the initial cluster configuration", name)
}

// loopbackAlike stands in for the name lookups with which etcdutl compares URLs. This tool makes none.
func loopbackAlike(url string) string { return strings.Replace(url, "//localhost:", "//127.0.0.1:", 1) }

// emptyTarget locks a data dir that must hold nothing. It first takes back a run of the same command that was killed.
func emptyTarget(ctx context.Context, s *session.Session, dir, command string) (apply.Targets, error) {
	if scheme.IsK8s(dir) {
		return nil, errs.Usagef("%s is in a StatefulSet, which only etcd-rescue restore can write to", dir)
	}
	sites, err := s.Connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	sites[0].NoVolume = true // etcdutl knows of none
	targets, err := apply.Survey(ctx, sites, "", true)
	if err != nil {
		return nil, err
	}
	if jobs := targets[0].State.Jobs; len(jobs) == 1 && jobs[0].Command == command && !jobs[0].Installed {
		if err := takeBack(ctx, s, targets); err != nil {
			return nil, err
		}
	}
	return targets, checkEmpty(targets[0])
}

func takeBack(ctx context.Context, s *session.Session, targets apply.Targets) error {
	undo, _, err := apply.Outage{Targets: targets, Session: s}.PlanUndo(ctx, "")
	if err != nil {
		return err
	}
	if err := targets.Undo(ctx, undo.Steps, false); err != nil {
		return err
	}
	return targets.Refresh(ctx, "", true)
}

// checkEmpty refuses a target with a member. On this machine it refuses any other file too, as etcdutl does.
func checkEmpty(t *apply.Target) error {
	notEmpty := func(folder string) error {
		return errs.Refusef(errs.OutputExists, "data-dir %q not empty", folder).
			Because("`etcd-rescue restore` replaces a member and keeps the original.")
	}
	if t.State.HasMember {
		return notEmpty(t.State.Dir)
	}
	if t.Host.IsRemote() {
		return nil
	}
	for _, folder := range []string{t.State.Dir, t.State.WALDir} {
		names, err := fileio.Names(folder)
		if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
			return notEmpty(folder)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func readBackup(ctx context.Context, s *session.Session, file string, opts SnapshotOptions) (*facts.Source, *mvcc.Image, error) {
	sites, err := s.ConnectSources(ctx, backups.Need{AllowBare: opts.SkipHashCheck}, file)
	if err != nil {
		return nil, nil, err
	}
	apply.LimitWALDir(apply.WALGoesThere, sites...)
	m, err := s.Examine(ctx, sites[0], session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
	if err != nil {
		return nil, nil, err
	}
	if err := checkBackup(m, file, opts); err != nil {
		return nil, nil, err
	}
	c, err := s.Contents(ctx, sites[0], m)
	if err != nil {
		return nil, nil, err
	}
	return m, c.DB.Image, nil
}

func checkBackup(m *facts.Source, file string, opts SnapshotOptions) error {
	if m.Kind != source.Backup {
		what := "a data dir"
		if m.Kind == source.Loose {
			what = "WAL segments"
		}
		return errs.Usagef("%s is %s, not a snapshot", file, what).
			Try(shell.Rescue("restore", cmp.Or(opts.DataDir, "NEW_DATA_DIR"), "--from", file))
	}
	if err := session.CheckSource(m, opts.SkipHashCheck); err != nil {
		return err
	}
	switch {
	case m.Carved:
		return errs.Refusef(errs.DataLoss, "%s was carved from a disk image, and is salvage", file).
			Because("This command cannot accept a loss. Export a snapshot first. Nothing was changed.").
			Try(shell.Rescue("export", file, "--to", "rescued.db", "--accept-data-loss"))
	case !m.DB.Whole():
		return errs.Refusef(errs.DamagedSource, "the db in %s is damaged", file).
			Because("Nothing was changed.").Try(shell.Rescue("diagnose", file))
	case plan.IsBareDB(m) && !opts.SkipHashCheck:
		return errs.Refusef(errs.NoChecksum, "snapshot missing hash but --skip-hash-check=false").
			Because("A db copied from a data dir lacks the writes that were only in its WAL; `etcd-rescue restore` reads both.")
	}
	return nil
}

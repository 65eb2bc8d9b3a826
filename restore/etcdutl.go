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
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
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
	p := plan.New("snapshot restore")
	name := cmp.Or(opts.Name, "default")
	p.Token = cmp.Or(opts.Token, "etcd-cluster")
	members, err := newMembers(cmp.Or(opts.InitialCluster, name+"="+defaultPeerURL), p.Token)
	if err != nil {
		return nil, err
	}
	self, err := findSelf(members, name, opts.PeerURLs)
	if err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	places, err := emptyPlace(ctx, s, cmp.Or(opts.DataDir, name+".etcd"), p)
	if err != nil {
		return nil, err
	}
	im, err := readBackup(ctx, s, file, opts, p)
	if err != nil {
		return nil, err
	}
	bootstrapImage(im, members)
	p.ClusterID = clusterID(members)
	p.Describe(&recovery.Proof{Best: file, Why: "it is the only source", Base: file, Summary: im.Summary(), Version: im.ClusterVersion()}, im)
	p.Data.Claim = "the backup as it is"
	place := places[0]
	place.Member, place.DataNeed, place.WALNeed = self.ID, p.Data.Size, wal.SegmentSize
	places.Check(p, "", s.Scratch(), places.ScratchFor(p.Data.Size, "")+memberdir.ScratchSize)
	p.Places[0].Name, p.Places[0].PeerURLs = self.Name, self.PeerURLs
	if err := p.Refusal(); err != nil {
		return nil, err
	}
	place.Files, err = bootstrapWAL(members, self.ID).Files(s.Scratch())
	defer memberdir.Close(place.Files)
	if err == nil {
		err = places.Run(ctx, apply.Job{Command: p.Command, Request: p.Command, Token: p.Token, Expect: apply.ExpectOf(im), DB: im, Session: s})
	}
	if err != nil {
		return nil, err
	}
	p.Status, p.Summary = plan.Done, fmt.Sprintf("Restored %s into %s.", file, place.Name)
	// Nothing was replaced, so the dir is left as etcdutl leaves it.
	if err := places.Forget(ctx); err != nil {
		p.Notef("the member is whole, but its journal could not be removed: %v. `%s` does that", err, shell.Rescue("cleanup", place.Name, "--apply"))
	}
	return p, nil
}

func findSelf(members etcd.Membership, name string, peerURLs []string) (etcd.Member, error) {
	if len(peerURLs) == 0 {
		peerURLs = []string{defaultPeerURL}
	}
	for _, m := range members.Members {
		if m.Name == name && sameURLs(xslices.Map(m.PeerURLs, loopbackAlike), xslices.Map(peerURLs, loopbackAlike)) {
			return m, nil
		} else if m.Name == name {
			return m, errs.Usagef("--initial-advertise-peer-urls has %v, but --initial-cluster gives %s the URLs %v", peerURLs, name, m.PeerURLs)
		}
	}
	return etcd.Member{}, errs.Usagef("couldn't find local name %q in the initial cluster configuration", name)
}

// loopbackAlike stands in for the name lookups with which etcdutl compares URLs. This tool makes none.
func loopbackAlike(url string) string { return strings.Replace(url, "//localhost:", "//127.0.0.1:", 1) }

func emptyPlace(ctx context.Context, s *session.Session, dir string, p *plan.Plan) (apply.Targets, error) {
	sites, err := s.Connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	places, err := apply.Survey(ctx, sites, "", true)
	if err != nil {
		return nil, err
	}
	if jobs := places[0].State.Jobs; len(jobs) == 1 && jobs[0].Command == p.Command && !jobs[0].Installed {
		undo, err := places.PlanUndo(ctx, s, "", plan.New("undo"))
		if err == nil {
			err = undo.Run(ctx)
		}
		if err == nil {
			err = places.Refresh(ctx, "", true)
		}
		if err != nil {
			return nil, err
		}
	}
	st := places[0].State
	for _, folder := range []string{st.Dir, st.WALDir} {
		names, err := fileio.Names(folder)
		if names = slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" }); st.HasMember || len(names) > 0 && !sites[0].Host.IsRemote() {
			return nil, errs.Refusef(errs.OutputExists, "data-dir %q not empty", folder).Because("`etcd-rescue restore` replaces a member and keeps the original.")
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) && !sites[0].Host.IsRemote() {
			return nil, err
		}
	}
	return places, nil
}

func readBackup(ctx context.Context, s *session.Session, file string, opts SnapshotOptions, p *plan.Plan) (*mvcc.Image, error) {
	sites, err := s.Connect(ctx, file)
	if err != nil {
		return nil, err
	}
	sites[0].WALDir = ""
	m, err := s.Examine(ctx, sites[0], session.Check{ReadOptions: source.Whole, Skip: true})
	if err != nil {
		return nil, err
	}
	if m.Kind != source.Backup {
		return nil, errs.Usagef("%s is a data dir, not a snapshot", file).Try(shell.Rescue("restore", cmp.Or(opts.DataDir, "NEW_DATA_DIR"), "--from", file))
	}
	if err := session.CheckSource(m, opts.SkipHashCheck); err != nil {
		return nil, err
	}
	p.Losses = session.CopyLosses([]*facts.Source{m}, []string{m.Name}, 0)
	switch {
	case !m.DB.Whole():
		return nil, errs.Refusef(errs.DamagedSource, "the db in %s is damaged", file).Because("Nothing was changed.").Try(shell.Rescue("diagnose", file))
	case unchecked(m) && !opts.SkipHashCheck:
		return nil, errs.Refusef(errs.NoChecksum, "snapshot missing hash but --skip-hash-check=false").Because("A db copied from a data dir lacks the writes that were only in its WAL; `etcd-rescue restore` reads both.")
	}
	c, err := s.Contents(ctx, sites[0], m)
	if err != nil {
		return nil, err
	}
	im := c.DB.Image
	if etcd.HasAlarm(im.Alarms(), etcd.NoSpace) {
		im.Disarm(etcd.NoSpace)
		p.Notef("the backup's NOSPACE alarm is left behind")
	}
	if etcd.HasAlarm(im.Alarms(), etcd.Corrupt) {
		p.Notef("the backup was taken under a CORRUPT alarm, which stays raised: its member may have diverged")
	}
	if opts.BumpRevision > 0 {
		err = bump(im, m.DB.LastRow, opts.BumpRevision)
	}
	return im, err
}

package apply

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Materials are what steps work on.
type Materials struct {
	// Result is the engine's. Steps edit its Image in place.
	*recovery.Result
	// Own holds the files of the member that is being repaired. Only step.NewWAL reads them.
	Own *source.Contents
}

// Work is a plan's steps, carried out as far as they can be in memory.
type Work struct {
	Materials
	targets Targets
	// writers make each target's own files in scratch space.
	writers map[*Target]func(context.Context, scratch.Dir) ([]memberdir.File, error)
	// sharedDB is set if every target also gets the image as its db.
	sharedDB bool
}

// Prepare is the executor of the steps of a repair, an export or a restore. It edits the image, so that a plan can state
// the hash and size of what will be written, and tells each target its member and the room that its log needs. It writes
// nothing; Install does. An export has no targets.
func Prepare(steps []step.Step, from Materials, targets Targets) (*Work, error) {
	w := &Work{Materials: from, targets: targets, writers: map[*Target]func(context.Context, scratch.Dir) ([]memberdir.File, error){}}
	for _, t := range targets {
		t.incoming = incoming{}
	}
	trims := map[string]int64{}
	im := from.Image
	for _, s := range steps {
		switch s := s.(type) {
		case step.Rebuild, step.ReplaceDB, step.TableChange: // the engine's result has these already
		case step.LeaveOut: // Swap lists the files that are kept
		case step.ClearCorrupt:
			im.Disarm(etcd.Corrupt)
		case step.ClearNoSpace:
			im.Compact(s.Revision)
			im.Disarm(etcd.NoSpace)
		case step.DropPrefix:
			dropPrefix(im, s)
		case step.DisableAuth:
			im.DisableAuth()
		case step.DropAlarms:
			dropAlarms(im, s)
		case step.BumpRevision:
			if err := bumpRevision(im, s); err != nil {
				return nil, err
			}
		case step.NewCluster:
			im.SetMembership(s.Membership)
			im.Stamp(bootstrapIndex(s), 1, im.ClusterVersion())
		case step.NewWAL:
			w.newWAL(s)
		case step.TrimWAL:
			trims[s.File] = s.Offset
		case step.Swap:
			w.swap(s, trims)
		case step.InstallAll:
			w.installAll(s)
		case step.WriteTable:
			w.writers[targets[0]] = w.writeTable
		default:
			return nil, fmt.Errorf("nothing carries out the step %T", s)
		}
	}
	return w, nil
}

func dropPrefix(im *mvcc.Image, s step.DropPrefix) {
	match := mvcc.Match{Key: []byte(s.Prefix), Prefix: true}
	im.Compact(s.Revision)
	im.Rows = slices.DeleteFunc(memory.Clone(im.Rows), func(row mvcc.Row) bool { return match.Holds(im.Pool.Key(row.Key)) })
}

func dropAlarms(im *mvcc.Image, s step.DropAlarms) {
	for _, alarm := range s.Types {
		im.Disarm(alarm)
	}
	if s.CompactAt != 0 {
		im.Compact(s.CompactAt)
	}
}

// bumpRevision adds the empty row that etcdutl does, and carries out the compaction that etcdutl only schedules.
func bumpRevision(im *mvcc.Image, s step.BumpRevision) error {
	row, err := im.Pool.Put(mvcc.Row{Main: s.To}, nil, nil)
	if err != nil {
		return err
	}
	im.Rows = memory.Concat(im.Live(s.To), []mvcc.Row{row})
	im.MarkCompacted(s.To)
	return nil
}

// bootstrapIndex is where a new cluster's db stands. Its log starts with one entry for each member, at term 1.
func bootstrapIndex(c step.NewCluster) etcd.Index { return etcd.Index(len(c.Membership.Members)) }

func (w *Work) installAll(s step.InstallAll) {
	members, index := s.Cluster.Membership, bootstrapIndex(s.Cluster)
	for i, t := range w.targets {
		t.Member = s.Members[i]
		w.writeLog(t, memberdir.Log{
			Member: t.Member, Cluster: s.Cluster.ID, Membership: members, Bootstrap: true, Index: index, Term: 1,
			State: wal.HardState{Term: 1, Vote: members.Members[0].ID, Commit: index},
		})
	}
	w.sharedDB = true
}

// newWAL also gives the db the snapshot's members, version and position, since etcd reads those from either.
func (w *Work) newWAL(s step.NewWAL) {
	log := memberdir.Log{
		Member: s.Member, Cluster: s.Cluster, State: s.State, Index: s.Snapshot.Index, Term: s.Snapshot.Term,
		Membership: s.Membership, Version: s.Version, From: w.Log,
	}
	if old := w.Own.NewestSnap(log.Index); s.KeepV2 && old != nil {
		log.V2 = old.Store
	}
	if s.Tail == verdict.OwnTail {
		log.From = w.Own.Log
	}
	if s.Tail != verdict.NoTail {
		log.Tail = log.From.Between(log.Index, s.TailEnd)
	}
	w.writeLog(w.targets[0], log)

	w.Image.SetMembership(s.Membership)
	if s.Version.Known() {
		w.Image.SetClusterVersion(s.Version)
	}
	w.Image.Stamp(log.Index, log.Term, s.Version)
}

func (w *Work) writeLog(t *Target, log memberdir.Log) {
	t.walNeed = wal.SegmentSize
	w.writers[t] = func(_ context.Context, dir scratch.Dir) ([]memberdir.File, error) { return log.Files(dir) }
}

// swap takes from trims the offset from which a kept segment is zeroed.
func (w *Work) swap(s step.Swap, trims map[string]int64) {
	t := w.targets[0]
	t.Member, t.oldCommit, t.oldLast = s.Member, s.Commit, s.Last
	for _, f := range s.Snaps {
		t.carry, t.dataNeed = append(t.carry, Carry{Name: f.Name, Length: f.Size}), t.dataNeed+f.Size
	}
	for _, f := range s.Segments {
		length, trimmed := trims[f.Name]
		if !trimmed {
			length = f.Size
		}
		t.carry, t.walNeed = append(t.carry, Carry{Name: f.Name, Length: length}), t.walNeed+f.Size
	}
	w.sharedDB = true
}

func (w *Work) writeTable(ctx context.Context, dir scratch.Dir) ([]memberdir.File, error) {
	f, err := dir.File()
	if err != nil {
		return nil, err
	}
	var size int64
	if err = w.Kine.Mended.Write(ctx, f); err == nil {
		size, err = f.Seek(0, io.SeekEnd)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return []memberdir.File{{Name: source.KineName, Size: size, Used: size, File: f}}, nil
}

// Install writes the files of the steps, and swaps them into every target or into none.
func (w *Work) Install(ctx context.Context, job Job) error {
	if err := w.checkImage(); err != nil {
		return err
	}
	for _, t := range w.targets {
		write := w.writers[t]
		if write == nil {
			continue
		}
		files, err := write(ctx, job.Session.Scratch())
		if err != nil {
			return err
		}
		defer memberdir.Close(files)
		t.files = files
	}
	job.revision, job.expect = w.Image.Revision(), sync.OnceValue(func() Expect { return expectOf(w.Image) })
	go job.expect()
	defer job.expect() // the image may be freed afterwards
	fromOutside := func(source string) bool { return !slices.Contains(w.targets.Names(), source) }
	job.salvagedAlone = w.Census != nil && !slices.ContainsFunc(w.RestsOn, fromOutside)
	if w.sharedDB {
		job.db = w.Image
	} else {
		job.Session.CloseSources() // all has been copied out of them, and reading back needs the memory
	}
	return w.targets.run(ctx, job)
}

// checkImage fails, before anything is written, for a db that would fail its checks or has no memory for them.
func (w *Work) checkImage() error {
	if !w.sharedDB {
		return nil
	}
	if slices.ContainsFunc(w.targets, func(t *Target) bool { return !t.Host.IsRemote() }) {
		if err := loaders.NeedMemory(w.Image.Size()); err != nil {
			return err
		}
	}
	return memberdir.CheckImage(w.Image)
}

// Written is the size of the files that Install has made for a target, besides a db that all targets share.
func (t *Target) Written() (size int64) {
	for _, f := range t.files {
		size += f.Size
	}
	return size
}

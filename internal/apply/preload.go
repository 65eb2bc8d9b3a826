package apply

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// preloaded is a carried log as etcd's loaders read it. They take about as long as writing the db does, which leaves a
// core idle. Sealing uses it only if the files still have that fingerprint.
type preloaded struct {
	fingerprint string
	log         *loaders.Log
}

// ifUnchanged returns the log, or nil if there is none or its files have changed since.
func (p preloaded) ifUnchanged(fingerprints func() (source.Fingerprints, error)) *loaders.Log {
	if p.log == nil {
		return nil
	}
	if now, err := fingerprints(); err != nil || now.Log != p.fingerprint {
		return nil
	}
	return p.log
}

// preload reads the log that a job on this host has staged. If that fails, sealing reads it again and says why.
func preload(ctx context.Context, job ref, version etcd.Version) (p preloaded) {
	j, err := journalAt(job.Dir).Load(job.Number)
	if err != nil {
		return p
	}
	s, err := source.OpenMember(j.Staged(), j.StagedWAL())
	if err != nil {
		return p
	}
	all := s.Files
	defer func() { s.Files = all; s.Close() }()
	s.Files = slices.DeleteFunc(slices.Clone(all), func(f *source.File) bool { return f.Name == source.DBName })
	prints, err := s.Fingerprints(ctx)
	if err != nil {
		return p
	}
	c, err := s.Read(ctx, mvcc.NewPool(""), allButRows)
	if err != nil || c.Log == nil || s.Unreadable() != nil {
		return p
	}
	if log, err := loaders.Preload(ctx, stagedLog(j, c, version)); err == nil {
		p = preloaded{prints.Log, log}
	}
	return p
}

// stagedLog describes a job's staged log to the loaders.
func stagedLog(j *journal.Job, c *source.Contents, version etcd.Version) loaders.Staged {
	return loaders.Staged{
		ID: j.Member, Version: version,
		SnapDir: filepath.Join(j.Staged(), "snap"), WALDir: cmp.Or(j.StagedWAL(), filepath.Join(j.Staged(), "wal")),
		Scratch: scratch.Dir(filepath.Dir(j.Staged())), // the job's own folder, which goes with the job
		WAL:     c.Log.Summary, Snaps: c.Snaps,
	}
}

package forecast

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func (r *run) checkVersions() {
	if r.db != nil && r.etcd.checksStorageVersion() {
		if stored := etcd.OnDisk(r.db.StorageVersion); stored.Minor > r.Version.Minor {
			r.die(Version, "version %q is not supported", r.db.StorageVersion)
		}
	}
	version := r.m.Version
	onlyDBHasVersion := r.Snapshot > 0 && !r.snap.Version.Known() && r.Last == r.Snapshot
	if onlyDBHasVersion && !r.etcd.takesClusterFromDB() {
		version = etcd.Version{}
	}
	if version.Minor > r.Version.Minor {
		r.die(Version, "%s", r.tooNew())
	}
}

func (r *run) countLearners() {
	if r.db == nil || !r.etcd.limitsLearners() {
		return
	}
	raised := r.m.Node != nil && r.m.Node.Flags["max-learners"]+r.m.Node.Flags["experimental-max-learners"] != ""
	learners := r.db.Membership.ConfState().Learners
	if r.etcd.mendsLearnerFlags() {
		learners = slices.DeleteFunc(learners, func(id etcd.ID) bool { return slices.Contains(r.snap.Membership.ConfState().Voters, id) })
	}
	if len(learners) > 1 && !raised {
		r.die(Learners, "membership: too many learner members in cluster")
	}
}

func (r *run) tooNew() string {
	return r.etcd.wording("invalid downgrade; server version is lower than determined cluster version", "cluster cannot be downgraded")
}

// meetsNewerVersion reports whether the raft snapshot or an entry after it sets a cluster version that etcd refuses.
func (r *run) meetsNewerVersion() bool {
	if r.etcd.trustsDowngradeTarget() && r.db != nil && r.db.Downgrading {
		return false
	}
	if readsSnap := r.Version.Minor == 5 && !r.etcd.takesClusterFromDB(); readsSnap && r.snap.Version.Minor > 5 {
		return true
	}
	return slices.ContainsFunc(r.m.WAL.Versions, func(set facts.VersionChange) bool {
		return set.Version.Minor > r.Version.Minor && set.Index > r.Snapshot && set.Index <= r.Commit
	})
}

// replay covers the entries after the snapshot, which etcd applies again at every start.
func (r *run) replay() {
	w := r.m.WAL
	switch {
	case r.etcd.refusesAllV2() && max(w.V2Keys.Last, w.V2Syncs.Last) > r.Snapshot:
		r.die(V2Content, "detected disallowed v2 WAL for stage --v2-deprecation=write-only")
	case r.etcd.refusesV2Keys() && w.V2Keys.Last > r.Snapshot:
		r.die(V2Content, "unexpected non-metadata legacy v2 request")
	}
	if r.meetsNewerVersion() {
		r.die(BeforeDowngrade, "%s", r.tooNew())
	}
	for _, cc := range w.ConfChanges {
		if cc.Change == wal.RemoveMember && cc.Member.ID == w.Member && cc.Index > r.Snapshot && cc.Index <= r.Commit {
			r.die(Removed, "the member has been permanently removed from the cluster")
		}
	}
}

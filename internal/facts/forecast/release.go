package forecast

import "github.com/etcdrescue/etcd-rescue/internal/etcd"

// release is a version of etcd. Its methods are all that the forecast knows of how releases differ. Paths are those of
// github.com/etcd-io/etcd at the tags that are named.
type release struct{ etcd.Version }

// backport reports whether it is of one minor version, and at least a patch of it.
func (v release) backport(minor, patch int) bool { return v.Minor == minor && v.Patch >= patch }

// wording picks the message that the release logs. Up to 3.4, the default --logger is capnslog, which has sentences of
// its own (etcdmain/config.go and mvcc/backend/backend.go in v3.4.37).
func (v release) wording(zap, capnslog string) string {
	if v.AtLeast(5, 0) {
		return zap
	}
	return capnslog
}

// checksPages reports whether it has bbolt 1.3.7 or later, which checks page numbers and key order (fastCheck in page.go
// and recursivelyCheckPages in tx_check.go of bbolt v1.3.7). go.mod takes that from v3.4.24 and from v3.5.8.
func (v release) checksPages() bool { return v.AtLeast(5, 8) || v.backport(4, 24) }

// checksRevKeys reports whether it refuses a row's key of the wrong length or separator (server/storage/mvcc/revision.go
// in v3.6.0). Earlier releases slice the key unchecked (bytesToRev in server/mvcc/revision.go of v3.5.21).
func (v release) checksRevKeys() bool { return v.AtLeast(6, 0) }

// usesGogo reports whether it decodes with gogo/protobuf, which fails on a field of the wrong type, and calls a message
// that ends inside a field an unexpected EOF. server/storage/mvcc/kvstore.go and server/storage/wal/decoder.go do in
// v3.6.0, and call proto.Unmarshal in v3.7.0.
func (v release) usesGogo() bool { return !v.AtLeast(7, 0) }

// recordLimit is maxWALEntrySizeLimit (wal/decoder.go in v3.4.20).
const recordLimit = 10 << 20

// limitsRecords reports whether it refuses a WAL record of recordLimit or more. wal/decoder.go has the limit in v3.2.32,
// from v3.3.23, and from v3.4.10 through v3.4.45. Commit 621cd7b9e lifts it in v3.5.5, and no 3.4 has that commit.
func (v release) limitsRecords() bool {
	backported := v.backport(2, 32) || v.backport(3, 23) || v.backport(4, 10)
	return backported || v.Minor == 5 && v.Patch < 5
}

// diesOnOverlongRecord reports whether a length that runs past the end of the segment is fatal. It is from commit
// 621cd7b9e in v3.5.5, until commit e1fc545d8 makes it a torn write in v3.5.7.
func (v release) diesOnOverlongRecord() bool { return v.Minor == 5 && v.Patch >= 5 && v.Patch < 7 }

// allocatesAnyLength reports whether it makes a buffer of whatever length a frame claims (wal/decoder.go in v3.3.15).
func (v release) allocatesAnyLength() bool { return !v.AtLeast(5, 0) && !v.limitsRecords() }

// hasOneCRCError reports whether a segment with the wrong seed gets the same error as a record with the wrong checksum
// (ErrCRCMismatch in server/storage/wal/wal.go of v3.6.0, and in server/wal/wal.go of v3.5.21).
func (v release) hasOneCRCError() bool { return v.AtLeast(6, 0) }

// scansWholeWAL reports whether it reads every segment, and takes only a .snap file that the log records.
// etcdserver/server.go calls wal.ValidSnapshotEntries from v3.3.21 and from v3.4.8.
func (v release) scansWholeWAL() bool { return v.AtLeast(4, 8) || v.backport(3, 21) }

// readsSnapFiles reports whether it starts from a .snap file, and not from the log's record of one (recoverSnapshot in
// server/etcdserver/bootstrap.go of v3.6.0 and v3.7.0).
func (v release) readsSnapFiles() bool { return !v.AtLeast(7, 0) }

// refusesAllV2 reports whether v2 keys in the raft snapshot are fatal, as is any v2 request that is not about the cluster
// (AssertNoV2StoreContent in server/storage/util.go, and server/etcdserver/apply_v2.go, in v3.6.0).
func (v release) refusesAllV2() bool { return v.Minor == 6 }

// refusesV2Keys reports whether only the v2 requests on keys are fatal (server/etcdserver/apply/apply.go in v3.7.4).
func (v release) refusesV2Keys() bool { return v.AtLeast(7, 0) }

// checksStorageVersion reports whether it refuses a db of a later schema (the call of schema.Validate in
// server/etcdserver/bootstrap.go, and server/storage/schema/schema.go, in v3.6.0).
func (v release) checksStorageVersion() bool { return v.AtLeast(6, 0) }

// takesClusterFromDB reports whether the cluster version comes from the db, and not from the raft snapshot's v2 store
// (RaftCluster.Recover in server/etcdserver/api/membership/cluster.go of v3.5.0, v3.5.1 and v3.6.0).
func (v release) takesClusterFromDB() bool {
	return v.AtLeast(6, 0) || v.Version == etcd.Version{Minor: 5}
}

// trustsDowngradeTarget reports whether, during a downgrade, it looks at the target and ignores the cluster version
// (mustDetectDowngrade in server/etcdserver/api/membership/downgrade.go of v3.5.21).
func (v release) trustsDowngradeTarget() bool { return v.Minor == 5 }

// limitsLearners reports whether it counts the learners as it starts (the calls of ValidateMaxLearnerConfig in
// server/etcdserver/bootstrap.go of v3.6.0 and v3.7.0).
func (v release) limitsLearners() bool { return v.AtLeast(6, 0) }

// mendsLearnerFlags reports whether it first corrects the db's learners from the raft snapshot (the call of
// SyncLearnerPromotionIfNeeded in server/etcdserver/bootstrap.go of v3.6.0, which v3.7.0 lacks).
func (v release) mendsLearnerFlags() bool { return v.Minor == 6 }

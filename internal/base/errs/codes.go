package errs

// Code says which safety rule has refused a job. Programs act on it, so a code keeps its spelling and its meaning.
type Code string

// The codes. Package inspect documents each for callers.
const (
	InUse           Code = "in-use"
	DataLoss        Code = "data-loss"
	SourcesConflict Code = "sources-conflict"
	DamagedSource   Code = "damaged-source"
	NoChecksum      Code = "no-checksum"
	RaftPromise     Code = "raft-promise"
	ClusterAlarm    Code = "cluster-alarm"
	OverQuota       Code = "over-quota"
	OldCluster      Code = "old-cluster"
	InputChanged    Code = "input-changed"
	OtherJob        Code = "other-job"
	Supervisor      Code = "supervisor"
	CheckFailed     Code = "check-failed"
	OutputExists    Code = "output-exists"
	Unsupported     Code = "unsupported"
	KeyNotPrivate   Code = "key-not-private"
	PartialCluster  Code = "partial-cluster"
	Quorum          Code = "quorum"
	NoRoom          Code = "no-room"
	Unwritable      Code = "unwritable"
)

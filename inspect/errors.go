package inspect

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Error is the type of every error that this package, repair and restore return. Reach it with errors.As.
type Error struct {
	Kind ErrorKind
	// Code says which safety rule refused the job. It is empty unless Kind is Refused.
	Code RefusalCode
	// Cause is one line. Details explain it, and say what has or has not changed.
	Cause   string
	Details []string
	// Next holds shell commands to run, in order. A line that starts with # is a comment.
	Next []string

	wrapped error
}

func (e *Error) Error() string { return e.Cause }

// Unwrap returns the error underneath, such as context.Canceled or one of package fs.
func (e *Error) Unwrap() error { return e.wrapped }

// Explain returns err as an *Error, or nil for nil. Its commands reach other hosts in the way that access does.
func Explain(err error, access Access) error {
	if err == nil {
		return nil
	}
	e := errs.From(err)
	next := session.Options(access).Remote().FormatAll(e.Next)
	return &Error{Kind: e.Kind, Code: e.Code, Cause: e.Cause, Details: e.Details, Next: next, wrapped: err}
}

// ErrorKind sorts errors as the command's exit codes do. It is a string.
type ErrorKind = errs.Kind

// The kinds of error.
const (
	// Failed means that the job could not be done.
	Failed = errs.Failed
	// Usage means that the options are wrong.
	Usage = errs.Usage
	// Refused means that a safety rule stopped the job, and that nothing was changed.
	Refused = errs.Refused
)

// RefusalCode names a safety rule. It is a string. Later releases may add codes.
type RefusalCode = errs.Code

// The codes of a refusal.
const (
	// RefusedInUse means that etcd or kine is running on the files, or that something would start it.
	RefusedInUse = errs.InUse
	// RefusedDataLoss means that the plan has losses, and AcceptDataLoss is not set.
	RefusedDataLoss = errs.DataLoss
	// RefusedSourcesConflict means that the sources disagree, and nothing proves which is right. Trust decides.
	RefusedSourcesConflict = errs.SourcesConflict
	// RefusedDamagedSource means that a source, or an original that undo needs, is too damaged for the job.
	RefusedDamagedSource = errs.DamagedSource
	// RefusedNoChecksum means that a backup is a bare db, and SkipHashCheck is not set.
	RefusedNoChecksum = errs.NoChecksum
	// RefusedRaftPromise means that one member would forget an entry or a vote, or differ from its peers. No option lifts it.
	RefusedRaftPromise = errs.RaftPromise
	// RefusedQuorum means that a running cluster would lose its quorum or a sound member, or is not shown to have a quorum.
	RefusedQuorum = errs.Quorum
	// RefusedClusterAlarm means that an alarm must be dealt with on all members together.
	RefusedClusterAlarm = errs.ClusterAlarm
	// RefusedOverQuota means that live data alone would raise NOSPACE again.
	RefusedOverQuota = errs.OverQuota
	// RefusedOldCluster means that the old cluster could carry on beside the new one, or join it.
	RefusedOldCluster = errs.OldCluster
	// RefusedPartialCluster means that another run would restore some members, with a token or a bump of its own.
	RefusedPartialCluster = errs.PartialCluster
	// RefusedInputChanged means that a source or a data dir has changed since it was read for the plan.
	RefusedInputChanged = errs.InputChanged
	// RefusedOtherJob means that another repair or restore is under way, was left half-way, or must be undone first.
	RefusedOtherJob = errs.OtherJob
	// RefusedSupervisor means that what starts etcd would undo the job, or would not use its files.
	RefusedSupervisor = errs.Supervisor
	// RefusedCheckFailed means that the result, or its staged files, failed an independent check.
	RefusedCheckFailed = errs.CheckFailed
	// RefusedOutputExists means that a file or folder would be overwritten.
	RefusedOutputExists = errs.OutputExists
	// RefusedUnsupported means that the files are of a kind that this release cannot read.
	RefusedUnsupported = errs.Unsupported
	// RefusedKeyNotPrivate means that others can read the file that holds a bundle's key.
	RefusedKeyNotPrivate = errs.KeyNotPrivate
)

package memory

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// endJob cancels the innermost Job.
var endJob atomic.Pointer[context.CancelCauseFunc]

// Job runs a command, or one call of an agent, and fails if a Need in it did. Jobs may nest, but not run side by side.
//
// Much of the tool carries on past an error, and takes it for damage in a source. A shortage says nothing of the source,
// so it cancels the context, which all such code heeds.
func Job(ctx context.Context, run func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx) // it does not end with run, since an agent keeps things open between calls
	defer endJob.Store(endJob.Swap(&cancel))
	err := run(ctx)
	shortage := context.Cause(ctx)
	switch {
	case !errors.Is(shortage, errTooLittle) || errors.Is(err, errTooLittle):
		return err
	case err == nil:
		return shortage
	}
	// The job's own error says in what state it has left the targets.
	failure, own := errs.From(shortage), errs.From(err)
	failure.Details, failure.Next = slices.Concat(failure.Details, own.Details), own.Next
	return failure
}

// Package loaders has etcd's own code read the files that this tool writes, before they are put to use, and holds one
// member of several to what it has promised its peers. It shares no code with what decided on those files.
//
// bbolt maps a db into memory and walks it on a goroutine of its own, where a wild page number would end the process.
// So callers pass only files that this tool's readers have found sound. Nothing here writes to them.
package loaders

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"

	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
)

// guarded runs etcd's code, and turns its panics into errors. That code cannot be interrupted, so it is left to finish
// by itself if ctx ends.
func guarded[T any](ctx context.Context, load func(*zap.Logger) (T, error)) (T, error) {
	var result, none T
	guard, done := guard.New(), make(chan error, 1)
	go func() {
		done <- guard.Run(func() (err error) {
			debug.SetPanicOnFault(true)
			result, err = load(guard.Logger)
			return err
		})
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err := <-done:
		if err != nil {
			return none, err
		}
		return result, nil
	}
}

// rejected makes a refusal of a loader's error, unless it comes from the system and so says nothing of the file.
func rejected(loader, file string, err error) error {
	_, fromSystem := errors.AsType[syscall.Errno](err)
	if fromSystem || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s could not read %s: %w", loader, file, err)
	}
	return errs.Refusef(errs.CheckFailed, "%s rejects %s: %.500s", loader, file, err)
}

// Package guard turns a panic or a Fatal in etcd's libraries into an error.
package guard

import (
	"errors"
	"fmt"
	"runtime"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Guard runs etcd's libraries, which report errors by panicking or by exiting through their logger, and turns both
// into ordinary errors. After a failure, what ran under it must not be used again.
type Guard struct {
	// Logger is to be given to the libraries.
	Logger *zap.Logger

	failed chan error
}

// New makes a guard.
func New() *Guard {
	g := &Guard{failed: make(chan error, 1)}
	g.Logger = zap.New(zapcore.NewNopCore(), zap.WithFatalHook(g), zap.WithPanicHook(g))
	return g
}

// OnWrite receives the logger's Panic and Fatal calls, on whichever goroutine they are made.
func (g *Guard) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	err := errors.New(entry.Message)
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok {
			err = fmt.Errorf("%w: %w", err, cause)
		}
	}
	g.Abort(err)
}

// Abort fails the work under the guard, and ends the calling goroutine.
func (g *Guard) Abort(err error) {
	g.report(err)
	runtime.Goexit()
}

func (g *Guard) report(err error) {
	select {
	case g.failed <- err:
	default:
	}
}

// Run calls work on a goroutine of its own, since a failure in the background would leave it waiting for ever.
func (g *Guard) Run(work func() error) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if r := recover(); r != nil {
				g.report(fmt.Errorf("%v", r))
			}
		}()
		done <- work()
	}()
	select {
	case err := <-done:
		return err
	case err := <-g.failed:
		return fmt.Errorf("etcd's own code failed: %w", err)
	}
}

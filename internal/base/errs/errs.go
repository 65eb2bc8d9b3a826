// Package errs defines the errors that reach the operator: a cause, its consequence and the next command.
package errs

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Kind decides the exit code.
type Kind string

// The kinds of error.
const (
	Failed  Kind = "failed"
	Usage   Kind = "usage"
	Refused Kind = "refused"
)

// Error is an error with advice.
type Error struct {
	Kind Kind
	// Code is set for a refusal.
	Code    Code
	Cause   string
	Details []string
	// Next holds the commands to run.
	Next []shell.Command

	wrapped error
}

func (e *Error) Error() string { return e.Cause }

func (e *Error) Unwrap() error { return e.wrapped }

// New makes an error for a job that could not be done.
func New(format string, args ...any) *Error { return newError(Failed, format, args...) }

// Usagef makes an error for a wrong command line.
func Usagef(format string, args ...any) *Error { return newError(Usage, format, args...) }

// Refusef makes an error for a job that a safety rule forbids.
func Refusef(code Code, format string, args ...any) *Error {
	refusal := newError(Refused, format, args...)
	refusal.Code = code
	return refusal
}

func newError(kind Kind, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Kind: kind, Cause: err.Error(), wrapped: err}
}

// Because adds lines that explain the cause or its consequence.
func (e *Error) Because(details ...string) *Error {
	e.Details = append(e.Details, details...)
	return e
}

// Try adds commands to run next.
func (e *Error) Try(commands ...shell.Command) *Error {
	e.Next = append(e.Next, commands...)
	return e
}

// From turns any error into an Error, keeping the advice of one that it wraps.
func From(err error) *Error {
	out := &Error{Kind: Failed, Cause: err.Error(), wrapped: err}
	if inner, ok := errors.AsType[*Error](err); ok {
		out.Kind, out.Code, out.Details, out.Next = inner.Kind, inner.Code, inner.Details, inner.Next
	}
	if out.Details == nil && errors.Is(err, fs.ErrPermission) {
		out.Because("Run this as root or as the files' owner, or add --sudo for an ssh:// address.")
	}
	if out.Details == nil && errors.Is(err, syscall.EIO) {
		out.Because("The disk may be failing. Look at the kernel's log, and copy the disk with ddrescue before anything else.")
	}
	return out
}

// IsRefusal reports whether a safety rule caused the error.
func IsRefusal(err error) bool { return err != nil && From(err).Kind == Refused }

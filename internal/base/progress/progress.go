// Package progress carries a progress display through a context, so that long work needs no knowledge of terminals.
package progress

import (
	"context"
	"io"
)

// Display shows work as it goes. Its methods may be called from several goroutines.
type Display interface {
	// Start announces a task of total units and returns the functions that advance and end it.
	Start(label string, total int64) (add func(int64), done func())
	// Note prints one line.
	Note(line string)
}

type key struct{}

// With attaches a display to the context.
func With(ctx context.Context, d Display) context.Context { return context.WithValue(ctx, key{}, d) }

// Start announces a task on the context's display, if it has one.
func Start(ctx context.Context, label string, total int64) (add func(int64), done func()) {
	if d, ok := ctx.Value(key{}).(Display); ok {
		return d.Start(label, total)
	}
	return func(int64) {}, func() {}
}

// Note prints a line on the context's display, if it has one.
func Note(ctx context.Context, line string) {
	if d, ok := ctx.Value(key{}).(Display); ok {
		d.Note(line)
	}
}

// Announce is Note for something that is done to the operator's systems, and so is never held back.
func Announce(ctx context.Context, line string) {
	if d, ok := ctx.Value(key{}).(interface{ Announce(string) }); ok {
		d.Announce(line)
	} else {
		Note(ctx, line)
	}
}

// NotesOnly returns a context under which tasks show no bar, for the parts of a task that has one.
func NotesOnly(ctx context.Context) context.Context {
	if d, ok := ctx.Value(key{}).(Display); ok {
		return With(ctx, notesOnly{d})
	}
	return ctx
}

type notesOnly struct{ Display }

func (notesOnly) Start(string, int64) (add func(int64), done func()) {
	return func(int64) {}, func() {}
}

type reader struct {
	io.Reader
	add func(int64)
}

func (r reader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.add(int64(n))
	return n, err
}

// Reader advances a task by the bytes read from r.
func Reader(r io.Reader, add func(int64)) io.Reader { return reader{r, add} }

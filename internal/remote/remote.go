// Package remote runs typed operations on this machine or, through a Transport, on another. The caller cannot tell
// which: on another host an agent, which is a copy of etcd-rescue, runs the same function.
package remote

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"sync"
)

// None stands for no request or no result.
type None bool

// Session is what an operation can use on its host.
type Session struct {
	// In and Out are the call's streams.
	In  io.Reader
	Out io.Writer

	*holdings
}

// holdings are released when the connection ends, however it ends.
type holdings struct {
	mu      sync.Mutex
	release []func()
	held    map[string]bool
}

// Hold calls acquire unless the connection already holds name, and runs what it returns when the connection ends.
func (h *holdings) Hold(name string, acquire func() (release func(), err error)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held[name] {
		return nil
	}
	release, err := acquire()
	if err == nil {
		if h.held == nil {
			h.held = map[string]bool{}
		}
		h.held[name], h.release = true, append(h.release, release)
	}
	return err
}

func (h *holdings) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := len(h.release) - 1; i >= 0; i-- {
		h.release[i]()
	}
	h.release, h.held = nil, nil
}

// Host is this machine or a connection to another.
type Host struct {
	holdings
	remote *connection
}

// Local is this machine.
func Local() *Host { return &Host{} }

// IsRemote reports whether calls cross a connection.
func (h *Host) IsRemote() bool { return h.remote != nil }

// Reconnect makes the host's calls go over another's connection from now on. None may be under way.
func (h *Host) Reconnect(other *Host) {
	h.Close()
	other.remote.answers, h.remote = h.remote.answers, other.remote
}

// Close ends the connection and releases its locks.
func (h *Host) Close() {
	h.close()
	if h.remote != nil {
		h.remote.close()
	}
}

// Op is an operation that can run on any host.
type Op[Request, Result any] struct {
	name string
	run  func(context.Context, *Session, Request) (Result, error)
}

var registry = map[string]func(context.Context, *Session, []byte) ([]byte, error){}

// Define registers an operation. Call it from a package-level variable, so that the far side has it too.
func Define[Request, Result any](name string, run func(context.Context, *Session, Request) (Result, error)) Op[Request, Result] {
	registry[name] = func(ctx context.Context, s *Session, encoded []byte) ([]byte, error) {
		request, err := decode[Request](encoded)
		if err != nil {
			return nil, err
		}
		result, err := run(ctx, s, request)
		if err != nil {
			return nil, err
		}
		return encode(result)
	}
	return Op[Request, Result]{name, run}
}

// Call runs the operation.
func (op Op[Request, Result]) Call(ctx context.Context, h *Host, request Request) (Result, error) {
	return op.Stream(ctx, h, request, nil, nil)
}

// Stream runs the operation with an input or an output stream.
func (op Op[Request, Result]) Stream(ctx context.Context, h *Host, request Request, in io.Reader, out io.Writer) (Result, error) {
	if h.remote == nil {
		return op.run(ctx, &Session{in, out, &h.holdings}, request)
	}
	encoded, err := encode(request)
	if err == nil {
		encoded, err = h.remote.call(ctx, op.name, encoded, in, out)
	}
	if err != nil {
		var none Result
		return none, err
	}
	return decode[Result](encoded)
}

// gob, unlike JSON, carries any byte in a path or key.
func encode[T any](value T) ([]byte, error) {
	var buf bytes.Buffer
	err := gob.NewEncoder(&buf).Encode(struct{ Value T }{value})
	return buf.Bytes(), err
}

func decode[T any](data []byte) (T, error) {
	var box struct{ Value T }
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&box); err != nil {
		return box.Value, fmt.Errorf("the two copies of etcd-rescue do not understand each other: %w", err)
	}
	return box.Value, nil
}

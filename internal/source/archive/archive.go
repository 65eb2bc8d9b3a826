// Package archive undoes the archives, compression and encryption that backups come in. It knows nothing of what they
// hold, and writes nothing: it hands each file inside to its caller as a stream.
package archive

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
)

// Wrapper is one kind of archive or compression. It has one of decode, decrypt and walk.
type Wrapper struct {
	// Name is how output and JSON call it.
	Name string
	// magic holds the signatures by which it is recognised. Any one is enough.
	magic []magic
	// decode opens the one stream that it wraps.
	decode func(io.Reader) (io.ReadCloser, error)
	// decrypt is decode for a stream that needs a key.
	decrypt func(Input) (io.ReadCloser, error)
	// walk visits each of the files that it holds.
	walk func(Input, Visitor) error
}

// Plain reports whether the wrapper holds its files' bytes as they are, so that damage inside one spoils nothing else.
func (w *Wrapper) Plain() bool { return w.Name == tarName }

// magic is some bytes at an offset within the first headSize of a file.
type magic struct {
	offset int
	bytes  string
}

const headSize = 512

func (m magic) matches(head []byte) bool {
	end := m.offset + len(m.bytes)
	return end <= len(head) && string(head[m.offset:end]) == m.bytes
}

// Detect returns the wrapper that a file with this start is in, or nil.
func Detect(head []byte) *Wrapper { return firstMatch(wrappers, head) }

// Unsupported names the compression that a file with this start is in, if it is one that cannot be undone here.
func Unsupported(head []byte) string {
	if w := firstMatch(unsupported, head); w != nil {
		return w.Name
	}
	return ""
}

func firstMatch(among []*Wrapper, head []byte) *Wrapper {
	for _, w := range among {
		if slices.ContainsFunc(w.magic, func(m magic) bool { return m.matches(head) }) {
			return w
		}
	}
	return nil
}

// Input is a wrapped file.
type Input struct {
	io.ReaderAt
	fileio.Stat
	// Progress is told of the bytes that are read from a stream.
	Progress func(int64)
	// Unlock may be nil.
	Unlock Unlock
}

func (in Input) stream() io.Reader {
	return progress.Reader(io.NewSectionReader(in, 0, in.Size), in.Progress)
}

// Entry is one file, folder or link inside a wrapper. Its name and size are the archive's word, and may be anything.
type Entry struct {
	fileio.Stat
	// Content can be read only until the visitor returns.
	Content io.Reader
	// HardLink names an earlier entry whose content this one shares. The mode is then that of a symbolic link.
	HardLink string
	// Sole is set for the content of a wrapper that holds one stream. It has the input's name, and no size.
	Sole bool
}

// Visitor takes one entry. An error ends the walk, and is returned as it is.
type Visitor func(Entry) error

// UnreadableError means that the wrapper cannot be undone. Why is a clause about the file, such as "it has a password".
type UnreadableError struct {
	Why string
	// Damaged is set if it could once be undone.
	Damaged bool
}

func (e *UnreadableError) Error() string { return e.Why }

func unreadable(format string, args ...any) error {
	return &UnreadableError{Why: fmt.Sprintf(format, args...)}
}

func spoilt(format string, args ...any) error {
	return &UnreadableError{Why: fmt.Sprintf(format, args...), Damaged: true}
}

// CutError means that the archive is cut short or damaged after the entries that were visited. Those can be used.
type CutError struct{ Err error }

func (e *CutError) Error() string { return "the archive is cut short or damaged: " + e.Err.Error() }

// Walk visits what the wrapper holds, and returns the names of the layers that it undid, outermost first. A compressed
// tar is undone in one pass, so that the tar itself takes no scratch space.
func (w *Wrapper) Walk(in Input, visit Visitor) (layers []string, err error) {
	layers = []string{w.Name}
	if w.walk != nil {
		return layers, w.walk(in, visit)
	}
	decoded, err := w.open(in)
	if err != nil {
		return layers, w.damaged("header", err)
	}
	defer decoded.Close()
	content := bufio.NewReaderSize(decoded, 80<<10)
	head, err := content.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return layers, w.damaged("stream", err)
	}
	if inner := Detect(head); inner != nil && inner.Name == tarName {
		return append(layers, tarName), walkTarStream(content, visit)
	}
	return layers, visit(Entry{Stat: fileio.Stat{Name: in.Name, Mode: in.Mode, ModTime: in.ModTime}, Content: content, Sole: true})
}

func (w *Wrapper) open(in Input) (io.ReadCloser, error) {
	if w.decrypt != nil {
		return w.decrypt(in)
	}
	return w.decode(in.stream())
}

// damaged describes a decoder's error, unless the decoder has done so itself.
func (w *Wrapper) damaged(part string, err error) error {
	if own, ok := errors.AsType[*UnreadableError](err); ok {
		return own
	}
	if locked, ok := errors.AsType[*LockedError](err); ok {
		return locked
	}
	if failed, ok := errors.AsType[failedUnlock](err); ok {
		return failed.error
	}
	return spoilt("its %s %s is damaged: %v", w.Name, part, err)
}

package ui

import (
	"io"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Error prints a failure: its cause, what follows from it, and what to run.
func Error(w io.Writer, err error, remote shell.Remote) {
	p, failure := NewPage(w), errs.From(err)
	label := "error: "
	if failure.Kind == errs.Refused {
		label = "refused: "
	}
	// The cause stays on one line, for logs and for grep.
	p.Linef("%s%s", label, strings.ReplaceAll(failure.Cause, "\n", "; "))
	p.List("  ", failure.Details)
	p.Commands("Next:", remote.FormatAll(failure.Next))
	_ = p.Flush() // there is nowhere left to report to
}

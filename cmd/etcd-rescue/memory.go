package main

import (
	"io"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// governMemory keeps the command within the memory that there is.
func (a *app) governMemory(stderr io.Writer) error {
	memory.UseScratch(scratch.Dir(a.access.ScratchDir))
	opts := memory.Options{Fail: func(err error) {
		a.terminal.ReleaseNotes()
		ui.Error(stderr, err, a.remote())
		os.Exit(exitFailed) // as after a kill, which the journal allows for
	}}
	if a.maxMemory != "" {
		limit, err := humanize.ParseBytes(a.maxMemory)
		if opts.Limit = int64(limit); err != nil || opts.Limit <= 0 {
			return errs.Usagef("--max-memory takes a size such as 256MiB, not %q", a.maxMemory)
		}
	}
	return memory.Govern(opts)
}

package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// htmlFile is the value of --html, which is empty if no page is wanted.
type htmlFile string

func (h *htmlFile) flag(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(h), "html", "", "also write the result as one web page to this `file`, which must not exist")
}

// check fails before the work is done, if the page could not be written after it.
func (h htmlFile) check() error {
	if h == "" {
		return nil
	}
	return scratch.CheckOutput(string(h), 0)
}

func (h htmlFile) write(page func(io.Writer) error) error {
	if h == "" {
		return nil
	}
	return scratch.Output(string(h), func(f *os.File) error { return page(f) })
}

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// manual writes the man pages, for make dist. Their date is SOURCE_DATE_EPOCH.
func (*app) manual() *cobra.Command {
	return &cobra.Command{
		Use: "manual DIR", Short: "Write the man pages into a folder", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			root := new(app).root()
			root.DisableAutoGenTag = true
			root.Long += "\n\nThe runbooks and references are in /usr/share/doc/etcd-rescue/docs."
			return writeManPages(root, args[0])
		},
	}
}

var (
	markup = regexp.MustCompile(`[\\*_<>\[\]]`)
	// flagEntry is a flag as cobra sets it, in one paragraph with its help and with an empty default spelt out.
	flagEntry = regexp.MustCompile(`(?m)^(?:\.PP\n)?(\\fB-.*?)(?:\[=false\]|(=)(?:""|\[\]|0)?)?\n\t`)
)

func writeManPages(cmd *cobra.Command, dir string) error {
	// cobra takes help texts for Markdown.
	escape := func(s string) string { return markup.ReplaceAllString(s, `\$0`) }
	cmd.Long = escape(strings.TrimSpace(cmd.Short + ".\n\n" + cmd.Long))
	cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) { f.Usage = escape(strings.ReplaceAll(f.Usage, "`", "")) })
	var page bytes.Buffer
	header := &doc.GenManHeader{Section: "1", Source: strings.TrimSpace("etcd-rescue " + release), Manual: "etcd-rescue"}
	if err := doc.GenMan(cmd, header, &page); err != nil {
		return err
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			if err := writeManPages(child, dir); err != nil {
				return err
			}
		}
	}
	name := strings.ReplaceAll(cmd.CommandPath(), " ", "-") + ".1"
	return os.WriteFile(filepath.Join(dir, name), flagEntry.ReplaceAll(page.Bytes(), []byte(".TP\n$1$2\n")), 0o644)
}

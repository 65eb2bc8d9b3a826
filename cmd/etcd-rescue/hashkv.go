package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
)

func (a *app) hashKV() *cobra.Command {
	r := &show.Request{Kind: show.HashKV}
	cmd := a.viewCommand("hashkv [SOURCE]", "Print etcd's own hash of the keys, its revision and the compact revision", r)
	cmd.Annotations = map[string]string{etcdutlFormats: "yes"}
	revisionFlag(cmd, r)
	replayFlag(cmd, r, false)
	cmd.Flags().Duration("timeout", 0, "accepted for etcdutl's sake, and not needed")
	return cmd
}

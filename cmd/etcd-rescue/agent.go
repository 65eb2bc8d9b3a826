package main

import (
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

func (a *app) agent() *cobra.Command {
	return &cobra.Command{
		Use: remote.AgentCommand, Short: "Serve another etcd-rescue over SSH", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The copy goes at once, so that not even a kill leaves it behind.
			if self, err := os.Executable(); err == nil && strings.HasPrefix(filepath.Base(filepath.Dir(self)), "etcd-rescue-agent.") {
				os.Remove(self)
				os.Remove(filepath.Dir(self))
			}
			signal.Ignore(syscall.SIGPIPE) // a dropped connection must end in cleanup, not in death
			return remote.Serve(cmd.Context(), cmd.InOrStdin(), a.out)
		},
	}
}

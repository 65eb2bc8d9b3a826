package main

import (
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

func (a *app) agent() *cobra.Command {
	var idle, mark string
	cmd := &cobra.Command{
		Use: remote.AgentCommand, Short: "Serve another etcd-rescue over SSH or kubectl", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if idle != "" {
				statefulset.Idle(cmd.Context(), idle)
				return nil
			}
			if mark != "" {
				defer statefulset.Occupy(mark)()
			}
			// The copy goes at once, so that not even a kill leaves it behind.
			if self, err := os.Executable(); err == nil && strings.HasPrefix(filepath.Base(filepath.Dir(self)), "etcd-rescue-agent.") {
				os.Remove(self)
				os.Remove(filepath.Dir(self))
			}
			signal.Ignore(syscall.SIGPIPE) // a dropped connection must end in cleanup, not in death
			return remote.Serve(cmd.Context(), cmd.InOrStdin(), a.out)
		},
	}
	cmd.Flags().StringVar(&idle, "idle", "", "keep a helper pod running until the agent of this `mark` has ended")
	cmd.Flags().StringVar(&mark, "mark", "", "tell the helper pod of this `mark` when the agent ends")
	return cmd
}

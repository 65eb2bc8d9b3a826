package main

import (
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/repair"
)

func (a *app) replace() *cobra.Command {
	var opts repair.ReplaceOptions
	cmd := &cobra.Command{
		Use: "replace [PLACE]", Short: "Put a fresh member in place of a broken or lost one, while the others serve",
		Args: cobra.MaximumNArgs(1),
		Long: `Checks that the quorum survives, stops the member, keeps its files, and removes it from the cluster.
Then adds it as a learner, sets etcd to join, starts it, promotes it and compares its hash. The place
may be wiped or new. Run again, it carries on. With auth on, export ETCDCTL_USER=root:PASSWORD.`,
		Example: `  etcd-rescue replace /var/lib/etcd --manage-services --apply
  etcd-rescue replace ssh://cp3/var/lib/etcd --peer ssh://cp1/var/lib/etcd --manage-services --apply`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !opts.Apply {
				a.verdictFirst()
			}
			opts.Access = a.access
			opts.User, opts.Password = etcdctlLogin()
			p, err := repair.Replace(cmd.Context(), first(args), opts)
			return a.showPlan(p, err, "")
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.Peers, "peer", nil, "the data dir of a member that is running (`source`, repeatable)")
	flags.StringVar(&opts.Name, "name", "", "the new member's name, where nothing else says")
	flags.StringSliceVar(&opts.PeerURLs, "initial-advertise-peer-urls", nil, "the new member's peer `URLs`, where nothing else says")
	flags.BoolVar(&opts.RemoveOnly, "remove-only", false, "stop once the old member is out, so that another can be replaced first")
	flags.BoolVar(&opts.ManageServices, "manage-services", false, "stop and start etcd")
	flags.DurationVar(&opts.Wait, "wait", 3*time.Minute, "how long to wait for etcd at each step")
	ownerFlag(flags, &opts.Owner)
	applyFlag(flags, &opts.Apply)
	lossFlag(flags, &opts.AcceptDataLoss)
	flags.StringVar(&opts.KeepOriginalsIn, "keep-originals-in", "", "keep the replaced files in this `folder`, on another disk of the same host")
	return cmd
}

// etcdctlLogin reads the variables that etcdctl does. A flag would show the password to every user of the host.
func etcdctlLogin() (user, password string) {
	if password = os.Getenv("ETCDCTL_PASSWORD"); password != "" {
		return os.Getenv("ETCDCTL_USER"), password
	}
	user, password, _ = strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	return user, password
}

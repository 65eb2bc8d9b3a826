package main

import (
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// parsePlace reads [NAME=]PLACE. A path that exists is taken whole, whatever is in it.
func parsePlace(arg string) restore.Place {
	name, dir, named := strings.Cut(arg, "=")
	if _, err := os.Stat(arg); !named || err == nil || strings.Contains(name, "/") {
		return restore.Place{Dir: arg}
	}
	return restore.Place{Name: name, Dir: dir}
}

func placeDirs(args []string) []string {
	return xslices.Map(args, func(arg string) string { return parsePlace(arg).Dir })
}

// etcdutlFlags are those that restore shares with `etcdutl snapshot restore`.
type etcdutlFlags struct {
	name, dataDir, bump string
	markCompacted       bool
}

func (e *etcdutlFlags) add(flags *pflag.FlagSet, cluster, token *string, peerURLs *[]string, bump string) {
	flags.StringVar(cluster, "initial-cluster", "", "the new members, as NAME=PEER_URL with commas between")
	flags.StringVar(token, "initial-cluster-token", "", "the new cluster's token")
	flags.StringSliceVar(peerURLs, "initial-advertise-peer-urls", nil, "this member's peer `URLs`")
	flags.StringVar(&e.name, "name", "", "this member's name")
	flags.StringVar(&e.dataDir, "data-dir", "", "this member's data dir")
	flags.StringVar(&e.bump, "bump-revision", bump, "the `amount` to add to the revision; 0 turns it off")
	flags.BoolVar(&e.markCompacted, "mark-compacted", false, "mark the history compacted, which a bump always does")
}

// amount is the bump, or nil for auto.
func (e *etcdutlFlags) amount(flags *pflag.FlagSet) (*uint64, error) {
	var amount *uint64
	if e.bump != "auto" {
		n, err := strconv.ParseUint(e.bump, 0, 63) // as etcdutl reads it, so 0x is hex
		if err != nil {
			return nil, errs.Usagef("--bump-revision takes auto or a whole number, not %q", e.bump)
		}
		amount = &n
	}
	if flags.Changed("mark-compacted") && e.markCompacted != (amount == nil || *amount > 0) {
		return nil, errs.Usagef("--mark-compacted goes with a --bump-revision above 0, and only with one")
	}
	return amount, nil
}

func waitFlags(flags *pflag.FlagSet, stopped *bool, wait *time.Duration) {
	flags.BoolVar(stopped, "old-members-stopped", false, "confirm that old members outside the places will not run again")
	waitFlag(flags, wait)
}

func (a *app) restore() *cobra.Command {
	var opts restore.Options
	var e etcdutlFlags
	var clusterFile string
	cmd := &cobra.Command{
		Use: "restore [[NAME=]PLACE...]", Short: "Build a new cluster on every place, from the best data in the sources",
		Long: `Rebuilds the best state once, stages it in every place, checks it there, and swaps all or none.
Without --from, the places are the sources. Without --initial-cluster, the members are those in the
data. The token is new and random unless given, and the revision is bumped so that watchers list
again. The original files are kept for undo.`,
		Example: `  etcd-rescue restore m1 m2 m3 --apply
  etcd-rescue restore ssh://cp1/var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd --manage-services
  etcd-rescue restore /var/lib/etcd --from backup.db --from /var/lib/etcd --at-revision 1253
  etcd-rescue restore /var/lib/etcd --from backup.db --from /var/lib/etcd --at-time 14:04`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if !opts.Apply {
				a.verdictFirst()
			}
			opts.Access, opts.Places = a.access, xslices.Map(args, parsePlace)
			if e.dataDir != "" || e.name != "" && len(args) == 0 {
				opts.Places = append(opts.Places, restore.Place{Dir: e.dataDir})
			}
			if e.name != "" && len(opts.Places) > 1 {
				return errs.Usagef("--name is for one place; with several, write each as NAME=PLACE")
			} else if e.name != "" {
				opts.Places[0].Name = e.name
			}
			if opts.BumpRevision, err = e.amount(cmd.Flags()); err == nil && clusterFile != "" {
				err = opts.ReadClusterFile(clusterFile)
			}
			if err != nil {
				return err
			}
			if opts.AtTimeText = cmd.Flag("at-time").Value.String(); opts.AtTimeText != "" {
				a.args = withValue(a.args, "--at-time", when.Flag(opts.AtTime))
			}
			p, err := restore.Cluster(cmd.Context(), opts)
			return a.showPlan(p, err, opts.SavePlan)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.From, "from", nil, "a backup or data dir to restore from (`source`, repeatable)")
	flags.StringVar(&clusterFile, "cluster", "", "a YAML `file` with the members, their places, the sources and the token")
	flags.BoolVar(&opts.ManageServices, "manage-services", false, "stop the API servers and etcd first, and start them afterwards")
	e.add(flags, &opts.InitialCluster, &opts.Token, &opts.PeerURLs, "auto")
	waitFlags(flags, &opts.OldMembersStopped, &opts.Wait)
	swapFlags(flags, &opts.Consent, &opts.KeepOriginalsIn, &opts.SavePlan)
	selectionFlags(cmd, &opts.Selection)
	ownerFlag(flags, &opts.Owner)
	quotaFlag(flags, &opts.QuotaBackendBytes)
	return cmd
}

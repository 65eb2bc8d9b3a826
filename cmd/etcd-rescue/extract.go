package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) extract() *cobra.Command {
	var opts history.StateOptions
	var sel undelete.Selection
	var out undelete.Output
	var all bool
	cmd := &cobra.Command{
		Use:   "extract [SOURCE...] (--namespace NS | --kind K | --key KEY | --prefix P | --all) --to DIR",
		Short: "Write live objects as manifests that kubectl can apply",
		Long: "Takes objects out of a backup, or out of an earlier point of a member, and writes them as undelete writes\n" +
			"deleted ones. --namespace and --kind combine. It changes no source and no cluster. The files hold Secrets\n" +
			"in the clear, and have mode 0600. Exits 1 if something that was asked for has no manifest, or if a\n" +
			"namespace that was asked for is half deleted at that point.",
		Example: "  etcd-rescue extract backup.db --namespace shop --to shop\n" +
			"  etcd-rescue extract /var/lib/etcd --at-time 14:00 --namespace shop --kind cm,secret --to settings\n" +
			"  kubectl apply -f shop",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case countTrue(len(sel.Namespaces)+len(sel.Kinds) > 0, len(sel.Keys) > 0, cmd.Flags().Changed("prefix"), all) != 1:
				return errs.Usagef("give one of --namespace, --kind, --key, --prefix and --all; only the first two combine")
			case slices.Contains(slices.Concat(sel.Namespaces, sel.Kinds, sel.Keys), "") || cmd.Flags().Changed("prefix") && sel.Prefix == "":
				return errs.Usagef("an empty namespace, kind, key or prefix names nothing; is a shell variable not set?")
			case countTrue(opts.At.Revision != 0, opts.At.Index != 0, !opts.At.Time.IsZero()) > 1:
				return errs.Usagef("give only one of --at-revision, --at-index and --at-time")
			}
			if err := undelete.CheckDir(out.Dir); err != nil {
				return err
			}
			a.verdictFirst()
			opts.Access, opts.Lacks = session.Options(a.access), sel.Unserved
			s := session.Open(opts.Access)
			defer s.Close()
			state, err := history.ReadState(cmd.Context(), s, args, opts)
			if err != nil {
				return err
			}
			result, err := undelete.Extract(cmd.Context(), state, sel, out, a.remote())
			if err != nil {
				return err
			}
			if err := printResult(a, result, func(p *ui.Page) { ui.Extraction(p, result) }); err != nil {
				return err
			}
			return result.Err()
		},
	}
	flags := cmd.Flags()
	timelineFlags(cmd, &opts.With, &opts.Trust)
	scopeFlags(flags, &sel.Namespaces, &sel.Kinds, &sel.Prefix)
	flags.StringArrayVar(&sel.Keys, "key", nil, "a `key` or kind/namespace/name (repeatable)")
	flags.BoolVar(&all, "all", false, "every live key")
	flags.Var(positive[int64]{(*int64)(&opts.At.Revision)}, "at-revision", "take the state at this `revision`")
	flags.Var(positive[uint64]{(*uint64)(&opts.At.Index)}, "at-index", "take the state at this raft `index`")
	timeFlag(cmd, &opts.At.Time, "at-time", "take the last state that has no write from after this `time`")
	damagedFlag(flags, &opts.SkipHashCheck)
	manifestFlags(cmd, &out)
	return cmd
}

func scopeFlags(flags *pflag.FlagSet, namespaces, kinds *[]string, prefix *string) {
	flags.StringArrayVarP(namespaces, "namespace", "n", nil, "a `namespace`, with what is in it (repeatable)")
	flags.StringSliceVar(kinds, "kind", nil, "a `kind` as kubectl takes it, such as Secret, deploy or widgets.example.com (repeatable)")
	flags.StringVar(prefix, "prefix", "", "the keys that start with this")
}

func damagedFlag(flags *pflag.FlagSet, skipHashCheck *bool) {
	flags.BoolVar(skipHashCheck, "skip-hash-check", false, "read a backup that is damaged, with a warning")
}

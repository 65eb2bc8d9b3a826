package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
)

// viewCommand makes a command that shows a view of one source. r is filled in by its flags.
func (a *app) viewCommand(use, short string, r *show.Request) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.view(cmd, first(args), r) },
	}
}

func (a *app) view(cmd *cobra.Command, source string, r *show.Request) error {
	if r.Revision < 0 || r.Limit < 0 || r.Depth < 0 {
		return errs.Usagef("--rev, --limit and --depth cannot be negative")
	}
	if r.Kind == show.Overview {
		a.verdictFirst()
	}
	r.Format = a.format
	return show.Show(cmd.Context(), session.Options(a.access), source, *r, a.out)
}

func revisionFlag(cmd *cobra.Command, r *show.Request) {
	cmd.Flags().Int64Var((*int64)(&r.Revision), "rev", 0, "the `revision` to read at (default: the last)")
}

func replayFlag(cmd *cobra.Command, r *show.Request, value bool) {
	cmd.Flags().BoolVar(&r.Replay, "replay", value, "include the writes that only the WAL holds; no file is changed")
}

func (a *app) inspect() *cobra.Command {
	cmd := a.viewCommand("inspect [SOURCE]", "Show the indices side by side, or one part in detail", &show.Request{Kind: show.Overview})
	cmd.AddCommand(
		a.inspectWAL(),
		a.viewCommand("snap [SOURCE]", "List the raft snapshots", &show.Request{Kind: show.Snaps}),
		a.viewCommand("db [SOURCE]", "Show the db's pages, buckets and damage", &show.Request{Kind: show.DB}),
		a.inspectKeys(), a.inspectSpace(),
	)
	return cmd
}

func (a *app) inspectWAL() *cobra.Command {
	r := &show.Request{Kind: show.WAL}
	var key, prefix, indices string
	cmd := a.viewCommand("wal [SOURCE]", "List the log's entries, decoded, without their values", r)
	cmd.Example = "  etcd-rescue inspect wal /var/lib/etcd --index 1200-1300 --op put,txn --prefix /registry/pods/"
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if at := slices.IndexFunc(r.Ops, func(op string) bool { return !slices.Contains(wal.OpNames, op) }); at >= 0 {
			return errs.Usagef("--op %s is not one of %s", r.Ops[at], strings.Join(wal.OpNames, ", "))
		}
		if key != "" && prefix != "" {
			return errs.Usagef("give --key or --prefix, not both")
		}
		r.Match.Key, r.Match.Prefix = []byte(key+prefix), prefix != ""
		r.Indices, err = parseSpan(indices)
		return err
	}
	cmd.Flags().StringVar(&indices, "index", "", "only these indices: N, N-M, N- or -M")
	cmd.Flags().StringVar(&key, "key", "", "only entries that write this key")
	cmd.Flags().StringVar(&prefix, "prefix", "", "only entries that write a key with this prefix")
	cmd.Flags().StringSliceVar(&r.Ops, "op", nil,
		"only these operations, such as put, delete, txn, compact, lease-revoke, alarm or conf-change")
	cmd.Flags().IntVar(&r.Limit, "limit", 0, "stop after this many entries")
	return cmd
}

func parseSpan(s string) (etcd.Span, error) {
	from, to, ranged := strings.Cut(s, "-")
	if !ranged {
		to = from
	}
	first, err := strconv.ParseUint("0"+from, 10, 64)
	last, err2 := strconv.ParseUint("0"+to, 10, 64)
	if err != nil || err2 != nil || to != "" && last < max(first, 1) {
		return etcd.Span{}, errs.Usagef("--index takes N, N-M, N- or -M, not %q", s)
	}
	return etcd.Span{First: etcd.Index(first), Last: etcd.Index(last)}, nil
}

func (a *app) inspectKeys() *cobra.Command {
	r := &show.Request{Kind: show.Keys}
	var prefix string
	cmd := a.viewCommand("keys [SOURCE]", "List the live keys with their revisions and sizes", r)
	cmd.PreRun = func(*cobra.Command, []string) { r.Match.Key, r.Match.Prefix = []byte(prefix), true }
	cmd.Flags().StringVar(&prefix, "prefix", "", "only keys with this prefix")
	cmd.Flags().IntVar(&r.Limit, "limit", 0, "stop after this many keys")
	revisionFlag(cmd, r)
	replayFlag(cmd, r, true)
	return cmd
}

func (a *app) inspectSpace() *cobra.Command {
	r := &show.Request{Kind: show.Space}
	cmd := a.viewCommand("space [SOURCE]", "Show what fills the db, by prefix: live, history and free", r)
	cmd.Flags().IntVar(&r.Depth, "depth", 0, "path segments in a prefix (default: two, or one Kubernetes resource)")
	cmd.Flags().IntVar(&r.Limit, "limit", 30, "prefixes to show; 0 shows all")
	return cmd
}

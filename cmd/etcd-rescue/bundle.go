package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// bundled is the result of bundle.
type bundled struct {
	SchemaVersion int             `json:"schema_version"`
	File          string          `json:"file"`
	Size          int             `json:"size"`
	KeyFile       string          `json:"key_file"`
	Verdict       string          `json:"verdict"`
	Manifest      bundle.Manifest `json:"manifest"`
}

func (a *app) bundle() *cobra.Command {
	var opts inspect.BundleOptions
	var to, key string
	cmd := &cobra.Command{
		Use: "bundle [SOURCE...] --to FILE.tar.gz", Short: "Write a redacted archive for support, with report.html",
		Long: "Holds the indices, damage, space, flags, log tail and findings of each source, and no value, password\n" +
			"or name of a key or object. diagnose, inspect and compare read it. Changes nothing.",
		Example: "  etcd-rescue bundle --to bundle.tar.gz\n" +
			"  etcd-rescue bundle /var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd --to bundle.tar.gz",
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := bundle.Prepare(to, key)
			if err != nil {
				return err
			}
			build := thisBuild()
			opts.Access, opts.Key, opts.Release = a.access, d.Key, ui.Or(cmp.Or(build.Version, build.Commit))
			b, err := inspect.MakeBundle(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			if err := d.Save(cmd.Context(), b.Archive); err != nil {
				return err
			}
			result := bundled{jsonout.SchemaVersion, to, len(b.Archive), d.KeyPath, b.Report.Verdict, b.Manifest}
			return printResult(a, result, func(p *ui.Page) { ui.Bundle(p, b, to, d.KeyPath) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&to, "to", "", "the `file` to write, which must not exist")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	flags.StringVar(&key, "key", "", "the key `file` of an earlier bundle (default: "+bundle.KeyName+" beside the bundle, made if need be)")
	flags.BoolVar(&opts.IncludeKeyNames, "include-key-names", false, "keep the names of keys, objects and namespaces")
	flags.BoolVar(&opts.HideAddresses, "hide-addresses", false, "also hash host names, addresses, member names and paths")
	flags.StringArrayVar(&opts.LogFiles, "log", nil,
		"an etcd log `file`, repeatable (default: the etcd pod's log or the journal, on each host)")
	versionFlag(flags, &opts.EtcdVersion)
	quotaFlag(flags, &opts.QuotaBackendBytes)
	cmd.AddCommand(a.reveal())
	return cmd
}

func (a *app) reveal() *cobra.Command {
	var key string
	cmd := &cobra.Command{
		Use: "reveal HASHES [SOURCE...]", Short: "Turn the hashes in a bundle back into names", Args: cobra.MinimumNArgs(1),
		Long: "HASHES is any text that holds them, such as a line that support quotes. The names are looked for in\n" +
			"the sources, which may be backups or kept originals. Exits 1 if one is not found.",
		Example: "  etcd-rescue bundle reveal /registry/secrets/anon-3f9a1c2b4d5e6f70 /var/lib/etcd --key " + bundle.KeyName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			hashes := slices.Compact(slices.Sorted(slices.Values(redact.Hashes.FindAllString(args[0], -1))))
			if len(hashes) == 0 {
				return errs.Usagef("%q holds no hash; one looks like anon-3f9a1c2b4d5e6f70", args[0])
			}
			opts := inspect.BundleOptions{Access: a.access}
			if opts.Key, err = bundle.ReadKey(key); err != nil {
				return err
			}
			names, err := inspect.Reveal(cmd.Context(), hashes, args[1:], opts)
			if err != nil {
				return err
			}
			return a.showNames(hashes, names)
		},
	}
	cmd.Flags().StringVar(&key, "key", bundle.KeyName, "the key `file` that the bundle was made with")
	return cmd
}

func (a *app) showNames(hashes []string, names map[string]string) error {
	type revealed struct {
		Hash string  `json:"hash"`
		Name *string `json:"name"`
	}
	result := struct {
		SchemaVersion int        `json:"schema_version"`
		Names         []revealed `json:"names"`
	}{SchemaVersion: jsonout.SchemaVersion}
	for _, hash := range hashes {
		result.Names = append(result.Names, revealed{hash, jsonout.If(names[hash] != "", names[hash])})
	}
	err := printResult(a, result, func(p *ui.Page) {
		p.Table(xslices.Map(result.Names, func(r revealed) []string { return []string{r.Hash, ui.Or(r.Name)} }))
	})
	if err == nil && len(names) < len(hashes) {
		return errs.New("no name in these sources has %d of the %d hashes", len(hashes)-len(names), len(hashes)).
			Because("Check that this is the bundle's key. If the member has been repaired since, give its kept original or a backup.")
	}
	return err
}

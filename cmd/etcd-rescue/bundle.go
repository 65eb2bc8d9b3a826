package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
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
		Example: "  etcd-rescue bundle --to bundle.tar.gz\n  etcd-rescue bundle /var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd --to bundle.tar.gz",
		Args:    cobra.ArbitraryArgs,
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
			return printResult(a, result, result.draw)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&to, "to", "", "the `file` to write, which must not exist")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	flags.StringVar(&key, "key", "", "the key `file` of an earlier bundle (default: "+bundle.KeyName+" beside the bundle, made if need be)")
	flags.BoolVar(&opts.IncludeKeyNames, "include-key-names", false, "keep the names of keys, objects and namespaces")
	flags.BoolVar(&opts.HideAddresses, "hide-addresses", false, "also hash host names, addresses, member names and paths")
	flags.StringArrayVar(&opts.LogFiles, "log", nil, "an etcd log `file`, repeatable (default: the etcd pod's log or the journal, on each host)")
	versionFlag(flags, &opts.EtcdVersion)
	quotaFlag(flags, &opts.QuotaBackendBytes)
	cmd.AddCommand(a.reveal())
	return cmd
}

func (b bundled) draw(p *ui.Page) {
	m := b.Manifest
	p.Prose("", fmt.Sprintf("Wrote %s (%s), a bundle of %s.", b.File, prose.Size(int64(b.Size)), prose.List(m.Sources, 7)))
	p.Prose("", b.Verdict)
	p.List("Note: ", m.Caveats)
	p.Gap()
	p.Prose("Keep      ", b.KeyFile+", and do not send it. With --key, it makes bundles on other nodes comparable to this one, and `etcd-rescue bundle reveal` turns a hash back into a name.")
	inside := []string{
		"the findings, also as report.html", "indices, member IDs, damage, file listings, disk space and etcd's known flags",
		"the index, term, operation and size of WAL entries; space by resource; keyed hashes of the data",
	}
	if logs := len(slices.DeleteFunc(slices.Clone(m.Files), func(f bundle.File) bool { return !strings.HasPrefix(f.Name, "logs/") })); logs > 0 {
		inside = append(inside, "etcd's own messages at the end of "+prose.Count(logs, "log"))
	} else {
		inside = append(inside, "no etcd log, since none was found; add one with --log FILE")
	}
	if m.Scope.KeyNames {
		inside = append(inside, "THE NAMES OF KEYS, OBJECTS AND NAMESPACES, as --include-key-names asks")
	}
	if !m.Scope.HideAddresses {
		inside = append(inside, "host names, addresses, member names and paths; --hide-addresses hashes them")
	}
	p.List("Left out  ", m.LeftOut)
	p.List("Inside    ", inside)
	p.Gap()
	p.Commands("To read all of it before you send it:", []string{shell.Join("tar", "-xzf", b.File)})
}

func (a *app) reveal() *cobra.Command {
	var key string
	cmd := &cobra.Command{
		Use: "reveal HASHES [SOURCE...]", Short: "Turn the hashes in a bundle back into names", Args: cobra.MinimumNArgs(1),
		Long:    "HASHES is any text that holds them, such as a line that support quotes. The names are looked for in\nthe sources, which may be backups or kept originals. Exits 1 if one is not found.",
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
	}{jsonout.SchemaVersion, xslices.Map(hashes, func(hash string) revealed { return revealed{hash, jsonout.If(names[hash] != "", names[hash])} })}
	err := printResult(a, result, func(p *ui.Page) {
		p.Table(xslices.Map(result.Names, func(r revealed) []string { return []string{r.Hash, ui.Or(r.Name)} }))
	})
	if err == nil && len(names) < len(hashes) {
		return errs.New("no name in these sources has %d of the %d hashes", len(hashes)-len(names), len(hashes)).
			Because("Check that this is the bundle's key. If the member has been repaired since, give its kept original or a backup.")
	}
	return err
}

package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	etcdapi "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// The Makefile sets these. Without it, they come from what Go records, if anything.
var release, commit string

type build struct {
	SchemaVersion int     `json:"schema_version"`
	Version       *string `json:"version"`
	Commit        *string `json:"commit"`
	// EtcdVersions are the minor versions whose files it reads, and ReplaysWith is the etcd whose code replays their logs.
	EtcdVersions []string `json:"etcd_versions"`
	ReplaysWith  string   `json:"etcd_applier"`
	Go           string   `json:"go"`
	Platform     string   `json:"platform"`
}

// origin is the version and the commit that this program was built from.
func origin() remote.Build {
	version, revision := release, commit
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		if info.Main.Version != "(devel)" {
			version = cmp.Or(version, info.Main.Version)
		}
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				revision = s.Value + revision
			} else if s.Key == "vcs.modified" && s.Value == "true" {
				revision += "-dirty"
			}
		}
	}
	return remote.Build{Version: version, Commit: revision}
}

func thisBuild() build {
	from := origin()
	b := build{
		SchemaVersion: jsonout.SchemaVersion,
		Version:       jsonout.If(from.Version != "", from.Version),
		Commit:        jsonout.If(from.Commit != "", from.Commit),
		ReplaysWith:   etcdapi.Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	for minor := etcd.OldestMinor; minor <= etcd.NewestMinor; minor++ {
		b.EtcdVersions = append(b.EtcdVersions, etcd.Latest(minor).String())
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("etcd-rescue %s\ncommit  %s\netcd    reads %s; replays with the code of %s\nbuild   %s, %s\n",
		*cmp.Or(b.Version, new("(no version)")), *cmp.Or(b.Commit, new("not recorded; build with make")),
		prose.List(b.EtcdVersions, len(b.EtcdVersions)), b.ReplaysWith, b.Go, b.Platform)
}

// version also gives root its --version flag.
func (a *app) version(root *cobra.Command) *cobra.Command {
	b := thisBuild()
	root.Version = b.String()
	root.SetVersionTemplate("{{.Version}}")
	return &cobra.Command{
		Use: "version", Short: "Name this build's commit and the etcd versions that it supports", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return printResult(a, b, func(p *ui.Page) { p.Block(b.String()) })
		},
	}
}

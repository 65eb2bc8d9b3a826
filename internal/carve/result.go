package carve

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Result is what was found in an image.
type Result struct {
	SchemaVersion int    `json:"schema_version"`
	Image         string `json:"image"`
	Size          int64  `json:"size"`
	Dir           string `json:"dir"`
	// Sources has the newest first.
	Sources    []Source    `json:"sources"`
	Unreadable disk.Ranges `json:"unreadable"`
	// WritableAt lists the folders on which the image is mounted for writing.
	WritableAt []string `json:"writable_at"`
	Next       []string `json:"next"`
}

// Source is one member's files, or one db.
type Source struct {
	Path    string   `json:"source"`
	Cluster *etcd.ID `json:"cluster_id"`
	Member  *etcd.ID `json:"member_id"`
	Name    *string  `json:"name"`
	// Started is when etcd was last started, as far as the log shows.
	Started *time.Time  `json:"started"`
	Entries []etcd.Span `json:"entries"`
	DB      *DB         `json:"db"`
	// Inferred names the keys whose newest values in the db were put together from fragments that only seem to fit.
	// Dropped names those for which that could not be done.
	Inferred []string `json:"inferred_keys"`
	Dropped  []string `json:"dropped_keys"`

	reach etcd.Index
}

// DB is a db in brief. Unless it is whole, this is what a salvage makes of it.
type DB struct {
	Index    *etcd.Index   `json:"consistent_index"`
	Revision etcd.Revision `json:"revision"`
	Keys     int           `json:"keys"`
	Whole    bool          `json:"whole"`
}

// Clusters groups the sources by their clusters, the one that ran last first. Those of no known cluster come last.
func (r *Result) Clusters() (clusters [][]Source) {
	var unknown []Source
	for _, s := range r.Sources {
		at := slices.IndexFunc(clusters, func(c []Source) bool { return s.Cluster != nil && *c[0].Cluster == *s.Cluster })
		switch {
		case s.Cluster == nil:
			unknown = append(unknown, s)
		case at < 0:
			clusters = append(clusters, []Source{s})
		default:
			clusters[at] = append(clusters[at], s)
		}
	}
	if unknown != nil {
		clusters = append(clusters, unknown)
	}
	return clusters
}

// best picks, from the sources of a cluster, those that make its latest state: the newest, the other members whose logs
// overlap that, and each db that no whole one is as new as. The rest are older copies, or from before a restore.
func best(cluster, spare []Source) []Source {
	chosen := cluster[:1:1]
	for _, s := range cluster[1:] {
		sameMember := func(other Source) bool { return other.Member != nil && *other.Member == *s.Member }
		if s.Member != nil && !slices.ContainsFunc(chosen, sameMember) && s.reach >= chosen[0].Entries[0].First {
			chosen = append(chosen, s)
		}
	}
	for _, s := range slices.Concat(cluster[1:], spare) {
		// A db of no known cluster is only a last resort.
		supersedes := func(other Source) bool {
			return other.DB != nil && other.DB.Whole && (other.DB.Revision >= s.DB.Revision || s.Cluster == nil)
		}
		if len(s.Entries) == 0 && s.DB.Keys > 0 && !slices.ContainsFunc(chosen, supersedes) {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

// next returns a command for each cluster that writes its state as a snapshot, beside the sources and so not on the image.
func (r *Result) next(flags []string) []string {
	clusters := r.Clusters()
	var spare []Source
	if last := len(clusters) - 1; last > 0 && clusters[last][0].Cluster == nil {
		if last == 1 { // there is only one cluster that they can be of
			spare = clusters[last]
		}
		clusters = clusters[:last]
	}
	var commands []shell.Command
	for _, cluster := range clusters {
		export := shell.Rescue("export")
		for _, s := range best(cluster, spare) {
			export = export.With(shell.NoFlag(s.Path))
		}
		to := filepath.Dir(cluster[0].Path) + ".db"
		commands = append(commands, export.With("--to", to, "--accept-data-loss").With(flags...))
	}
	return shell.Remote{}.FormatAll(commands)
}

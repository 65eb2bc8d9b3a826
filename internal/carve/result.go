package carve

import (
	"time"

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
	// Next has an export for each history, of which the operator chooses one.
	Next []string `json:"next"`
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

	part *part
}

// DB is a db in brief. Unless it is whole, this is what a salvage makes of it.
type DB struct {
	Index    *etcd.Index   `json:"consistent_index"`
	Revision etcd.Revision `json:"revision"`
	Keys     int           `json:"keys"`
	Whole    bool          `json:"whole"`
}

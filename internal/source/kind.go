package source

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Kind is what a source is.
type Kind string

// The kinds of source.
const (
	DataDir Kind = "data-dir"
	// Backup is a db on its own: a snapshot, or a copy of member/snap/db.
	Backup Kind = "backup"
	// Kine is kine's SQLite database, with its -wal.
	Kine Kind = "kine"
	// Loose is WAL segments with no member round them, and any db and .snap files that lie beside them.
	Loose Kind = "loose-files"
	// Unread stands, in a diagnosis, for a source that could not be opened.
	Unread Kind = "unread"
)

// Known reports whether k is one of the kinds. One that was read from a bundle may not be.
func (k Kind) Known() bool { return k == DataDir || k == Backup || k == Kine || k == Loose }

// OfMember reports whether such a source holds a member's own files, which go on changing where a backup's do not.
func (k Kind) OfMember() bool { return k == DataDir || k == Loose }

// Runnable reports whether a server runs on such a source as it is, so that it can be a target.
func (k Kind) Runnable() bool { return k == DataDir || k == Kine }

// Store is the kind of store that such a source holds.
func (k Kind) Store() store.Kind {
	if k == Kine {
		return store.Kine
	}
	return store.Etcd
}

// Store is the kind of store that the source holds.
func (h Header) Store() store.Kind { return h.Kind.Store() }

// storeReaders holds all that differs between the kinds of store once a source is open.
var storeReaders = map[store.Kind]struct {
	read   func(*Source, context.Context, *mvcc.Pool, ReadOptions) (*Contents, error)
	holder func(*Source) *Holder
}{
	store.Etcd: {(*Source).readEtcd, (*Source).etcdHolder},
	store.Kine: {(*Source).readKine, (*Source).kineHolder},
}

// Read reads the source's files. It fails only when reading does, or when the files are of a kind that it cannot read.
// Damage is part of the Contents.
func (s *Source) Read(ctx context.Context, pool *mvcc.Pool, opts ReadOptions) (*Contents, error) {
	return storeReaders[s.Store()].read(s, ctx, pool, opts)
}

// Holder finds a process that holds the server's locks on the files, without taking any. It returns nil if none does.
func (s *Source) Holder() *Holder { return storeReaders[s.Store()].holder(s) }

package facts

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// stored answers the questions that can be asked of any kind of store. The methods of Source that call it say what each
// one means.
type stored interface {
	revision() (etcd.Revision, bool)
	topRevision() etcd.Revision
	dataSize() int64
	space() (allocated, inUse int64)
	keys() *Keys
	rowsReadable() bool
	sound() bool
	troubled() bool
}

func (m *Source) stored() stored {
	if m.Kine != nil {
		return m.Kine
	}
	return etcdFiles{m}
}

// describers fill in the part of a Source that belongs to its kind of store.
var describers = map[store.Kind]func(*Source, *source.Contents, mvcc.Depth) error{
	store.Etcd: (*Source).describeEtcd,
	store.Kine: (*Source).describeKine,
}

// StoreRevision is the revision of the db or table, without the entries that only a log holds. It is not known if there
// is no db, or if damage hides the last row.
func (m *Source) StoreRevision() (revision etcd.Revision, known bool) { return m.stored().revision() }

// TopRevision is the highest revision that the db or table shows to have been given out, even if it is damaged, or 0.
func (m *Source) TopRevision() etcd.Revision { return m.stored().topRevision() }

// DataSize is the room that a copy of the store's files takes.
func (m *Source) DataSize() int64 { return m.stored().dataSize() }

// StoreSpace is the size of the db or database, and how much of it is not free pages.
func (m *Source) StoreSpace() (allocated, inUse int64) { return m.stored().space() }

// StoreKeys describes the keys. It is nil unless there is a db or table, and every row of it was looked at.
func (m *Source) StoreKeys() *Keys { return m.stored().keys() }

// RowsReadable reports whether there is a db or table, and damage hides none of its rows.
func (m *Source) RowsReadable() bool { return m.stored().rowsReadable() }

// StoreSound reports whether there is a db or table, and nothing is wrong with its structure.
func (m *Source) StoreSound() bool { return m.stored().sound() }

// Troubled reports whether the files show anything whose remedy depends on what a rebuild can prove.
func (m *Source) Troubled() bool { return m.Unreadable != nil || m.stored().troubled() }

// Package store describes the kinds of store that this tool reads. Its sub-packages model their contents.
package store

// Kind is a kind of store. The zero value is Etcd.
//
// Code outside this package asks a Kind about the property that it depends on, and compares Kinds only to choose an
// implementation or to see whether two sources are alike.
type Kind int

// The kinds of store.
const (
	// Etcd is a bbolt db with a raft log beside it.
	Etcd Kind = iota
	// Kine is kine's table in an SQLite database.
	Kine
)

var kinds = [...]struct {
	program                           string
	raft, savesSnapshots, usesKeyring bool
}{
	Etcd: {program: "etcd", raft: true, savesSnapshots: true},
	Kine: {program: "kine", usesKeyring: true},
}

// Program is the name of the server that runs on the store.
func (k Kind) Program() string { return kinds[k].program }

// HasRaft reports whether the store is replicated by raft, and so has a log, indices, terms and members.
func (k Kind) HasRaft() bool { return kinds[k].raft }

// SavesSnapshots reports whether `etcdctl snapshot save` backs the store up while its server runs.
func (k Kind) SavesSnapshots() bool { return kinds[k].savesSnapshots }

// UsesKeyring reports whether a rebuild needs the API server's encryption keys. With no log to replay, the only sign of
// which of two values is right may be that one of them decodes.
func (k Kind) UsesKeyring() bool { return kinds[k].usesKeyring }

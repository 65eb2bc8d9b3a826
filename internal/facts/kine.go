package facts

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Kine is kine's database.
type Kine struct {
	kine.Facts
	// Keys is known only when every row was read.
	Keys *Keys `json:"keys,omitempty"`
	// Orphans holds a dependant of each of the first few Owners that have neither a row nor a tombstone.
	Orphans []kube.Orphan `json:"orphans,omitempty"`
	Owners  int           `json:"missing_owners,omitempty"`
}

// Migration is a k3s server that has both kinds of datastore. k3s renames the database once it has moved its keys.
type Migration struct {
	Database string `json:"database"`
	DataDir  string `json:"data_dir"`
	KineKeys int    `json:"kine_keys"`
	EtcdKeys int    `json:"etcd_keys"`
}

func (m *Source) describeKine(c *source.Contents, depth mvcc.Depth) error {
	m.Kine = &Kine{Facts: c.Kine.Facts}
	if depth == mvcc.Everything {
		m.Kine.Keys = KeysOf(c.Kine.Image)
	}
	return nil
}

func (k *Kine) revision() (etcd.Revision, bool) { return k.Revision, k.RevisionKnown() }

func (k *Kine) topRevision() etcd.Revision { return k.Top() }

func (k *Kine) dataSize() int64 { return k.Size() + k.Log.Size }

func (k *Kine) space() (allocated, inUse int64) { return k.Size(), k.InUse() }

func (k *Kine) keys() *Keys { return k.Keys }

func (k *Kine) rowsReadable() bool { return k.RowsReadable() }

func (k *Kine) sound() bool { return k.Sound() }

func (k *Kine) troubled() bool { return k.Malformed() || k.Absent > 0 || k.Missing.Count > 0 }

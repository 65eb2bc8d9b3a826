package apply

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// checkRancher notes the room that k3s or rke2 takes when it starts. written is what the job adds to the
// dir's disk.
func (t *Target) checkRancher(p *plan.Plan, room Room, written int64) {
	st := t.State
	if !st.Node.IsRancher() || st.Store() != store.Etcd {
		return
	}
	// StartEmbeddedTemporary in k3s's pkg/etcd/etcd.go copies the whole dir. Its successor in pkg/etcd/store copies the db.
	copied := room.dataNeed(t) + t.walNeed
	if room.KeepIn == "" && !st.Beside {
		copied += st.Size
	}
	note := "%s: each start of %s copies the data dir with any originals kept in it, or in later releases only the db. " +
		"That takes up to %s more"
	if st.Disk.Total > 0 && written+copied > st.Disk.Free {
		note += ", which its disk will not have. Free some space first, or give --keep-originals-in"
	}
	p.Notef(note, t.Name, st.Node.Distro, prose.Size(copied))
}

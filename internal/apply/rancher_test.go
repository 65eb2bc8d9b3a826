package apply

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

func TestThePlanCountsTheCopyThatK3sMakesAtItsStart(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		keepIn, size string
		free         int64
		short        bool
	}{{"", "40.0 MiB", 50 * mib, false}, {"", "40.0 MiB", 49 * mib, true}, {"/other", "10.0 MiB", 20 * mib, false}} {
		target, p := &Target{Site: &session.Site{Name: "etcd"}}, plan.New("repair")
		target.State.Size, target.State.Node = 30*mib, &distro.Node{Distro: distro.K3s}
		target.State.Disk = scratch.Space{Total: 100 * mib, Free: c.free}
		target.checkRancher(p, Room{DB: 10 * mib, KeepIn: c.keepIn}, 10*mib)
		if note := strings.Join(p.Notes, ""); !strings.Contains(note, "up to "+c.size) || strings.Contains(note, "will not have") != c.short {
			t.Errorf("%+v: %s", c, note)
		}
	}
}

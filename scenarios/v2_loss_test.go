package scenarios

import (
	"net/http"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestRepairFromALaterCopyNamesTheV2KeysThatItDrops(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 43, "--enable-v2")
	run := func(key string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, c.Start().Members[0].ClientURL+"/v2/keys"+key+"?value=1", nil)
		fixtures.Must(t, err)
		reply, err := http.DefaultClient.Do(request)
		fixtures.Must(t, err)
		fixtures.Must(t, reply.Body.Close())
		same(t, "the reply", reply.StatusCode, http.StatusCreated)
		c.Write(5).Stop()
	}
	run("/early")
	old, tool := fixtures.Copy(t, c.Members[0].Dir), in(t, rootOf(c))
	run("/late")
	fixtures.Remove(t, fixtures.DB(old))
	tool.refuses("repair", old, "--with", "m1", "--apply")
	losses := decode[repair.Plan](tool.ok("repair", old, "--with", "m1", "--apply", "--accept-data-loss", "-o", "json")).Losses
	same(t, "the losses", len(losses), 1)
	same(t, "the keys", strings.Join(losses[0].Keys, " "), "/early /late")
	fixtures.Judge(t, c.Version, old, c.Ledger.Keys)
}

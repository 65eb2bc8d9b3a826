package scenarios

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// A commit every 10 ms outruns any plain copy of the db.
func TestPlanIsTrueWhileEtcdTakesWrites(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--backend-batch-interval=10ms").Start()
	client, tool := c.Client(), in(t, rootOf(c))
	var point int64
	for i := range 200 {
		reply, err := client.Put(t.Context(), fmt.Sprint("/big/", i), strings.Repeat("v", 100<<10))
		fixtures.Must(t, err)
		point = reply.Header.Revision
	}
	hash, err := client.HashKV(t.Context(), c.Members[0].ClientURL, point)
	fixtures.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = client.Put(ctx, fmt.Sprint("/hot/", i%50), fmt.Sprint(i)) // the last one is cancelled
		}
	})

	for range 3 {
		tool.ok("repair", "m1").says("needs no repair", "as of revision")
	}
	p := decode[repair.Plan](tool.ok("restore", "m1", "--at-revision", fmt.Sprint(point), "--bump-revision", "0", "-o", "json"))
	same(t, "the hash", p.Data.Hash, hash.Hash)
	same(t, "the losses", len(p.Losses), 0)
	o := tool.ok("restore", "m1", "--drop-prefix", "/big/").says("Drop 200 keys under /big/", "Blocked: etcd has not been stopped")
	same(t, "whether it offers to go ahead, with nothing that would stop etcd", o.has("To go ahead"), false)
}

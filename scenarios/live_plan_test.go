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

func TestPlanListsWhatAChosenPointOrPrefixGivesUp(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	client, tool := c.Client(), in(t, rootOf(c))
	put := func(keys ...string) (revision int64) {
		for _, key := range keys {
			reply, err := client.Put(t.Context(), key, "v")
			fixtures.Must(t, err)
			revision = reply.Header.Revision
		}
		return revision
	}
	point := put("/same", "/changed", "/deleted", "/toys/1", "/toys/2")
	backup := c.Backup()
	put("/changed", "/created", "/passing")
	for _, key := range []string{"/deleted", "/passing"} {
		_, err := client.Delete(t.Context(), key)
		fixtures.Must(t, err)
	}
	c.Stop()

	at, since := fmt.Sprint("--at-revision=", point), "/changed /created /deleted"
	for command, want := range map[string]string{
		"restore m1":                                       "0 []",
		"restore m1 " + at:                                 "5 [" + since + "]",
		"restore m1 --drop-prefix /toys/":                  "0 [/toys/1 /toys/2]",
		"restore m1 --from " + backup + " " + at:           "5 [" + since + "]",
		"export m1 --to out.db --drop-prefix /toys/ " + at: "5 [" + since + " /toys/1 /toys/2]",
	} {
		p := decode[repair.Plan](tool.ok(strings.Fields(command + " -o json")...))
		same(t, "what "+command+" gives up", fmt.Sprint(p.GivenUp.Revisions, p.GivenUp.Keys), want)
		same(t, "the blockers of "+command, len(p.Blockers), 0)
	}
	o := tool.ok("restore", "m1", at).says("the creation of 1 key, the changes to 1 key and the deletion of 1 key", "/created")
	same(t, "whether it says that nothing is lost", o.has("Data lost: none"), false)
}

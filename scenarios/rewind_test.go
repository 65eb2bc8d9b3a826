package scenarios

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// A db that has lost a page is wound back and replayed. A lease that the log then revokes may have been gone already,
// and a put under it refused.
func TestRewindDoesNotBringBackARevokedLease(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	ctx, client, root := t.Context(), c.Client(), t.TempDir()
	fill := func(prefix string) {
		for i := range 20 {
			fixtures.Must(t, c.Ledger.Put(ctx, client, fmt.Sprint(prefix, i), fmt.Sprint(prefix, i, strings.Repeat(".", 600)), 0))
		}
	}
	revoked := func() clientv3.LeaseID {
		lease, err := client.Grant(ctx, 3600)
		fixtures.Must(t, err)
		_, err = client.Revoke(ctx, lease.ID)
		fixtures.Must(t, err)
		return lease.ID
	}
	// damaged leaves a member whose history starts before the lease is used again, and has a hole after that.
	damaged := func(name string, lease clientv3.LeaseID) {
		fill("/before-" + name)
		fixtures.Must(t, c.Ledger.Compact(ctx, client, c.Ledger.Revision-3))
		_, putErr := client.Put(ctx, "/refused", "a value", clientv3.WithLease(lease))
		_, revokeErr := client.Revoke(ctx, lease)
		same(t, "whether etcd refuses both", putErr != nil && revokeErr != nil, true)
		fill("/after-" + name)
		c.Stop()
		c.Start().Stop() // so that the db's older commit has the hole too
		dir := filepath.Join(root, name)
		fixtures.CopyTo(t, c.Members[0].Dir, dir)
		fixtures.Remove(t, fixtures.Segments(t, dir)[0])
		for _, page := range pagesOfType(t, dir, "leaf") {
			if bytes.Contains(fixtures.ReadAt(t, fixtures.DB(dir), page.Offset, page.Size), []byte("/after-"+name+"10.")) {
				fixtures.Overwrite(t, fixtures.DB(dir), page.Offset, make([]byte, page.Size))
			}
		}
	}
	old := revoked()
	c.CutSegment()
	damaged("unknown", old)
	client = c.Start().Client()
	damaged("known", revoked())

	tool := in(t, root)
	tool.refuses("export", "unknown", "--to", "unknown.db").says("--accept-data-loss")
	tool.ok("repair", "known", "--apply")
	fixtures.Judge(t, c.Version, filepath.Join(root, "known"), c.Ledger.Keys)
}

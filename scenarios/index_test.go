package scenarios

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// A client that keeps writing one value makes many places in the log look like the db's last write. An entry that is
// replayed twice, or skipped, then shows in versions and revisions, and in what later transactions do.
func TestWrongIndexAmongRepeatedValues(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 141, "--snapshot-count=50").Start().Write(10)
	c.CutSegment()
	m := c.Members[0]
	put := func(key, value string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0)) }

	for _, style := range []struct {
		name  string
		write func(key, value string)
	}{{"puts", put}, {"compare-and-swaps", c.Swap}} {
		const entriesPerRound = 3
		rounds := func(n int) {
			for i := range n {
				style.write(fmt.Sprint("/busy/", i%7), fmt.Sprint("after revision ", c.Ledger.Revision))
				style.write("/lock", "held")
				style.write("/heartbeat", "alive")
			}
		}
		c.Start()
		rounds(25)
		earlier := withoutChecksum(t, c.Backup())
		rounds(6)
		beatTooOften := clientv3.Compare(clientv3.Version("/heartbeat"), ">", c.Ledger.Keys["/heartbeat"].Version)
		_, err := c.Client().Txn(t.Context()).If(beatTooOften).Then(clientv3.OpPut("/never", "written")).Commit()
		fixtures.Must(t, err)
		c.Stop()

		for _, fault := range []struct {
			name, db string
			shift    int64
			flags    []string
		}{
			{"one round too low", fixtures.DB(m.Dir), -entriesPerRound - 1, nil},
			{"four rounds too low", fixtures.DB(m.Dir), -4*entriesPerRound - 1, nil},
			{"four rounds too high", earlier, 4 * entriesPerRound, nil},
			// Nothing tells this from a log that has lost its end.
			{"past the end of the log", fixtures.DB(m.Dir), 4 * entriesPerRound, []string{"--accept-data-loss"}},
		} {
			t.Run(style.name+", "+fault.name, func(t *testing.T) {
				dir := fixtures.Copy(t, m.Dir)
				fixtures.Remove(t, fixtures.Segments(t, dir)[0])
				db := fixtures.DB(dir)
				fixtures.CopyTo(t, fault.db, db)
				fixtures.SetConsistentIndex(t, db, uint64(int64(fixtures.ConsistentIndex(t, db))+fault.shift))
				in(t, filepath.Dir(dir)).ok(append([]string{"repair", "m1", "--apply"}, fault.flags...)...)
				fixtures.Judge(t, c.Version, dir, c.Ledger.Keys)
			})
		}
	}
}

// withoutChecksum turns a backup into the db that it was taken of.
func withoutChecksum(t *testing.T, backup string) string {
	t.Helper()
	info, err := os.Stat(backup)
	fixtures.Must(t, err)
	fixtures.Must(t, os.Truncate(backup, info.Size()-sha256.Size))
	return backup
}

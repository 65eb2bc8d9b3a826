//go:build all

package scenarios

import (
	"os"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func followMilvus(t *testing.T, page *runbook) {
	d := milvusHost(t, "no")
	follow := func(heading string) (all outcome) {
		t.Helper()
		for _, b := range (&desk{page: page, sshScene: &sshScene{t: t}}).take(heading) {
			all = d.shell(`etcd-rescue() { command etcd-rescue "$@" || [ $? = 3 ]; }` + "\n" + b.script)
			for line := range strings.Lines(b.sample) {
				all.says(strings.Join(strings.Fields(line), " "))
			}
		}
		return all
	}
	d.loseDB()
	damaged := fixtures.Tree(t, d.etcd.Dir+"/member")
	follow("Safe check").says("this explains the last fatal line")
	follow("From its own files")
	d.serves()
	same(t, "Milvus", d.boxes["milvus-standalone"].State, fixtures.Running)
	follow("Undo")
	same(t, "the member after undo", fixtures.Tree(t, d.etcd.Dir+"/member"), damaged)

	d = milvusHost(t, "no")
	d.start("milvus-etcd")
	d.tool = d.with("BACKUP=" + d.cluster.Start().Backup())
	d.stop("milvus-etcd")
	fixtures.Must(t, os.RemoveAll(d.etcd.Dir+"/member"))
	follow("From a backup")
	d.serves()
}

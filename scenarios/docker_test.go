package scenarios

import (
	"os"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestCrashLoopingContainerIsRepairedByOneCommand(t *testing.T) {
	t.Parallel()
	d := milvusHost(t, "unless-stopped")
	d.loseDB()
	damaged := fixtures.Tree(t, d.etcd.Dir+"/member")
	found := finding(t, d.diagnose("db-missing-or-blank"), "db-missing-or-blank")
	if evidence := strings.Join(found.Evidence, "\n"); !strings.Contains(evidence, "last fatal line of "+d.root+d.boxes["milvus-etcd"].LogFile()) {
		t.Fatalf("the log is not tied to the finding:\n%s", evidence)
	}
	d.refuses("repair", "--apply").says("whose restart policy is unless-stopped", "docker stop milvus-etcd")
	d.ok("repair", "--manage-services").says("docker stop milvus-standalone")

	told := d.shell("etcd-rescue bundle --to b.tar.gz; tar -xzOf b.tar.gz; etcd-rescue diagnose b.tar.gz || true").
		says("failed to open database", "milvus-etcd", "db-missing-or-blank").stdout

	same(t, "the number of commands", len(found.Next), 1)
	told += d.shell(found.Next[0]).says("etcd serves", "docker restart milvus-standalone").stdout
	same(t, "the docker commands", strings.Join(d.calls, ", "), "stop milvus-etcd, start milvus-etcd")
	d.serves()
	told += d.ok("diagnose", "-o", "json").stdout

	d.shell("etcd-rescue undo --manage-services --apply --accept-data-loss").says("left stopped")
	same(t, "the member after undo", fixtures.Tree(t, d.etcd.Dir+"/member"), damaged)

	told += d.shell("etcd-rescue restore --save-plan plan.json; cat plan.json; etcd-rescue restore --manage-services --apply").stdout
	d.serves()
	told += d.shell("cat " + d.etcd.Dir + "/etcd-rescue/*/journal.json").stdout
	if strings.Contains(told, containerPassword) {
		t.Fatalf("the container's password is in:\n%s", told)
	}
}

func TestContainerWhoseDaemonIsDown(t *testing.T) {
	t.Parallel()
	d := milvusHost(t, "always")
	d.loseDB()
	fixtures.WriteFile(t, d.root+"/lib/systemd/system/docker.service", "[Service]\nExecStart=/usr/bin/dockerd\n")
	fixtures.WriteProgram(t, d.bin+"/systemctl", "#!/bin/sh\necho failed\n")
	found := finding(t, d.diagnose("db-missing-or-blank"), "db-missing-or-blank")
	d.refuses("repair", "--manage-services", "--apply").says("Docker is not running")

	// A disk that is mounted elsewhere gets no commands for this system.
	if mounted := d.expect(exitFound, "diagnose", "--root", d.root).says("container milvus-etcd", "last fatal line"); mounted.has("docker start milvus-etcd") {
		t.Fatal(mounted)
	}
	_, err := os.Stat(d.bin + "/request")
	same(t, "whether docker has been left alone", os.IsNotExist(err), true)

	d.shell(strings.Join(found.Next, "\n")).says("is serving")
	same(t, "the docker commands", strings.Join(d.calls, ", "), "start milvus-etcd")
	d.serves()
}

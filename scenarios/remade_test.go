package scenarios

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// diary has real etcd store objects with the timestamps that a test gives, and keeps backups that hold no history.
type diary struct {
	*fixtures.Cluster
	t   *testing.T
	now time.Time
}

func (d *diary) create(name, metadata string) int64 {
	at, _ := kube.ParseKey("/registry/" + name)
	reply, err := d.Client().Put(d.t.Context(), "/registry/"+name, fmt.Sprintf(
		`{"apiVersion": "v1", "kind": %q, "metadata": {"name": %q, "namespace": %q, "uid": "%s-%d", "creationTimestamp": %q %s}}`,
		at.Kind(), at.Name, at.Namespace, at.Name, d.now.Hour(), stamp(d.now), metadata))
	fixtures.Must(d.t, err)
	return reply.Header.Revision
}

func (d *diary) remove(names ...string) {
	for _, name := range names {
		_, err := d.Client().Delete(d.t.Context(), "/registry/"+name)
		fixtures.Must(d.t, err)
	}
}

// endHour takes a backup, and returns its revision.
func (d *diary) endHour(dir string) int64 {
	revision := d.create(fmt.Sprint("configmaps/default/hour-", d.now.Hour()), "")
	_, err := d.Client().Compact(d.t.Context(), revision, clientv3.WithCompactPhysical())
	fixtures.Must(d.t, err)
	_, err = d.Client().Defragment(d.t.Context(), d.Members[0].ClientURL)
	fixtures.Must(d.t, err)
	fixtures.CopyTo(d.t, d.Backup(), filepath.Join(dir, hourlyName(d.now.Hour())))
	d.now = d.now.Add(time.Hour)
	return revision
}

func TestANamespaceThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	d := &diary{fixtures.NewCluster(t, fixtures.V36, 1, 1).Start(), t, firstHour}
	c := in(t, t.TempDir())
	dir := filepath.Join(c.dir, "hourly")
	fixtures.Must(t, os.Mkdir(dir, 0o700))
	stock := []string{"namespaces/prod", "configmaps/prod/kube-root-ca.crt", "serviceaccounts/prod/default"}
	for _, name := range append([]string{"namespaces/kube-system", "secrets/prod/early", "secrets/prod/login"}, stock...) {
		d.create(name, "")
	}
	d.endHour(dir)
	held := d.endHour(dir)
	d.remove("secrets/prod/early")
	lacked := d.endHour(dir)
	d.remove("secrets/prod/login", stock[2], stock[1], stock[0])
	for _, name := range stock {
		d.create(name, "")
	}
	d.endHour(dir)
	newest := d.endHour(dir)

	extracted := decode[undelete.Extraction](c.ok("extract", dir, "-n", "prod", "--to", "a", "-o", "json"))
	same(t, "what is extracted", fmt.Sprint(writtenKeys(extracted.Result), extracted.Warnings, extracted.Notes),
		"[/registry/namespaces/prod /registry/secrets/prod/login] [] []")
	undeleted := decode[undelete.Result](c.ok("undelete", dir, "-n", "prod", "--to", "b", "-o", "json"))
	same(t, "what is undeleted", fmt.Sprint(writtenKeys(undeleted)), "[/registry/secrets/prod/login]")
	c.ok("extract", dir, "-n", "prod", "--at-revision", fmt.Sprint(newest), "--to", "c").says("prod holds nothing of its own", "--at-time")

	r := decode[inspect.DeletionReport](c.ok("deletions", dir, "-o", "json"))
	causes := xslices.Map(r.Deletions, func(d inspect.Deletion) string { return fmt.Sprint(path.Base(d.Key), " ", d.Cause) })
	same(t, "the causes", strings.Join(slices.Sorted(slices.Values(causes)), ", "),
		"default namespace-deleted, early direct, kube-root-ca.crt namespace-deleted, login namespace-deleted, prod direct")
	c.ok("deletions", dir, "--prefix", "/registry/secrets/prod/early").says(fmt.Sprintf("there at revision %d, and gone by revision %d", held, lacked))

	d.create("secrets/prod/new", "")
	c.ok("extract", d.Backup(), "-n", "prod", "--to", "d").says("was created at 2024-03-01 03:00:00 UTC", "--at-time")
}

// The backup from after has a later version of the terminating namespace, and has lost the write that marked it.
func TestACascadeWhoseRequestIsNotRecorded(t *testing.T) {
	t.Parallel()
	d := &diary{fixtures.NewCluster(t, fixtures.V36, 1, 1).Start(), t, firstHour}
	c := in(t, t.TempDir())
	d.create("namespaces/prod", "")
	d.create("secrets/prod/a", "")
	d.endHour(c.dir)
	d.endHour(c.dir)
	asked := d.now
	mark := fmt.Sprintf(`, "deletionTimestamp": %q`, stamp(asked))
	d.create("namespaces/prod", mark)
	d.now = asked.Add(time.Minute)
	d.create("configmaps/default/meanwhile", "")
	d.remove("secrets/prod/a")
	d.create("namespaces/prod", mark)
	d.endHour(c.dir)

	r := decode[inspect.DeletionReport](c.ok("deletions", ".", "-o", "json", "--since", stamp(asked), "--until", stamp(asked.Add(5*time.Second))))
	if len(r.Deletions) != 1 {
		t.Fatalf("got %+v", r.Deletions)
	}
	when := r.Cascades[0].Time
	same(t, "the cause and the time", fmt.Sprint(r.Deletions[0].Cause, " ", when.After, when.Before),
		fmt.Sprint("namespace-deleted ", asked.Add(-time.Hour), asked.Add(2*time.Second)))
}

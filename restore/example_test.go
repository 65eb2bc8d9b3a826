package restore_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/repair"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// A member lost all its keys at revision 1254. This builds a cluster of two from just before that.
func ExampleCluster() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(dir)

	plan, err := restore.Cluster(context.Background(), restore.Options{
		From:           []string{"../fixtures/incidents/accidental-delete.tar.zst#m1"},
		Selection:      repair.Selection{AtRevision: 1253},
		Places:         []restore.Place{{Name: "a", Dir: filepath.Join(dir, "a")}, {Name: "b", Dir: filepath.Join(dir, "b")}},
		InitialCluster: "a=http://10.0.0.1:2380,b=http://10.0.0.2:2380",
		Consent:        repair.Consent{Apply: true}, // without it, only the plan is returned
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, place := range plan.Places {
		fmt.Printf("%s: %s has %d keys\n", plan.Status, place.Name, plan.Data.Keys)
	}
	// Output:
	// done: a has 883 keys
	// done: b has 883 keys
}

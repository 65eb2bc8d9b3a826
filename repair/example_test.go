package repair_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/repair"
)

// The db of this member is far behind its log. The export holds what the log adds.
func ExampleExport() {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(dir)

	plan, err := repair.Export(context.Background(), []string{"../fixtures/incidents/stale-db.tar.zst"}, filepath.Join(dir, "rescued.db"), repair.ExportOptions{})
	switch {
	case repair.IsRefusal(err):
		fmt.Println("refused for safety:", err)
	case err != nil:
		fmt.Println(err)
	default:
		fmt.Printf("%s: %d keys at revision %d, with %d losses\n", plan.Status, plan.Data.Keys, plan.Data.Revision, len(plan.Losses))
	}
	// Output: done: 1056 keys at revision 1729, with 0 losses
}

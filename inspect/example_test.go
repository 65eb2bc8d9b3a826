package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/etcdrescue/etcd-rescue/inspect"
)

// incidents holds data dirs that real etcd wrote. An archive of one member is a source like any other.
const incidents = "../fixtures/incidents/"

func ExampleDiagnose() {
	report, err := inspect.Diagnose(context.Background(), []string{incidents + "stale-db.tar.zst"}, inspect.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("starts:", *report.Members[0].Starts)
	for _, f := range report.Findings {
		if f.Severity == inspect.SeverityError {
			fmt.Println(f.Severity, f.ID)
		}
	}
	// Output:
	// starts: false
	// error db-behind-snapshot
}

func ExampleHistory() {
	sources := []string{incidents + "kubernetes.tar.zst"}
	h, err := inspect.History(context.Background(), sources, "namespace/shop-kllxzn", inspect.HistoryOptions{})
	if err != nil {
		fmt.Println(err)
		return
	}
	first, last := h.Versions[0], h.Versions[len(h.Versions)-1]
	fmt.Println(first.Object["kind"], "created at revision", *first.Revision)
	fmt.Println("deleted:", last.Deleted, "at revision", *last.Revision)
	// Output:
	// Namespace created at revision 95
	// deleted: true at revision 272
}

func ExampleDeletions() {
	sources := []string{incidents + "accidental-delete.tar.zst"}
	report, err := inspect.Deletions(context.Background(), sources, inspect.DeletionsOptions{Prefix: "/app/"})
	if err != nil {
		fmt.Println(err)
		return
	}
	if worst := report.Cascades[0]; worst.Cause == inspect.CauseRangeDelete {
		fmt.Println(worst.Keys, "keys went at revision", *worst.FirstRevision)
	}
	// Output: 883 keys went at revision 1254
}

func ExampleError() {
	_, err := inspect.Compare(context.Background(), []string{incidents + "stale-db.tar.zst"}, inspect.Access{})
	if failure, ok := errors.AsType[*inspect.Error](err); ok && failure.Kind == inspect.Usage {
		fmt.Println(failure.Cause)
		fmt.Println(failure.Next[0])
	}
	// Output:
	// compare takes at least two different sources, or a bundle that holds them
	// etcd-rescue diagnose --deep ../fixtures/incidents/stale-db.tar.zst
}

// openTasks counts the tasks that have started, and those that have yet to end.
type openTasks struct{ started, open atomic.Int64 }

func (o *openTasks) Start(string, int64) (add func(int64), done func()) {
	o.started.Add(1)
	o.open.Add(1)
	return func(int64) {}, func() { o.open.Add(-1) }
}

func (*openTasks) Note(line string) { fmt.Println(line) }

func ExampleWithProgress() {
	var tasks openTasks
	ctx := inspect.WithProgress(context.Background(), &tasks)
	if _, err := inspect.Diagnose(ctx, []string{incidents + "stale-db.tar.zst"}, inspect.Options{}); err != nil {
		fmt.Println(err)
	}
	fmt.Println("some started:", tasks.started.Load() > 0, "still open:", tasks.open.Load())
	// Output: some started: true still open: 0
}

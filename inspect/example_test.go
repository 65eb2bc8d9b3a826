package inspect_test

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/inspect"
)

func ExampleDiagnose() {
	report, err := inspect.Diagnose(context.Background(), []string{"../fixtures/incidents/stale-db.tar.zst"}, inspect.Options{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("starts:", *report.Members[0].Starts)
	fmt.Println(report.Findings[0].Severity, report.Findings[0].ID)
	// Output:
	// starts: false
	// error db-behind-snapshot
}

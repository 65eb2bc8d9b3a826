package facts

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func TestSupplantedIsJudgedByTheLastJobThatStands(t *testing.T) {
	for name, c := range map[string]struct {
		jobs []Job
		want bool
	}{
		"the same cluster":        {[]Job{{Stands: true, Cluster: 7}}, false},
		"another cluster":         {[]Job{{Stands: true, Cluster: 8}}, true},
		"a journal without an ID": {[]Job{{Stands: true}}, false},
		"a later job":             {[]Job{{Stands: true, Cluster: 8}, {Stands: true, Cluster: 7}}, false},
		"a later job, undone":     {[]Job{{Stands: true, Cluster: 8}, {}}, true},
		"a later job, half done":  {[]Job{{Stands: true, Cluster: 8}, {Unfinished: true}}, false},
		"a db that is missing":    {[]Job{{Stands: true, Cluster: 7, Revision: 9}}, false},
	} {
		m := &Source{WAL: &WAL{Summary: wal.Summary{Cluster: 7}}, HostFacts: HostFacts{Jobs: c.jobs}}
		if got := m.Supplanted() != nil; got != c.want {
			t.Errorf("%s: supplanted is %v", name, got)
		}
	}
}

package restore_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/restore"
)

// FuzzPlan reads its input as a saved plan and as a cluster file. It applies neither, since they may name any folder.
func FuzzPlan(f *testing.F) {
	path := filepath.Join(f.TempDir(), "plan.json")
	_, err := restore.Cluster(f.Context(), restore.Options{
		Places: []restore.Place{{Dir: filepath.Join(f.TempDir(), "m1")}}, From: []string{fixtures.Archive("backups") + "#good.db"}, SavePlan: path,
	})
	fixtures.Must(f, err)
	seed, err := os.ReadFile(path)
	fixtures.Must(f, err)
	f.Add(seed)
	f.Add([]byte("from: [ssh://root@cp1:22/var/lib/etcd, b.db]\ntoken: t\nbump-revision: auto\nmembers:\n- &m {name: a, place: 'ssh://[::1]/d', wal-dir: /w, peer-urls: [http://a:1]}\n- {<<: *m, name: b}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		fixtures.Must(t, os.WriteFile(path, data, 0o600))
		fuzzing.Within(t, fuzzing.Base, len(data), func() {
			var opts restore.Options
			if saved, err := planfile.Load[restore.Options](path); err == nil {
				checkBinding(t, saved)
				opts = saved.Request
			} else if opts.ReadClusterFile(path) == nil && len(opts.Places) == 0 {
				t.Fatal("a cluster file with no place would restore this node's etcd")
			}
			for _, place := range opts.Places {
				if a, err := remote.Parse(place.Dir); err == nil && a.Login != "" && a.Login[0] == '-' {
					t.Fatalf("ssh would take the host of %q for an option", place.Dir)
				}
			}
		})
	})
}

// checkBinding fails if a plan that loads could be applied to other inputs, or with another result, than it records.
func checkBinding(t *testing.T, saved *planfile.File[restore.Options]) {
	otherHash, otherRevision := *saved.Data, *saved.Data
	otherHash.Hash++
	otherRevision.Revision++
	for _, result := range []*plan.Data{&otherHash, &otherRevision} {
		if !errs.IsRefusal(saved.Reviewed().CheckPlan(&plan.Plan{Data: result})) {
			t.Fatalf("a plan for %+v accepts the result %+v", saved.Data, result)
		}
	}
	for _, input := range saved.Inputs {
		first := slices.IndexFunc(saved.Inputs, func(in plan.Input) bool { return in.Name == input.Name }) // a name may repeat
		input.Fingerprint = "not " + saved.Inputs[first].Fingerprint
		if !errs.IsRefusal(saved.Reviewed().CheckInputs([]plan.Input{input})) {
			t.Fatalf("a plan does not notice that %s has changed", input.Name)
		}
	}
}

//go:build all

package scenarios

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

func TestAllKineClasses(t *testing.T) {
	t.Parallel()
	testKineClasses(t, func(t *testing.T, path string, want workload.Keys, renewed []string) {
		k := fixtures.StartKine(t, path)
		sameKeys(t, k.Served(), want, renewed...)
		k.Exercise()
	})
}

// objectsOf lists every object of some resources, with its UID and resource version.
func objectsOf(t *testing.T, k *fixtures.ControlPlane) []string {
	var list struct{ Items []json.RawMessage }
	fixtures.Must(t, json.Unmarshal([]byte(k.Kubectl("get namespaces,deployments,replicasets,pods,configmaps,serviceaccounts,events,clusterroles -A -o json")), &list))
	if len(list.Items) < 100 {
		t.Fatalf("only %d objects are listed", len(list.Items))
	}
	return xslices.Map(list.Items, func(item json.RawMessage) string { return string(item) })
}

func TestAllKineServesTheVanishedDeploymentAndMovesToEtcd(t *testing.T) {
	t.Parallel()
	v := newVanishing(t)
	original := fixtures.Tree(t, v.Path(kineAfter))
	v.ok("repair", kineAfter, "--with", kineBefore, "--apply")
	kine := fixtures.StartKine(t, v.Path(kineAfter))
	const recorded = "--service-cluster-ip-range=10.96.0.0/24" // with another, each API server adds an event
	api, name := fixtures.StartAPIServer(t, kine.URL, recorded), "deployment -n "+v.Object.Metadata.Namespace+" "+v.Object.Metadata.Name
	same(t, "the Deployment's UID", api.Kubectl("get "+name+" -o jsonpath={.metadata.uid}"), v.Object.Metadata.UID)
	api.Kubectl("scale " + name + " --replicas 5")
	want := objectsOf(t, api)
	v.expect(exitRefused, "undo", kineAfter, "--apply", "--accept-data-loss").says("kine has not been stopped")
	api.Stop()
	kine.Kill()

	v.diagnose("", kineAfter)
	v.ok("export", kineAfter, "--to", "out.db").says("Data lost: none")
	v.ok("restore", "m1", "--from", "out.db", "--initial-cluster", "m1="+fixtures.FreeURL(t), "--apply")
	etcd := fixtures.On(t, fixtures.V36, []string{v.Path("m1")}).Start()
	got := objectsOf(t, fixtures.StartAPIServer(t, etcd.Members[0].ClientURL, recorded))
	for i := range min(len(got), len(want)) {
		same(t, "an object from etcd", got[i], want[i])
	}
	same(t, "the number of objects from etcd", len(got), len(want))
	v.refuses("undo", kineAfter, "--apply").says("kine has run on")
	v.ok("undo", kineAfter, "--apply", "--accept-data-loss")
	v.ok("cleanup", kineAfter, "--apply")
	left, err := os.ReadDir(v.Path("after"))
	fixtures.Must(t, err)
	same(t, "the file, with no -wal of kine's beside it", fmt.Sprint(len(left), fixtures.Tree(t, v.Path(kineAfter))), fmt.Sprint(1, original))
}

// What real kine writes, through deletes, large values, compactions and kills, must read as it serves it and raise nothing.
func TestAllKineOwnFilesAreSound(t *testing.T) {
	t.Parallel()
	tool, random := in(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	path, at := filepath.Join(tool.dir, "state.db"), map[string]int64{}
	for round := range 4 {
		k := fixtures.StartKine(t, path)
		if round == 0 { // copies of a real cluster always share rows that never change
			k.Write("/steady", 0, clientv3.OpPut("/steady", "v"))
		}
		for i := range 400 {
			key := fmt.Sprint("/keys/", random.IntN(60))
			if at[key] != 0 && random.IntN(4) == 0 {
				k.Write(key, at[key], clientv3.OpDelete(key))
				at[key] = 0
				continue
			}
			at[key] = k.Write(key, at[key], clientv3.OpPut(key, strings.Repeat(fmt.Sprint(i%10), 1<<random.IntN(15))))
			if random.IntN(150) == 0 {
				_, err := k.Client.Compact(t.Context(), at[key])
				fixtures.Must(t, err)
			}
		}
		want := k.Served()
		k.Kill()
		args := []string{"diagnose", "state.db"}
		if round > 0 {
			args = append(args, "older/state.db")
		}
		for _, f := range decode[inspect.Report](tool.run(append(args, "-o", "json")...)).Findings {
			same(t, fmt.Sprintf("a finding on sound files, %+v", f), f.ID, "kine-compact-hazard")
		}
		got := workload.Keys{}
		for _, kv := range decode[struct{ Kvs []kineValue }](tool.ok("get", "state.db", "/", "--prefix", "-o", "json")).Kvs {
			got[kv.Key] = workload.Record{Sum: sha256.Sum256(kv.Value), Create: kv.Create, Mod: kv.Mod}
		}
		sameKeys(t, got, want)
		fixtures.Must(t, os.RemoveAll(filepath.Join(tool.dir, "older")))
		fixtures.CopyTo(t, filepath.Dir(fixtures.CopyKine(t, path)), filepath.Join(tool.dir, "older"))
	}
}

type kineValue struct {
	Key    string
	Value  []byte
	Create int64 `json:"create_revision"`
	Mod    int64 `json:"mod_revision"`
}

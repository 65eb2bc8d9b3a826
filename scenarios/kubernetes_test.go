package scenarios

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

type kubernetesTruth struct {
	Canaries  struct{ Secret, Name, Env string }
	Namespace struct {
		Name    string
		Keys    []string
		Objects map[string]json.RawMessage
	} `json:"deleted_namespace"`
	Reused struct {
		Claim string `json:"claim_key"`
		UIDs  []struct{ Cluster, Claim string }
	} `json:"reused_name"`
	Collected struct {
		Owner string `json:"live_owner_uid"`
		Keys  []string
	}
	WrongAPIVersion string `json:"wrong_api_version"`
}

const recordedKeys = "--encryption-config=encryption.yaml"

func kubernetesIncident(t *testing.T) (tool, kubernetesTruth) {
	t.Parallel()
	r := fixtures.Incident(t, "kubernetes")
	var truth kubernetesTruth
	fixtures.Truth(r, &truth)
	return in(t, r.Dir), truth
}

func lastDeletion(t testing.TB, r inspect.DeletionReport, key string) inspect.Deletion {
	t.Helper()
	for _, d := range slices.Backward(r.Deletions) {
		if d.Key == key {
			return d
		}
	}
	t.Fatalf("no deletion of %s among %d; notes: %q", key, len(r.Deletions), r.Notes)
	return inspect.Deletion{}
}

func TestDeletionsExplainsTheThreeLosses(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	before := fixtures.TreeWithTimes(t, filepath.Join(tool.dir, "m1"))
	for _, args := range [][]string{{recordedKeys}, nil} {
		r := decode[inspect.DeletionReport](tool.ok(append([]string{"deletions", "m1", "-o", "json"}, args...)...))
		namespace := lastDeletion(t, r, "/registry/namespaces/"+truth.Namespace.Name)
		for _, key := range truth.Namespace.Keys {
			if d := lastDeletion(t, r, key); d.Key != namespace.Key {
				same(t, "the cause for "+key, d.Cause, inspect.CauseNamespaceDeleted)
				same(t, "the cascade of "+key, d.Cascade, namespace.Cascade)
			}
		}
		claim := lastDeletion(t, r, truth.Reused.Claim)
		same(t, "the claim's cause", claim.Cause, inspect.CauseNameReused)
		same(t, "the claim's UID", *claim.UID, truth.Reused.UIDs[1].Claim)
		evidence := claim.Evidence[0]
		if !strings.Contains(evidence, truth.Reused.UIDs[0].Cluster) || !strings.Contains(evidence, truth.Reused.UIDs[1].Cluster) {
			t.Errorf("the evidence lacks the two UIDs: %s", evidence)
		}
		old := r.Deletions[slices.IndexFunc(r.Deletions, func(d inspect.Deletion) bool { return d.Key == truth.Reused.Claim })]
		same(t, "the cause for the claim that was rightly deleted", old.Cause, inspect.CauseDirect)
		controller, pod := lastDeletion(t, r, truth.Collected.Keys[0]), lastDeletion(t, r, truth.Collected.Keys[1])
		same(t, "the controller's cause", controller.Cause, inspect.CauseInvalidOwner)
		same(t, "the pod's cause", pod.Cause, inspect.CauseOwnerDeleted)
		same(t, "the pod's cascade", pod.Cascade, controller.Cascade)
		if when := r.Cascades[namespace.Cascade-1].Time; when.After == nil || when.Before == nil || !when.After.Before(*when.Before) {
			t.Errorf("no bracket in time: %v", when)
		}
	}
	tool.ok("deletions", "m1").
		says(truth.Collected.Owner, "an estimate", "undelete m1 --namespace "+truth.Namespace.Name, "restore m1 --at-revision")
	narrowed := decode[inspect.DeletionReport](tool.ok("deletions", "m1", "--prefix", truth.Reused.Claim, "-o", "json"))
	same(t, "deletions with a prefix", len(narrowed.Deletions), 2)
	same(t, "the source", fixtures.TreeWithTimes(t, filepath.Join(tool.dir, "m1")), before)
	evidence := finding(t, tool.diagnose("k8s-owner-reference", "m1", recordedKeys), "k8s-owner-reference").Evidence
	if len(evidence) != 1 || !strings.HasPrefix(evidence[0], truth.WrongAPIVersion) {
		t.Errorf("want only %s in %q", truth.WrongAPIVersion, evidence)
	}
}

func TestHistoryEqualsWhatTheAPIServerReturned(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	for key, raw := range truth.Namespace.Objects {
		want, err := kube.ParseFields(raw)
		fixtures.Must(t, err)
		h, err := kube.ParseFields([]byte(tool.ok("history", "m1", key, recordedKeys, "--show-secrets", "-o", "json").stdout))
		fixtures.Must(t, err)
		if !slices.ContainsFunc(h.Items("versions"), func(v kube.Fields) bool { return reflect.DeepEqual(v.Map("object"), want) }) {
			t.Errorf("no version of %s equals %s", key, raw)
		}
	}
	claim := "pvc" + strings.TrimPrefix(truth.Reused.Claim, "/registry/persistentvolumeclaims")
	h := decode[inspect.KeyHistory](tool.ok("history", "m1", claim, "-o", "json"))
	var story []string
	for _, v := range h.Versions {
		story = append(story, fmt.Sprint(*v.UID, " ", v.Deleted))
	}
	var want []string
	for _, uids := range truth.Reused.UIDs {
		want = append(want, uids.Claim+" false", uids.Claim+" false", uids.Claim+" true")
	}
	same(t, "the claim's versions", strings.Join(story, ", "), strings.Join(want, ", "))
	tool.ok("history", "m1", truth.Reused.Claim).says("+ metadata.deletionTimestamp", "found in db and wal")
	tool.expect(exitFailed, "history", "m1", "pod/none/none").says("no source holds any version")
}

func TestSecretsAreShownOnlyOnRequest(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	encoded := base64.StdEncoding.EncodeToString([]byte(truth.Canaries.Secret))
	for _, args := range [][]string{
		{"get", "m1", "secret/kept/" + truth.Canaries.Name},
		{"history", "m1", "secret/" + truth.Namespace.Name + "/" + truth.Canaries.Name},
	} {
		tool.ok(args...).says("aescbc:v1:key1", "--encryption-config")
		tool.ok(append(args, recordedKeys, "--show-secrets")...).says(encoded)
		for _, format := range []string{"text", "json"} {
			if o := tool.ok(append(args, recordedKeys, "-o", format)...).says("password", "--show-secrets"); strings.Contains(o.stdout, encoded) {
				t.Errorf("the secret shows in %s", o)
			}
		}
	}
}

func TestUndeleteANamespace(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	r := decode[undelete.Result](tool.ok("undelete", "m1", "--namespace", truth.Namespace.Name, "--to", "out", recordedKeys, "-o", "json"))
	var kinds []string
	for _, item := range r.Written {
		path := filepath.Join(tool.dir, item.File)
		info, err := os.Stat(path)
		fixtures.Must(t, err)
		same(t, "the mode of "+path, info.Mode(), 0o600)
		data, err := os.ReadFile(path)
		fixtures.Must(t, err)
		var f kube.Fields
		fixtures.Must(t, yaml.Unmarshal(data, &f))
		for _, field := range []string{"uid", "resourceVersion", "deletionTimestamp", "managedFields", "ownerReferences"} {
			if f.Map("metadata")[field] != nil || f["status"] != nil {
				t.Errorf("%s has a status or %s:\n%s", path, field, data)
			}
		}
		kinds = append(kinds, f.Text("kind"))
		if f.Text("kind") == "Secret" {
			same(t, "the secret", f.Text("data", "password"), base64.StdEncoding.EncodeToString([]byte(truth.Canaries.Secret)))
		}
	}
	same(t, "the manifests", strings.Join(kinds, " "), "Namespace LimitRange Secret ConfigMap Deployment")
	tool.refuses("undelete", "m1", "--namespace", truth.Namespace.Name, "--to", "out").says("not empty")
	tool.expect(exitFailed, "undelete", "m1", "--namespace", truth.Namespace.Name, "--to", "keyless").says("incomplete", "--encryption-config")
	tool.expect(exitFailed, "undelete", "m1", "--namespace", "kept", "--to", "none").says("nothing to bring back")
	tool.expect(exitUsage, "undelete", "m1", "--to", "none").says("one of --namespace")
	tool.expect(exitUsage, "undelete", "m1", "--namespace", "a", "--prefix", "b", "--to", "none")
	tool.ok("undelete", "m1", "--key", truth.Collected.Keys[0], "--to", "collected").
		says("owner reference is removed", truth.Collected.Keys[1])
}

func TestEncryptionConfigThatDoesNotFit(t *testing.T) {
	tool, _ := kubernetesIncident(t)
	good, err := os.ReadFile(filepath.Join(tool.dir, "encryption.yaml"))
	fixtures.Must(t, err)
	write := func(data []byte) string {
		fixtures.Must(t, os.WriteFile(filepath.Join(tool.dir, "other.yaml"), data, 0o600))
		return "--encryption-config=other.yaml"
	}
	at := bytes.Index(good, []byte(`"secret": "`)) + len(`"secret": "`)
	for want, config := range map[string][]byte{
		"aescbc:v1:key1: the key of that name":             slices.Concat(good[:at], []byte("AAAAAAAA"), good[at+8:]),
		"aescbc:v1:key1: the encryption config has no key": bytes.Replace(good, []byte("key1"), []byte("key2"), 1),
	} {
		f := finding(t, tool.diagnose("k8s-encryption-key k8s-owner-reference", "m1", write(config)), "k8s-encryption-key")
		if len(f.Evidence) != 1 || !strings.HasPrefix(f.Evidence[0], want) {
			t.Errorf("want only %q in %q", want, f.Evidence)
		}
	}
	tool.expect(exitFailed, "get", "m1", "ns/kept", write([]byte("kind: Pod"))).says("other.yaml", "not EncryptionConfiguration")
	tool.expect(exitFailed, "deletions", "m1", "--encryption-config=absent.yaml").says("absent.yaml", "no such file")
}

// TestKubernetesRules plants each fault in a store that a real API server wrote.
func TestKubernetesRules(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	const widgets = "/registry/db.example.com/cassandraclusters/kept/"
	deployment := tool.ok("get", "m1", "deploy/kept/web", "--raw").stdout
	o, err := new(kube.Keyring).Open([]byte("/registry/deployments/kept/web"), []byte(deployment))
	fixtures.Must(t, err)
	object := func(version, namespace, kind, name, uid string) string {
		refs := fmt.Sprintf(`[{"apiVersion":"apps/v1","kind":%q,"name":%q,"uid":%q}]`, kind, name, uid)
		return fmt.Sprintf(`{"apiVersion":"db.example.com/%s","kind":"CassandraCluster","metadata":{"name":"x","namespace":%q,"ownerReferences":%s}}`, version, namespace, refs)
	}
	uid := string(o.UID)
	length := strings.LastIndex(deployment, truth.Canaries.Env) - 1 // that of a variable's value, deep in the spec
	c := fixtures.On(t, fixtures.V36, []string{filepath.Join(tool.dir, "m1")}).Start()
	_, err = c.Client().Delete(t.Context(), truth.WrongAPIVersion)
	fixtures.Must(t, err)
	for _, test := range []struct{ value, id, says string }{
		{object("v1", "kept", "Deployment", "web", uid), "", ""},
		{object("v1", "kept", "StatefulSet", "web", uid), "k8s-owner-reference", "names apps/v1 StatefulSet"},
		{object("v1", "kept", "Deployment", "web", "other"), "k8s-owner-reference", "not that of the live Deployment web"},
		{object("v1", "kept", "Deployment", "web", ""), "k8s-owner-reference", "has no UID"},
		{object("v1", "kept", "Deployment", "none", "other"), "k8s-owner-reference", "does not exist"},
		{object("v1", "default", "Deployment", "web", uid), "k8s-owner-reference", "in namespace kept"},
		{object("v1alpha1", "kept", "Deployment", "web", uid), "k8s-stored-version", "stored as v1alpha1"},
		{deployment[:len(deployment)/2], "k8s-undecodable", "envelope is broken"},
		{deployment[:length] + "\x7f" + deployment[length+1:], "k8s-undecodable", "does not decode as a Deployment"},
		{`{"kind":`, "k8s-undecodable", "JSON does not decode"},
	} {
		_, err := c.Client().Put(t.Context(), widgets+"x", test.value)
		fixtures.Must(t, err)
		if r := tool.diagnose(test.id, c.Backup(), recordedKeys); test.id != "" && !strings.Contains(finding(t, r, test.id).Evidence[0], test.says) {
			t.Errorf("want %q in %+v", test.says, r.Findings)
		}
	}
	c.Kill() // the last fault is most likely in the WAL alone
	tool.diagnose("k8s-undecodable", "m1")
}

func TestNoControlCodeReachesTheTerminal(t *testing.T) {
	t.Parallel()
	const evil = `\u001b]0;x\u0007\u009b2J`
	c := fixtures.NewCluster(t, fixtures.V37, 1, 0).Start()
	key := "/registry/configmaps/a/\x1b[2J"
	for _, value := range []string{"\x1b[31m", "\x1b[32m", `{"apiVersion":"v1","kind":"` + evil + `","metadata":{"name":"` + evil + `","uid":"` + evil + `"}}`} {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0))
	}
	backup := c.Backup()
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/"))
	c.Stop()
	for _, args := range [][]string{
		{"get", backup, key},
		{"history", "m1", key},
		{"deletions", "m1"},
		{"undelete", "m1", "--prefix", "/", "--to", "out"},
		{"diff", "m1", "--from-revision", "2"},
		{"extract", "m1", "--all", "--at-revision", "2", "--to", "live"},
	} {
		if o := in(t, rootOf(c)).ok(args...).says(`\x1b`); strings.ContainsAny(o.stdout+o.stderr, "\x1b\a\u009b") {
			t.Errorf("a control code in %q", o.stdout+o.stderr)
		}
	}
}

func TestDeletionsFindsTheRequestAndItsAdviceIsExact(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "accidental-delete")
	var truth struct {
		Index    uint64 `json:"delete_index"`
		Revision int64  `json:"delete_revision"`
		Keys     int    `json:"deleted_keys"`
	}
	fixtures.Truth(r, &truth)
	tool := in(t, r.Dir)
	top := decode[inspect.DeletionReport](tool.ok("deletions", "m1", "-o", "json")).Cascades[0]
	same(t, "the deletion", fmt.Sprint(top.Cause, *top.Index, *top.LastRevision, top.Keys), fmt.Sprint(inspect.CauseRangeDelete, truth.Index, truth.Revision, truth.Keys))
	tool.ok(append(strings.Fields(top.Restore)[1:], "--apply")...)
	fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
}

func TestEncryptionConfigIsDiscovered(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	root := t.TempDir()
	manifests := filepath.Join(root, "etc/kubernetes/manifests")
	fixtures.Must(t, os.MkdirAll(manifests, 0o755))
	fixtures.CopyTo(t, filepath.Join(tool.dir, "m1"), filepath.Join(root, "srv/data"))
	fixtures.CopyTo(t, filepath.Join(tool.dir, "encryption.yaml"), filepath.Join(root, "srv/keys.yaml"))
	for name, flag := range map[string]string{
		"etcd": "--data-dir=/mnt/data", "kube-apiserver": "--encryption-provider-config=/mnt/keys.yaml",
	} {
		pod := fmt.Sprintf("{apiVersion: v1, kind: Pod, spec: {volumes: [{name: host, hostPath: {path: /srv}}], "+
			"containers: [{name: %[1]s, command: [%[1]s, %[2]q], volumeMounts: [{name: host, mountPath: /mnt}]}]}}", name, flag)
		fixtures.Must(t, os.WriteFile(filepath.Join(manifests, name+".yaml"), []byte(pod), 0o600))
	}
	for _, command := range []string{"get", "history"} {
		tool.ok(command, "secret/kept/"+truth.Canaries.Name, "--root", root, "--show-secrets").
			says(base64.StdEncoding.EncodeToString([]byte(truth.Canaries.Secret)))
	}
}

func TestMassDeleteThatOnlyAPurgedLogHolds(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 70, "--snapshot-count=100").Start().Write(200)
	backup := c.Backup()
	c.Write(30).CutSegment()
	before := c.Write(300).Ledger.Acknowledged()
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/app/"))
	revision := c.Ledger.Revision
	for i := range 5 {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/later", fmt.Sprint(i), 0))
	}
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	_, err := c.Client().Defragment(t.Context(), c.Members[0].ClientURL)
	fixtures.Must(t, err)
	c.Stop()
	fixtures.Remove(t, fixtures.Segments(t, c.Members[0].Dir)[0])
	r := decode[inspect.DeletionReport](in(t, rootOf(c)).ok("deletions", "m1", backup, "-o", "json"))
	top := r.Cascades[0]
	same(t, "the deletion", fmt.Sprint(top.Cause, *top.LastRevision), fmt.Sprint(inspect.CauseRangeDelete, revision))
	if top.Restore != "" || top.Undelete == "" || top.Keys < len(before)*8/10 {
		t.Errorf("want undelete for most of the %d keys, and no restore to a revision that is out of reach: %+v", len(before), top)
	}
	for _, d := range r.Deletions {
		if _, existed := before[d.Key]; d.Cascade == top.ID && !existed && !strings.Contains(fmt.Sprint(d.Evidence), "may have gone before") {
			t.Errorf("%s is said to have gone with the rest, and was gone already", d.Key)
		}
	}
}

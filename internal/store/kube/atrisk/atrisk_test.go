package atrisk

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// store reads objects, each given as "KEY APIVERSION KIND" and then more of its metadata, a bar, and its other fields.
// An object's UID is its name. The namespace "n" always exists.
func store(t *testing.T, lines ...string) *stock {
	t.Helper()
	objects := newStock()
	for _, line := range append(lines, "namespaces/n v1 Namespace") {
		head, body, _ := strings.Cut(line, "|")
		words := append(strings.SplitN(head, " ", 4), "", "")
		key := "/registry/" + words[0]
		value := []byte(words[1])
		if words[2] != "" {
			path, _ := kube.ParseKey(key)
			var err error
			value, err = yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %q, namespace: %q, uid: %[3]q, %[5]s}, %s}",
				words[1], words[2], path.Name, path.Namespace, words[3], body))
			if err != nil {
				t.Fatal(line, err)
			}
		}
		objects.take(read(nil, []byte(key), value))
	}
	return objects
}

// ownedBy takes each owner as "APIVERSION KIND NAME", with its UID after that if it is not the name.
func ownedBy(owners ...string) string {
	var refs []string
	for _, owner := range owners {
		w := strings.Fields(owner)
		refs = append(refs, fmt.Sprintf("{apiVersion: %s, kind: %s, name: %q, uid: %q}", w[0], w[1], w[2], w[len(w)-1]))
	}
	return " ownerReferences: [" + strings.Join(refs, ", ") + "],"
}

func brief(o *Outlook) string {
	var lines []string
	for _, r := range o.Risks {
		line := fmt.Sprint(r.Key, " ", r.Effect)
		for _, key := range r.Deletes {
			line += " -" + key
		}
		for _, key := range r.Destroys {
			line += " !" + key
		}
		lines = append(lines, line)
	}
	for _, u := range o.Unchecked {
		lines = append(lines, fmt.Sprint(u.Reason, " ", u.Keys))
	}
	return strings.ReplaceAll(strings.Join(lines, "; "), "/registry/", "")
}

const (
	terminating = " deletionTimestamp: '2026-01-01T00:00:00Z',"
	definition  = "apiextensions.k8s.io/customresourcedefinitions/octopi.sea.example apiextensions.k8s.io/v1 CustomResourceDefinition |" +
		"spec: {group: sea.example, scope: Namespaced, names: {kind: Octopus, plural: octopi}, versions: [{name: v1, served: true}]}"
)

func volume(policy, phase string) string {
	return "persistentvolumes/v v1 PersistentVolume |status: {phase: " + phase + "}, " +
		"spec: {claimRef: {namespace: 'n', name: c, uid: c}, persistentVolumeReclaimPolicy: " + policy + "}"
}

func TestWhatComesOfAStore(t *testing.T) {
	const (
		a, b       = "configmaps/n/a v1 ConfigMap", "configmaps/n/b v1 ConfigMap"
		lost, here = "v1 Secret lost", "v1 Namespace n"
		claim      = "persistentvolumeclaims/n/c v1 PersistentVolumeClaim"
	)
	for name, c := range map[string]struct {
		objects []string
		want    string
	}{
		"the collector goes down a chain": {
			[]string{a + ownedBy(lost), b + ownedBy("v1 ConfigMap a")},
			"secrets/n/lost objects-deleted -configmaps/n/a -configmaps/n/b",
		},
		"one live owner is enough": {[]string{a + ownedBy(lost, here)}, "secrets/n/lost degraded"},
		"a cycle keeps itself":     {[]string{a + ownedBy(lost, "v1 ConfigMap b"), b + ownedBy("v1 ConfigMap a")}, "secrets/n/lost degraded"},
		"the orphan finalizer ends a chain": {
			[]string{a + ownedBy(lost) + " finalizers: [orphan]", b + ownedBy("v1 ConfigMap a")},
			"secrets/n/lost objects-deleted -configmaps/n/a",
		},
		"the name is not enough":      {[]string{a, b + ownedBy("v1 ConfigMap a old")}, "configmaps/n/a objects-deleted -configmaps/n/b"},
		"no namespace to look in":     {[]string{"clusterroles/r rbac.authorization.k8s.io/v1 ClusterRole" + ownedBy(lost)}, ""},
		"events are ignored":          {[]string{"events/gone/e v1 Event" + ownedBy(lost)}, ""},
		"a beta may not be served":    {[]string{a + ownedBy("extensions/v1beta1 Deployment d")}, "owner-elsewhere [configmaps/n/a]"},
		"a version that is not there": {[]string{definition, a + ownedBy(lost, "sea.example/v2 Octopus o")}, "secrets/n/lost degraded"},
		"a custom owner": {
			[]string{definition, a + ownedBy("sea.example/v1 Octopus o")},
			"sea.example/octopi/n/o objects-deleted -configmaps/n/a",
		},
		"the collector waits for a definition": {
			[]string{"sea.example/octopi/n/p sea.example/v1 Octopus" + ownedBy(lost), a + ownedBy("sea.example/v1 Octopus o")},
			"sea.example/octopi/n/o deleted-once-defined; apiextensions.k8s.io/customresourcedefinitions/octopi.sea.example requests-fail; " +
				"secrets/n/lost degraded",
		},
		"another server's kind": {
			[]string{"apiregistration.k8s.io/apiservices/v1.sea.example apiregistration.k8s.io/v1 APIService", a + ownedBy("sea.example/v1 Octopus o")},
			"owner-elsewhere [configmaps/n/a]",
		},
		"an encrypted owner is there": {
			[]string{"secrets/n/s k8s:enc:aescbc:v1:one:x", a + ownedBy("v1 Secret s")},
			"encrypted [secrets/n/s]",
		},
		"a Deployment makes another ReplicaSet": {
			[]string{"deployments/n/web apps/v1 Deployment", "pods/n/p v1 Pod" + ownedBy("apps/v1 ReplicaSet web-5d")},
			"replicasets/n/web-5d remade -pods/n/p",
		},
		"a node takes its pods": {
			[]string{"pods/n/p v1 Pod |spec: {nodeName: x}", "leases/kube-node-lease/x coordination.k8s.io/v1 Lease" + ownedBy("v1 Node x")},
			"minions/x objects-deleted -leases/kube-node-lease/x -pods/n/p",
		},
		"a volume goes with its claim": {[]string{volume("Delete", "Bound")}, "persistentvolumeclaims/n/c volume-destroyed !persistentvolumes/v"},
		"unless it is retained":        {[]string{volume("Retain", "Bound")}, "persistentvolumeclaims/n/c degraded"},
		"or was released before":       {[]string{volume("Delete", "Released")}, ""},
		"and with its claim's owner": {
			[]string{volume("Delete", "Bound"), claim + ownedBy(lost)},
			"secrets/n/lost volume-destroyed -persistentvolumeclaims/n/c !persistentvolumes/v",
		},
		"a missing namespace deletes nothing": {[]string{"configmaps/gone/a v1 ConfigMap"}, "namespaces/gone requests-fail"},
		"a deletion goes on": {
			[]string{"namespaces/old v1 Namespace" + terminating, "configmaps/old/a v1 ConfigMap"},
			"namespaces/old deletion-resumes -configmaps/old/a",
		},
		"an old deletion meets new objects": {
			[]string{"namespaces/old v1 Namespace" + terminating, "configmaps/old/a v1 ConfigMap creationTimestamp: '2026-01-02T00:00:00Z'"},
			"namespaces/old objects-deleted -configmaps/old/a",
		},
		"what pods need": {
			[]string{`cronjobs/n/j batch/v1 CronJob |spec: {jobTemplate: {spec: {template: {spec: {serviceAccountName: sa, imagePullSecrets: [{name: pull}],
				volumes: [{secret: {secretName: s}}, {projected: {sources: [{configMap: {name: m}}]}}],
				initContainers: [{envFrom: [{secretRef: {name: all}}], env: [{valueFrom: {configMapKeyRef: {name: one}}}]}]}}}}}`},
			"configmaps/n/m pods-cannot-start; configmaps/n/one pods-cannot-start; secrets/n/all pods-cannot-start; " +
				"secrets/n/s pods-cannot-start; serviceaccounts/n/sa pods-cannot-start; secrets/n/pull degraded",
		},
		"what they do without": {
			[]string{
				`pods/default/p v1 Pod |spec: {serviceAccountName: default, priorityClassName: system-node-critical,
					volumes: [{secret: {secretName: s, optional: true}}, {configMap: {name: kube-root-ca.crt}}]}`,
				"pods/n/done v1 Pod |status: {phase: Succeeded}, spec: {volumes: [{secret: {secretName: s}}]}",
				"replicasets/n/old apps/v1 ReplicaSet |spec: {replicas: 0, template: {spec: {volumes: [{secret: {secretName: s}}]}}}",
			},
			"",
		},
		"a webhook that fails closed": {
			[]string{`validatingwebhookconfigurations/w admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration |webhooks: [
				{failurePolicy: Fail, clientConfig: {service: {namespace: 'n', name: closed}}},
				{failurePolicy: Ignore, clientConfig: {service: {namespace: 'n', name: open}}}]`},
			"services/specs/n/closed requests-fail",
		},
	} {
		if got := brief(assess(store(t, c.objects...))); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestOtherValuesUnderThePrefixAreNotKubernetes(t *testing.T) {
	if o := assess(store(t, "pods/a/b junk", "pods/a/c junk")); o != nil {
		t.Errorf("got %s", brief(o))
	}
}

package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// onObjects makes a rule's function out of one that reads the audit of the Kubernetes objects. A db that is known to
// be wrong says nothing of the cluster's objects.
func onObjects(run func(*Case, *kube.Health) *Problem) func(*Case) *Problem {
	return func(c *Case) *Problem {
		if c.Kubernetes == nil || c.Verdict().State.Wrong() {
			return nil
		}
		return run(c, c.Kubernetes)
	}
}

func describeFaults(f kube.BadObjects) []string {
	return firstOf(f.Count, xslices.Map(f.Some, kube.BadObject.String))
}

func describeTallies(tallies []kube.Tally) (lines []string, total int) {
	for _, t := range tallies {
		lines = append(lines, fmt.Sprintf("%s (%s, such as %s)", t.What, prose.Count(t.Count, "value"), t.Key))
		total += t.Count
	}
	return lines, total
}

var kubeRules = []Rule{{
	ID: "k8s-owner-reference", Kinds: everyKind,
	Doc: "A live Kubernetes object has an owner reference with the wrong apiVersion, kind, name or UID, with no UID, " +
		"or into another namespace. The garbage collector deletes an object whose owners it cannot find, " +
		"and stalls on a type that it cannot look up. It is `info` when the owner was deleted lately and the collector has " +
		"yet to catch up.",
	Logs: []string{"OwnerRefInvalidNamespace", "unable to get REST mapping for"},
	Fix:  "Correct or remove the reference before kube-controller-manager starts. `undelete` brings back what has been collected.",
	Run: onObjects(func(c *Case, h *kube.Health) *Problem {
		switch {
		case h.BadOwners.Count > 0:
			return &Problem{
				Severity: Warning,
				Summary:  "Owner references that lead nowhere are on " + prose.Count(h.BadOwners.Count, "Kubernetes object") + ".",
				Evidence: describeFaults(h.BadOwners),
				Risk:     "The garbage collector may delete objects whose owner references lead nowhere, and all that they own.",
				WayOut: advice.Do("Start the API server without kube-controller-manager, and correct each reference with kubectl edit. "+
					"To see one, and what is already gone:", c.command("get", h.BadOwners.Some[0].Key), c.command("deletions")),
			}
		case h.Collectable.Count > 0:
			return &Problem{
				Severity: Info,
				Summary: "The garbage collector has yet to delete " + prose.Count(h.Collectable.Count, "Kubernetes object") +
					" whose owner is gone.",
				Evidence: describeFaults(h.Collectable),
				WayOut:   advice.Do("To keep one, remove its owner reference before kube-controller-manager starts."),
			}
		}
		return nil
	}),
}, {
	ID: "k8s-encryption-key", Kinds: everyKind,
	Doc: "The encryption config, given with `--encryption-config` or discovered, lacks the key of some values or has another key " +
		"under its name. Without a config nothing is checked, and for KMS only the provider's name is. " +
		"A config discovered on OpenShift is not held to `/openshift.io`, which other API servers encrypt. " +
		"It is `info` for a backup or a copy of which its host's config opens nothing, since that may be another cluster's.",
	Logs: []string{"unable to transform key", "invalid padding on input", "no matching prefix found"},
	Fix:  "Put the old key back in the config. Without it the values are lost.",
	Run: onObjects(func(c *Case, h *kube.Health) *Problem {
		evidence, total := describeTallies(h.Locked)
		if total == 0 {
			return nil
		}
		if h.Guessed {
			return &Problem{
				Severity: Info,
				Summary: "Its " + prose.Count(total, "encrypted value") + " went unchecked: the encryption config of its host opens none, " +
					"so that may be another cluster's, or have newer keys.",
				Evidence: evidence,
				WayOut: advice.Do("Before you restore it, find the config that was in use when it was taken, and test that.",
					c.command("diagnose").With("--encryption-config", "OLD_CONFIG")),
			}
		}
		return &Problem{
			Severity:     Warning,
			Summary:      "The encryption config cannot decrypt " + prose.Count(total, "Kubernetes value") + ".",
			Evidence:     evidence,
			Consequences: []string{"an API server with this config fails every list of those resources"},
			Risk:         "Without their key, the encrypted values are lost.",
			WayOut: advice.Do("Find the old config, on another control-plane node or in a backup of /etc/kubernetes, and test it. "+
				"Then add its keys to the current one.", c.command("diagnose").With("--encryption-config", "OLD_CONFIG")),
		}
	}),
}, {
	ID: "k8s-undecodable", Kinds: everyKind,
	Doc: "A live value under a Kubernetes prefix is not sound protobuf, JSON or CBOR. " +
		"etcd is healthy, and the API server fails every list that meets the value.",
	Logs: []string{"proto: wrong wireType", "couldn't get version/kind; json parse error"},
	Fix:  "Put an earlier version back with etcdctl, or delete the key and lose the object.",
	Run: onObjects(func(c *Case, h *kube.Health) *Problem {
		if h.Undecodable.Count == 0 {
			return nil
		}
		return &Problem{
			Severity:     Warning,
			Summary:      "The API server cannot decode " + prose.Count(h.Undecodable.Count, "Kubernetes value") + ".",
			Evidence:     describeFaults(h.Undecodable),
			Consequences: []string{"the API server fails every list of those resources"},
			Risk:         "An object that does not decode is lost, unless an earlier version is at hand.",
			WayOut: advice.Do("Look for a good version. With --rev N --raw, history writes it out for etcdctl put.",
				c.command("history", h.Undecodable.Some[0].Key)),
		}
	}),
}, {
	ID: "k8s-stored-version", Kinds: everyKind,
	Doc:  "Custom objects are stored in a version that their CustomResourceDefinition no longer lists.",
	Logs: []string{"must appear in spec.versions", "request to convert CR from an invalid group/version"},
	Fix:  "List the version again, rewrite every object, and then drop it. Nothing is lost.",
	Run: onObjects(func(_ *Case, h *kube.Health) *Problem {
		evidence, total := describeTallies(h.Unlisted)
		if total == 0 {
			return nil
		}
		return &Problem{
			Severity:     Warning,
			Summary:      "A version that its definition has dropped is still in use by " + prose.Count(total, "custom object") + ".",
			Evidence:     evidence,
			Consequences: []string{"the API server fails every list of those resources"},
			WayOut: advice.Do("Add the version back to spec.versions, rewrite each object with kubectl replace, " +
				"and only then drop it from status.storedVersions and spec.versions."),
		}
	}),
}}

package undelete

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// clean takes out what the API server or a controller set, and would refuse or be misled by.
func (j *job) clean(c *candidate) {
	o, f := c.object, c.fields
	cleanMetadata(f)
	j.cleanOwners(c)
	spec, meta := f.Map("spec"), f.Map("metadata")
	switch {
	case o.Is("Namespace"):
		f.Drop("spec")
	case o.Is("Deployment"):
		meta.Map("annotations").Drop("deployment.kubernetes.io/revision")
	case o.Is("Service") && spec.Text("clusterIP") != "None" && spec.Text("clusterIP") != "":
		if j.KeepClusterIP {
			c.warnf("it asks for its old cluster IP, and the API server refuses it if that has been given out again")
			break
		}
		c.warnf("it gets a new cluster IP, since %s may have been given out again; --keep-cluster-ip keeps it", spec.Text("clusterIP"))
		spec.Drop("clusterIP", "clusterIPs")
	case o.Is("Pod"):
		spec.Drop("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers")
	case o.Is("Job") && spec["manualSelector"] != true:
		spec.Drop("selector")
		for _, labels := range []kube.Fields{meta.Map("labels"), spec.Map("template", "metadata", "labels")} {
			labels.Drop("controller-uid", "batch.kubernetes.io/controller-uid")
		}
	case o.Is("Secret") && f.Text("type") == "kubernetes.io/service-account-token":
		account := j.t.KeyOf("serviceaccounts", o.Namespace, o.Annotations["kubernetes.io/service-account.name"])
		if j.live {
			c.warnf("its token would die with its service account, so it is left for Kubernetes to issue")
		} else if j.t.Gone(account) != nil || j.recreated(account, o.Annotations[accountUID]) {
			c.warnf("its token died with its service account, so Kubernetes issues a new one")
		} else {
			break
		}
		meta.Map("annotations").Drop(accountUID)
		f.Drop("data")
	case o.Is("PersistentVolumeClaim"):
		j.rebind(c)
	case o.Is("PersistentVolume"):
		if j.live && spec.Text("claimRef", "uid") != "" {
			j.warnOfRelease(c)
		}
		release(spec)
	}
	for _, name := range []string{"annotations", "labels"} {
		if len(meta.Map(name)) == 0 {
			meta.Drop(name)
		}
	}
}

const (
	accountUID    = "kubernetes.io/service-account.uid"
	bindCompleted = "pv.kubernetes.io/bind-completed"
)

// recreated reports whether the live object at a key has another UID.
func (j *job) recreated(key, uid string) bool {
	o := j.t.Object(j.t.Live(key))
	return o != nil && string(o.UID) != uid
}

// addedFinalizers are those that Kubernetes adds by itself, and so are no part of what the object's author wrote.
var addedFinalizers = []string{
	"foregroundDeletion", "orphan", "batch.kubernetes.io/job-tracking", "customresourcecleanup.apiextensions.k8s.io",
}

func cleanMetadata(f kube.Fields) {
	meta := f.Map("metadata")
	f.Drop("status")
	meta.Drop("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink",
		"managedFields", "generateName")
	meta.Map("annotations").Drop(kube.LastApplied)
	finalizers, _ := meta["finalizers"].([]any)
	finalizers = slices.DeleteFunc(finalizers, func(name any) bool {
		text, _ := name.(string)
		return slices.Contains(addedFinalizers, text)
	})
	meta.Drop("finalizers")
	if len(finalizers) > 0 {
		meta.Set("finalizers", finalizers)
	}
}

// cleanOwners keeps only the references that the garbage collector can follow. An owner that is created again gets a
// new UID, so a reference to it would have the object deleted at once.
func (j *job) cleanOwners(c *candidate) {
	var kept []kube.Reference
	for _, ref := range c.object.OwnerReferences {
		switch owner := j.liveOwner(ref); {
		case j.live:
			c.warnf("its reference to its owner, a %s, is removed, since an owner that is created again has another UID", ref.Kind)
		case owner == nil:
			c.warnf("its reference to its owner, %s %s, is removed, since no live object has that UID", ref.Kind, ref.Name)
		case owner.Identity().Mismatch(ref, c.object.Namespace) != "":
			c.warnf("its owner reference is removed, since it %s", owner.Identity().Mismatch(ref, c.object.Namespace))
		default:
			kept = append(kept, ref)
		}
	}
	c.fields.Map("metadata").Drop("ownerReferences")
	if len(kept) > 0 {
		c.fields.Map("metadata").Set("ownerReferences", kept)
	}
}

// release keeps a volume reserved for its claim by name, without the UID of the claim that was deleted. The fields are
// emptied and not dropped, so that kubectl apply clears them on a volume that still exists.
func release(spec kube.Fields) {
	spec.Map("claimRef").Set("uid", "")
	spec.Map("claimRef").Set("resourceVersion", "")
}

// warnOfRelease is for a volume that was bound in the sources. Its claim may still be there, or both may have gone.
func (j *job) warnOfRelease(volume *candidate) {
	claim := volume.fields.Map("spec", "claimRef")
	if j.t.KeyOf("persistentvolumeclaims", claim.Text("namespace"), claim.Text("name")) != "" {
		volume.claim = kube.Path{Namespace: claim.Text("namespace"), Name: claim.Text("name")}
		volume.warnf("its manifest frees it for a new claim of the same name; if the old claim still exists, that is Lost until " +
			"the kubectl annotate command has run")
	}
	if policy := volume.fields.Text("spec", "persistentVolumeReclaimPolicy"); policy != "Retain" {
		volume.warnf("its reclaim policy is %s, so if its claim has been deleted, the DATA IS MOST LIKELY GONE; "+
			"for a new, empty volume, remove this file, and volumeName from the claim's", policy)
	}
}

// rebind lets a claim find the volume that it had, and adds that volume to the manifests if it needs a change.
func (j *job) rebind(c *candidate) {
	spec, annotations := c.fields.Map("spec"), c.fields.Map("metadata", "annotations")
	annotations.Drop(bindCompleted, "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node",
		"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner")
	name := spec.Text("volumeName")
	if name == "" {
		return
	}
	key := j.t.KeyOf("persistentvolumes", "", name)
	version, gone := j.t.Live(key), j.t.Gone(key)
	if j.live {
		gone = nil // a volume that is terminating has yet to lose its data
	}
	if gone != nil && gone.Deleted {
		if life := j.t.Life(gone); len(life) > 0 {
			version = life[len(life)-1]
		}
	}
	volume := &candidate{Item: Item{Key: key}, object: j.t.Object(version), version: version}
	if volume.object != nil {
		volume.fields, _ = volume.object.Fields() // nil is dealt with below
	}
	claim, policy := volume.fields.Map("spec", "claimRef"), volume.fields.Text("spec", "persistentVolumeReclaimPolicy")
	switch {
	case volume.fields == nil:
		c.warnf("its volume, %s, cannot be read from the sources; the claim stays Pending until that exists and is free", name)
	case gone != nil && policy != "Retain":
		spec.Drop("volumeName")
		c.warnf("its volume, %s, was deleted under the reclaim policy %s, so the DATA IS MOST LIKELY GONE; "+
			"the claim asks for a new, empty volume", name, policy)
	case claim != nil && (claim.Text("name") != c.object.Name || claim.Text("namespace") != c.object.Namespace):
		c.warnf("its volume, %s, now belongs to the claim %s/%s; this one stays Pending", name, claim.Text("namespace"), claim.Text("name"))
	case gone != nil, j.live:
		j.choose(key, gone)
	case claim.Text("uid") != "" && j.chosen[key] == nil:
		volume.Revision = jsonout.If(version.Revision != 0, version.Revision)
		volume.warnf("this volume still exists; its manifest frees it from the deleted claim, for the new one")
		if policy != "Retain" {
			volume.warnf("its reclaim policy is %s, so its data may be gone already", policy)
		}
		cleanMetadata(volume.fields)
		release(volume.fields.Map("spec"))
		j.chosen[key], j.manifests = volume, append(j.manifests, volume)
	}
}

package atrisk

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Summary says how much is missing, and what the cluster will delete.
func (o *Outlook) Summary() string {
	missing := o.Gather(func(r Risk) []string {
		if r.State == Terminating || r.State == Outlived {
			return nil
		}
		return []string{r.Key}
	})
	summary := fmt.Sprintf("No object of the %d checked refers to one that is missing. One that nothing refers to may be.", o.Checked)
	if len(missing) > 0 {
		summary = fmt.Sprintf("The result lacks %s that others refer to: %s.", prose.Count(len(missing), "object"), tally(missing))
	}
	var harm []string
	if keys := o.Gather(func(r Risk) []string { return r.Destroys }); len(keys) > 0 {
		harm = append(harm, "DESTROY the data of "+prose.Count(len(keys), "volume"))
	}
	if keys := o.Gather(func(r Risk) []string { return r.Deletes }); len(keys) > 0 {
		harm = append(harm, "delete "+prose.Count(len(keys), "object"))
	}
	if harm != nil {
		summary += " On starting, the cluster will " + prose.List(harm, 2) + "."
	}
	return summary
}

var stateWords = map[State]string{
	Missing:     "is missing",
	Replaced:    "has another UID than the one referred to",
	Terminating: "was being deleted, and that will go on",
	Outlived:    "is an old version that was being deleted, and holds objects from after that",
}

// useWords has no sentence for a use that only leads to deletions, since those are counted.
var useWords = map[Use]string{
	AsUndefinedOwner: "Its kind has no definition. Once it has one, the garbage collector deletes what has no other owner",
	AsVolume:         "Its claim will be marked Lost, and pods cannot mount it",
	AsNamespace:      "Nothing in it can be created or changed",
	AsDefinition:     "Its objects are kept, but not served until it is created again",
	AsWebhook:        "The API server will refuse the requests that go to its webhook",
	AsAPI:            "The API that it serves will be down",
	AsPodInput:       "Pods that need it cannot start",
	AsPullSecret:     "Images that need it cannot be pulled",
	AsRoute:          "An Ingress needs it",
	AsRole:           "Its bindings grant nothing",
}

// Why says what is wrong, and what will come of it.
func (r Risk) Why() string {
	sentences := []string{r.Name + " " + stateWords[r.State]}
	if len(r.Destroys) > 0 {
		sentences = append(sentences, "The reclaim policy will DESTROY the data of "+volumes(r.Destroys))
	}
	switch {
	case r.Effect == Remade:
		sentences = append(sentences, "Its controller makes what it needs, and its pods are replaced")
	case len(r.Deletes) > 0:
		sentences = append(sentences, "The cluster will delete "+tally(r.Deletes))
	case slices.Contains(r.Uses, AsOwner):
		sentences = append(sentences, "It is named as an owner, but nothing more is deleted for that")
	}
	if len(r.Releases) > 0 {
		sentences = append(sentences, "The data of "+volumes(r.Releases)+" is kept, but no claim can bind to it until its claimRef is cleared")
	}
	for _, use := range r.Uses {
		if useWords[use] != "" {
			sentences = append(sentences, useWords[use])
		}
	}
	return strings.Join(sentences, ". ")
}

func (u Unchecked) String() string {
	const unforeseen = ". The cluster may delete more than is listed"
	switch objects := tally(u.Keys); u.Reason {
	case Encrypted:
		return objects + ", since each is encrypted; " + string(u.Lock) + unforeseen
	case Undecodable:
		return objects + ", since each fails to decode" + unforeseen
	default:
		return objects + ", since each has an owner that this store cannot speak for" + unforeseen
	}
}

func volumes(keys []string) string {
	names := prose.List(xslices.Map(keys, func(key string) string { return key[strings.LastIndexByte(key, '/')+1:] }), 3)
	if len(keys) == 1 {
		return "PersistentVolume " + names
	}
	return "the PersistentVolumes " + names
}

// tally counts keys by resource, with the largest first.
func tally(keys []string) string {
	counts := map[string]int{}
	for _, key := range keys {
		path, _ := kube.ParseKey(key)
		counts[path.Type()]++
	}
	order := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	const named = 6
	items := xslices.Map(order, func(resource string) string { return fmt.Sprintf("%s (%d)", resource, counts[resource]) })
	if len(items) > named {
		items = append(items[:named], prose.Count(len(items)-named, "other kind"))
	}
	return prose.List(items, named+1)
}

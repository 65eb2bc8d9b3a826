package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// skimSeeds are objects with every part that a skim steps over.
func skimSeeds(t testing.TB) [][]byte {
	now := metav1.NewTime(time.Unix(1_700_000_000, 0))
	meta := metav1.ObjectMeta{
		Name: "web", Namespace: "shop", UID: "u1", CreationTimestamp: now, DeletionTimestamp: &now, Labels: map[string]string{"a": "b"}, Annotations: map[string]string{"c": "d\n<"},
		OwnerReferences: []Reference{{APIVersion: "v1", Kind: "K", Name: "n", UID: "u2", Controller: new(true)}, {UID: "u3", BlockOwnerDeletion: new(false)}},
		GenerateName:    "w", SelfLink: "/w", ResourceVersion: "7", Generation: 922337203685477580, DeletionGracePeriodSeconds: new(int64(0)), Finalizers: []string{"orphan"},
		ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "m", Time: &now, FieldsV1: metav1.NewFieldsV1(`{"f:a":{}}`)}},
	}
	encoded, err := json.Marshal(meta)
	if err != nil {
		t.Fatal(err)
	}
	return [][]byte{
		store(t, "v1", "ConfigMap", &corev1.ConfigMap{ObjectMeta: meta}),
		fmt.Appendf(nil, `{"apiVersion":"a.io/v1","kind":"W","metadata":%s, "spec":{"x":[-0.5e+3,10E2,true,false,null,"\u00e9\\",{},[]]}}`+"\n", encoded),
		[]byte(`{"apiVersion":"v1","KIND":"A","\u006bind":"B","` + "\u212aind" + `":"C","Metadata":{"name":"x"},"metadata":{"labels":null,"Labels":{"a":"1"}}}`),
		[]byte(`{"apiVersion":"v1","kind":"A","metadata":{"name":"x","ownerReferences":[{"name":"a"}]},"metadata":{"uid":"y","ownerReferences":[{"uid":"b"}]}}`),
		[]byte(`{"apiVersion":"v1","kind":"A","metadata":{"managedFields":[{"time":"2026-01-02T03:04:05Z"},{"time":"2026-01-02T03:04:03+01:00"}]}}`),
		store(t, "v1", "Pod", &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: now, ManagedFields: meta.ManagedFields}, Spec: corev1.PodSpec{
			Priority: new(int32(-1)), Hostname: strings.Repeat("h", 130), Containers: []corev1.Container{{Name: "c", Env: []corev1.EnvVar{{Name: "e"}}}},
		}}),
		[]byte(`{"apiVersion":"v1","kind":"A","spec":{"long-enough-name":"and a long value","b":["c", {"d" : "e"} ,"f\\"],"g":"h"},"status":"x"}`),
		store(t, "v1", "PodList", &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "c", ShardInfo: &metav1.ShardInfo{Selector: "s"}}}),
	}
}

// skimsAlike fails if a skim passes a value that the decoder refuses, or reads otherwise.
func skimsAlike(t *testing.T, stored []byte) {
	var skimmed head
	if !skimmed.skim(stored) {
		return
	}
	o, err := decode(stored, "")
	if err == nil {
		err = o.Check()
	}
	if err != nil {
		t.Fatalf("%q skims as %+v, but %v", stored, skimmed, err)
	}
	if whole := o.head(); whole.String() != skimmed.String() {
		t.Fatalf("%q\ndecodes as %s\nand skims as %s", stored, whole, skimmed)
	}
	key, ring := []byte("/registry/a/b"), new(Keyring)
	if outline, _ := ring.Outline(key, stored); outlineOf(outline) != outlineOf(o) || !ring.Stamp(key, stored).Equal(o.Stamp()) {
		t.Fatalf("%q\ndecodes as %v at %v\nand has the outline %v at %v", stored, outlineOf(o), o.Stamp(), outlineOf(outline), ring.Stamp(key, stored))
	}
}

func outlineOf(o *Object) [4]any {
	deleted := cmp.Or(o.DeletionTimestamp, &metav1.Time{})
	return [4]any{o.head().String(), o.CreationTimestamp.UTC(), deleted.UTC(), slices.Contains(o.Finalizers, metav1.FinalizerOrphanDependents)}
}

func (h head) String() string {
	return fmt.Sprintf("%q %q %q %v", h.label, h.namespace, h.refs, h.terminating)
}

func TestASkimJudgesEveryChangedByteAsTheDecoderDoes(t *testing.T) {
	for _, seed := range skimSeeds(t) {
		for at := range seed {
			skimsAlike(t, seed[:at])
			skimsAlike(t, slices.Delete(slices.Clone(seed), at, at+1))
			changed := slices.Clone(seed)
			for b := range 256 {
				changed[at] = byte(b)
				skimsAlike(t, changed)
			}
		}
	}
	skimsAlike(t, []byte(`{"apiVersion":"v1","kind":"A","spec":`+strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)+"}"))
}

func TestASkimPassesWhatTheAPIServerWrites(t *testing.T) {
	for _, seed := range skimSeeds(t)[:2] {
		var h head
		ok := h.skim(seed)
		if want := `"web" "u1"} "shop" [{"v1" "K" "n" "u2"} {"" "" "" "u3"}] true`; !ok || !strings.HasSuffix(h.String(), want) {
			t.Errorf("%q skims as %s, %v", seed, h, ok)
		}
	}
}

func TestASkimAllocatesNothing(t *testing.T) {
	for _, seed := range skimSeeds(t)[:2] {
		var h head
		if n := testing.AllocsPerRun(10, func() { h.skim(seed) }); n > 0 {
			t.Errorf("%v allocations for %q", n, seed)
		}
	}
}

func FuzzSkim(f *testing.F) {
	for _, seed := range skimSeeds(f) {
		f.Add(seed)
	}
	f.Fuzz(skimsAlike)
}

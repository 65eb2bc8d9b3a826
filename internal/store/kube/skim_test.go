package kube

import (
	"encoding/json"
	"fmt"
	"reflect"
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
		GenerateName:    "w", SelfLink: "/w", ResourceVersion: "7", Generation: 922337203685477580, DeletionGracePeriodSeconds: new(int64(0)), Finalizers: []string{"f"},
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
		store(t, "v1", "PodList", &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "c", ShardInfo: &metav1.ShardInfo{Selector: "s"}}}),
	}
}

// skimsAlike fails if a skim passes a value that the decoder refuses, or reads otherwise.
func skimsAlike(t *testing.T, stored []byte) {
	skimmed, ok := skim(stored)
	if !ok {
		return
	}
	o, err := decode(stored, "")
	if err == nil {
		err = o.Check()
	}
	if err != nil {
		t.Fatalf("%q skims as %+v, but %v", stored, skimmed, err)
	}
	whole := o.head()
	for _, h := range []*head{&whole, &skimmed} {
		h.refs = append([]Reference{}, h.refs...)
		for i := range h.refs {
			h.refs[i].Controller, h.refs[i].BlockOwnerDeletion = nil, nil // an audit does not look at these
		}
	}
	if !reflect.DeepEqual(whole, skimmed) {
		t.Fatalf("%q\ndecodes as %+v\nand skims as %+v", stored, whole, skimmed)
	}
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
		if h, ok := skim(seed); !ok || h.Name != "web" || h.Namespace != "shop" || h.uid != "u1" || !h.terminating || len(h.refs) != 2 || h.refs[1].UID != "u3" {
			t.Errorf("%q skims as %+v, %v", seed, h, ok)
		}
	}
}

func FuzzSkim(f *testing.F) {
	for _, seed := range skimSeeds(f) {
		f.Add(seed)
	}
	f.Fuzz(skimsAlike)
}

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

// skimSeeds are objects with every part that a skim leaves out.
func skimSeeds(t testing.TB) [][]byte {
	now := metav1.NewTime(time.Unix(1_700_000_000, 0))
	meta := metav1.ObjectMeta{
		Name: "web", Namespace: "shop", UID: "u1", CreationTimestamp: now, DeletionTimestamp: &now, Labels: map[string]string{"a": "b"}, Annotations: map[string]string{"c": "d\n<"},
		OwnerReferences: []Reference{{APIVersion: "v1", Kind: "K", Name: "n", UID: "u2"}},
		ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: "m", Time: &now, FieldsV1: metav1.NewFieldsV1(`{"f:a":{}}`)}},
	}
	encoded, err := json.Marshal(meta)
	if err != nil {
		t.Fatal(err)
	}
	return [][]byte{
		store(t, "v1", "ConfigMap", &corev1.ConfigMap{ObjectMeta: meta}),
		fmt.Appendf(nil, `{"apiVersion":"a.io/v1","kind":"W","metadata":%s, "spec":{"x":[-0.5e+3,10E2,true,false,null,"\u00e9\\",{},[]]}}`+"\n", encoded),
		[]byte(`{"apiVersion":"v1","KIND":"A","\u006bind":"B","` + "\u212aind" + `":"C","Metadata":{"name":"x"},"metadata":{"labels":null,"Labels":{"a":"1"}}}`),
	}
}

func skimsAlike(t *testing.T, stored []byte) {
	key := []byte("/registry/things/shop/web")
	whole, err := none.Open(key, stored)
	skimmed, skimErr := none.open(key, stored, true)
	for _, o := range []*Object{whole, skimmed} {
		if o != nil {
			o.Labels, o.Annotations, o.ManagedFields, o.CreationTimestamp = nil, nil, nil, metav1.Time{}
		}
	}
	if fmt.Sprint(err) != fmt.Sprint(skimErr) || !reflect.DeepEqual(whole, skimmed) {
		t.Fatalf("%q\ndecodes as %+v, %v\nand skims as %+v, %v", stored, whole, err, skimmed, skimErr)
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

func TestASkimLeavesTheBulkOut(t *testing.T) {
	for _, seed := range skimSeeds(t)[:2] {
		o, err := none.open([]byte("/registry/things/shop/web"), seed, true)
		if err != nil || o.Labels != nil || o.Annotations != nil || o.ManagedFields != nil {
			t.Errorf("%q skims as %+v, %v", seed, o, err)
		}
	}
}

func FuzzSkim(f *testing.F) {
	for _, seed := range skimSeeds(f) {
		f.Add(seed)
	}
	f.Fuzz(skimsAlike)
}

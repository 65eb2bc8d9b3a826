package kube

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"reflect"
	"testing"
)

func TestAProblemIsASentenceInJSONAndFieldsBetweenHosts(t *testing.T) {
	ref := Reference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "u1"}
	owner := Identity{"v1", "Service", "shop", "api"}
	of := func(kind ProblemKind) Problem { return *referenceProblem(kind, ref, owner) }
	opening := func(value string) Problem {
		_, err := (*Keyring)(nil).Open([]byte("/registry/pods/shop/web"), []byte(value))
		return problemOf(err)
	}
	const subject = "its owner reference "
	for want, p := range map[string]Problem{
		"it is not a Kubernetes object in protobuf, JSON or CBOR": opening("junk"),
		"its encryption prefix is cut short":                      opening("k8s:enc:aescbc"),
		"its protobuf envelope is broken":                         opening("k8s\x00\xff"),
		"its JSON does not decode: unexpected end of JSON input":  opening("{"),

		"aescbc:v1:k1: the encryption config has no key of that name": {Kind: KeyNotListed, Seal: parseSeal("aescbc:v1:k1")},
		"a.b: stored as v1, while its definition lists only v2, v3": {
			Kind: UnlistedVersion, Definition: "a.b", Stored: "v1", Listed: []string{"v2", "v3"},
		},

		subject + "names apps/v1 Deployment, but its UID is that of the v1 Service api":               of(OwnerOfOtherType),
		subject + "points to Service api in namespace shop, where only objects of that namespace may": of(OwnerInOtherNamespace),
		subject + "names Deployment web, but its UID is that of api":                                  of(OwnerOfOtherName),
		subject + "names apps/v1, which is not a version in which Deployment is served":               of(OwnerVersionNotServed),
		subject + "to Deployment web has no UID":                                                      of(OwnerWithoutUID),
		subject + "names Deployment web, which was deleted lately":                                    of(OwnerDeleted),
		subject + "has the UID u1, which is not that of the live Deployment web":                      of(OwnerReplaced),
		subject + "names Deployment web (UID u1), which does not exist":                               of(OwnerMissing),
	} {
		var read, received BadObject
		data, err := json.Marshal(BadObject{"k", p})
		if err != nil || string(data) != `{"key":"k","what":"`+want+`"}` {
			t.Errorf("got %s, %v, want %q", data, err, want)
		}
		if err := json.Unmarshal(data, &read); err != nil || read.What.String() != want {
			t.Errorf("read back %q, %v, want %q", read.What, err, want)
		}
		var wire bytes.Buffer
		if err := gob.NewEncoder(&wire).Encode(BadObject{"k", p}); err != nil {
			t.Fatal(err)
		}
		if err := gob.NewDecoder(&wire).Decode(&received); err != nil || !reflect.DeepEqual(received.What, p) {
			t.Errorf("received %#v, %v, want %#v", received.What, err, p)
		}
	}
}

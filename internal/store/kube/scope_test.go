package kube

import (
	"slices"
	"strings"
	"testing"
)

func TestKindsAreTakenAsKubectlTakesThem(t *testing.T) {
	keys := []string{
		"/registry/services/specs/n/a", "/registry/serving.knative.dev/services/n/a", "/registry/networkpolicies/n/a", "/registry/ingress/n/a",
		"/registry/deployments/n/a", "/registry/zoo.example.com/mice/n/a", "/registry/a.example.com/jobs/n/a", "/registry/b.example.com/jobs/n/a",
	}
	definitions := func() []Definition {
		return []Definition{{Group: "zoo.example.com", Plural: "mice", Aliases: []string{"mouse", "ms"}}}
	}
	for kinds, want := range map[string]string{
		"Service svc services service.v1":                        keys[0],
		"service.serving.knative.dev":                            keys[1],
		"NetworkPolicy netpol":                                   keys[2],
		"Ingress ing ingresses.networking.k8s.io":                keys[3],
		"deploy Deployment.apps deployments.v1.apps":             keys[4],
		"Mouse mice ms mouse.zoo.example.com ms.zoo.example.com": keys[5],
		"job.b.example.com":                                      keys[7],
		"Secret mouse.other.example.com":                         "",
	} {
		for kind := range strings.FieldsSeq(kinds) {
			fits, unmatched, err := Scope{Kinds: []string{kind}}.Filter(keys, definitions)
			if err != nil {
				t.Fatal(err)
			}
			got := strings.Join(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !fits(key) }), " ")
			if got != want || (unmatched != nil) != (want == "") {
				t.Errorf("%s takes %q, and leaves %q unmatched; want %q", kind, got, unmatched, want)
			}
		}
	}
	if _, _, err := (Scope{Kinds: []string{"job"}}).Filter(keys, definitions); err == nil {
		t.Error("a kind that two groups have is not an error")
	}
}

func TestFolder(t *testing.T) {
	for key, want := range map[string]string{"/a/b/c/d": "/a/b/", "/a/b": "/a/", "a/b": "a/", "a": "", "//": "//"} {
		if got := Folder(key); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Fields is an object of any kind, as JSON has it. Numbers are json.Number, so that none is rounded.
type Fields map[string]any

// Fields decodes the whole object into the form that the API server serves. Each call returns a new copy.
func (o *Object) Fields() (Fields, error) {
	data, err := o.asJSON()
	if err != nil {
		return nil, fmt.Errorf("it does not decode as a %s: %w", o.Kind, err)
	}
	f, err := ParseFields(data)
	if err != nil {
		return nil, err
	}
	f["apiVersion"], f["kind"] = o.APIVersion, o.Kind
	if o.APIVersion == "apiextensions.k8s.io/v1beta1" {
		upgradeDefinition(f)
	}
	return f, nil
}

// Message is a pointer to one of the types of k8s.io/api.
type Message interface{ Unmarshal([]byte) error }

// Into decodes the whole object into its Go type.
func (o *Object) Into(typed Message) error {
	if o.Format == Protobuf {
		return typed.Unmarshal(o.body)
	}
	return json.Unmarshal(o.body, typed)
}

// ParseFields reads a JSON object.
func ParseFields(data []byte) (f Fields, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&f)
	return f, err
}

func (o *Object) asJSON() ([]byte, error) {
	if o.Format != Protobuf {
		return o.body, nil
	}
	if t := goType(o.APIVersion, o.Kind); t != nil {
		if message, ok := reflect.New(t).Interface().(Message); ok {
			if err := message.Unmarshal(o.body); err != nil {
				return nil, err
			}
			return json.Marshal(message)
		}
	}
	return json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: o.ObjectMeta})
}

// Map returns the object at a path, or nil. It is not a copy.
func (f Fields) Map(path ...string) Fields {
	for _, name := range path {
		f, _ = f[name].(map[string]any)
	}
	return f
}

// Text returns the string at a path, or "".
func (f Fields) Text(path ...string) string {
	s, _ := f.Map(path[:len(path)-1]...)[path[len(path)-1]].(string)
	return s
}

// Items returns the objects in a list.
func (f Fields) Items(name string) []Fields {
	var items []Fields
	list, _ := f[name].([]any)
	for _, item := range list {
		if m, ok := item.(map[string]any); ok {
			items = append(items, m)
		}
	}
	return items
}

// Drop removes fields.
func (f Fields) Drop(names ...string) {
	for _, name := range names {
		delete(f, name)
	}
}

// Set sets a field, unless the object itself is missing.
func (f Fields) Set(name string, value any) {
	if f != nil {
		f[name] = value
	}
}

// YAML prints the object as kubectl does.
func (f Fields) YAML() ([]byte, error) {
	data, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	// The converter reads JSON as YAML, which refuses or folds some characters that JSON leaves bare.
	var escaped []byte
	for _, r := range string(data) {
		control, byteOrderMark, nonCharacter := r >= 0x7f && r <= 0x9f, r == 0xfeff, r == 0xfffe || r == 0xffff
		if control || byteOrderMark || nonCharacter {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return yaml.JSONToYAML(escaped)
}

// LastApplied is the annotation in which kubectl keeps a copy of the manifest, a Secret's data included.
const LastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Hidden stands in for secret data.
const Hidden = "(hidden)"

// IsSecret reports whether the value at a key may hold a Secret's data. o is nil if the value does not decode.
func IsSecret(key string, o *Object) bool {
	return o != nil && o.Is("Secret") || IsKey(key) && strings.HasPrefix(strings.SplitN(key, "/", 3)[2], "secrets/")
}

// HideSecrets blanks a Secret's values, and the annotations that repeat them.
func (f Fields) HideSecrets() {
	for _, values := range []Fields{f.Map("data"), f.Map("stringData")} {
		for name := range values {
			values[name] = Hidden
		}
	}
	annotations := f.Map("metadata", "annotations")
	for name := range annotations {
		// Deployment tools keep copies of the manifest under names of their own, so only known ones are shown.
		if !strings.HasPrefix(name, "kubernetes.io/service-account.") {
			annotations[name] = Hidden
		}
	}
}

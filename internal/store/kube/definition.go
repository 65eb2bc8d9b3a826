package kube

import (
	"slices"
	"strings"
)

// upgradeDefinition turns a CustomResourceDefinition from v1beta1, in which every API server stores it and which none
// since 1.22 serves, into v1.
func upgradeDefinition(f Fields) {
	f["apiVersion"] = "apiextensions.k8s.io/v1"
	spec := f.Map("spec")
	if len(spec.Items("versions")) == 0 {
		spec.Set("versions", []any{map[string]any{"name": spec.Text("version"), "served": true, "storage": true}})
	}
	shared := map[string]string{
		"validation": "schema", "subresources": "subresources",
		"additionalPrinterColumns": "additionalPrinterColumns", "selectableFields": "selectableFields",
	}
	for old, name := range shared {
		for _, version := range spec.Items("versions") {
			if spec[old] != nil && version[name] == nil {
				version[name] = spec[old]
			}
		}
		spec.Drop(old)
	}
	for _, version := range spec.Items("versions") {
		for _, column := range version.Items("additionalPrinterColumns") {
			move(column, "JSONPath", column, "jsonPath")
		}
	}
	if spec.Drop("version"); spec["preserveUnknownFields"] == false {
		spec.Drop("preserveUnknownFields")
	}
	conversion, webhook := spec.Map("conversion"), map[string]any{}
	move(conversion, "webhookClientConfig", webhook, "clientConfig")
	move(conversion, "conversionReviewVersions", webhook, "conversionReviewVersions")
	if len(webhook) > 0 {
		conversion["webhook"] = webhook
	}
}

func move(from Fields, old string, to Fields, name string) {
	if value, ok := from[old]; ok {
		delete(from, old)
		to[name] = value
	}
}

// Definition is what a CustomResourceDefinition says of its names and versions.
type Definition struct {
	Name, Group, Kind, Plural string
	Namespaced                bool
	Listed, Served            []string
	// Aliases are the other names that kubectl takes for the resource, in lower case.
	Aliases []string
}

// Definition reads the object as a CustomResourceDefinition.
func (o *Object) Definition() (Definition, error) {
	f, err := o.Fields()
	d := Definition{Name: o.Name, Group: f.Text("spec", "group"), Kind: f.Text("spec", "names", "kind")}
	d.Plural, d.Namespaced = f.Text("spec", "names", "plural"), f.Text("spec", "scope") != "Cluster"
	d.Aliases = []string{strings.ToLower(d.Kind), f.Text("spec", "names", "singular")}
	short, _ := f.Map("spec", "names")["shortNames"].([]any)
	for _, name := range short {
		if name, ok := name.(string); ok {
			d.Aliases = append(d.Aliases, name)
		}
	}
	for _, version := range f.Map("spec").Items("versions") {
		d.Listed = append(d.Listed, version.Text("name"))
		if version["served"] == true {
			d.Served = append(d.Served, version.Text("name"))
		}
	}
	return d, err
}

// Serves reports whether the API server answers for an apiVersion of this kind.
func (d Definition) Serves(apiVersion string) bool {
	return slices.Contains(d.Served, VersionOf(apiVersion))
}

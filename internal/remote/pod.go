package remote

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
)

// EveryOrdinal is the Ordinal of an address that stands for every member of its StatefulSet.
const EveryOrdinal = -1

// Kubernetes allows no other names, and kubectl would take one that starts with a hyphen for an option.
var objectName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

func parsePod(name string) (Address, error) {
	const form = "the form is k8s://NAMESPACE/STATEFULSET[/ORDINAL[/path]]"
	parts := append(strings.SplitN(strings.TrimPrefix(name, scheme.K8s), "/", 4), "", "", "")
	a := Address{Namespace: parts[0], Set: parts[1], Ordinal: EveryOrdinal}
	if a.Namespace == "" || a.Set == "" {
		return Address{}, errs.Usagef("%s names no StatefulSet; %s", name, form)
	}
	for _, part := range parts[:2] {
		if !objectName.MatchString(part) {
			return Address{}, errs.Usagef("%s: Kubernetes allows no name such as %q; %s", name, part, form)
		}
	}
	if parts[2] == "" && parts[3] == "" {
		return a, nil
	}
	ordinal, err := strconv.ParseUint(parts[2], 10, 31)
	if err != nil {
		return Address{}, errs.Usagef("%s: %q is not an ordinal, which is the number at the end of a pod's name; %s", name, parts[2], form)
	}
	if a.Ordinal = int(ordinal); parts[3] != "" {
		a.Path = "/" + parts[3]
	}
	return a, nil
}

// InSet reports whether the address is that of a StatefulSet, or of one of its members.
func (a Address) InSet() bool { return a.Set != "" }

// Member is the address of one member of the StatefulSet, or with EveryOrdinal of them all.
func (a Address) Member(ordinal int) Address {
	return Address{Namespace: a.Namespace, Set: a.Set, Ordinal: ordinal}
}

// Pod is the name of the member's pod.
func (a Address) Pod() string { return a.Set + "-" + strconv.Itoa(a.Ordinal) }

func (a Address) inPod(path string) string {
	name := scheme.K8s + a.Namespace + "/" + a.Set
	if a.Ordinal == EveryOrdinal {
		return name
	}
	return name + "/" + strconv.Itoa(a.Ordinal) + path
}

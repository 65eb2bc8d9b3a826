package etcd

import (
	"fmt"
	"strconv"
	"strings"
)

// Version is an etcd 3.x release. The zero value means unknown.
type Version struct{ Minor, Patch int }

// The minor versions whose files this tool reads.
const (
	OldestMinor = 2
	NewestMinor = 7
)

// latest stands for the newest patch of a minor version, whatever its number.
const latest = 1 << 20

// Latest is the newest patch of 3.minor.
func Latest(minor int) Version { return Version{minor, latest} }

// ParseVersion reads "3.5", "3.5.37" or "v3.5.37-0".
func ParseVersion(s string) (Version, error) {
	core, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(s), "v"), "-")
	parts := strings.Split(core, ".")
	bad := fmt.Errorf("%q is not an etcd version such as 3.5 or 3.5.37", s)
	if len(parts) < 2 || len(parts) > 3 || parts[0] != "3" {
		return Version{}, bad
	}
	numbers := []int{0, latest}
	for i, part := range parts[1:] {
		n, err := strconv.ParseUint(part, 10, 16)
		if err != nil {
			return Version{}, bad
		}
		numbers[i] = int(n)
	}
	return Version{numbers[0], numbers[1]}, nil
}

// OnDisk reads a cluster or storage version. Those always end in ".0", which says nothing about the patch.
func OnDisk(s string) Version {
	v, err := ParseVersion(s)
	if err != nil {
		return Version{}
	}
	return Latest(v.Minor)
}

// Known reports whether the version could be read.
func (v Version) Known() bool { return v != Version{} }

// AtLeast reports whether v is 3.minor.patch or later.
func (v Version) AtLeast(minor, patch int) bool {
	return v.Minor > minor || v.Minor == minor && v.Patch >= patch
}

// Stored is the form that etcd writes as a cluster or storage version.
func (v Version) Stored() string { return fmt.Sprintf("3.%d.0", v.Minor) }

func (v Version) String() string {
	switch {
	case !v.Known():
		return "unknown"
	case v.Patch == latest:
		return fmt.Sprintf("3.%d", v.Minor)
	}
	return fmt.Sprintf("3.%d.%d", v.Minor, v.Patch)
}

// MarshalText writes the version as people type it.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v = Version{}
	if string(text) != v.String() {
		*v, err = ParseVersion(string(text))
	}
	return err
}

// Requested reads --etcd-version. An empty one gives the zero Version.
func Requested(s string) (Version, error) {
	if s == "" {
		return Version{}, nil
	}
	v, err := ParseVersion(s)
	if err == nil && (v.Minor < OldestMinor || v.Minor > NewestMinor) {
		err = fmt.Errorf("this release knows etcd 3.%d to 3.%d, not %s", OldestMinor, NewestMinor, v)
	}
	return v, err
}

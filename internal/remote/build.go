package remote

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime/debug"
	"strings"
)

// Build names the source that a copy of this program was built from, whatever its architecture. A field is empty if
// it was not recorded.
type Build struct{ Version, Commit string }

// greetingPrefix begins the agent's first line. The protocol's number and the agent's Build follow.
const greetingPrefix = "etcd-rescue agent "

// protocol changes whenever an operation's meaning does. It is all that a caller with no Build can go by.
const protocol = "2"

const modulePath = "github.com/etcdrescue/etcd-rescue"

// program describes the running program. One that imports this module has the Build that Go recorded.
var program = struct {
	Build
	// isCommand is set only in etcd-rescue itself. No other program may be copied to a host and run there.
	isCommand bool
}{Build: importedBuild()}

// IsCommand declares that the running program is etcd-rescue, of this build. Call it before any connection is made.
func IsCommand(b Build) { program.Build, program.isCommand = b, true }

// pseudoVersion ends in the first digits of a commit.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

func importedBuild() Build {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return Build{}
	}
	for _, dep := range info.Deps {
		if dep.Path != modulePath || dep.Replace != nil || dep.Version == "(devel)" {
			continue
		}
		return Build{Version: dep.Version}
	}
	return Build{}
}

// commit is as much of the commit as is known.
func (b Build) commit() string {
	if match := pseudoVersion.FindStringSubmatch(b.Version); b.Commit == "" && match != nil {
		return match[1]
	}
	return b.Commit
}

func (b Build) String() string { return cmp.Or(b.commit(), b.Version, "an unrecorded commit") }

// accepts reports whether an agent of the other build runs the same operations as this one.
func (b Build) accepts(other Build) bool {
	mine, theirs := b.commit(), other.commit()
	switch {
	case b == Build{}:
		return true
	case strings.HasSuffix(mine, "-dirty") != strings.HasSuffix(theirs, "-dirty"):
		return false
	case mine != "" && theirs != "":
		return strings.HasPrefix(mine, theirs) || strings.HasPrefix(theirs, mine)
	}
	// A package's version has no "v", and "~" for "-", so that dpkg and rpm sort it.
	plain := func(version string) string { return strings.ReplaceAll(strings.TrimPrefix(version, "v"), "~", "-") }
	return b.Version != "" && plain(b.Version) == plain(other.Version)
}

func (b Build) greeting() string {
	return fmt.Sprintf("%s%s %q %q", greetingPrefix, protocol, b.Version, b.Commit)
}

// parseGreeting reads what follows greetingPrefix.
func parseGreeting(rest string) (b Build, sameProtocol bool) {
	_, err := fmt.Sscanf(rest, protocol+" %q %q", &b.Version, &b.Commit)
	return b, err == nil
}

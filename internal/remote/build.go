package remote

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// Build names the source that a copy of this program was built from, whatever its architecture. A field is empty if
// it was not recorded.
type Build struct{ Version, Commit string }

// Recorded reports whether anything is known of the source.
func (b Build) Recorded() bool { return b != Build{} }

const modulePath = "github.com/etcdrescue/etcd-rescue"

// stamp names the commit of a program for which Go records none, as when a replace directive leads to this module.
// The linker sets it, under the name stampSymbol.
var stamp string

const stampSymbol = modulePath + "/internal/remote.stamp"

// program is a program that holds this package.
type program struct {
	Build
	// isCommand is set only in etcd-rescue itself. No other program may be copied to a host and run there.
	isCommand bool
}

// running is this program.
var running = program{Build: importedBuild()}

// IsCommand declares that the running program is etcd-rescue, of this build. Call it before any connection is made.
func IsCommand(b Build) {
	running = program{Build{b.Version, cmp.Or(stamp, b.Commit)}, true}
}

// importedBuild is the version of this module that the running program imports.
func importedBuild() Build {
	b := Build{Commit: stamp}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = versionAmong(info.Deps)
	}
	return b
}

func versionAmong(modules []*debug.Module) string {
	for _, m := range modules {
		if m.Path == modulePath && m.Replace == nil && m.Version != "(devel)" {
			return m.Version
		}
	}
	return ""
}

// pseudoVersion ends in the first digits of a commit.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

// commit is as much of the commit as is known.
func (b Build) commit() string {
	if match := pseudoVersion.FindStringSubmatch(b.Version); b.Commit == "" && match != nil {
		return match[1]
	}
	return b.Commit
}

func (b Build) String() string { return cmp.Or(b.commit(), b.Version, "an unrecorded commit") }

// sameSource reports whether two builds are known to be from the same source.
func (b Build) sameSource(other Build) bool {
	mine, theirs := b.commit(), other.commit()
	switch {
	case strings.HasSuffix(mine, "-dirty") != strings.HasSuffix(theirs, "-dirty"):
		return false
	case b.Commit != "" && other.Commit != "":
		return mine == theirs
	case mine != "" && theirs != "": // a pseudo-version has only the first digits
		return strings.HasPrefix(mine, theirs) || strings.HasPrefix(theirs, mine)
	}
	// A package's version has no "v", and "~" for "-", so that dpkg and rpm sort it.
	plain := func(version string) string { return strings.ReplaceAll(strings.TrimPrefix(version, "v"), "~", "-") }
	return b.Version != "" && plain(b.Version) == plain(other.Version)
}

// identity is what an agent says of itself.
type identity struct {
	Build
	// digest is that of the executable. It is taken only if the build is not recorded, and is all that can be compared then.
	digest string
}

func (p program) identify() identity {
	if p.Recorded() {
		return identity{Build: p.Build}
	}
	return identity{digest: ownDigest()}
}

// ownDigest is "" if the executable cannot be read. It guards against mix-ups, not forgery.
var ownDigest = sync.OnceValue(func() string {
	f, err := os.Open("/proc/self/exe") // an agent has deleted its file, and runs only on Linux
	if err != nil {
		return ""
	}
	defer f.Close()
	sum := xxhash.New()
	if _, err := io.Copy(sum, f); err != nil {
		return ""
	}
	return fmt.Sprintf("%016x", sum.Sum64())
})

// accepts reports whether an agent runs the same operations as the caller. A caller that does not know its own build
// accepts only a copy of itself.
func (caller identity) accepts(agent identity) bool {
	if !caller.Recorded() {
		return caller.digest != "" && caller.digest == agent.digest
	}
	return caller.sameSource(agent.Build)
}

// greetingPrefix begins the agent's first line. The protocol's number and the agent's identity follow.
const greetingPrefix = "etcd-rescue agent "

// protocol changes whenever the greeting or the frames do.
const protocol = "3"

func greeting(agent identity) string {
	return fmt.Sprintf("%s%s %q %q %q", greetingPrefix, protocol, agent.Version, agent.Commit, agent.digest)
}

// parseGreeting reads what follows greetingPrefix.
func parseGreeting(rest string) (agent identity, sameProtocol bool) {
	_, err := fmt.Sscanf(rest, protocol+" %q %q %q", &agent.Version, &agent.Commit, &agent.digest)
	return agent, err == nil
}

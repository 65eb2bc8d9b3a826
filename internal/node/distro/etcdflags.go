package distro

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/server/v3/embed"
)

// formerFlags are those that the library does not define: the etcd command's own, and those of earlier releases.
var formerFlags = []string{"config-file", "discovery", "enable-v2", "ca-file", "peer-ca-file", "proxy", "debug", "log-output", "max-snapshots"}

var currentFlags = sync.OnceValue(func() *flag.FlagSet {
	flags := flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(flags)
	return flags
})

// isEtcdFlag reports whether etcd has a flag of this name whose value is no password.
func isEtcdFlag(name string) bool {
	name = strings.TrimPrefix(name, "experimental-")
	return !strings.Contains(name, "password") && name != "discovery-user" &&
		(currentFlags().Lookup(name) != nil || slices.Contains(formerFlags, name))
}

func onlyEtcds(flags Flags) Flags {
	maps.DeleteFunc(flags, func(name, _ string) bool { return !isEtcdFlag(name) })
	return flags
}

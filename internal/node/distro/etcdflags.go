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
var formerFlags = strings.Fields(`config-file initial-cluster-state discovery discovery-fallback enable-v2 v2-deprecation proxy
	ca-file peer-ca-file debug log-output max-snapshots initial-corrupt-check compact-hash-check-enabled enable-lease-checkpoint
	enable-lease-checkpoint-persist stop-grpc-service-on-defrag txn-mode-write-with-shared-buffer`)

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

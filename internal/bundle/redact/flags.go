package redact

import (
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

const durationShape = `(\d{1,14}(\.\d{1,9})?(ns|us|µs|ms|s|m|h)){1,3}`

// otherFlags is the entry that counts the flags and variables whose very names are unknown.
const otherFlags = "(others withheld)"

// flagClasses has etcd's flags from 3.2 to 3.7, without the experimental- that some have had.
var flagClasses = byName([]named{
	{shaped(`true|false|-?\d{1,14}|` + durationShape), `auth-token-ttl auto-compaction-retention auto-tls backend-batch-interval backend-batch-limit
		bcrypt-cost bootstrap-defrag-threshold-megabytes client-cert-auth compact-hash-check-enabled compact-hash-check-time
		compaction-batch-limit compaction-sleep-interval corrupt-check-time debug downgrade-check-time election-timeout
		enable-distributed-tracing enable-grpc-gateway enable-lease-checkpoint enable-lease-checkpoint-persist enable-log-rotation
		enable-pprof enable-v2 force-new-cluster grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
		heartbeat-interval initial-corrupt-check initial-election-tick-advance max-concurrent-streams max-learners max-request-bytes
		max-snapshots max-txn-ops max-wals memory-mlock peer-auto-tls peer-client-cert-auth peer-skip-client-san-verification pre-vote
		quota-backend-bytes self-signed-cert-validity snapshot-catchup-entries snapshot-count socket-reuse-address socket-reuse-port
		stop-grpc-service-on-defrag strict-reconfig-check txn-mode-write-with-shared-buffer unsafe-no-fsync warning-apply-duration
		warning-unary-request-duration watch-progress-notify-interval`},
	{oneOf(strings.Fields(`new existing periodic revision array map debug info warn error panic fatal zap capnslog json console basic extensive
		simple not-yet write-only write-only-drop-data gone on off readonly TLS1.2 TLS1.3`)...),
		`initial-cluster-state auto-compaction-mode backend-bbolt-freelist-type log-level logger log-format metrics auth-token v2-deprecation
		proxy tls-min-version tls-max-version`},
	{hostPath, `data-dir wal-dir config-file cert-file key-file trusted-ca-file client-cert-file client-key-file client-crl-file ca-file
		peer-cert-file peer-key-file peer-trusted-ca-file peer-client-cert-file peer-client-key-file peer-crl-file peer-ca-file`},
	{eachOf((*Redactor).url), `advertise-client-urls initial-advertise-peer-urls listen-client-urls listen-client-http-urls listen-metrics-urls listen-peer-urls`},
	{eachOf(assignment((*Redactor).Host, (*Redactor).url)), `initial-cluster`},
	{(*Redactor).Host, `name`},
	{eachOf(oneOf("default", "stdout", "stderr", "systemd/journal")), `log-outputs log-output`},
	{eachOf(assignment(oneOf(strings.Fields(`InitialCorruptCheck CompactHashCheck LeaseCheckpoint LeaseCheckpointPersist SetMemberLocalAddr
		StopGRPCServiceOnDefrag TxnModeWriteWithSharedBuffer`)...), oneOf("true", "false"))), `feature-gates`},
	// That these are set is shown, and whether members agree on them.
	{secret, `initial-cluster-token cipher-suites cors discovery discovery-endpoints discovery-srv discovery-srv-name discovery-token host-whitelist
		client-cert-allowed-hostname peer-cert-allowed-cn peer-cert-allowed-hostname`},
})

// named gives a class to some names, which are set apart by spaces.
type named struct {
	class class
	names string
}

func byName(groups []named) map[string]class {
	out := map[string]class{}
	for _, group := range groups {
		for name := range strings.FieldsSeq(group.names) {
			out[name] = group.class
		}
	}
	return out
}

// eachOf is for a list with commas.
func eachOf(c class) class {
	return func(r *Redactor, list string) string {
		// A comma inside a password would make part of it look like an item.
		if strings.Contains(list, "@") && strings.Contains(list, ",") {
			return r.hash(list)
		}
		return strings.Join(xslices.Map(strings.Split(list, ","), func(item string) string { return c(r, strings.TrimSpace(item)) }), ",")
	}
}

func assignment(left, right class) class {
	return func(r *Redactor, s string) string {
		if name, value, ok := strings.Cut(s, "="); ok {
			return left(r, name) + "=" + right(r, value)
		}
		return r.hash(s)
	}
}

func (r *Redactor) flags(flags distro.Flags) distro.Flags {
	safe, others := distro.Flags{}, 0
	for name, value := range flags {
		if c := flagClasses[strings.TrimPrefix(name, "experimental-")]; c != nil {
			safe[name] = c(r, value)
		} else {
			others++
		}
	}
	if others > 0 {
		safe[otherFlags] = strconv.Itoa(others)
	}
	return safe
}

// flagName keeps the name of one of etcd's flags, and hashes any other.
func flagName(r *Redactor, name string) string {
	if flagClasses[strings.TrimPrefix(name, "experimental-")] != nil {
		return name
	}
	return r.hash(name)
}

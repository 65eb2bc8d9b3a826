package delta

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// isNoise reports whether nothing that happens to a key is a change to the cluster.
func isNoise(key string) bool {
	p, _ := kube.ParseKey(key)
	return p.Is("events") || kube.IsBookkeeping(key)
}

// managedFields is compared whole. Its entries have no names, and only repeat the paths of the fields that were written.
const managedFields = "metadata.managedFields"

var (
	// serverFields follow from any write.
	serverFields = []string{"metadata.resourceVersion", "metadata.generation", managedFields}
	// leaderRecord is the annotation that held the lock of a leader election before there were Leases.
	leaderRecord = child("metadata.annotations", "control-plane.alpha.kubernetes.io/leader")
)

// isIdle reports whether a field moves on by itself, and says nothing but that its writer is alive.
func isIdle(at kube.Path, f Field) bool {
	switch {
	case slices.Contains(serverFields, f.Path):
		return true
	case f.Change != Changed:
		return false
	case at.Is("leases"):
		return f.Path == "spec.renewTime"
	case f.Path == leaderRecord:
		old, now := leaderOf(f.From), leaderOf(f.To)
		return old != nil && reflect.DeepEqual(old, now)
	}
	return strings.HasPrefix(f.Path, "status.conditions[") &&
		(strings.HasSuffix(f.Path, "].lastHeartbeatTime") || strings.HasSuffix(f.Path, "].lastProbeTime"))
}

// leaderOf is a leader election's record without its last renewal, or nil.
func leaderOf(annotation json.RawMessage) kube.Fields {
	text, _ := asText(annotation)
	record := JSONObject([]byte(text))
	record.Drop("renewTime")
	return record
}

package forecast

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// Starts forecasts whether the source's server comes up on it, for any kind of store. Nothing is known of a backup, or of
// a source that is in use. v is as for Predict.
func Starts(m *facts.Source, v etcd.Version) (starts, known bool) {
	switch {
	case !m.Kind.Runnable() || m.Holder != nil:
		return false, false
	case m.Store() == store.Kine:
		starts, known = kineStarts(m.Kine)
		return starts, known && (!starts || m.Unreadable == nil)
	}
	return Predict(m, v).Starts(), true
}

// kineStarts is sure only at the extremes. With most damage, the outcome depends on which pages kine happens to read.
func kineStarts(k *facts.Kine) (starts, known bool) {
	if k.Headless || k.Truncated() {
		return false, true
	}
	damaged := k.Damaged > 0 || len(k.Complaints) > 0 || k.Log.Stranded > 0
	// kine creates the unique index if it is missing, and broken chains may violate it.
	indexMayFail := k.UniqueIndexMissing && k.Broken.Count > 0
	return true, !damaged && !indexMayFail
}

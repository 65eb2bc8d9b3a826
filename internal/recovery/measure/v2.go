package measure

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// V2Keys names the v2 user keys that a member holds: those in its raft snapshot, and those written after it.
func V2Keys(c *source.Contents) (keys evidence.V2Keys, err error) {
	var after etcd.Index
	if snap := c.NewestSnap(maxIndex); snap != nil {
		v2, _ := snap.Store.Contents() // what does not decode stays empty
		keys.InSnap, after = v2.UserKeys, snap.Index
	}
	if c.Log == nil {
		return keys, nil
	}
	reader := c.Log.Reader()
	for _, entry := range c.Log.Between(after, maxIndex) {
		if entry.Op == wal.OpV2Key {
			payload, err := reader.Payload(entry)
			if err != nil {
				return keys, err
			}
			request, _ := wal.DecodeV2(payload)
			keys.InLog, keys.LastWrite = append(keys.InLog, strings.TrimPrefix(request.Path, "/1")), entry.Index
		}
	}
	slices.Sort(keys.InLog)
	keys.InLog = slices.Compact(keys.InLog)
	return keys, nil
}

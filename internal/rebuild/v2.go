package rebuild

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// V2Keys names the v2 user keys that a member holds: those in its raft snapshot, and those written after it.
func V2Keys(c *source.Contents) (inSnap, inLog []string, err error) {
	var after etcd.Index
	if snap := c.NewestSnap(maxIndex); snap != nil {
		v2, _ := snap.Store.Contents() // what does not decode stays empty
		inSnap, after = v2.UserKeys, snap.Index
	}
	if c.Log == nil {
		return inSnap, nil, nil
	}
	reader := c.Log.Reader()
	for _, entry := range c.Log.Between(after, maxIndex) {
		if entry.Op == wal.OpV2Key {
			payload, err := reader.Payload(entry)
			if err != nil {
				return nil, nil, err
			}
			request, _ := wal.DecodeV2(payload)
			inLog = append(inLog, strings.TrimPrefix(request.Path, "/1"))
		}
	}
	slices.Sort(inLog)
	return inSnap, slices.Compact(inLog), nil
}

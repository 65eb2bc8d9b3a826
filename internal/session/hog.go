package session

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// hogSample is how many of the newest keys, or of the last writes, are looked at.
const hogSample = 1000

// findHog names what fills a db that is under a NOSPACE alarm, and who writes it. It returns nil for any other source.
func findHog(ctx context.Context, w Location, m *facts.Source, c *source.Contents, given *kube.Keyring) (*facts.Hog, error) {
	keys := m.StoreKeys()
	if !etcd.HasAlarm(m.Alarms, etcd.NoSpace) || keys == nil || len(keys.Space) == 0 || !m.RowsReadable() {
		return nil, nil
	}
	hog, im := &facts.Hog{Prefix: plan.Largest(keys.Space)[0].Prefix}, c.DB.Image
	rows := slices.DeleteFunc(memory.Clone(im.Live(im.Revision())), func(row mvcc.Row) bool {
		return string(facts.Prefix(im.Pool.Key(row.Key), 0)) != hog.Prefix
	})
	writes, ring := map[string]int{}, w.Keyring(ctx, given, c.Source, m.Node)
	for _, row := range rows[max(0, len(rows)-hogSample):] {
		value, err := im.Pool.Value(row)
		if err != nil {
			return nil, err
		}
		hog.Newest = string(im.Pool.Key(row.Key))
		if object, err := ring.Open(im.Pool.Key(row.Key), value); err == nil {
			for _, fields := range object.ManagedFields {
				writes[fields.Manager]++
			}
		}
	}
	if len(writes) == 0 && c.Log != nil {
		if err := countUsers(c.Log, hog.Prefix, writes); err != nil {
			return nil, err
		}
	}
	delete(writes, "")
	hog.Writers = slices.SortedFunc(maps.Keys(writes), func(a, b string) int { return cmp.Or(writes[b]-writes[a], strings.Compare(a, b)) })
	hog.Writers = hog.Writers[:min(len(hog.Writers), 3)]
	return hog, nil
}

// countUsers counts the last writes under a prefix by their etcd user. Without auth they have none.
func countUsers(log *wal.Log, prefix string, writes map[string]int) error {
	reader, seen := log.Reader(), 0
	for _, e := range slices.Backward(log.Entries) {
		if !e.Op.Writes() {
			continue
		}
		if seen++; seen > hogSample {
			break
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return err
		}
		request := wal.DecodeRequest(payload)
		if slices.ContainsFunc(request.Writes, func(w wal.Write) bool { return bytes.HasPrefix(w.Key, []byte(prefix)) }) {
			writes[request.User]++
		}
	}
	return nil
}

package facts

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const (
	maxPrefixes = 200
	samples     = 128
)

// KeysOf describes an image's key bucket.
func KeysOf(im *mvcc.Image) *Keys {
	live := im.Live(im.Revision())
	defer mvcc.Discard(live, im.Rows)
	k := &Keys{Rows: len(im.Rows)}
	parallel.Do(func() { k.Space = Space(im, live, 0) }, func() { k.Summary, k.Packed = im.Summary(), mvcc.PackedSize(live, im.Buckets) })
	if len(k.Space) > maxPrefixes {
		rest := Usage{Prefix: "(all others)"}
		for _, u := range k.Space[maxPrefixes:] {
			rest.Keys, rest.Live, rest.History = rest.Keys+u.Keys, rest.Live+u.Live, rest.History+u.History
		}
		k.Space = append(k.Space[:maxPrefixes], rest)
	}
	for i, row := range live {
		if row.Lease != 0 && !im.HasLease(row.Lease) {
			k.Orphans++
		}
		if i%(len(live)/samples+1) == 0 || i >= len(live)-samples {
			k.Samples = append(k.Samples, Sample{row.RevKey(), row.Sum})
		}
	}
	run := 0
	for i, row := range im.Rows {
		if i > 0 && im.Rows[i-1].Main != row.Main {
			run = 0
		}
		if row.Tombstone {
			if run++; run > k.Purge.Keys {
				k.Purge.Revision, k.Purge.Keys = row.Main, run
			}
		}
	}
	return k
}

// Space sums the rows by prefix, largest first. depth is the number of path segments in a prefix; see Prefix.
func Space(im *mvcc.Image, live []mvcc.Row, depth int) []Usage {
	var usage []Usage
	byPrefix, byKey := map[string]int32{}, memory.Table[int32](im.Pool.Len()) // position+1
	defer memory.Free(byKey)
	for _, row := range im.Rows {
		if row.Bump() {
			continue
		}
		if byKey[row.Key] == 0 {
			prefix := Prefix(im.Pool.Key(row.Key), depth)
			at := byPrefix[string(prefix)]
			if at == 0 {
				usage = append(usage, Usage{Prefix: string(prefix)})
				at = int32(len(usage))
				byPrefix[usage[at-1].Prefix] = at
			}
			byKey[row.Key] = at
		}
		usage[byKey[row.Key]-1].History += int64(row.Size)
	}
	for _, row := range live {
		u := &usage[byKey[row.Key]-1]
		u.Keys, u.Live, u.History = u.Keys+1, u.Live+int64(row.Size), u.History-int64(row.Size)
	}
	slices.SortFunc(usage, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.Live+b.History, a.Live+a.History), strings.Compare(a.Prefix, b.Prefix))
	})
	return usage
}

// Prefix is a key's first depth folders, with the last slash. Depth 0 means two, or three where the second is an API
// group, so that each Kubernetes resource gets its own.
func Prefix(key []byte, depth int) []byte {
	auto, end := depth == 0, 0
	if auto {
		depth = 2
	}
	if bytes.HasPrefix(key, []byte("/")) {
		end = 1
	}
	for level := 1; level <= depth; level++ {
		slash := bytes.IndexByte(key[end:], '/')
		if slash < 0 {
			break
		}
		if segment := key[end : end+slash]; auto && level == 2 && (bytes.ContainsRune(segment, '.') || string(segment) == "services") {
			depth++
		}
		end += slash + 1
	}
	return key[:end]
}

// CompareSamples counts how many sampled rows an image holds alike, and how many it holds differently.
func (k *Keys) CompareSamples(rows []mvcc.Row) (alike, different int) {
	for _, s := range k.Samples {
		switch at := mvcc.Search(rows, s.RevKey); {
		case at == len(rows) || rows[at].RevKey() != s.RevKey:
		case rows[at].Sum == s.Sum:
			alike++
		default:
			different++
		}
	}
	return alike, different
}

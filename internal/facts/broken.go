package facts

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// BrokenSegment is a .wal.broken file: a segment as it was before etcd cut it short.
type BrokenSegment struct {
	File string `json:"file"`
	// Cut is the last entry that etcd kept.
	Cut etcd.Index `json:"cut_index"`
	// Lone is set if the member was then its cluster's only voter.
	Lone bool `json:"lone"`
	// Purged is set if the log has lost entries since then, so that the writes cannot be put back.
	Purged bool `json:"purged,omitempty"`
	// Lost counts the writes past the cut that may have been acknowledged, and that the member is not shown to have.
	// Committed counts those of them that the file shows to have been committed, and Entries spans them all.
	Lost      int       `json:"lost"`
	Committed int       `json:"committed"`
	Entries   etcd.Span `json:"entries"`
	// Unreadable are the entries past the cut that the damage destroyed.
	Unreadable []etcd.Span `json:"unreadable,omitempty"`
	// KeyCount counts the keys that they name, and Keys holds the first few.
	KeyCount int      `json:"key_count"`
	Keys     []string `json:"keys,omitempty"`
}

// CanPutBack reports whether the file holds writes that a rebuild makes again.
func (b BrokenSegment) CanPutBack() bool { return b.Lone && b.Lost > 0 && !b.Purged }

const brokenKeysNamed = 3

// ofBroken needs the membership.
func (m *Source) ofBroken(segments []*source.BrokenSegment) (described []BrokenSegment, err error) {
	for _, segment := range segments {
		members, known := m.Eras.At(segment.Cut)
		if !known {
			members = m.Membership
		}
		b := BrokenSegment{File: segment.File.Name, Cut: segment.Cut, Lone: len(members.ConfState().Voters) <= 1, Purged: segment.Purged()}
		b.Unreadable = wal.Missing(segment.Log.Runs(), etcd.Span{First: segment.Cut + 1, Last: segment.Log.Last().Index})
		lost := segment.Lost(b.Lone)
		for _, e := range lost {
			b.Lost, b.Entries = b.Lost+1, etcd.Span{First: lost[0].Index, Last: e.Index}
			if segment.Committed(e) {
				b.Committed++
			}
		}
		keys, err := keysNamed(segment.Log, lost)
		if err != nil {
			return nil, err
		}
		b.KeyCount, b.Keys = len(keys), slices.Clone(keys[:min(len(keys), brokenKeysNamed)])
		described = append(described, b)
	}
	return described, nil
}

// keysNamed lists, in order and once each, the keys that some entries put or delete.
func keysNamed(log *wal.Log, entries []wal.Entry) (keys []string, err error) {
	reader := log.Reader()
	for _, e := range entries {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return nil, err
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			keys = append(keys, string(w.Key))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

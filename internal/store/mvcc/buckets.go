package mvcc

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// etcd's buckets.
const (
	KeyBucket     = "key"
	MetaBucket    = "meta"
	LeaseBucket   = "lease"
	AlarmBucket   = "alarm"
	membersBucket = "members"
	removedBucket = "members_removed"
	clusterBucket = "cluster"
	authBucket    = "auth"
	usersBucket   = "authUsers"
	rolesBucket   = "authRoles"
)

// Buckets are those that every etcd from 3.2 makes when it first starts.
var Buckets = []string{
	AlarmBucket, authBucket, rolesBucket, usersBucket, clusterBucket, KeyBucket, LeaseBucket, membersBucket, removedBucket, MetaBucket,
}

const (
	indexKey          = "consistent_index"
	termKey           = "term"
	scheduledKey      = "scheduledCompactRev"
	finishedKey       = "finishedCompactRev"
	confStateKey      = "confState"
	storageVersionKey = "storageVersion"
	clusterVersionKey = "clusterVersion"
	downgradeKey      = "downgrade"
	authEnabledKey    = "authEnabled"
	authRevisionKey   = "authRevision"
)

func number(b []byte) uint64 {
	if len(b) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

func encodeNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// Index is the consistent index: the last entry that the db has applied.
func (im *Image) Index() etcd.Index { return etcd.Index(number(im.Buckets[MetaBucket][indexKey])) }

// Term is that entry's term, or 0 before etcd 3.5.
func (im *Image) Term() uint64 { return number(im.Buckets[MetaBucket][termKey]) }

// Compacted is the compact revision, counting a compaction that etcd will finish at its next start, or 0.
func (im *Image) Compacted() etcd.Revision {
	return max(im.Finished(), etcd.Revision(number(im.Buckets[MetaBucket][scheduledKey])))
}

// Finished is the revision of the last compaction that ran to its end, or 0.
func (im *Image) Finished() etcd.Revision {
	return etcd.Revision(number(im.Buckets[MetaBucket][finishedKey]))
}

// ClusterVersion is the version that the members agreed on.
func (im *Image) ClusterVersion() etcd.Version {
	return etcd.OnDisk(string(im.Buckets[clusterBucket][clusterVersionKey]))
}

// StorageVersion is the schema version that etcd 3.6 and later record, as stored.
func (im *Image) StorageVersion() string { return string(im.Buckets[MetaBucket][storageVersionKey]) }

// Downgrading reports whether a downgrade is under way.
func (im *Image) Downgrading() bool {
	var info struct{ Enabled bool }
	return json.Unmarshal(im.Buckets[clusterBucket][downgradeKey], &info) == nil && info.Enabled
}

// Stamp records that the image holds the log through this entry, with the keys that this version of etcd expects.
func (im *Image) Stamp(index etcd.Index, term uint64, version etcd.Version) {
	meta := im.Bucket(MetaBucket)
	meta[indexKey] = encodeNumber(uint64(index))
	// An older etcd would leave these two stale, and a later upgrade would trust them.
	if version.AtLeast(5, 0) || !version.Known() || meta[termKey] != nil {
		meta[termKey] = encodeNumber(term)
		cs := im.Membership().ConfState()
		meta[confStateKey], _ = json.Marshal(storedConfState{etcd.Numbers(cs.Voters), etcd.Numbers(cs.Learners), false}) // numbers cannot fail
	}
	// In a downgrade etcd lowers the storage version by itself, outside the log (etcdserver/version/monitor.go).
	if version.AtLeast(5, 0) && etcd.OnDisk(im.StorageVersion()).Minor > version.Minor {
		delete(meta, storageVersionKey)
	}
	if version.AtLeast(6, 0) && meta[storageVersionKey] == nil {
		meta[storageVersionKey] = []byte(version.Stored())
	}
}

type storedConfState struct {
	Voters    []uint64 `json:"voters"`
	Learners  []uint64 `json:"learners,omitempty"`
	AutoLeave bool     `json:"auto_leave"`
}

// SetClusterVersion records the version that the members agreed on.
func (im *Image) SetClusterVersion(v etcd.Version) {
	im.Bucket(clusterBucket)[clusterVersionKey] = []byte(v.Stored())
}

// Membership reads the members that decode.
func (im *Image) Membership() etcd.Membership {
	var out etcd.Membership
	for _, value := range im.Buckets[membersBucket] {
		if m, err := etcd.DecodeMember(value); err == nil {
			out.Members = append(out.Members, m)
		}
	}
	for key := range im.Buckets[removedBucket] {
		var id etcd.ID
		if id.UnmarshalText([]byte(key)) == nil {
			out.Removed = append(out.Removed, id)
		}
	}
	out.Sort()
	return out
}

// SetMembership replaces the members.
func (im *Image) SetMembership(m etcd.Membership) {
	im.Buckets[membersBucket], im.Buckets[removedBucket] = Bucket{}, Bucket{}
	for _, member := range m.Members {
		im.Buckets[membersBucket][member.ID.String()] = member.Encode()
	}
	for _, id := range m.Removed {
		im.Buckets[removedBucket][id.String()] = []byte("removed")
	}
}

func decodeAlarm(key string) etcd.Alarm {
	return etcd.Alarm{Member: etcd.ID(protoscan.Uint([]byte(key), 1)), Type: etcd.AlarmName(protoscan.Uint([]byte(key), 2))}
}

// Alarms lists the alarms that are raised.
func (im *Image) Alarms() []etcd.Alarm {
	return xslices.Map(im.Buckets[AlarmBucket].Keys(), decodeAlarm)
}

// Disarm clears every alarm of a type.
func (im *Image) Disarm(kind string) {
	for key := range im.Buckets[AlarmBucket] {
		if decodeAlarm(key).Type == kind {
			delete(im.Buckets[AlarmBucket], key)
		}
	}
}

// HasLease reports whether a lease exists.
func (im *Image) HasLease(id int64) bool {
	return im.Buckets[LeaseBucket][string(encodeNumber(uint64(id)))] != nil
}

// Grant adds a lease of ttl seconds.
func (im *Image) Grant(id, ttl int64) {
	value := protowire.AppendVarint([]byte{1 << 3}, uint64(id))
	im.Bucket(LeaseBucket)[string(encodeNumber(uint64(id)))] = protowire.AppendVarint(append(value, 2<<3), uint64(ttl))
}

// Forget removes a lease and leaves its keys alone.
func (im *Image) Forget(id int64) { delete(im.Buckets[LeaseBucket], string(encodeNumber(uint64(id)))) }

// AuthEnabled reports whether auth is on.
func (im *Image) AuthEnabled() bool { return string(im.Buckets[authBucket][authEnabledKey]) == "\x01" }

// AuthRevision counts the changes to users and roles.
func (im *Image) AuthRevision() uint64 { return number(im.Buckets[authBucket][authRevisionKey]) }

// DisableAuth turns auth off and keeps users and roles, as `etcdctl auth disable` does.
func (im *Image) DisableAuth() {
	im.Bucket(authBucket)[authEnabledKey] = []byte{0}
	im.Bucket(authBucket)[authRevisionKey] = encodeNumber(im.AuthRevision() + 1)
}

// Users is the number of users.
func (im *Image) Users() int { return len(im.Buckets[usersBucket]) }

// The parts of the state besides keys that must be equal on all members.
const (
	PartLeases     = "leases"
	PartAlarms     = "alarms"
	PartAuth       = "auth"
	PartCompaction = "compaction"
)

// PartMembership is in old bundles only, and shows nothing.
const PartMembership = "membership"

// BucketDigests checksums the state besides keys. It leaves out what replay cannot reproduce or members may differ in: a
// lease's TTL, password salts, and the members bucket, which etcd up to 3.5 does not keep in step with the log.
func (im *Image) BucketDigests() map[string]uint32 {
	auth := fmt.Sprint(im.AuthEnabled(), im.Buckets[rolesBucket].Keys())
	if im.AuthEnabled() && im.ClusterVersion().AtLeast(5, 0) {
		auth += fmt.Sprint(im.AuthRevision()) // older versions count differently
	}
	for _, name := range im.Buckets[usersBucket].Keys() {
		auth += name
		for m := protoscan.Read(im.Buckets[usersBucket][name]); m.Next(); {
			if m.Field == 3 {
				auth += " " + string(m.Bytes())
			}
		}
	}
	for _, name := range im.Buckets[rolesBucket].Keys() {
		auth += string(im.Buckets[rolesBucket][name])
	}
	return map[string]uint32{
		PartLeases:     im.leasesDigest(),
		PartAlarms:     Sum(fmt.Append(nil, im.Alarms())),
		PartAuth:       Sum([]byte(auth)),
		PartCompaction: Sum(fmt.Append(nil, im.Compacted())),
	}
}

// leasesDigest is the checksum of the leases' IDs, in order, with spaces between them and in brackets. Bundles hold it.
func (im *Image) leasesDigest() uint32 {
	ids := make([]uint64, 0, len(im.Buckets[LeaseBucket]))
	for key := range im.Buckets[LeaseBucket] {
		ids = append(ids, number([]byte(key)))
	}
	slices.Sort(ids)
	text := append(make([]byte, 0, 2+9*len(ids)), '[')
	for i, id := range ids {
		if i > 0 {
			text = append(text, ' ')
		}
		text = binary.BigEndian.AppendUint64(text, id)
	}
	return Sum(append(text, ']'))
}

// DifferingParts names the parts in which two results of Parts differ.
func DifferingParts(a, b map[string]uint32) []string {
	var out []string
	for part, sum := range a {
		if b[part] != sum && part != PartMembership {
			out = append(out, part)
		}
	}
	slices.Sort(out)
	return out
}

// BadRecord is an entry of a small bucket that is not as etcd writes it.
type BadRecord struct {
	Bucket string `json:"bucket"`
	// Fatal is set when etcd cannot decode it, and so dies at start.
	Fatal bool `json:"fatal"`
}

// checkRecord tells whether etcd can decode an entry of a small bucket, and whether it makes sense.
func checkRecord(bucket, key string, value []byte) (decodes, sensible bool) {
	wellFormed := func(data []byte) bool {
		m := protoscan.Read(data)
		for m.Next() { // stepping through is the check
		}
		return m.OK()
	}
	var id etcd.ID
	switch bucket {
	case LeaseBucket:
		return wellFormed(value), len(key) == 8 && protoscan.Uint(value, 1) == number([]byte(key))
	case AlarmBucket:
		return wellFormed([]byte(key)), decodeAlarm(key).Type != ""
	case membersBucket:
		m, err := etcd.DecodeMember(value)
		return err == nil && id.UnmarshalText([]byte(key)) == nil, m.ID == id && len(m.PeerURLs) > 0
	case removedBucket:
		return id.UnmarshalText([]byte(key)) == nil, true
	case usersBucket, rolesBucket:
		return wellFormed(value), string(protoscan.Bytes(value, 1)) == key
	case authBucket:
		if key == authEnabledKey {
			return true, len(value) == 1 && value[0] <= 1
		}
		return true, key == authRevisionKey && len(value) == 8
	case clusterBucket:
		if key == clusterVersionKey {
			return etcd.OnDisk(string(value)).Known(), true
		}
		return json.Valid(value), key == downgradeKey
	case MetaBucket:
		switch key {
		case indexKey, termKey:
			return len(value) >= 8, len(value) == 8
		case scheduledKey, finishedKey:
			return len(value) >= revisionLen && value[8] == '_', len(value) == revisionLen
		case confStateKey:
			return true, json.Valid(value)
		}
		return true, key == storageVersionKey && etcd.OnDisk(string(value)).Known()
	}
	return true, true
}

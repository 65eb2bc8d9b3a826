package measure

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Each request has an ID that says which member proposed it and, by that member's clock, when its process started.
// Indices start again at a restore, and these do not.

// proposer is the part of a member's ID that its requests carry.
type proposer uint16

func proposerOf(requestID uint64) proposer { return proposer(requestID >> 48) }

// idRange is the lowest and the highest ID of one proposer's requests.
type idRange struct{ first, last uint64 }

// proposals calls see with each entry after an index that has a request ID, until see returns false.
func proposals(log *wal.Log, after etcd.Index, see func(e wal.Entry, id uint64) bool) error {
	reader := log.Reader()
	for _, e := range log.Between(after, maxIndex) {
		payload, err := reader.Payload(e)
		if err != nil {
			return err
		}
		if id := wal.RequestID(payload); id != 0 && e.Op != wal.OpConfChange && !see(e, id) {
			break
		}
	}
	return nil
}

func idRanges(log *wal.Log, after etcd.Index) (map[proposer]idRange, error) {
	ranges := map[proposer]idRange{}
	return ranges, proposals(log, after, func(_ wal.Entry, id uint64) bool {
		r, seen := ranges[proposerOf(id)]
		if !seen {
			r.first = id
		}
		ranges[proposerOf(id)] = idRange{min(r.first, id), max(r.last, id)}
		return true
	})
}

// laterLog names the source whose requests after an index are all later than the other's, for every member that
// proposed to both. It returns "" if neither is.
func laterLog(a, b *source.Contents, after etcd.Index) (string, error) {
	ofA, err := idRanges(a.Log, after)
	if err != nil {
		return "", err
	}
	ofB, err := idRanges(b.Log, after)
	if err != nil {
		return "", err
	}
	later := ""
	for who, inA := range ofA {
		inB, both := ofB[who]
		switch {
		case !both:
		case inA.first > inB.last && later != b.Name:
			later = a.Name
		case inB.first > inA.last && later != a.Name:
			later = b.Name
		default:
			return "", nil
		}
	}
	return later, nil
}

// servesAfter reports whether a log shows that a member held an entry past an index. A member that starts publishes
// its name through the log, and proposes nothing for clients until it has applied that entry (etcdserver/server.go).
func servesAfter(log *wal.Log, member etcd.ID, index etcd.Index) (serves bool, err error) {
	published := false
	err = proposals(log, index, func(e wal.Entry, id uint64) bool {
		if proposerOf(id) == proposer(member) {
			serves = published && e.Op.Writes()
			published = published || e.Op == wal.OpMemberAttributes
		}
		return !serves
	})
	return serves, err
}

package clock

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// missed is how many renewals in a row a Lease must miss before its silence counts. It is also the fewest that give a mean pace.
const missed = 3

// paceOf is the seconds between a Lease's renewals, or 0 if nothing shows that. version is 0 if it is not known.
func (t times) paceOf(second, version int64, before *times) (pace int64) {
	switch {
	case t.renewed == 0:
		return 0
	case before != nil && before.renewed != 0 && before.renewed < t.renewed:
		return max(1, (t.renewed-before.renewed)/microseconds)
	case t.created != 0 && version > missed:
		return max(1, (second-t.created)/(version-1))
	}
	return 0
}

// patience is for how long after a stamp its voice may be silent, or 0 if it keeps no pace.
func (s stamp) patience() int64 {
	if s.pace == 0 {
		return 0
	}
	return missed*s.pace + lag
}

// dropLeaps leaves out a client's leap ahead just before one of some revisions, after which the record breaks off. No later
// write is there to contradict it, but a Lease that was being renewed would have been renewed in the time that it claims.
func dropLeaps(stamps []stamp, ends []etcd.Revision) []stamp {
	for _, end := range ends {
		through := sort.Search(len(stamps), func(i int) bool { return stamps[i].revision > end })
		stamps = slices.Delete(stamps, leapIn(stamps[:through]), through)
	}
	return stamps
}

// leapIn returns the position from which the last voice is ahead of the others' pulse, or the number of stamps.
func leapIn(stamps []stamp) int {
	alone := len(stamps)
	for alone > 0 && !stamps[alone-1].attested && stamps[alone-1].voice == stamps[len(stamps)-1].voice {
		alone--
	}
	latest, now := map[voice]stamp{}, stamp{}
	for i, s := range stamps {
		if i >= alone {
			own, known := latest[s.voice]
			if !known {
				own = s
			}
			// Each revision in between may have been a write whose stamp is gone.
			limit := pulse(latest, s.voice, now.second)
			if limit > 0 && s.second-now.second > max(limit, own.patience())*int64(max(1, s.revision-now.revision)) {
				return i
			}
		}
		latest[s.voice], now.second, now.revision = s, max(now.second, s.second), s.revision
	}
	return len(stamps)
}

// pulse is the longest that the store could stay silent from a time on, by the voices other than one that were then keeping
// their pace. It is 0 if none was.
func pulse(latest map[voice]stamp, except voice, now int64) (limit int64) {
	for v, s := range latest {
		if p := s.patience(); v != except && p > 0 && s.second+p >= now && (limit == 0 || p < limit) {
			limit = p
		}
	}
	return limit
}

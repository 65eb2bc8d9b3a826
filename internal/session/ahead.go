package session

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// ExamineFor examines sources, and returns what use makes of them. use must change nothing.
//
// A backup's checksum takes one core for longer than most replays do, so use runs beside it. Its answer stands only if
// every checksum turns out good. Otherwise all is done again in order, and use sees the Facts as they are.
func ExamineFor[T any](ctx context.Context, s *Session, sites []*Site, check Check, use func([]*facts.Source) (T, error)) (T, error) {
	examine := func(ahead bool) ([]*facts.Source, error) {
		return Each(sites, func(site *Site) (*facts.Source, error) {
			own := check
			own.ChecksumLater = ahead && !site.Host.IsRemote()
			return s.Examine(ctx, site, own)
		})
	}
	var none T
	sources, err := examine(true)
	if err != nil {
		return none, err
	}
	read := make([]*source.DBFile, len(sites))
	for i, site := range sites {
		if !site.Host.IsRemote() {
			read[i] = s.read[site.Name].DB
		}
	}
	result, err := use(sources)
	if allGood(read, sources) {
		return result, err
	}
	if sources, err = examine(false); err != nil {
		return none, err
	}
	return use(sources)
}

// allGood waits for the checksums that were left for later, and completes the Facts with them.
func allGood(read []*source.DBFile, sources []*facts.Source) bool {
	good := true
	for i, db := range read {
		if awaited, err := db.AwaitChecksum(); awaited {
			sources[i].DB.Checksum = db.Checksum
			good = good && err == nil && db.Checksum == source.GoodChecksum
		}
	}
	return good
}

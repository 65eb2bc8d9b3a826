package logs

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Log is what was found of one member's WAL.
type Log struct {
	// Member and Cluster are 0 if the start of no segment was found.
	Member, Cluster etcd.ID

	image *disk.Image
	// chains are in the order of their first entries.
	chains  []*chain
	members map[proposer]bool
}

// Offset is where in the image the log's last records are.
func (l *Log) Offset() int64 { return l.chains[len(l.chains)-1].runs[0].start }

// Assemble makes logs of the runs that Find has returned, which must be in the disk's order.
func Assemble(ctx context.Context, image *disk.Image, runs []*Run) ([]*Log, error) {
	link(ctx, image, runs)
	rd := &reader{image: image}
	var named, unnamed []*chain
	for _, r := range runs {
		if r.prev != nil || ctx.Err() != nil {
			continue
		}
		switch c := rd.readChain(r); {
		case c.last.Index == 0:
		case c.member != 0:
			named = append(named, c)
		default:
			unnamed = append(unnamed, c)
		}
	}
	slices.SortStableFunc(named, byFirstEntry)
	slices.SortStableFunc(unnamed, byFirstEntry)
	var logs []*Log
	for _, c := range slices.Concat(named, unnamed) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		l := rd.homeOf(c, logs)
		if l == nil {
			l = &Log{Member: c.member, Cluster: c.cluster, image: image, members: map[proposer]bool{}}
			logs = append(logs, l)
		}
		at, _ := slices.BinarySearchFunc(l.chains, c, byFirstEntry)
		l.chains = slices.Insert(l.chains, at, c)
		for who := range c.requests {
			l.members[who] = true
		}
	}
	return logs, ctx.Err()
}

func byFirstEntry(a, b *chain) int { return cmp.Compare(a.first.Index, b.first.Index) }

// homeOf returns the log that a chain fits best, or nil.
func (rd *reader) homeOf(c *chain, logs []*Log) (best *Log) {
	least := etcd.Index(math.MaxUint64)
	for _, l := range logs {
		if !l.mayOwn(c) {
			continue
		}
		if gap, fits := rd.fit(l, c); fits && gap < least {
			best, least = l, gap
		}
	}
	return best
}

// mayOwn goes by the chain's member, or else by whether it names any member that the log does.
func (l *Log) mayOwn(c *chain) bool {
	if c.member != 0 {
		return c.member == l.Member && c.cluster == l.Cluster
	}
	for who := range c.requests {
		if l.members[who] {
			return true
		}
	}
	return false
}

// fit reports whether a chain can be part of a log, and how far it is from the nearest of the log's entries. Equal flags
// give equal IDs, so a member that was wiped or restored has left logs that only their contents tell apart.
func (rd *reader) fit(l *Log, c *chain) (gap etcd.Index, fits bool) {
	var before, after *chain
	for _, other := range l.chains {
		switch {
		case other.last.Index < c.first.Index:
			if before == nil || other.last.Index > before.last.Index {
				before = other
			}
		case other.first.Index > c.last.Index:
			after = cmp.Or(after, other)
		default:
			return 0, rd.sameLog(other, c)
		}
	}
	gap, fits = math.MaxUint64, true
	if before != nil {
		gap, fits = c.first.Index-before.last.Index, before.canPrecede(c)
	}
	if after != nil {
		gap, fits = min(gap, after.first.Index-c.last.Index), fits && c.canPrecede(after)
	}
	return gap, fits
}

// Occupied lists where sound records lie, and so nothing else.
func Occupied(runs []*Run) (all []disk.Range) {
	for _, r := range runs {
		switch {
		case r.sound && r.split == 0:
			all = append(all, disk.Range{Start: r.start, End: r.end})
		case r.followed:
			all = append(all, disk.Range{Start: r.start + r.leadSize, End: r.end})
		case r.split != 0:
			all = append(all, disk.Range{Start: r.start, End: r.start + r.split}, disk.Range{Start: r.end - r.leadSize + r.split, End: r.end})
		}
	}
	return all
}

// Started is when the last etcd process to propose anything in the log was started, or the zero time. A request's ID
// holds the low 40 bits of that time in milliseconds (pkg/idutil/id.go), which are taken to be from 2004 to 2039.
func (l *Log) Started() time.Time {
	const period = 1 << 40
	var latest uint64
	for _, c := range l.chains {
		for _, ids := range c.requests {
			latest = max(latest, ids.high>>8%period)
		}
	}
	if latest == 0 {
		return time.Time{}
	}
	return time.UnixMilli(period + int64(latest)).UTC().Truncate(time.Second)
}

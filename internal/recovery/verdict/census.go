package verdict

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Currency says how sure it is that a key is as the cluster left it, in a result that was rebuilt key by key.
type Currency string

// The currencies.
const (
	// Current: the sources account for every revision since the key's version.
	Current Currency = "current"
	// PossiblyStale: the key had this version, and may have been changed or deleted since.
	PossiblyStale Currency = "possibly-stale"
	// PossiblyDeleted: the key is kept, though something suggests that it had been deleted.
	PossiblyDeleted Currency = "possibly-deleted"
	// LeftOut: the key is not kept, since it had most likely been deleted. That is not proven.
	LeftOut Currency = "left-out"
)

// KeyCurrency is one key's place in a Census.
type KeyCurrency struct {
	// Key must not be changed.
	Key      []byte
	Currency Currency
	// AsOf is a revision at which the key had its version, the last one known. It is 0 if it is current or left out.
	AsOf etcd.Revision
	// Time is the latest that any object records by that revision, or zero.
	Time time.Time
	// Unconfirmed is set if its value is from the log, and the key is not proven to have been left with that value.
	Unconfirmed bool
}

// Census sorts the keys of a result that was rebuilt key by key.
type Census struct {
	// Remnant is set if next to nothing is kept: there is no whole state to build on, and the dbs are mostly gone or
	// supply fewer keys than the log alone does.
	Remnant bool
	// TrueRevisions counts the kept keys that are known to have their own mod revision.
	TrueRevisions int
	// Auth says how the result's users and roles stand to those that the log's requests were made under.
	Auth AuthState
	// GuessedLeases counts the leases that keys name and no source holds, and that are granted anew.
	GuessedLeases int

	// These are tables, since there can be millions. names holds those of the keys, back to back.
	keys  []countedKey
	names []byte
	dates []date
}

type countedKey struct {
	asOf etcd.Revision
	key  mvcc.KeyID
	size uint32
	// currency is a position in currencies.
	currency    uint8
	unconfirmed bool
}

var currencies = []Currency{Current, PossiblyStale, PossiblyDeleted, LeftOut}

type date struct {
	revision etcd.Revision
	when.Instant
}

// Count is the keys of a Census as they are found, in any order.
type Count []countedKey

// Add counts a key.
func (c *Count) Add(key mvcc.KeyID, currency Currency, asOf etcd.Revision, unconfirmed bool) {
	*c = memory.Append(*c, countedKey{asOf, key, 0, uint8(slices.Index(currencies, currency)), unconfirmed})
}

// Census uses up the count. It puts the keys in order with their names, so that listing them never has to look one up.
func (c *Count) Census(pool *mvcc.Pool) Census {
	defer memory.Free(*c)
	census := Census{keys: memory.Empty[countedKey](len(*c))}
	for k, name := range mvcc.InOrder(pool, *c, func(k countedKey) mvcc.KeyID { return k.key }) {
		k.size = uint32(len(name))
		census.keys, census.names = append(census.keys, k), memory.Append(census.names, name...)
	}
	return census
}

// named yields the keys with their names.
func (c *Census) named(yield func(countedKey, []byte) bool) {
	rest := c.names
	for _, k := range c.keys {
		if !yield(k, rest[:k.size:k.size]) {
			return
		}
		rest = rest[k.size:]
	}
}

// Date gives a revision its time. Revisions must come in order.
func (c *Census) Date(revision etcd.Revision, t time.Time) {
	c.dates = memory.Append(c.dates, date{revision, when.InstantOf(t)})
}

// Keys yields the keys in order.
func (c *Census) Keys() iter.Seq[KeyCurrency] {
	return func(yield func(KeyCurrency) bool) {
		for k, name := range c.named {
			out := KeyCurrency{Key: name, Currency: currencies[k.currency], AsOf: k.asOf, Unconfirmed: k.unconfirmed}
			if at, dated := slices.BinarySearchFunc(c.dates, k.asOf, byRevision); dated {
				out.Time = c.dates[at].Time()
			}
			if !yield(out) {
				return
			}
		}
	}
}

func byRevision(d date, revision etcd.Revision) int { return cmp.Compare(d.revision, revision) }

// AuthState is what is known of a result's users and roles.
type AuthState int

// The states. Each request carries the auth revision that it was made under.
const (
	// AuthNotBehind: no request shows a change that the result lacks.
	AuthNotBehind AuthState = iota
	// AuthStale: auth is on, and users or roles have changed where no source shows how.
	AuthStale
	// AuthLost: the same, and the result has auth off.
	AuthLost
)

// Named lists the keys of one currency.
func (c *Census) Named(currency Currency) (keys []string) {
	for k, name := range c.named {
		if currencies[k.currency] == currency {
			keys = append(keys, string(name))
		}
	}
	return keys
}

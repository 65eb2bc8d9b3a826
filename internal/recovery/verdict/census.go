package verdict

import (
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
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
	Key      string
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
	// Keys is in key order.
	Keys []KeyCurrency
	// Remnant is set if next to nothing is kept: there is no whole state to build on, and the dbs are mostly gone or
	// supply fewer keys than the log alone does.
	Remnant bool
	// TrueRevisions counts the kept keys that are known to have their own mod revision.
	TrueRevisions int
	// Auth says how the result's users and roles stand to those that the log's requests were made under.
	Auth AuthState
	// GuessedLeases counts the leases that keys name and no source holds, and that are granted anew.
	GuessedLeases int
}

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
	for _, k := range c.Keys {
		if k.Currency == currency {
			keys = append(keys, k.Key)
		}
	}
	return keys
}

package plan

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Census says how sure each key is, in a result that was rebuilt key by key.
type Census struct {
	// Remnant is set if next to nothing is kept.
	Remnant bool `json:"remnant"`
	Tally
	// TrueRevisions counts the kept keys that are known to have their own mod revision.
	TrueRevisions int `json:"true_revisions"`
	// Groups counts the keys by resource and namespace, or for keys that are not Kubernetes' by their first folder.
	Groups []KeyGroup `json:"groups"`
	// Unproven names every key that is not proven current.
	Unproven []UnprovenKey `json:"unproven"`

	// unlisted takes its place if memory is short. UnprovenKeys reads either.
	unlisted *verdict.Census
}

// Tally counts keys by how sure they are. All but those left out are in the result.
type Tally struct {
	Current         int `json:"current"`
	PossiblyStale   int `json:"possibly_stale"`
	PossiblyDeleted int `json:"possibly_deleted"`
	LeftOut         int `json:"left_out"`
}

// KeyGroup is the keys of one resource in one namespace.
type KeyGroup struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Tally
}

// Add counts more keys.
func (t *Tally) Add(more Tally) {
	t.Current += more.Current
	t.PossiblyStale += more.PossiblyStale
	t.PossiblyDeleted += more.PossiblyDeleted
	t.LeftOut += more.LeftOut
}

// Doubted counts the keys that are not proven current.
func (t Tally) Doubted() int { return t.PossiblyStale + t.PossiblyDeleted + t.LeftOut }

var tallyOf = map[verdict.Currency]Tally{
	verdict.Current:         {Current: 1},
	verdict.PossiblyStale:   {PossiblyStale: 1},
	verdict.PossiblyDeleted: {PossiblyDeleted: 1},
	verdict.LeftOut:         {LeftOut: 1},
}

// censusOf counts the engine's census. It returns nil for an exact result, which has none.
func censusOf(found *verdict.Census) *Census {
	if found == nil {
		return nil
	}
	c := &Census{Remnant: found.Remnant, TrueRevisions: found.TrueRevisions, Groups: []KeyGroup{}}
	position := map[KeyGroup]int{}
	for k := range found.Keys() {
		group := groupOf(string(k.Key))
		at, seen := position[group]
		if !seen {
			at, c.Groups = len(c.Groups), append(c.Groups, group)
			position[group] = at
		}
		c.Add(tallyOf[k.Currency])
		c.Groups[at].Add(tallyOf[k.Currency])
	}
	c.list(found)
	return c
}

// besidesKeys tells what a rebuild key by key has had to guess of users and leases.
func besidesKeys(found *verdict.Census) (d Decisions) {
	if found.Auth != verdict.AuthNotBehind {
		d.Losses = []LossCause{UsersAndRoles{AuthOff: found.Auth == verdict.AuthLost}}
	}
	if found.GuessedLeases > 0 {
		d.Notef("keys are attached to %s that no source holds. Each is granted anew for %d seconds, and its keys are deleted then "+
			"unless a client keeps it alive", prose.Count(found.GuessedLeases, "lease"), mvcc.OrphanTTL)
	}
	return d
}

func groupOf(key string) KeyGroup {
	if path, ok := kube.ParseKey(key); ok {
		return KeyGroup{Resource: path.Type(), Namespace: path.Namespace}
	}
	if _, below, inFolder := strings.Cut(strings.TrimPrefix(key, "/"), "/"); inFolder {
		return KeyGroup{Resource: strings.TrimSuffix(key, below)}
	}
	return KeyGroup{Resource: "other keys"}
}

// KeepsRemnant reports whether the plan's result keeps next to nothing.
func (p *Plan) KeepsRemnant() bool {
	return p.Data != nil && p.Data.Census != nil && p.Data.Census.Remnant
}

// headline is the summary. For a remnant it begins by saying so, whatever the command.
func (p *Plan) headline() string {
	if !p.KeepsRemnant() {
		return p.Summary
	}
	return fmt.Sprintf("Next to nothing can be kept: only %s, since no source holds the rest of the db. A backup of any age "+
		"would bring back more. %s", prose.Count(p.Data.Keys, "key"), p.Summary)
}

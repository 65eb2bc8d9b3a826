package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/delta"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// GivenUp is what the operator has chosen to leave out of a result. It needs no consent.
type GivenUp struct {
	// Revisions counts those after the chosen point.
	Revisions etcd.Revision `json:"revisions"`
	// Keys are those that the result does not hold as they last were, in order.
	Keys []string `json:"keys"`
	// Text is empty unless a point or a prefix was chosen.
	Text string `json:"text,omitempty"`
	// Summary counts what has happened since the point, as diff does. Heartbeats counts the keys that it leaves out.
	Summary    []delta.Group `json:"summary,omitempty"`
	Heartbeats int           `json:"heartbeats,omitempty"`
}

// MarshalJSON adds the keys' exact bytes if any is not UTF-8, as for a Loss.
func (g GivenUp) MarshalJSON() ([]byte, error) {
	type plain GivenUp
	return json.Marshal(struct {
		plain
		ExactKeys [][]byte `json:"keys_base64,omitempty"`
	}{plain(g), jsonout.AllExact(g.Keys)})
}

// Choice is a selection, with the states that it is measured on. They share one pool.
type Choice struct {
	// Kept is the state at the chosen point, before any prefix is dropped.
	Kept *mvcc.Image
	// Latest is the furthest that any source or target has come. It is nil unless a point was chosen.
	Latest   *mvcc.Image
	Prefixes []string
	// ShortOf is the time that was asked for, if writes from before it are lost too. Those are no part of the choice.
	ShortOf time.Time
	// Ring opens their values, and may be nil.
	Ring *kube.Keyring
}

// GivenUp sets the two states against each other.
func (c Choice) GivenUp(ctx context.Context) (out GivenUp) {
	keys := map[mvcc.KeyID]bool{}
	var parts []string
	if c.Latest != nil {
		out.Revisions = max(c.Latest.Revision()-c.Kept.Revision(), 0)
		parts = append(parts, c.afterPoint(keys))
	}
	if out.Revisions > 0 {
		// A failing disk under the later rows is a reason to go back, and must not stand in the way of that.
		if found, err := delta.Compare(ctx, c.Kept, c.Latest, delta.Options{Ring: c.Ring}); err == nil {
			out.Summary, out.Heartbeats = found.Summary, found.Heartbeats
		} else {
			parts = append(parts, "that cannot be summed up by kind: "+err.Error())
		}
	}
	for _, prefix := range c.Prefixes {
		rows := c.Kept.Select(c.Kept.Live(c.Kept.Revision()), mvcc.Match{Key: []byte(prefix), Prefix: true})
		for _, row := range rows {
			keys[row.Key] = true
		}
		parts = append(parts, fmt.Sprintf("%s under %s", prose.Count(len(rows), "key"), prefix))
	}
	for key := range keys {
		out.Keys = append(out.Keys, string(c.Kept.Pool.Key(key)))
	}
	slices.Sort(out.Keys)
	out.Text = strings.Join(parts, "; and ")
	return out
}

// afterPoint describes what has happened since the point, and adds the keys that differ for it.
func (c Choice) afterPoint(keys map[mvcc.KeyID]bool) string {
	point, last := c.Kept.Revision(), c.Latest.Revision()
	if last <= point {
		return fmt.Sprintf("no write to a key, since none is known after revision %d", point)
	}
	kept, latest := mvcc.CurrentOf(c.Kept.Pool, c.Kept.Rows), mvcc.CurrentOf(c.Latest.Pool, c.Latest.Rows)
	defer kept.Free()
	defer latest.Free()
	var created, changed, deleted int
	for row := range latest.All {
		switch was := kept.Row(row.Key); {
		case row.Bump():
		case was == nil:
			created, keys[row.Key] = created+1, true
		case was.RevKey() != row.RevKey():
			changed, keys[row.Key] = changed+1, true
		}
	}
	for row := range kept.All {
		if !row.Bump() && latest.Row(row.Key) == nil {
			deleted, keys[row.Key] = deleted+1, true
		}
	}
	var effects []string
	for i, n := range []int{created, changed, deleted} {
		if n > 0 {
			effects = append(effects, [...]string{"the creation of ", "the changes to ", "the deletion of "}[i]+prose.Count(n, "key"))
		}
	}
	text := fmt.Sprintf("everything after revision %d, up to revision %d", point, last)
	if !c.ShortOf.IsZero() {
		text = fmt.Sprintf("everything after %s. With what is lost from before then, that is %s", when.UTC(c.ShortOf), text)
	}
	if effects == nil {
		return text
	}
	return text + ", which undoes " + prose.List(effects, len(effects))
}

package verdict

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// Name is the replica as a sentence names it. An ID with no File stands for a whole source.
func (id ReplicaID) Name() string {
	switch {
	case id.Source == "":
		return "an empty store"
	case id.File == "":
		return id.Source
	case id.File == MainDB:
		return "the db of " + id.Source
	}
	return id.File + " of " + id.Source
}

func (c Choice) String() string {
	switch {
	case len(c.Ranking) == 0:
		return c.Told
	case len(c.Ranking) == 1:
		return "it is the only source"
	case c.ToMend:
		return "it is the one to be mended"
	}
	best, others := c.Ranking[0].Reach, strings.Join(xslices.Map(c.Ranking[1:], c.shortfall), ", ")
	if !c.Store.HasRaft() {
		return fmt.Sprintf("it reaches revision %d; %s", best.Index, others)
	}
	return fmt.Sprintf("it reaches index %d at term %d; %s", best.Index, best.Term, others)
}

// shortfall says why a source is not the best.
func (c Choice) shortfall(s Standing) string {
	switch {
	case s.Foreign:
		return s.Source + " is of another history"
	case s.Wrong && !c.Store.HasRaft():
		return s.Source + " has lost rows"
	case s.Wrong:
		return s.Source + " holds wrong data"
	case s.Reach.Index > c.Ranking[0].Reach.Index && c.Store.HasRaft():
		return fmt.Sprintf("%s reaches %d at the earlier term %d", s.Source, s.Reach.Index, s.Reach.Term)
	}
	return fmt.Sprintf("%s reaches %d", s.Source, s.Reach.Index)
}

func (o Origin) String() string {
	switch {
	case !o.Store.HasRaft():
		return "the rows of " + o.Replica.Source
	case o.Base == "":
		return o.Told
	case o.Base == Empty || o.Base == Nothing:
		return "an empty store"
	case o.Base == Seed:
		return o.Replica.Name() + " as the state that the cluster was restored to"
	case o.Base == Rewound:
		return fmt.Sprintf("%s, wound back to index %d", o.Replica.Name(), o.Index)
	}
	return fmt.Sprintf("%s at index %d", o.Replica.Name(), o.Index)
}

func (n Note) String() string {
	switch {
	case n.MissingOwners != nil:
		return n.MissingOwners.String() + ". It may have vanished; an older copy as a second source brings it back"
	case n.Change != nil:
		return n.Change.String()
	}
	return n.Told
}

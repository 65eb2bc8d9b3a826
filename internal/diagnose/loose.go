package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

var looseRules = []Rule{{
	ID: "carved", Kinds: etcdKinds, Explains: []string{"backup-unchecked"},
	Doc: "The files were found on a disk image by `carve`. Nothing shows that it found all of them, or the newest.",
	Fix: "Prefer a surviving member, or a backup that is as new. Otherwise `export` or `restore` with `--accept-data-loss`.",
	Run: func(c *Case) *Problem {
		if !c.Carved {
			return nil
		}
		return c.exportLoose(Problem{
			Severity: Warning,
			Summary:  "These files were carved from a disk image.",
			Risk:     "Data may be lost: whatever is made of them is salvage.",
		})
	},
}, {
	ID: "loose-wal", Kinds: []source.Kind{source.Loose},
	Doc: "The source is WAL segments with no member round them. It can be read, but etcd cannot start on it.",
	Fix: "`export` it, together with a db or a backup of the same cluster if there is one.",
	Run: func(c *Case) *Problem {
		if c.Carved {
			return nil
		}
		f := Problem{Severity: Warning, Summary: "These are WAL segments with no member round them."}
		switch proof := c.Survey.ProofFor(c.Source); {
		case proof != nil:
			f.Risk = riskOf(proof, append(plan.LossesOf(proof.Losses), plan.LossesOf(proof.ClusterLosses)...))
		case c.Unbuildable != "":
			f.Risk = "The data cannot be rebuilt from these files: " + c.Unbuildable + "."
		}
		return c.exportLoose(f)
	},
}}

// exportLoose completes a finding on files that no member holds, with what is in them and the way to use it.
func (c *Case) exportLoose(f Problem) *Problem {
	if w := c.WAL; w != nil && len(w.Runs) > 0 {
		f.Evidence = append(f.Evidence, "the log holds entries "+prose.List(xslices.Map(w.Runs, etcd.Span.String), 5))
		f.Evidence = append(f.Evidence, some(xslices.Map(w.Damage, w.Describe))...)
	}
	if db := c.DB; db.IndexKnown() {
		f.Evidence = append(f.Evidence, fmt.Sprintf("the db is at index %d", db.Index))
	}
	if c.DB != nil && c.Kind != source.Backup { // a backup's damage is a finding of its own
		f.Evidence = append(f.Evidence, some(xslices.Map(c.DB.Damage, bolt.Damage.String))...)
	}
	export := shell.Rescue("export", c.Name)
	if joint := c.Survey.Joint; joint != nil && joint.Conflict == nil {
		export = shell.Rescue("export")
		for _, other := range c.Cases {
			if other.Usable() {
				export = export.With(other.Name)
			}
		}
	}
	f.WayOut = advice.Do("Write the best state as a snapshot. Any backup of the same cluster can be named as a further source.",
		export.With("--to", "rescued.db"))
	return &f
}

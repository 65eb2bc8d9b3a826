package inspect

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/access"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/replay"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// level restates which keys differ on each diverged member, as of the end of the log. The engine compares a db at the
// db's own index, and what the member would serve also has the entries after that. It returns nil if the engine's
// verdicts stand.
func level(ctx context.Context, s *access.Session, sites []*access.Site, members []*facts.Member, proof *rebuild.Proof) ([]rebuild.Verdict, error) {
	contents := func(name string) (*source.Contents, error) {
		at := slices.IndexFunc(sites, func(site *access.Site) bool { return site.Name == name })
		return s.Contents(ctx, sites[at], members[at])
	}
	diverged := func(v rebuild.Verdict) bool {
		return v.State == rebuild.Diverged && v.File == source.DBName && len(v.Keys) > 0
	}
	if proof.Index == 0 || !slices.ContainsFunc(proof.Verdicts, diverged) { // kine has no log
		return nil, nil
	}
	best, err := contents(proof.Best)
	if err != nil {
		return nil, err
	}
	own, _ := proof.Verdict(proof.Best, source.DBName)
	truth, err := rebuild.Run(ctx, s.Pool, []*source.Contents{best}, rebuild.Options{Deep: own.State.Wrong()})
	if err != nil || truth.Image == nil || truth.Proof.Summary != proof.Summary {
		return nil, ctx.Err() // the best source alone does not give the state, so the engine's lists stand
	}
	verdicts := slices.Clone(proof.Verdicts)
	for i, v := range verdicts {
		rest := truth.Log.Between(v.Index, proof.Index)
		if !diverged(v) || v.Index >= proof.Index || len(rest) != int(proof.Index-v.Index) {
			continue
		}
		c, err := contents(v.Source)
		if err != nil {
			return nil, err
		} else if c.Kind != source.DataDir {
			continue
		}
		machine := replay.New(c.DB.Image)
		if machine.Apply(ctx, truth.Log, rest, func(replay.Effect) {}) == nil {
			verdicts[i].Keys = rebuild.DiffKeys(truth.Image, machine.Image())
		}
		machine.Close()
	}
	return verdicts, ctx.Err()
}

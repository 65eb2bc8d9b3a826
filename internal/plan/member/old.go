package member

import (
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
)

// Remedy is the earlier form of Decision.
type Remedy struct {
	Decision
	Forbidden string
	Losses    []recovery.Loss
}

// For is the earlier form of Decide.
func For(m *facts.Source, proof *recovery.Proof, f forecast.Forecast) Remedy {
	r := Remedy{Decision: Decide(Input{Member: m, Proof: proof, Forecast: f})}
	if r.Decision.Forbidden != nil {
		r.Forbidden = r.Decision.Forbidden.String()
	}
	for _, l := range plan.RenderLosses(r.Decision.Losses) {
		r.Losses = append(r.Losses, recovery.Loss{Kind: l.Kind, Text: l.Text, Keys: l.Keys})
	}
	return r
}

// These have moved to package plan.
var (
	LiveDataFills   = plan.LiveDataFills
	Largest         = plan.Largest
	LargestPrefixes = plan.LargestPrefixes
)

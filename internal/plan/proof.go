package plan

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
)

// This file is the one place where the engine's conclusions enter a plan.

// LossesOf returns the engine's losses as a plan holds them.
func LossesOf(losses []recovery.Loss) []LossCause {
	return xslices.Map(losses, func(l recovery.Loss) LossCause { return Loss{Kind: l.Kind, Text: l.Text, Keys: l.Keys} })
}

// NotesOf returns the engine's notes.
func NotesOf(proof *recovery.Proof) []string { return slices.Clone(proof.Notes) }

func assumptionsOf(proof *recovery.Proof) []Assumption {
	return xslices.Map(proof.Assumptions, func(a recovery.Assumption) Assumption { return Assumption{Kind: a.Kind, Text: a.Text} })
}

// claim is what is proven of a result that is used with these losses. Only their number matters to the engine.
func claim(proof *recovery.Proof, losses []LossCause) string {
	return proof.Claim(make([]recovery.Loss, len(losses)))
}

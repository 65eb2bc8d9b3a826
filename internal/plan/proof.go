package plan

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// This file is the one place where the engine's conclusions enter a plan.

// LossesOf returns the engine's losses as a plan holds them.
func LossesOf(losses []verdict.Loss) []LossCause {
	return xslices.Map(losses, func(l verdict.Loss) LossCause { return inSources(l) })
}

// inSources is a loss that the engine has found.
type inSources verdict.Loss

func (s inSources) Loss() Loss {
	l := verdict.Loss(s)
	return Loss{Kind: l.Kind(), Text: l.Text(), Keys: l.Keys}
}

// NotesOf returns the engine's notes.
func NotesOf(proof *recovery.Proof) []string { return xslices.Map(proof.Notes, verdict.Note.String) }

func assumptionsOf(proof *recovery.Proof) []Assumption {
	return xslices.Map(proof.Assumptions, func(a verdict.Assumption) Assumption { return Assumption{Kind: a.Premise, Text: a.String()} })
}

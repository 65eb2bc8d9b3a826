package ui

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// shownRisks keeps the section to a screen.
const shownRisks = 6

// planRisks names the gravest of what is missing. What a controller replaces by itself is only counted.
func (p *Page) planRisks(pl *repair.Plan) {
	if pl.Outlook == "" {
		return
	}
	const indent = "           "
	p.Gap()
	p.Prose("At risk:   ", pl.Outlook)
	shown := slices.DeleteFunc(slices.Clone(pl.AtRisk), func(r repair.Risk) bool { return r.Effect == repair.EffectRemade })
	remade := len(pl.AtRisk) - len(shown)
	for _, r := range shown[:min(len(shown), shownRisks)] {
		p.Prose(indent+"- ", fmt.Sprintf("%s. Referred to by %s.", r.Why, prose.List(r.ReferredToBy, 1)))
	}
	if len(shown) > shownRisks {
		p.Prose(indent+"- ", fmt.Sprintf("%d more, none of them graver. -o json and --save-plan list each.", len(shown)-shownRisks))
	}
	if remade > 0 {
		p.Prose(indent+"- ", fmt.Sprintf("Controllers will replace %s by themselves, which restarts the pods.", prose.Count(remade, "missing owner")))
	}
	for _, u := range pl.Unchecked {
		p.Prose("Unchecked: ", u.Text+".")
	}
	if len(pl.HoldBack) > 0 && pl.Status == repair.Planned {
		p.Prose("Hold back: ", "kube-controller-manager must not run on this result until that is mended. "+
			"The steps are printed once the plan has been carried out.")
	}
}

// precautions prints those that come before the start, or those after it. None is left out, since a second run finds
// nothing to do and cannot list them again.
func (p *Page) precautions(pl *repair.Plan, beforeStart bool) {
	heading := "Once the API server answers:"
	if beforeStart {
		heading = "First, before anything is started on this data:"
	}
	for i, step := range pl.HoldBack {
		if step.BeforeStart != beforeStart {
			continue
		}
		if heading != "" {
			p.Gap()
			p.Linef("%s", heading)
			heading = ""
		}
		p.Prose(fmt.Sprintf("%2d. ", i+1), step.Text+".")
		for _, command := range step.Commands {
			p.Linef("      %s", command)
		}
	}
}

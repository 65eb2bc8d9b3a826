package ui

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// These keep the section to a screen, on which a dozen risks of one sort do not hide the next sort.
const (
	shownRisks      = 8
	shownOfAnEffect = 2
)

// planRisks names the gravest of what is missing. What a controller replaces by itself is only counted.
func (p *Page) planRisks(pl *repair.Plan) {
	if pl.Outlook == "" {
		return
	}
	const indent = "           "
	p.Gap()
	p.Prose("At risk:   ", pl.Outlook)
	shown, counts := 0, map[repair.Effect]int{}
	for _, r := range pl.AtRisk {
		counts[r.Effect]++
		if r.Effect != repair.EffectRemade && counts[r.Effect] <= shownOfAnEffect && shown < shownRisks {
			p.Prose(indent+"- ", fmt.Sprintf("%s. Referred to by %s.", r.Why, prose.List(r.ReferredToBy, 1)))
			shown++
		}
	}
	remade := counts[repair.EffectRemade]
	if more := len(pl.AtRisk) - shown - remade; more > 0 {
		p.Prose(indent+"- ", fmt.Sprintf("And %d more. -o json and --save-plan list each.", more))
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

// precautions prints those that come before the start, or those after it. None is left out, since each keeps
// something from being deleted.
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

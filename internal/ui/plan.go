package ui

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// Plan prints what a command would do or has done: the outcome, what is lost, how, and last what to type. again is the
// command line that would carry it out.
func (p *Page) Plan(pl *repair.Plan, again []string, remote shell.Remote) {
	planned := pl.Status == repair.Planned
	switch {
	case !planned:
		p.Prose("", pl.Summary)
	case slices.ContainsFunc(pl.Blockers, func(b repair.Blocker) bool { return b.Flag == "" }):
		p.Prose("Plan: ", pl.Summary+" Nothing has been changed yet. The plan is blocked; its last lines say why.")
	default:
		p.Prose("Plan: ", pl.Summary+" Nothing has been changed yet.")
	}
	if pl.Data != nil || len(pl.Losses) > 0 {
		p.Gap()
		p.planData(pl)
	}
	p.planRisks(pl)
	p.endVerdict()
	p.planUndone(pl.GivenUp)
	p.planCensus(pl)
	if planned && len(pl.Steps) > 0 {
		p.Gap()
		for i, step := range pl.Steps {
			if i == 0 && pl.Data != nil { // only this one names sources, and a later one may name a key that looks like one
				step = briefly(pl, step)
			}
			p.Prose(fmt.Sprintf("%2d. ", i+1), step)
		}
	}
	p.planPlaces(pl)
	p.planNotes(pl)
	switch pl.Status {
	case repair.Planned:
		p.wayForward(pl, again, remote)
	case repair.Done:
		p.afterwards(pl, again, remote)
	case repair.Unchanged:
		if len(pl.HoldBack) > 0 {
			p.afterwards(pl, again, remote)
		}
	}
}

func (p *Page) planData(pl *repair.Plan) {
	losses := xslices.Map(pl.Losses, func(l repair.Loss) string { return l.String() + "." })
	mayBeWhole := !slices.ContainsFunc(pl.Losses, func(l repair.Loss) bool {
		return l.Kind != repair.LossUnproven && l.Kind != repair.LossTooFewLogs
	})
	switch {
	case len(losses) == 0 && pl.GivenUp.Text != "":
		losses = []string{"only what is given up by choice."}
	case len(losses) == 0:
		losses = []string{"none"}
	case mayBeWhole:
		losses = slices.Insert(losses, 0, "possibly, since the sources cannot rule it out:")
	}
	if pl.AtTime != nil {
		p.Prose("Time:      ", pl.AtTime.String())
	}
	p.List("Data lost: ", losses)
	p.planGivenUp(pl.GivenUp)
	if d := pl.Data; d != nil {
		p.Prose("Data kept: ", fmt.Sprintf("%s at revision %d, in a db of %s, with hash %d.",
			prose.Count(d.Keys, "key"), d.Revision, prose.Size(d.Size), d.Hash))
		p.Prose("Proof:     ", d.Claim+".")
		p.List("Assumed:   ", xslices.Map(pl.Assumptions, func(a repair.Assumption) string { return a.Text + "." }))
		p.Prose("Source:    ", briefly(pl, d.Source+", since "+d.Why+"."))
	}
}

func (p *Page) planGivenUp(given repair.GivenUp) {
	const shown = 5
	if given.Text == "" {
		return
	}
	text := given.Text + "."
	if len(given.Keys) > 0 {
		text += " That concerns " + prose.List(given.Keys, shown) + "."
	}
	if len(given.Keys) > shown {
		text += " -o json lists each."
	}
	p.Prose("Given up:  ", text)
}

// planUndone prints diff's summary of what going back undoes.
func (p *Page) planUndone(given repair.GivenUp) {
	const shown = 20
	if len(given.Summary) == 0 {
		return
	}
	p.Gap()
	p.Linef("What has happened since that point, and is undone:")
	if p.changeSummary(given.Summary, shown) {
		p.Linef("-o json lists each.")
	}
	if given.Heartbeats > 0 {
		p.Linef("That leaves out %s with nothing but heartbeats.", prose.Count(given.Heartbeats, "key"))
	}
}

// briefly shortens the names of a plan's places in a sentence, since the summary has given them in full.
func briefly(pl *repair.Plan, sentence string) string {
	names := report.BriefNames(placeNames(pl))
	return strings.Join(xslices.Map(strings.Split(sentence, " "), func(word string) string {
		name := strings.TrimRight(word, ",;.")
		return names.Of(name) + word[len(name):]
	}), " ")
}

func placeNames(pl *repair.Plan) []string {
	return xslices.Map(pl.Places, func(place repair.Place) string { return place.Place })
}

// commonKept returns where every one of several places keeps its originals, if that can be said once.
func commonKept(places []repair.Place) (where string, common bool) {
	kept := xslices.Map(places, func(place repair.Place) string {
		if folder, inside := strings.CutPrefix(place.Kept, place.Place+"/"); inside {
			return folder + "/ in each place"
		}
		return place.Kept
	})
	return kept[0], len(places) > 1 && len(slices.Compact(kept)) == 1
}

// planPlaces prints a row for each target, without the columns that have nothing to say.
func (p *Page) planPlaces(pl *repair.Plan) {
	if pl.Data == nil || len(pl.Places) == 0 {
		return
	}
	rows := [][]string{{"PLACE", "MEMBER", "PEER URL", "NEEDS", "FREE", "ORIGINALS KEPT IN"}}
	for _, place := range pl.Places {
		member := strings.TrimSpace(place.Name + " " + place.MemberID.String())
		rows = append(rows, []string{
			place.Place, member, strings.Join(place.PeerURLs, ","), prose.Size(place.Needed), prose.Size(place.Free), cmp.Or(place.Kept, "-"),
		})
	}
	columns := []string{"PLACE"}
	if slices.ContainsFunc(pl.Places, func(place repair.Place) bool { return place.MemberID != 0 || place.Name != "" }) {
		columns = append(columns, "MEMBER")
	}
	if len(pl.Places[0].PeerURLs) > 0 {
		columns = append(columns, "PEER URL")
	}
	if pl.Status == repair.Planned {
		columns = append(columns, "NEEDS", "FREE")
	}
	kept, sameOnAll := commonKept(pl.Places)
	if !sameOnAll {
		columns = append(columns, "ORIGINALS KEPT IN")
	}
	p.Gap()
	p.Table(Columns(rows, columns...))
	if sameOnAll && kept != "" && scheme.IsK8s(pl.Places[0].Place) {
		p.Linef("The originals are kept on each volume, in %s.", kept)
	} else if sameOnAll && kept != "" {
		p.Linef("The originals are kept in %s.", kept)
	}
	if pl.Token != "" && pl.Status != repair.Planned {
		p.Linef("Cluster %s, token %s", pl.ClusterID, pl.Token)
	}
}

// planNotes leaves out the notes that repeat an assumption for the sake of older programs.
func (p *Page) planNotes(pl *repair.Plan) {
	notes := slices.DeleteFunc(slices.Clone(pl.Notes), func(note string) bool {
		return slices.ContainsFunc(pl.Assumptions, func(a repair.Assumption) bool { return a.Text == note })
	})
	if len(notes) > 0 {
		p.Gap()
	}
	for _, note := range notes {
		p.Prose("Note: ", note+".")
	}
}

// WithFlag adds a flag to a copy of a command's arguments, ahead of any "--".
func WithFlag(args []string, flag string) []string {
	at := slices.Index(args, "--")
	if at < 0 {
		at = len(args)
	}
	return slices.Insert(slices.Clone(args), at, flag)
}

// wayForward ends with the command that applies the plan only if the flags and commands before it lift every blocker.
func (p *Page) wayForward(pl *repair.Plan, again []string, remote shell.Remote) {
	if len(pl.Blockers) > 0 {
		p.Gap()
	}
	var lifting, instead []string
	allLifted := true
	for _, b := range pl.Blockers {
		if b.Flag != "" {
			p.Prose("Needs "+b.Flag+": ", b.Reason+".")
			if !slices.Contains(again, b.Flag) {
				again = WithFlag(again, b.Flag)
			}
			p.byHand(pl, b)
			continue
		}
		p.Prose("Blocked: ", b.Reason+".")
		allLifted = allLifted && len(b.Commands) > 0 && !b.Instead
		if b.Instead {
			instead = append(instead, b.Commands...)
		} else {
			lifting = append(lifting, b.Commands...)
		}
	}
	switch {
	case allLifted:
		p.Gap()
		p.Commands("To go ahead:", []string{remote.Format(shell.Chain(append(xslices.Map(lifting, shell.Line), shell.Rescue(again...))...))})
	case instead != nil:
		p.Gap()
		p.Commands("Instead:", instead)
	}
}

// byHand gives the commands that go with a flag for a StatefulSet, which few operators know by heart.
func (p *Page) byHand(pl *repair.Plan, b repair.Blocker) {
	switch {
	case len(b.Commands) == 0 || !slices.ContainsFunc(placeNames(pl), scheme.IsK8s):
	case b.Flag == shell.OperatorPaused:
		p.Commands("To pause it:", b.Commands)
	default:
		p.Commands("Or stop it yourself:", b.Commands)
	}
}

// asTyped writes the members of a StatefulSet as one, if the command did.
func asTyped(places, typed []string) []string {
	whole := path.Dir(strings.TrimPrefix(places[0], scheme.K8s))
	isOther := func(place string) bool { return path.Dir(strings.TrimPrefix(place, scheme.K8s)) != whole }
	if len(typed) > 1 && typed[1] == scheme.K8s+whole && !slices.ContainsFunc(places, isOther) {
		return typed[1:2]
	}
	return places
}

func (p *Page) afterwards(pl *repair.Plan, typed []string, remote shell.Remote) {
	keptOriginals := (pl.Command == "repair" || pl.Command == "restore") && len(pl.Places) > 0
	p.precautions(pl, true)
	switch {
	case len(pl.Next) > 0:
		p.Gap()
		p.Commands("Next:", pl.Next)
	case !keptOriginals || pl.Started:
	case len(pl.Places) > 1:
		p.Gap()
		p.Linef("Next: start etcd on every member.")
	default:
		p.Gap()
		p.Linef("Next: start etcd.")
	}
	p.precautions(pl, false)
	if pl.Command == "replace" && pl.Started && pl.Places[0].Kept != "" { // a member that has been removed cannot come back
		p.Gap()
		p.Linef("Once all is well: %s", remote.Format(shell.Rescue("cleanup", pl.Places[0].Place, "--apply")))
	}
	if !keptOriginals {
		return
	}
	if len(pl.Next) > 0 || pl.Started || len(pl.HoldBack) > 0 {
		p.Gap()
	}
	places := asTyped(placeNames(pl), typed)
	back := pl.Back
	if len(back) == 0 && !pl.Started {
		back = []string{remote.Format(shell.Rescue("undo").With(places...).With("--apply"))}
	}
	for _, command := range back {
		p.Linef("To go back:       %s", command)
	}
	p.Linef("Once all is well: %s", remote.Format(shell.Rescue("cleanup").With(places...).With("--apply")))
}

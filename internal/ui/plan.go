package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
)

// Plan prints what a command would do or has done. again is the command line that would carry it out.
func (p *Page) Plan(pl *plan.Plan, again []string, remote shell.Remote) {
	if pl.Status == plan.Planned {
		p.Prose("Plan: ", pl.Summary+" Nothing has been changed yet.")
	} else {
		p.Prose("", pl.Summary)
	}
	if pl.Data != nil || len(pl.Losses) > 0 {
		p.Gap()
		p.data(pl)
	}
	if pl.Status == plan.Planned && len(pl.Steps) > 0 {
		p.Gap()
		for i, step := range pl.Steps {
			p.Prose(fmt.Sprintf("%2d. ", i+1), step)
		}
	}
	p.places(pl)
	notes := slices.DeleteFunc(slices.Clone(pl.Notes), func(note string) bool {
		return slices.ContainsFunc(pl.Assumptions, func(a recovery.Assumption) bool { return a.Text == note })
	})
	if len(notes) > 0 {
		p.Gap()
	}
	for _, note := range notes {
		p.Prose("Note: ", note+".")
	}
	switch pl.Status {
	case plan.Planned:
		p.wayForward(pl, again, remote)
	case plan.Done:
		p.afterwards(pl, remote)
	}
}

func (p *Page) data(pl *plan.Plan) {
	if len(pl.Losses) == 0 {
		p.Linef("Data lost: none")
	}
	p.List("Data lost: ", xslices.Map(pl.Losses, func(l recovery.Loss) string { return l.String() + "." }))
	if d := pl.Data; d != nil {
		p.Prose("Data kept: ", fmt.Sprintf("%s at revision %d, in a db of %s, with hash %d.", prose.Count(d.Keys, "key"), d.Revision, prose.Size(d.Size), d.Hash))
		p.Prose("Proof:     ", d.Claim+".")
		p.List("Assumed:   ", xslices.Map(pl.Assumptions, func(a recovery.Assumption) string { return a.Text + "." }))
		p.Prose("Source:    ", d.Source+", since "+d.Why+".")
	}
}

func (p *Page) places(pl *plan.Plan) {
	if pl.Data == nil || len(pl.Places) == 0 {
		return
	}
	rows := [][]string{{"PLACE", "MEMBER", "PEER URL", "NEEDS", "FREE", "ORIGINALS KEPT IN"}}
	for _, place := range pl.Places {
		rows = append(rows, Row(place.Place, strings.TrimSpace(place.Name+" "+place.MemberID.String()), strings.Join(place.PeerURLs, ","), prose.Size(place.Needed), prose.Size(place.Free), cmp.Or(place.Kept, "-")))
	}
	for i := range rows {
		if pl.Status != plan.Planned {
			rows[i] = slices.Delete(rows[i], 3, 5)
		}
		if len(pl.Places[0].PeerURLs) == 0 {
			rows[i] = slices.Delete(rows[i], 2, 3)
		}
		if !slices.ContainsFunc(pl.Places, func(place plan.Place) bool { return place.MemberID != 0 || place.Name != "" }) {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	p.Gap()
	p.Table(rows)
	if pl.Token != "" && pl.Status != plan.Planned {
		p.Linef("Cluster %s, token %s", pl.ClusterID, pl.Token)
	}
}

// WithFlag adds a flag to a copy of a command's arguments, ahead of any "--".
func WithFlag(args []string, flag string) []string {
	return slices.Insert(slices.Clone(args), slices.Index(append(slices.Clip(args), "--"), "--"), flag)
}

func (p *Page) wayForward(pl *plan.Plan, again []string, remote shell.Remote) {
	var commands []string
	possible := true
	for i, b := range pl.Blockers {
		if i == 0 {
			p.Gap()
		}
		switch {
		case b.Flag != "":
			p.Prose("Needs "+b.Flag+": ", b.Reason+".")
			again = WithFlag(again, b.Flag)
		default:
			p.Prose("Blocked: ", b.Reason+".")
			commands, possible = append(commands, b.Commands...), possible && len(b.Commands) > 0 && !strings.HasPrefix(b.Commands[0], "etcd-rescue")
		}
	}
	if possible {
		commands = append(commands, remote.Format(shell.Rescue(again...)))
	}
	if len(commands) > 0 {
		p.Gap()
		p.Commands("To go ahead:", commands)
	}
}

func (p *Page) afterwards(pl *plan.Plan, remote shell.Remote) {
	if len(pl.Next) > 0 {
		p.Gap()
		p.Commands("Next:", pl.Next)
	}
	if pl.Command != "repair" && pl.Command != "restore" || len(pl.Places) == 0 {
		return
	}
	places := xslices.Map(pl.Places, func(place plan.Place) string { return place.Place })
	if p.Gap(); len(pl.Next) == 0 && !pl.Started {
		p.Linef("Next: start etcd%s.", map[bool]string{true: " on every member"}[len(places) > 1])
	}
	p.Linef("To go back:       %s", remote.Format(shell.Rescue(slices.Concat([]string{"undo"}, places, []string{"--apply"})...)))
	p.Linef("Once all is well: %s", remote.Format(shell.Rescue(slices.Concat([]string{"cleanup"}, places, []string{"--apply"})...)))
}

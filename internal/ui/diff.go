package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/delta"
)

// Diff prints the verdict, the summary, the keys, and last how to bring back what was removed. A limit of 0 shows all.
func Diff(p *Page, r *inspect.DiffReport, limit int) {
	p.Prose("", diffVerdict(r))
	p.List("WARNING: ", r.Warnings)
	p.endVerdict()
	p.Gap()
	p.diffState("From: ", r.From)
	p.diffState("To:   ", r.To)
	p.List("Note: ", diffNotes(r))
	if len(r.Summary) > 0 {
		p.Gap()
	}
	cut := p.changeSummary(r.Summary, 2*limit)
	for _, sort := range []struct {
		heading   string
		change    delta.How
		recreated bool
	}{
		{"Removed", delta.Removed, false}, {"Deleted and created again", delta.Changed, true},
		{"Changed", delta.Changed, false}, {"Added", delta.Added, false},
	} {
		other := func(c inspect.Change) bool { return c.Change != sort.change || c.Recreated != sort.recreated }
		cut = p.changes(sort.heading, slices.DeleteFunc(slices.Clone(r.Changes), other), limit) || cut
	}
	if cut {
		p.Gap()
		p.Linef("--limit 0 or -o json shows all. --namespace, --kind and --prefix narrow it down.")
	}
	if len(r.Extract) > 0 {
		p.Gap()
	}
	shown := head(r.Extract, min(limit, 5))
	p.Commands("To write what was removed to files that bring it back:", shown)
	p.more(len(r.Extract) - len(shown))
}

// head is the first few of a list, or for 0 all of it.
func head[T any](list []T, limit int) []T { return list[:min(len(list), cmp.Or(limit, len(list)))] }

func (p *Page) more(n int) bool {
	if n > 0 {
		p.Linef("  and %d more", n)
	}
	return n > 0
}

func diffVerdict(r *inspect.DiffReport) string {
	total := delta.Total(r.Summary)
	var counts, gone, going []string
	for i, n := range []int{total.Removed, total.Recreated, total.Changed - total.Recreated, total.Added} {
		if n > 0 {
			counts = append(counts, fmt.Sprint(n, [...]string{" removed", " deleted and created again", " changed", " added"}[i]))
		}
	}
	for _, g := range r.Summary {
		if g.Resource == "namespaces" && g.Removed > 0 {
			gone = append(gone, g.Namespace)
		}
	}
	verdict := "The two states differ in " + prose.Count(len(r.Changes), "key") + ": " + prose.List(counts, len(counts)) + "."
	for _, c := range r.Changes {
		if c.Kind == "Namespace" && slices.ContainsFunc(c.Details, func(f inspect.FieldChange) bool {
			return f.Path == "metadata.deletionTimestamp" && f.Change == delta.Added
		}) {
			going = append(going, c.Name)
		}
	}
	switch {
	case len(r.Changes) == 0 && r.Heartbeats == 0:
		return "No key differs between the two states."
	case len(r.Changes) == 0:
		return "Nothing but heartbeats differs between the two states."
	}
	return verdict + namespacesAre(gone, "gone") + namespacesAre(going, "being deleted")
}

func namespacesAre(names []string, state string) string {
	switch len(names) {
	case 0:
		return ""
	case 1:
		return " The namespace " + names[0] + " is " + state + "."
	}
	return " The namespaces " + prose.List(names, 5) + " are " + state + "."
}

func (p *Page) diffState(label string, s inspect.DiffState) {
	text := fmt.Sprintf("%s, at revision %d.", prose.List(s.Sources, 3), s.Revision)
	if s.AtTime != nil {
		text += " " + s.AtTime.String()
	}
	p.Prose(label, text)
}

func diffNotes(r *inspect.DiffReport) []string {
	notes := slices.Clone(r.Notes)
	if r.Unrelated {
		notes = append(notes, "These are two different clusters, so UIDs and the times of creation and of conditions are not compared.")
	} else if r.From.Revision > r.To.Revision {
		notes = append(notes, "The first state has the higher revision. If it is the later one, what is listed as removed was created since.")
	}
	if r.Heartbeats > 0 && !slices.ContainsFunc(r.Changes, func(c inspect.Change) bool { return c.Heartbeat }) {
		notes = append(notes, "Folded away: "+prose.Count(r.Heartbeats, "key")+" with nothing but heartbeats, such as Events and renewed Leases. "+
			"--show-heartbeats lists them.")
	}
	if slices.ContainsFunc(r.Changes, func(c inspect.Change) bool {
		return slices.ContainsFunc(c.Details, func(f inspect.FieldChange) bool { return f.Hidden })
	}) {
		notes = append(notes, "The data of Secrets is hidden; --show-secrets prints it.")
	}
	return notes
}

// changeSummary prints the table by namespace and kind, and reports whether it was cut short.
func (p *Page) changeSummary(groups []delta.Group, limit int) bool {
	if len(groups) == 0 {
		return false
	}
	count := func(n int) string { return Or(jsonout.If(n > 0, n)) }
	var what []string
	rows := [][]string{{"NAMESPACE", "", "REMOVED", "CHANGED", "ADDED"}}
	for _, g := range head(groups, limit) {
		label, column := kindLabel(g.Kind, g.Resource), "KIND"
		if g.Kind == "" {
			label, column = cmp.Or(g.Prefix, "(no prefix)"), "PREFIX"
		}
		what = append(what, column)
		rows = append(rows, []string{cmp.Or(g.Namespace, "-"), label, count(g.Removed), count(g.Changed), count(g.Added)})
	}
	slices.Sort(what)
	if rows[0][1] = strings.Join(slices.Compact(what), " OR "); rows[0][1] == "PREFIX" {
		rows = Columns(rows, rows[0][1:]...)
	}
	p.Table(rows)
	return p.more(len(groups) - len(head(groups, limit)))
}

// kindLabel adds its group to a custom kind, as kubectl does.
func kindLabel(kind, resource string) string {
	if _, group, custom := strings.Cut(resource, "."); custom && kind != resource && !kube.IsBuiltInResource(resource) {
		return kind + "." + group
	}
	return kind
}

func urgency(c inspect.Change) int {
	switch {
	case c.Heartbeat:
		return 0
	case c.Kind == "Namespace":
		return 2
	}
	return 1
}

// changes prints the keys of one sort, and reports whether anything was cut short.
func (p *Page) changes(heading string, changes []inspect.Change, limit int) (cut bool) {
	if len(changes) == 0 {
		return false
	}
	p.Gap()
	p.Linef("%s:", heading)
	slices.SortStableFunc(changes, func(a, b inspect.Change) int { return urgency(b) - urgency(a) })
	for _, c := range head(changes, limit) {
		name := c.Key
		if path, _ := kube.ParseKey(c.Key); c.Kind != "" {
			name = kindLabel(c.Kind, path.Type()) + " " + strings.TrimPrefix(c.Namespace+"/"+c.Name, "/")
		}
		p.Linef("  %s", name)
		if c.Unreadable != "" {
			p.Prose("    ? ", c.Unreadable)
		}
		lines := slices.Concat(xslices.Map(c.Details, func(f delta.Field) []string { return delta.Lines(f, limit > 0) })...)
		for _, line := range head(lines, limit) {
			p.Linef("    %s", line)
		}
		if n := len(lines) - len(head(lines, limit)); n > 0 {
			p.Linef("    and %s more", prose.Count(n, "line"))
			cut = true
		}
	}
	return p.more(len(changes)-len(head(changes, limit))) || cut
}

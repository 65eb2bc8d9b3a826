package ui

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history"
)

func History(p *Page, h *history.History) {
	state := "exists"
	switch deleted := h.Versions[len(h.Versions)-1].Deleted; {
	case deleted && h.Unsettled:
		state = "was deleted, and the sources cannot show whether it was created again"
	case deleted:
		state = "is deleted"
	case h.Unsettled:
		state = "existed, and the sources cannot show whether it has changed or gone since"
	}
	p.Prose("", fmt.Sprintf("%s %s. The sources hold %s to it.", h.Key, state, prose.Count(len(h.Versions), "change")))
	p.List("", h.Notes)
	for _, v := range h.Versions {
		what := "written"
		if v.Deleted {
			what = "deleted"
		} else if v.Created {
			what = "created"
		}
		if v.UID != nil {
			what += ", UID " + *v.UID
		}
		if len(v.FoundIn) > 0 {
			what += ", found in " + prose.List(xslices.Map(v.FoundIn, func(part history.Part) string { return string(part) }), 4) + " (" + strings.Join(v.Sources, ", ") + ")"
		} else if v.Deleted {
			what += "; no file records it, but the key is gone"
		}
		p.Gap()
		if v.Index == nil {
			p.Linef("revision %s: %s", Or(v.Revision), what)
		} else {
			p.Linef("revision %s, index %d: %s", Or(v.Revision), *v.Index, what)
		}
		if v.First {
			shown, err := v.Text()
			if err != nil {
				shown = "# " + err.Error()
			}
			p.Block("  " + strings.ReplaceAll(strings.TrimSuffix(shown, "\n"), "\n", "\n  "))
		}
		for _, line := range v.Diff {
			p.Linef("  %s", line)
		}
	}
	if h.Undelete != "" {
		p.Gap()
		p.Commands("Next: to bring it back:", []string{h.Undelete})
	}
}

package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// History prints the first version of each of a key's lives in full, and the later ones as what changed.
func History(p *Page, h *inspect.KeyHistory) {
	p.Prose("", fmt.Sprintf("%s %s. The sources hold %s to it.", h.Key, keyState(h), prose.Count(len(h.Versions), "change")))
	p.List("", h.Notes)
	p.endVerdict()
	var sources []string
	for _, v := range h.Versions {
		sources = append(sources, v.Sources...)
	}
	names := report.BriefNames(slices.Compact(slices.Sorted(slices.Values(sources))))
	for i, v := range h.Versions {
		p.Gap()
		at := cmp.Or(position("revision", v.Revision, "index", v.Index), "at an unknown revision")
		p.Linef("%s: %s", at, describeVersion(v, names))
		if startsLife := i == 0 || h.Versions[i-1].Deleted; startsLife && !v.Deleted {
			p.value(v)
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

func keyState(h *inspect.KeyHistory) string {
	switch deleted := h.Versions[len(h.Versions)-1].Deleted; {
	case deleted && h.Unsettled:
		return "was deleted, and the sources cannot show whether it was created again"
	case deleted:
		return "is deleted"
	case h.Unsettled:
		return "existed, and the sources cannot show whether it has changed or gone since"
	}
	return "exists"
}

func describeVersion(v inspect.KeyVersion, names report.Names) string {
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
		parts := xslices.Map(v.FoundIn, func(part inspect.Part) string { return string(part) })
		what += ", found in " + prose.List(parts, 4) + " (" + strings.Join(xslices.Map(v.Sources, names.Of), ", ") + ")"
	} else if v.Deleted {
		what += "; no file records it, but the key is gone"
	}
	return what
}

func (p *Page) value(v inspect.KeyVersion) {
	shown, err := kube.Shown{Value: v.Value, Object: v.Object, Encryption: v.Encryption, Note: v.Note}.Text()
	if err != nil {
		shown = "# " + err.Error()
	}
	p.Block("  " + strings.ReplaceAll(strings.TrimSuffix(shown, "\n"), "\n", "\n  "))
}

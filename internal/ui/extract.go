package ui

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
)

// Extraction prints what extract has written, and what it has not.
func Extraction(p *Page, e *undelete.Extraction) {
	p.Prose("", wrote(&e.Result, fmt.Sprintf(" of %s, as of revision %d,", prose.List(e.Sources, 3), e.Revision)))
	p.List("WARNING: ", e.Warnings)
	p.terminating(e)
	if e.AtTime != nil {
		p.Prose("Time: ", e.AtTime.String())
	}
	p.endVerdict()
	p.manifests(&e.Result)
	if len(e.HalfDeleted) > 0 && e.Earlier != "" {
		p.Commands("Next: extract the whole of it, from before the deletion began:", []string{e.Earlier})
		return
	}
	if len(e.IfMissing) > 0 {
		keys := xslices.Map(e.IfMissing, func(item undelete.Item) string { return item.Key })
		p.Prose("", "The objects need "+prose.List(keys, 3)+". The first command creates only those that the cluster lacks.")
	}
	heading := "Next: read the files, which hold any secrets in the clear. "
	if slices.ContainsFunc(e.Written, undelete.Item.IsManifest) {
		heading += "kubectl apply also sets back an object that still exists, so remove the files of those that must stay as they are. "
	}
	if slices.ContainsFunc(e.Written, func(item undelete.Item) bool { return !item.IsManifest() }) {
		heading += "A .txn file puts its keys only if none of them exists, and otherwise prints FAILURE. "
	}
	p.Commands(heading+"Then:", e.Next)
}

func (p *Page) terminating(e *undelete.Extraction) {
	if len(e.Terminating) == 0 {
		return
	}
	keys := xslices.Map(e.Terminating, func(t undelete.Terminating) string { return t.Key })
	text := "already terminating at that point: " + prose.List(keys, 3) + ". What went with them may be missing."
	if len(e.HalfDeleted) > 0 {
		text = "namespace " + prose.List(e.HalfDeleted, 3) + " is HALF DELETED at that point. It was terminating, so some of its objects may be missing."
	}
	if e.Earlier == "" {
		since := slices.MinFunc(e.Terminating, func(a, b undelete.Terminating) int { return a.Since.Compare(b.Since) }).Since
		text += " The sources do not reach back to before that. Use a backup from before " + when.UTC(since) + "."
	}
	p.Prose("WARNING: ", text)
	if e.Earlier != "" && len(e.HalfDeleted) == 0 {
		p.Commands("For the state from before that:", []string{e.Earlier})
	}
}

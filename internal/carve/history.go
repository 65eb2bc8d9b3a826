package carve

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// History is sources that seem to be of one cluster, with no wipe or restore between them. The newest comes first. This
// only chooses what to try together: the engine refuses sources that turn out not to belong.
type History []Source

// Histories groups the sources, with the history that ran last first. That need not be the one that the operator wants,
// since an etcd that finds its data dir gone starts an empty cluster under the same IDs.
func (r *Result) Histories() (all []History) {
	for _, s := range r.Sources {
		at := slices.IndexFunc(all, func(h History) bool { return h.wrote(s) })
		if at < 0 {
			at = slices.IndexFunc(all, func(h History) bool { return h.admits(s) })
		}
		if at < 0 {
			at, all = len(all), append(all, nil)
		}
		all[at] = append(all[at], s)
	}
	return all
}

// wrote reports whether a source is a db that one of the history's logs wrote.
func (h History) wrote(s Source) bool {
	return s.part.log == nil && slices.ContainsFunc(h, func(m Source) bool { return slices.Contains(s.part.db.fits, m.part) })
}

func (h History) admits(s Source) bool {
	first := h[0]
	if first.Cluster != nil && s.Cluster != nil && *first.Cluster != *s.Cluster {
		return false
	}
	if log := s.part.log; log != nil {
		sameMember := func(m Source) bool { return m.part.log != nil && m.part.log.Member == log.Member }
		overlaps := first.part.log != nil && s.part.reach() >= first.part.log.First() && log.First() <= first.part.reach()
		return overlaps && s.Cluster != nil && !slices.ContainsFunc(h, sameMember)
	}
	if first.DB != nil && !mayShareMembers(first.part.db.members, s.part.db.members) {
		return false
	}
	// A whole db at the end of its log leaves no room for a later one.
	return first.DB == nil || !first.DB.Whole || first.DB.Revision >= s.DB.Revision
}

func mayShareMembers(a, b etcd.Membership) bool {
	inB := func(m etcd.Member) bool { _, found := b.Find(m.ID); return found }
	return len(a.Members) == 0 || len(b.Members) == 0 || slices.ContainsFunc(a.Members, inB)
}

// useful leaves out the dbs that add nothing to the latest state.
func (h History) useful() (chosen []Source) {
	for _, s := range h {
		supersedes := func(other Source) bool {
			return other.DB != nil && other.DB.Whole && other.DB.Revision >= s.DB.Revision
		}
		if s.part.log != nil || s.DB.Keys > 0 && !slices.ContainsFunc(chosen, supersedes) {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

// next returns a command for each history that writes its state as a snapshot, beside the sources and so not on the image.
func (r *Result) next(flags []string) []string {
	var commands []shell.Command
	for _, h := range r.Histories() {
		sources := h.useful()
		if len(sources) == 0 {
			continue
		}
		export := shell.Rescue("export")
		for _, s := range sources {
			export = export.With(shell.NoFlag(s.Path))
		}
		commands = append(commands, export.With("--to", sources[0].Path+".db", "--accept-data-loss").With(flags...))
	}
	return append([]string{}, shell.Remote{}.FormatAll(commands)...)
}

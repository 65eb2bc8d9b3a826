package bundle

import (
	"cmp"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Joined is several bundles, taken as one.
type Joined struct {
	*Bundle
	// Unlinked names the sources whose contents nothing ties to those of the best.
	Unlinked []string
}

// Join holds bundles that were made apart against each other, by their keyed hashes. It takes them over.
func Join(bundles []*Bundle) (Joined, error) {
	if len(bundles) == 1 {
		return Joined{Bundle: bundles[0]}, nil
	}
	first := bundles[0]
	names := xslices.Map(bundles, func(b *Bundle) string { return b.Name })
	all := &Bundle{Name: prose.List(names, 7), Manifest: Manifest{Scope: first.Manifest.Scope}}
	for _, b := range bundles {
		if b.Manifest.KeyID != first.Manifest.KeyID || b.Manifest.Scope.HideAddresses != first.Manifest.Scope.HideAddresses {
			return Joined{}, errs.New("%s and %s were not made with the same key and --hide-addresses, so they cannot be compared", first.Name, b.Name).
				Because("Copy one node's " + KeyName + " to the others, and make their bundles again with --key. Each can be read alone.").
				Try(xslices.Map(bundles, func(b *Bundle) shell.Command { return shell.Rescue("diagnose", b.Name) })...)
		}
	}
	nameApart(bundles)
	var within *recovery.Proof // the weightiest that a bundle has of its own members
	for _, b := range bundles {
		given, own := &all.Manifest.Given, b.Manifest.Given
		given.EtcdVersion = cmp.Or(given.EtcdVersion, own.EtcdVersion)
		given.Quota = cmp.Or(given.Quota, own.Quota)
		given.Logs = append(given.Logs, own.Logs...)
		all.Members = append(all.Members, b.Members...)
		for _, caveat := range b.Manifest.Caveats {
			all.Manifest.Caveats = append(all.Manifest.Caveats, b.Name+": "+caveat)
		}
		if b.Joint.Proof != nil && (within == nil || within.Conflict == nil) {
			within, all.Joint.Fork = b.Joint.Proof, b.Joint.Fork
		}
	}
	joined := Joined{Bundle: all}
	all.Joint.Proof, joined.Unlinked = compare(bundles, within)
	if all.Joint.Proof != nil {
		all.Joint.Levelled = xslices.Map(all.Joint.Proof.Verdicts, func(v verdict.Verdict) verdict.Verdict { return levelled(bundles, v) })
	}
	all.Manifest.Caveats = append(all.Manifest.Caveats, "These bundles were made apart, so their members are compared by hashes alone. "+
		"Only one bundle of all the members can replay one's log against another's db, and name every key that differs.")
	if len(joined.Unlinked) > 0 {
		all.Manifest.Caveats = append(all.Manifest.Caveats,
			"Nothing in the bundles shows whether the data of "+prose.List(joined.Unlinked, 7)+" agrees with the others'.")
	}
	return joined, nil
}

// levelled gives a verdict the keys that a bundle of an earlier release kept apart.
func levelled(bundles []*Bundle, v verdict.Verdict) verdict.Verdict {
	for _, b := range bundles {
		if own, ok := (&recovery.Proof{Verdicts: b.Joint.Levelled}).Verdict(v.Source, v.File); ok && own.State == v.State {
			v.Keys = own.Keys
		}
	}
	return v
}

// nameApart renames sources that have one name in several bundles, as /var/lib/etcd has on every node.
func nameApart(bundles []*Bundle) {
	// The first way gives addresses that work in the commands of the findings.
	for _, newName := range []func(*Bundle, *facts.Source) string{
		func(b *Bundle, m *facts.Source) string {
			if remote.IsAddress(m.Name) || m.Dir == "" {
				return m.Name
			}
			return remote.Address{Login: b.Manifest.Host}.On(m.Dir)
		},
		func(b *Bundle, m *facts.Source) string { return fmt.Sprintf("%s#%s", b.Name, m.Name) },
	} {
		uses := map[string]int{}
		for _, b := range bundles {
			for _, m := range b.Members {
				uses[m.Facts.Name]++
			}
		}
		for _, b := range bundles {
			for _, m := range b.Members {
				if uses[m.Facts.Name] > 1 {
					b.rename(m.Facts, newName(b, m.Facts))
				}
			}
		}
	}
}

func (b *Bundle) rename(m *facts.Source, name string) {
	for _, p := range []*recovery.Proof{m.Proof, b.Joint.Proof, {Verdicts: b.Joint.Levelled}} {
		if p == nil {
			continue
		}
		if p.Best == m.Name {
			p.Best = name
		}
		for i, repair := range p.Repairs {
			if repair.Source == m.Name {
				p.Repairs[i].Source = name
			}
		}
		for i, v := range p.Verdicts {
			if v.Source == m.Name {
				p.Verdicts[i].Source = name
			}
		}
	}
	m.Name = name
}

package ui

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Bundle prints what a bundle that was written to file holds, so that the operator knows what they are sending.
func Bundle(p *Page, b *inspect.Bundle, file, keyFile string) {
	m := b.Manifest
	p.Prose("", fmt.Sprintf("Wrote %s (%s), a bundle of %s.", file, prose.Size(int64(len(b.Archive))), prose.List(m.Sources, 7)))
	p.Prose("", b.Report.Verdict)
	p.List("Note: ", m.Caveats)
	p.Gap()
	p.Prose("Keep      ", keyFile+", and do not send it. With --key, it makes bundles on other nodes comparable to this one, "+
		"and `etcd-rescue bundle reveal` turns a hash back into a name.")
	p.List("Left out  ", m.LeftOut)
	p.List("Inside    ", bundleContents(b))
	p.Gap()
	p.Commands("To read all of it before you send it:", []string{shell.Join("tar", "-xzf", file)})
}

func bundleContents(b *inspect.Bundle) []string {
	inside := []string{
		"the findings, also as report.html",
		"indices, member IDs, damage, file listings, disk space and etcd's known flags",
		"the index, term, operation and size of WAL entries; space by resource; keyed hashes of the data",
	}
	logs := 0
	for _, f := range b.Manifest.Files {
		if strings.HasPrefix(f.Name, "logs/") {
			logs++
		}
	}
	if logs > 0 {
		inside = append(inside, "etcd's own messages at the end of "+prose.Count(logs, "log"))
	} else {
		inside = append(inside, "no etcd log, since none was found; add one with --log FILE")
	}
	if b.Manifest.Scope.KeyNames {
		inside = append(inside, "THE NAMES OF KEYS, OBJECTS AND NAMESPACES, as --include-key-names asks")
	}
	if !b.Manifest.Scope.HideAddresses {
		inside = append(inside, "host names, addresses, member names and paths; --hide-addresses hashes them")
	}
	return inside
}

package plan

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// DiskNotes warns of each source or target whose disk is failing. What that loses, if anything, is among the losses.
func DiskNotes(sources ...*facts.Source) (notes []string) {
	for _, m := range sources {
		if m != nil && len(m.Unreadable) > 0 {
			notes = append(notes, fmt.Sprintf("the disk under %s is failing, and cannot read %s. Copy that disk first, as diagnose "+
				"explains, and do not keep data on it", m.Name, prose.List(m.DescribeUnreadable(m.Unreadable), 3)))
		}
	}
	return notes
}

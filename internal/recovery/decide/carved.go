package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// carvedLosses names the carved sources of the history. However well their files fit, nothing shows that they are whole.
func (d *decider) carvedLosses() (losses []verdict.Loss) {
	for _, s := range d.e.Sources {
		if s.Carved && !slices.Contains(d.LeftOut, s.Name) {
			losses = append(losses, verdict.Loss{Cause: verdict.Carved, Of: mainDB(s.Name)})
		}
	}
	return losses
}

package plan

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/atrisk"
)

// Risks is what Kubernetes will do with a result that may lack data.
type Risks struct {
	// Outlook is nil if the plan has no loss, or the store is not Kubernetes'.
	*atrisk.Outlook
	// StopControllers stops the controller manager on the targets, where discovery shows how.
	StopControllers []shell.Command
}

// Risk is an atrisk.Risk as a report holds it.
type Risk struct {
	Key          string        `json:"key"`
	Why          string        `json:"why"`
	ReferredToBy []string      `json:"referred_to_by"`
	Effect       atrisk.Effect `json:"effect"`
	WillDelete   []string      `json:"will_delete"`
	WillDestroy  []string      `json:"will_destroy"`
}

// Unchecked is an atrisk.Unchecked as a report holds it.
type Unchecked struct {
	Reason atrisk.Reason `json:"reason"`
	Text   string        `json:"text"`
	Keys   []string      `json:"keys"`
}

func (r Risks) summary() string {
	if r.Outlook == nil {
		return ""
	}
	return r.Summary()
}

func (r Risks) render(into *Report, via shell.Remote) {
	into.AtRisk, into.Unchecked, into.HoldBack = []Risk{}, []Unchecked{}, []Precaution{}
	if r.Outlook == nil {
		return
	}
	into.Outlook = r.summary()
	for _, risk := range r.Risks {
		into.AtRisk = append(into.AtRisk, Risk{
			Key: risk.Key, Why: risk.Why(), ReferredToBy: risk.ReferredToBy, Effect: risk.Effect,
			WillDelete: append([]string{}, risk.Deletes...), WillDestroy: append([]string{}, risk.Destroys...),
		})
	}
	for _, u := range r.Unchecked {
		into.Unchecked = append(into.Unchecked, Unchecked{u.Reason, u.String(), u.Keys})
	}
	if r.Irreversible() {
		into.HoldBack = r.precautions(via)
	}
}

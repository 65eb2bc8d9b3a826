package kube

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// head is all that an audit needs of an object. A skim leaves it pointing into the value.
type head struct {
	label
	namespace   []byte
	refs        []label
	terminating bool

	// timed asks a skim for the rest, which an audit does not need. managed is the latest time of a field manager.
	timed                     bool
	created, deleted, managed time.Time
	// orphans is set by the finalizer that spares its dependents.
	orphans bool
}

// label is what an object, or a reference to one, gives as its type, name and UID.
type label struct{ apiVersion, kind, name, uid []byte }

func (l label) reference() Reference {
	return Reference{APIVersion: string(l.apiVersion), Kind: string(l.kind), Name: string(l.name), UID: k8s.UID(l.uid)}
}

func (o *Object) head() head {
	h := head{namespace: []byte(o.Namespace), terminating: o.Terminating()}
	h.label = label{[]byte(o.APIVersion), []byte(o.Kind), []byte(o.Name), []byte(o.UID)}
	for _, ref := range o.OwnerReferences {
		h.refs = append(h.refs, label{[]byte(ref.APIVersion), []byte(ref.Kind), []byte(ref.Name), []byte(ref.UID)})
	}
	return h
}

// skim takes the head out of a value and checks the rest in place, since decoding it would take most of an audit's
// time. It fails for whatever is not plainly sound. That goes to the decoder, which has the last word.
func (h *head) skim(plain []byte) (ok bool) {
	*h = head{refs: h.refs[:0], timed: h.timed}
	switch formatOf(plain) {
	case Protobuf:
		ok = h.skimProtobuf(plain)
	case JSON:
		ok = h.skimJSON(plain)
	default:
	}
	return ok && len(h.apiVersion) > 0 && len(h.kind) > 0
}

func (h *head) skimProtobuf(plain []byte) bool {
	var body []byte
	h.apiVersion, h.kind, body = unwrap(plain)
	m := protoscan.Read(body)
	if !m.Next() || m.Field != 1 || !m.IsBytes() || !h.skimMeta(m.Bytes()) {
		return false
	}
	l := layoutOf(h.apiVersion, h.kind)
	if l.metaFirst {
		body = body[len(body)-m.Rest():]
	}
	return l.holds(body)
}

// The frames of the parts of an ObjectMeta. A ManagedFieldsEntry has its time in field 4, and its fieldsV1 in 7.
var (
	onlyNumbers  = newFrame(true, false)
	onlyStrings  = newFrame(false, true)
	managerEntry = newFrame(false, true).nest(4, onlyNumbers).nest(7, onlyStrings)
)

func (h *head) skimMeta(meta []byte) bool {
	m, sound := protoscan.Read(meta), true
	for sound && m.Next() {
		switch m.Field {
		case 1:
			h.name = m.Bytes()
		case 3:
			h.namespace = m.Bytes()
		case 5:
			h.uid = m.Bytes()
		case 2, 4, 6: // generateName, selfLink, resourceVersion
			m.Bytes()
		case 14:
			h.finalizer(m.Bytes())
		case 7, 10: // generation, deletionGracePeriodSeconds
			m.Uint()
		case 8: // creationTimestamp
			sound, h.created = onlyNumbers.holds(m.Bytes()), h.timeOf(m.Bytes())
		case 9: // deletionTimestamp
			sound, h.terminating, h.deleted = onlyNumbers.holds(m.Bytes()), true, h.timeOf(m.Bytes())
		case 11, 12: // labels, annotations
			sound = onlyStrings.holds(m.Bytes())
		case 13:
			sound = h.skimReference(m.Bytes())
		case 17:
			if sound = managerEntry.holds(m.Bytes()); h.timed {
				h.managed = later(h.managed, h.timeOf(lastField(m.Bytes(), 4)))
			}
		}
	}
	return sound && m.OK()
}

func (h *head) finalizer(name []byte) {
	h.orphans = h.orphans || string(name) == metav1.FinalizerOrphanDependents
}

func (h *head) timeOf(message []byte) time.Time {
	var t metav1.Time
	if h.timed {
		_ = t.Unmarshal(message) // its frame is checked
	}
	return t.Time
}

// lastField returns the field that a decoder would keep, of those with a number.
func lastField(message []byte, number int) (data []byte) {
	for m := protoscan.Read(message); m.Next(); {
		if m.Field == number {
			data = m.Bytes()
		}
	}
	return data
}

func (h *head) skimReference(message []byte) bool {
	var ref label
	m := protoscan.Read(message)
	for m.Next() {
		switch m.Field {
		case 1:
			ref.kind = m.Bytes()
		case 3:
			ref.name = m.Bytes()
		case 4:
			ref.uid = m.Bytes()
		case 5:
			ref.apiVersion = m.Bytes()
		case 6, 7: // controller, blockOwnerDeletion
			m.Uint()
		default:
			return false
		}
	}
	h.refs = append(h.refs, ref)
	return m.OK()
}

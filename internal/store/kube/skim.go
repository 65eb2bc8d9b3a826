package kube

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// head is all that an audit needs of an object.
type head struct {
	Identity
	uid         k8s.UID
	refs        []Reference
	terminating bool
}

func (o *Object) head() head { return head{o.Identity(), o.UID, o.OwnerReferences, o.Terminating()} }

// skim takes the head out of a value and checks the rest in place, since decoding it would take most of an audit's
// time. It fails for whatever is not plainly sound. That goes to the decoder, which has the last word.
func skim(plain []byte) (h head, ok bool) {
	switch formatOf(plain) {
	case Protobuf:
		ok = h.skimProtobuf(plain)
	case JSON:
		ok = h.skimJSON(plain)
	default:
	}
	return h, ok && h.APIVersion != "" && h.Kind != ""
}

func (h *head) skimProtobuf(plain []byte) bool {
	var body []byte
	h.APIVersion, h.Kind, body = unwrap(plain)
	m := protoscan.Read(body)
	if !m.Next() || m.Field != 1 || !m.IsBytes() || !h.skimMeta(m.Bytes()) {
		return false
	}
	s := shapeOf(goType(h.APIVersion, h.Kind))
	if len(s.fields) > 1 && s.fields[1] == shapeOf(reflect.TypeFor[metav1.ObjectMeta]()) {
		body = body[len(body)-m.Rest():]
	}
	_, ok := s.walk(body)
	return ok
}

func (h *head) skimMeta(meta []byte) bool {
	m, sound := protoscan.Read(meta), true
	for sound && m.Next() {
		switch m.Field {
		case 1:
			h.Name = string(m.Bytes())
		case 3:
			h.Namespace = string(m.Bytes())
		case 5:
			h.uid = k8s.UID(m.Bytes())
		case 2, 4, 6, 14: // generateName, selfLink, resourceVersion, finalizers
			m.Bytes()
		case 7, 10: // generation, deletionGracePeriodSeconds
			m.Uint()
		case 8: // creationTimestamp
			sound = onlyNumbers(m.Bytes())
		case 9: // deletionTimestamp
			sound, h.terminating = onlyNumbers(m.Bytes()), true
		case 11, 12: // labels, annotations
			sound = onlyStrings(m.Bytes())
		case 13:
			h.refs = append(h.refs, Reference{})
			sound = h.refs[len(h.refs)-1].Unmarshal(m.Bytes()) == nil && framed(m.Bytes())
		case 17:
			sound = soundManager(m.Bytes())
		}
	}
	return sound && m.OK()
}

func framed(message []byte) bool {
	_, ok := new(shape).walk(message)
	return ok
}

func onlyNumbers(message []byte) bool {
	m := protoscan.Read(message)
	for m.Next() {
		m.Uint()
	}
	return m.OK()
}

func onlyStrings(message []byte) bool {
	m := protoscan.Read(message)
	for m.Next() {
		m.Bytes()
	}
	return m.OK()
}

// soundManager checks a ManagedFieldsEntry.
func soundManager(entry []byte) bool {
	const time, fieldsV1 = 4, 7
	m := protoscan.Read(entry)
	for m.Next() {
		if data := m.Bytes(); m.Field == time && !onlyNumbers(data) || m.Field == fieldsV1 && !onlyStrings(data) {
			return false
		}
	}
	return m.OK()
}

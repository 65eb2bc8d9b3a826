package atrisk

import (
	"slices"

	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// stock holds every object of a store, in tables, with each text as the number of a word.
type stock struct {
	words   *mvcc.Pool
	objects []object
	// mentions has the needs of one object and then its owners, and then those of the next.
	mentions []mention
	// definitions is by the key of a CustomResourceDefinition.
	definitions map[word]*kube.Definition
	// spelt has the words that very many objects share.
	spelt map[word]string
}

type word = mvcc.KeyID

// object is what is kept of a live key.
type object struct {
	key, apiVersion, kind, uid word
	// reason and lock are set if it is unread.
	reason, lock word
	unread       bool
	// Its needs are the mentions from the first position to the second, and its owners those on to the third.
	mentions [3]uint32
	traits
	fate
}

// mention is a need, or an owner reference. within is the namespace of the first, and the apiVersion of the second.
type mention struct {
	kind, within, name, uid word
	use                     Use
}

func newStock() *stock {
	return &stock{words: mvcc.NewPool(""), definitions: map[word]*kube.Definition{}, spelt: map[word]string{}}
}

func (s *stock) word(text string) word { return s.words.Intern([]byte(text)) }

func (s *stock) text(w word) string { return string(s.words.Key(w)) }

// common is text, for a word of which there are few.
func (s *stock) common(w word) string {
	text, known := s.spelt[w]
	if !known {
		text = s.text(w)
		s.spelt[w] = text
	}
	return text
}

// take ignores nil.
func (s *stock) take(r *reading) {
	if r == nil {
		return
	}
	o := object{key: s.word(r.key), apiVersion: s.word(r.apiVersion), kind: s.word(r.kind), uid: s.word(string(r.uid)), traits: r.traits}
	if o.unread = r.err != nil; o.unread {
		reason, lock := r.unchecked()
		o.reason, o.lock = s.word(string(reason)), s.word(string(lock))
	}
	if r.definition != nil {
		s.definitions[o.key] = r.definition
	}
	r.need(AsNamespace, "Namespace", "", r.path.Namespace)
	o.mentions[0] = uint32(len(s.mentions))
	for _, n := range r.needs {
		s.mentions = memory.Append(s.mentions, mention{s.word(n.kind), s.word(n.namespace), s.word(n.name), s.word(string(n.uid)), n.use})
	}
	o.mentions[1] = uint32(len(s.mentions))
	for _, ref := range r.owners {
		s.mentions = memory.Append(s.mentions, mention{s.word(ref.Kind), s.word(ref.APIVersion), s.word(ref.Name), s.word(string(ref.UID)), AsOwner})
	}
	o.mentions[2] = uint32(len(s.mentions))
	s.objects = memory.Append(s.objects, o)
}

func (s *stock) sort() {
	slices.SortFunc(s.objects, func(a, b object) int { return s.words.Compare(a.key, b.key) })
}

func (s *stock) pathOf(o *object) kube.Path {
	path, _ := kube.ParseKey(s.text(o.key))
	return path
}

func (s *stock) need(m mention) need {
	return need{m.use, s.common(m.kind), s.common(m.within), s.text(m.name), k8s.UID(s.text(m.uid))}
}

func (s *stock) owner(m mention) kube.Reference {
	return kube.Reference{APIVersion: s.common(m.within), Kind: s.common(m.kind), Name: s.text(m.name), UID: k8s.UID(s.text(m.uid))}
}

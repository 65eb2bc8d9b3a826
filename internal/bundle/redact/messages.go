package redact

import (
	_ "embed"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

//go:generate go run ./gen

//go:embed etcd-messages.txt
var messageList string

// hashedTemplate is one of etcd's messages, known only by the hashes of its fixed text. The first line that has that
// text supplies it.
type hashedTemplate struct {
	words []hashedText
	holes []string
	plain atomic.Pointer[template]
}

type hashedText struct {
	length int
	sum    uint64
}

var etcdMessages = sync.OnceValue(func() []*hashedTemplate {
	return xslices.Map(newPhrasebook(messageList)(), func(t *template) *hashedTemplate {
		return &hashedTemplate{holes: t.holes, words: xslices.Map(t.words, func(word string) (h hashedText) {
			_, _ = fmt.Sscanf(word, "%d:%x", &h.length, &h.sum) // there is no text between some holes
			return h
		})}
	})
})

func (h hashedText) isAt(s string, at int) bool {
	return at >= 0 && at+h.length <= len(s) && (h.length == 0 || xxhash.Sum64String(s[at:at+h.length]) == h.sum)
}

// open returns the template, or nil if no sentence so far has held all its fixed text.
func (h *hashedTemplate) open(sentence string) *template {
	last := h.words[len(h.holes)]
	if t := h.plain.Load(); t != nil || !h.words[0].isAt(sentence, 0) || !last.isAt(sentence, len(sentence)-last.length) {
		return t
	}
	t, at := &template{holes: h.holes}, 0
	for _, word := range h.words {
		for ; !word.isAt(sentence, at); at++ {
			if at >= len(sentence) {
				return nil
			}
		}
		t.words, at = append(t.words, sentence[at:at+word.length]), at+word.length
	}
	h.plain.Store(t)
	return t
}

// etcdMessage redacts a message or an error that is in etcd's source.
func (r *Redactor) etcdMessage(sentence string) (safe string, known bool) {
	for _, h := range etcdMessages() {
		if t := h.open(sentence); t != nil {
			safe, known = t.redact(r, sentence)
			if known {
				return safe, true
			}
		}
	}
	return withheld, false
}
